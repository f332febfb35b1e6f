//! A stand-in for `libcuda.so.1` on machines with no GPU.
//!
//! It exists to catch bugs in its callers, so it takes every liberty that the real driver may:
//! work runs as late as it can, unordered nodes run in a random order, and memory is freed as
//! early as it can be. `docs/host-driver.md` describes what it does and how tests control it.
//!
//! All state is one `Driver` behind one lock. `ffi` turns each C call into a method of it.

mod capture;
mod context;
mod device;
mod driver;
mod event;
mod ffi;
mod graph;
mod handle;
mod interpreter;
mod kernel;
mod memory;
mod module;
mod ptx;
mod race;
mod status;
mod stream;
mod thread;
mod variable;
mod work;

/// The driver API's types. They are included, since `cuda-graph-sys` links the library that
/// this crate stands in for.
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod types {
    include!("../../cuda-graph-sys/src/generated/types.rs");
}
