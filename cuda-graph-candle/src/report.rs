//! What was made of a step for one set of input shapes.

use std::fmt;

use cuda_graph::{LiftReport, TuneReport};

use crate::fixed::Signature;

/// How the graph for one set of input shapes was lifted and tuned. Print it to see both.
#[derive(Debug)]
pub struct Report<'a> {
    pub(crate) inputs: &'a Signature,
    pub(crate) lift: Option<&'a LiftReport>,
    pub(crate) tune: cuda_graph::Result<&'a TuneReport>,
}

impl<'a> Report<'a> {
    /// What was learned of the step's kernels and temporaries, if it has any.
    pub fn lift(&self) -> Option<&'a LiftReport> {
        self.lift
    }

    /// What tuning measured.
    ///
    /// # Errors
    ///
    /// Says why the graph was not tuned.
    pub fn tune(&self) -> cuda_graph::Result<&'a TuneReport> {
        self.tune.clone()
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "inputs {:?}", self.inputs)?;
        if let Some(lift) = self.lift {
            writeln!(f, "{lift}")?;
        }
        match &self.tune {
            Ok(tune) => write!(f, "{tune}"),
            Err(reason) => write!(f, "not tuned: {reason}"),
        }
    }
}
