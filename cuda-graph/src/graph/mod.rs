//! Captures, graphs and execs.

mod capture;
mod control;
mod disable;
mod dot;
mod embed;
mod exec;
mod foreign;
mod inspect;
mod lazy;
mod optimize;
mod pointees;
mod profile;
mod rebuild;
mod recorded;
mod recording;
mod replay_check;
mod replay_report;
mod report;
mod update;
mod validate;
mod values;

pub use capture::{CaptureMode, GraphCapture};
pub use control::{EnqueueExt, Fork, LoopLimit, Predicate};
pub use exec::{GraphExec, InstantiateOptions};
pub use foreign::{Foreign, ForeignOutput};
pub use inspect::{Edge, EdgeCause, Node};
pub use lazy::LazyExec;
pub use optimize::{EarlyTrigger, OptimizeOptions};
pub use profile::Profile;
pub use recorded::{Graph, GraphId};
pub use recording::Scope;
pub use replay_check::ReplayCheck;
pub use replay_report::{Difference, ReplayReport};
pub use report::OptimizeReport;
pub use update::Update;
pub use validate::{Finding, FindingKind, Validation};
