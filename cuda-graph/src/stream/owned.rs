//! The streams whose state the type system tracks.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, thread};

use cuda_graph_sys::{CU_STREAM_PER_THREAD, CUstream};

use super::StreamHandle;
use crate::error::{Error, Result};
use crate::util::Attempt;

use crate::raw::{Owned, Owner, RawStream};
use crate::record::{Enqueue, Route, Sealed, stack};
use crate::resource::{Context, StreamCore};

/// A queue of work, which runs in order.
///
/// It runs ops through [`Enqueue`], and has the methods of [`StreamHandle`] for waiting and
/// reading. A [capture](Self::begin_capture) borrows it, so nothing else can be done with it
/// meanwhile. Dropping it does not wait, and queued work still completes.
///
/// Work on different streams is not ordered. Order it with [`Event`](crate::Event)s, as in CUDA.
pub struct Stream(StreamHandle);

impl Context {
    /// Makes a non-blocking stream.
    #[doc(alias = "cuStreamCreate")]
    pub fn stream(&self) -> Result<Stream> {
        StreamCore::new(self, 0)
            .map(Stream::new)
            .cannot("make a stream")
    }

    /// Makes a non-blocking stream with one of [`Self::priorities`]. A lower number is more urgent.
    #[doc(alias = "cuStreamCreateWithPriority")]
    pub fn stream_with_priority(&self, priority: i32) -> Result<Stream> {
        self.check_priority(priority)
            .and_then(|()| StreamCore::new(self, priority).map(Stream::new))
            .cannot("make a stream")
    }

    /// The calling thread's own default stream, on which some frameworks launch.
    #[doc(alias = "CU_STREAM_PER_THREAD", alias = "cudaStreamPerThread")]
    pub fn per_thread_stream(&self) -> Result<PerThreadStream> {
        crate::raw::refuse_in_callback()?;
        // SAFETY: the handle is valid on every thread, and its timeline refuses all but this one.
        let raw = unsafe {
            RawStream::adopt(
                self.raw(),
                CU_STREAM_PER_THREAD,
                Owned::new(Box::new(()), None),
            )
        }?;
        let core = StreamCore::adopt(self, raw, Some(thread::current().id()), false);
        Ok(PerThreadStream {
            stream: Stream::new(core),
            _thread: PhantomData,
        })
    }
}

impl Stream {
    fn new(core: Arc<StreamCore>) -> Self {
        Self(StreamHandle(core))
    }

    /// Uses a stream that other code made. `owner` is dropped when we no longer need the stream;
    /// pass `()` to borrow it.
    ///
    /// # Safety
    ///
    /// `stream` stays valid until the result and all its handles have been dropped. It is enough
    /// that `owner` keeps it valid. Other code does not begin or end a capture on it during one of
    /// our calls on this context, on any thread: any of them may query it or record on it.
    pub unsafe fn from_raw(
        context: &Context,
        stream: CUstream,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let owns = needs_drop(&owner);
        let owner: Owner = Owned::new(Box::new(owner), Some(context.raw()));
        let adopt = || {
            crate::raw::refuse_in_callback()?;
            if stream == CU_STREAM_PER_THREAD {
                return Err(Error::invalid(
                    "this handle means another stream on each thread; use `Context::per_thread_stream`",
                ));
            }
            // SAFETY: the caller's promise. The timeline leaves the handle alone once it is closed.
            let raw = unsafe { RawStream::adopt(context.raw(), stream, owner) }?;
            Ok(Self::new(StreamCore::adopt(context, raw, None, owns)))
        };
        adopt().cannot("adopt a stream")
    }

    /// A shared reference to this stream.
    pub fn handle(&self) -> StreamHandle {
        self.0.clone()
    }
}

fn needs_drop<T>(_: &T) -> bool {
    std::mem::needs_drop::<T>()
}

impl Deref for Stream {
    type Target = StreamHandle;

    fn deref(&self) -> &StreamHandle {
        &self.0
    }
}

/// Implements `Enqueue` for types that reach a `StreamHandle` and never record.
macro_rules! runs_ops {
    ($($stream:ty),*) => {$(
        impl Enqueue for $stream {}

        impl Sealed for $stream {
            fn core(&self) -> &Arc<StreamCore> {
                let handle: &StreamHandle = self;
                &handle.0
            }

            #[inline]
            fn route(&self) -> Option<Route> {
                // A capture of this very stream takes ops only through itself or a handle.
                let is_ours = |route: &Route| Arc::ptr_eq(&route.recorder.stream, self.core());
                stack::route(self.core()).filter(|route| !is_ours(route))
            }
        }
    )*};
}

runs_ops!(Stream, &Stream, PerThreadStream);

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One thread's default stream: a [`Stream`] that cannot leave that thread.
///
/// A handle of it that reaches another thread gives errors there.
#[derive(Debug)]
pub struct PerThreadStream {
    stream: Stream,
    _thread: PhantomData<*const ()>,
}

impl Deref for PerThreadStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.stream
    }
}

impl DerefMut for PerThreadStream {
    fn deref_mut(&mut self) -> &mut Stream {
        &mut self.stream
    }
}
