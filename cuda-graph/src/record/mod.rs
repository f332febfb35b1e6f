//! Where an enqueued op goes, and the recorders that build programs from ops.

mod branches;
mod enqueue;
mod levels;
mod mirror;
mod recorder;
mod replay;
mod route;
mod sides;
pub(crate) mod stack;
mod temporaries;

pub use enqueue::Enqueue;
pub(crate) use enqueue::Sealed;
pub(crate) use levels::{Position, Recorded, raw_work};
pub(crate) use recorder::Recorder;
pub(crate) use route::Route;
