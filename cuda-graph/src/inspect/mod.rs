//! Looking at graphs: their nodes, pictures, reports and profiles, and what is wrong with them.

mod audit;
pub(crate) mod carried;
mod dot;
mod initializer;
mod nodes;
mod profile;
mod replay_check;
mod replay_report;
mod report;

mod validate;

pub use nodes::{Edge, EdgeCause, Node};
pub use profile::Profile;
pub use replay_check::ReplayCheck;
pub use replay_report::{Difference, ReplayReport};
pub use report::OptimizeReport;
pub use validate::{Finding, FindingKind, Validation};
