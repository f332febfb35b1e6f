//! The same work without cuda-graph.

pub mod cudarc;
pub mod pytorch;
pub mod raw;
