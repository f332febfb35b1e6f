//! What a replay check found.

use std::fmt;

use super::Finding;

/// The outcome of a [`ReplayCheck`](crate::ReplayCheck). `Display` lists all of it, so a test ends
/// with `assert!(report.is_clean(), "{report}")`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct ReplayReport {
    pub(super) difference: Option<Difference>,
    pub(super) warnings: Vec<Finding>,
    pub(super) unchecked: Vec<String>,
    pub(super) allocations: usize,
    /// How many rounds were launched.
    pub(super) rounds: u32,
}

impl ReplayReport {
    /// Whether every round agreed, with no warning.
    pub fn is_clean(&self) -> bool {
        self.difference.is_none() && self.warnings.is_empty()
    }

    /// The first difference, at which the check stopped.
    pub fn difference(&self) -> Option<&Difference> {
        self.difference.as_ref()
    }

    /// What [validation](crate::Graph::validate) finds that [affects a replay](crate::FindingKind::affects_replay), and freed memory that
    /// a kernel points at. That, or a copy of pageable memory, stops the check before a launch.
    pub fn warnings(&self) -> &[Finding] {
        &self.warnings
    }

    /// How many allocations were found behind the arguments of kernels. Kernels whose arguments
    /// the driver would not show are left out, and `Display` names them.
    pub fn allocations_noted(&self) -> usize {
        self.allocations
    }
}

impl fmt::Display for ReplayReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.difference {
            Some(difference) => difference.fmt(f)?,
            None => write!(f, "no difference in {} launches", self.rounds)?,
        }
        for warning in &self.warnings {
            write!(f, "\nwarning: {warning}")?;
        }
        for note in &self.unchecked {
            write!(f, "\nnote: {note}")?;
        }
        Ok(())
    }
}

/// The first element at which a replay went wrong. `Display` names it, with both values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub(super) buffer: usize,
    pub(super) element: usize,
    pub(super) round: Option<u32>,
    pub(super) message: String,
}

impl Difference {
    /// The buffer, counted in the order in which they were watched.
    pub fn buffer(&self) -> usize {
        self.buffer
    }

    /// The element's index in the watched buffer.
    pub fn element(&self) -> usize {
        self.element
    }

    /// The round after which it differed, or `None` if capturing alone changed it, because work
    /// escaped the capture.
    pub fn round(&self) -> Option<u32> {
        self.round
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
