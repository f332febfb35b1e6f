//! One owner type for each driver handle. This is the only code that calls the driver.

mod arguments;
mod callback;
mod capture;
mod command;
mod context;
mod copy;
mod device;
mod event;
mod exec;
mod function;
mod graph;
mod heap;
mod library;
mod module;
mod readback;
mod release;
mod status;
mod stream;
mod tensor_map;

pub(crate) use callback::{HostFunction, in_callback, refuse_in_callback};
pub(crate) use capture::{CaptureState, RawCapture};
pub(crate) use command::{Command, Geometry, KernelLaunch};
pub(crate) use context::{Current, RawContext, RelaxedMode};
pub(crate) use copy::{Endpoint, Transfer, Volume};
pub(crate) use device::{Device, device_count};
pub(crate) use event::RawEvent;
pub(crate) use exec::{ExecFlags, RawExec};
pub(crate) use function::{Cluster, RawFunction};
pub(crate) use graph::{Branching, GraphRef, Link, RawGraph, RawNode};
pub(crate) use heap::{Block, BlockKind, Heap};
#[cfg(feature = "cudarc")]
pub(crate) use library::Library;
pub(crate) use module::RawModule;
pub(crate) use readback::{KernelNode, KnownMemory, NodeWork};
pub(crate) use release::{OpenRecording, Owned, Owner, defer, drop_deferred};
pub(crate) use stream::RawStream;
pub(crate) use tensor_map::{MAX_RANK, TensorLayout};

/// Calls a driver function, and turns its status into a `Result` that names it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::raw::status::check(stringify!($function), cuda_graph_sys::$function($($argument),*))
    };
}
use call;

/// A driver handle, which any thread may hold.
#[repr(transparent)]
pub(crate) struct Handle<T>(*mut T);

// SAFETY: a handle is an opaque name that we never dereference. Where the driver needs calls on one
// object serialised, its owner type takes `&mut self`.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> Handle<T> {
    pub(crate) fn get(self) -> *mut T {
        self.0
    }
}
