//! Execs: instantiating, launching and changing them.

mod disable;
mod instantiate;
mod launch;
mod lazy;
mod rebuild;
mod replace;
mod source;
mod tune;
mod update;
mod values;

pub use instantiate::InstantiateOptions;
pub use launch::GraphExec;
pub use lazy::LazyExec;
pub use tune::TuneOptions;
pub use update::Update;
