//! The exported C functions, each a thin wrapper around a method of the driver.
//!
//! Every function here asks of its caller what `cuda.h` does, which is what "the API's contract"
//! means in the safety comments. Opaque pointers are declared as [`crate::handle::Handle`], and
//! device addresses as `usize`; both have the ABI of the types in the header.

mod absent;
mod call;
mod context;
mod control;
mod error;
mod exec;
mod graph;
mod launch;
mod memory;
mod module;
mod node;
mod parameters;
mod pointer;
mod stream;
mod transfer;

const _: () = assert!(size_of::<usize>() == size_of::<crate::types::CUdeviceptr>());
