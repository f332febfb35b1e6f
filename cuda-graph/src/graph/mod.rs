//! Captures and graphs, control flow, and other libraries' work.

mod capture;
mod control;
mod definition;
mod embed;
mod foreign;
mod fork;
mod lift;
mod optimize;
mod pointees;
mod scope;
mod temporary;
mod tune_report;

pub use capture::{CaptureMode, GraphCapture};
pub use control::{EnqueueExt, LoopLimit, Predicate};
pub use definition::{Graph, GraphId};
pub(crate) use foreign::note_in_place;
pub use foreign::{Foreign, ForeignOutput};
pub use fork::Fork;
pub use lift::{Lift, LiftReport, Writes};
pub(crate) use pointees::Pointees;
pub(crate) use scope::Recording;
pub use scope::Scope;
pub use tune_report::{TriedPlan, TuneReport};
