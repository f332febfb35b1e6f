//! What a test asks of the machine and of the harness.

use std::{env, ops::Add, time::Duration};

use crate::{host_driver, raw};

/// One thing that a test needs. Join several with `+`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Need {
    /// A real GPU.
    Gpu,
    /// The host driver, and so the functions of [`host_driver`].
    HostDriver,
    /// Two devices. The host driver is asked for them, in a process of the test's own.
    TwoDevices,
    /// A first device of at least this compute capability.
    Capability(i32, i32),
    /// Whatever the text names, if the function says that it is there:
    /// `When("Graphviz", has_dot)`.
    When(&'static str, fn() -> bool),
    /// No sanitizer, for a test that makes the driver fail on purpose or is huge.
    NotUnderSanitizer,
    /// A process of its own, in which nothing has called the driver yet. A test that loses the
    /// context must have this.
    Isolated,
    /// [`Need::Isolated`], with this variable set.
    Env(&'static str, &'static str),
    /// [`Need::Isolated`], and the test passes only if a signal kills that process.
    Crashes,
    /// This many seconds, in place of the usual time limit.
    Timeout(u64),
    /// Leave to cause what the host driver counts as violations.
    Violations,
    /// Leave to launch, from its own thread, work that races. The host driver must find a race.
    Races,
}

/// All that a test needs.
#[derive(Clone, Debug, Default)]
pub struct Needs(Vec<Need>);

impl From<Need> for Needs {
    fn from(need: Need) -> Self {
        Self(vec![need])
    }
}

impl<More: Into<Needs>> Add<More> for Needs {
    type Output = Needs;

    fn add(mut self, more: More) -> Needs {
        self.0.extend(more.into().0);
        self
    }
}

impl Add for Need {
    type Output = Needs;

    fn add(self, other: Need) -> Needs {
        Needs(vec![self, other])
    }
}

/// Whether `CUDA_GRAPH_SANITIZER=1` says that a sanitizer is watching, so that work is slow.
pub fn under_sanitizer() -> bool {
    env::var_os("CUDA_GRAPH_SANITIZER").is_some_and(|value| value == "1")
}

impl Need {
    fn unmet(self) -> Option<String> {
        let (met, what) = match self {
            Self::Gpu => (!host_driver::is_present(), "a GPU".into()),
            Self::HostDriver => (host_driver::is_present(), "the host driver".into()),
            Self::TwoDevices => (
                host_driver::is_present() || raw::device_count() >= 2,
                "two devices".into(),
            ),
            Self::Capability(major, minor) => (
                raw::compute_capability(0) >= (major, minor),
                format!("compute capability {major}.{minor}"),
            ),
            Self::When(what, is_there) => (is_there(), what.into()),
            Self::NotUnderSanitizer => (!under_sanitizer(), "to run with no sanitizer".into()),
            _ => return None,
        };
        (!met).then(|| format!("needs {what}"))
    }
}

impl Needs {
    /// Why the test cannot run here.
    pub(super) fn unmet(&self) -> Option<String> {
        self.0.iter().find_map(|need| need.unmet())
    }

    pub(super) fn variables(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.0.iter().filter_map(|need| match *need {
            Need::Env(name, value) => Some((name, value)),
            Need::TwoDevices if host_driver::is_present() => Some(("HOST_DRIVER_DEVICES", "2")),
            _ => None,
        })
    }

    pub(super) fn own_process(&self) -> bool {
        self.crashes()
            || self.variables().next().is_some()
            || self.0.iter().any(|need| matches!(need, Need::Isolated))
    }

    pub(super) fn crashes(&self) -> bool {
        self.0.iter().any(|need| matches!(need, Need::Crashes))
    }

    pub(super) fn allows_violations(&self) -> bool {
        self.0.iter().any(|need| matches!(need, Need::Violations))
    }

    pub(super) fn expects_races(&self) -> bool {
        self.0.iter().any(|need| matches!(need, Need::Races))
    }

    pub(super) fn time_limit(&self) -> Duration {
        let own = self.0.iter().find_map(|need| match need {
            Need::Timeout(seconds) => Some(*seconds),
            _ => None,
        });
        let seconds = own
            .or_else(|| env::var("CUDA_GRAPH_TEST_TIMEOUT").ok()?.parse().ok())
            .unwrap_or(if host_driver::is_present() { 120 } else { 30 });
        Duration::from_secs(seconds).saturating_mul(if under_sanitizer() { 10 } else { 1 })
    }
}
