//! From a program and its plan to the driver: as a graph, as changes to an exec, or on a stream.

mod command;
mod conditions;
mod eager;
mod frame;
mod generated;
mod graph;
mod nodes;
mod site;

pub(crate) use eager::run;
pub(crate) use frame::Frame;
pub(crate) use graph::Lowered;
pub(crate) use nodes::{Lowering, Placed};
pub(crate) use site::Site;
