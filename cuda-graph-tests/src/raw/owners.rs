//! One owner for each kind of handle.

use std::ffi::CString;

use cuda_graph_sys::*;

use super::{Context, check, output};

macro_rules! owners {
    ($($(#[$doc:meta])* $name:ident($handle:ty) => $destroy:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name {
            handle: Option<$handle>,
            // Read only by the owners that make other owners.
            #[allow(dead_code)]
            ctx: Context,
        }

        // SAFETY: the driver's handles are not tied to a thread.
        unsafe impl Send for $name {}

        impl $name {
            /// Takes over a handle.
            ///
            /// # Safety
            ///
            /// It is alive, belongs to `ctx` and has no other owner.
            pub unsafe fn from_handle(ctx: &Context, handle: $handle) -> Self {
                Self { handle: Some(handle), ctx: ctx.clone() }
            }

            /// The driver's handle.
            #[inline]
            pub fn handle(&self) -> $handle {
                self.handle.unwrap_or_default()
            }

            /// Gives up the handle without destroying it.
            pub fn into_handle(mut self) -> $handle {
                self.handle.take().unwrap_or_default()
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                if let Some(handle) = self.handle {
                    // SAFETY: this is the handle's only owner.
                    let _ = unsafe { $destroy(handle) };
                }
            }
        }
    )*};
}

owners! {
    /// A non-blocking stream.
    Stream(CUstream) => cuStreamDestroy_v2;
    /// An event.
    Event(CUevent) => cuEventDestroy_v2;
    /// A loaded module.
    Module(CUmodule) => cuModuleUnload;
    /// A graph.
    Graph(CUgraph) => cuGraphDestroy;
    /// An instantiated graph.
    Exec(CUgraphExec) => cuGraphExecDestroy;
}

impl Context {
    /// A new stream.
    #[track_caller]
    pub fn stream(&self) -> Stream {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
        // SAFETY: the driver writes a new handle.
        unsafe { Stream::from_handle(self, output(|out| cuStreamCreate(out, flags))) }
    }

    /// A new event.
    #[track_caller]
    pub fn event(&self, flags: CUevent_flags) -> Event {
        // SAFETY: the driver writes a new handle.
        unsafe { Event::from_handle(self, output(|out| cuEventCreate(out, flags.0))) }
    }

    /// A graph with no nodes.
    #[track_caller]
    pub fn graph(&self) -> Graph {
        // SAFETY: the driver writes a new handle.
        unsafe { Graph::from_handle(self, output(|out| cuGraphCreate(out, 0))) }
    }

    /// Loads PTX.
    #[track_caller]
    pub fn load_module(&self, ptx: &str) -> Module {
        let ptx = CString::new(ptx).expect("PTX with no NUL");
        // SAFETY: the text is a C string, and the driver writes a new handle.
        unsafe {
            let handle = output(|out| cuModuleLoadData(out, ptx.as_ptr().cast()));
            Module::from_handle(self, handle)
        }
    }
}

impl Stream {
    /// Waits for the stream's work.
    #[track_caller]
    pub fn synchronize(&self) {
        // SAFETY: the stream is alive.
        check(unsafe { cuStreamSynchronize(self.handle()) });
    }

    /// Captures, in thread-local mode, what `record` sends to the stream.
    #[track_caller]
    pub fn capture(&self, record: impl FnOnce()) -> Graph {
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is alive.
        check(unsafe { cuStreamBeginCapture_v2(self.handle(), mode) });
        record();
        // SAFETY: the stream is alive, and the driver writes a new handle.
        unsafe {
            let handle = output(|out| cuStreamEndCapture(self.handle(), out));
            Graph::from_handle(&self.ctx, handle)
        }
    }
}

impl Module {
    /// A kernel, valid as long as the module.
    #[track_caller]
    pub fn function(&self, name: &str) -> CUfunction {
        let name = CString::new(name).expect("a name with no NUL");
        // SAFETY: the module is alive, and the name is a C string.
        output(|out| unsafe { cuModuleGetFunction(out, self.handle(), name.as_ptr()) })
    }
}

impl Graph {
    /// Instantiates the graph with no flags.
    #[track_caller]
    pub fn instantiate(&self) -> Exec {
        // SAFETY: the graph is alive, and the driver writes a new handle.
        unsafe {
            let handle = output(|out| cuGraphInstantiateWithFlags(out, self.handle(), 0));
            Exec::from_handle(&self.ctx, handle)
        }
    }
}

impl Exec {
    /// Launches the graph.
    ///
    /// # Safety
    ///
    /// All that its nodes use outlives the launch.
    #[inline]
    #[track_caller]
    pub unsafe fn launch(&self, stream: &Stream) {
        // SAFETY: both handles are alive, and the caller vouches for the rest.
        check(unsafe { cuGraphLaunch(self.handle(), stream.handle()) });
    }
}
