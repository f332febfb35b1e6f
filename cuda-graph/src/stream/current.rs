//! The current stream of each thread.

use std::cell::RefCell;

use super::StreamHandle;
use crate::error::{Error, Result};
use crate::raw::RawContext;
use crate::record::stack::{self, Pushed};
use crate::resource::Context;
use crate::util::Attempt;

thread_local! {
/// What is current while the thread's stack is empty.
static BASE: RefCell<Option<StreamHandle>> = const { RefCell::new(None) };
}

/// The calling thread's current stream.
///
/// While a capture, a body or a refresh is being recorded on this thread, this is the stream that
/// records there, so code deep in a call stack needs no telling. The default is a non-blocking
/// stream, made on first use, on the device whose context is current, or else on device 0.
///
/// ```
/// use cuda_graph::{CaptureMode, Context, Enqueue, Op, current_stream};
///
/// let ctx = Context::new(0)?;
/// let (mut stream, data) = (ctx.stream()?, ctx.buffer_zeroed::<u32>(1)?);
/// let capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
/// current_stream()?.enqueue(Op::fill(&data, 5))?;
/// assert_eq!(capture.end()?.validate().op_count(), 1);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
pub fn current_stream() -> Result<StreamHandle> {
    if let Some(stream) = stack::current() {
        return Ok(StreamHandle(stream));
    }
    let known = BASE.try_with(|base| base.borrow().clone()).ok();
    let make = || {
        let stream = Context::new(RawContext::current_device().unwrap_or(0))?
            .stream()?
            .handle();
        drop(BASE.try_with(|base| base.replace(Some(stream.clone()))));
        Ok(stream)
    };
    known
        .ok_or_else(|| Error::invalid("the thread is exiting"))
        .and_then(|known| known.map_or_else(make, Ok))
        .cannot("get the current stream")
}

/// Makes `stream` the calling thread's current stream, and returns the one before. `None` goes back
/// to the default.
///
/// Inside a recording or a [`with_current_stream`], the change lasts until that ends, and `None`
/// changes nothing. The thread keeps its current stream, and so its context, alive.
pub fn set_current_stream(stream: Option<&StreamHandle>) -> Option<StreamHandle> {
    match (stack::current(), stream) {
        (Some(_), Some(stream)) => stack::replace_current(&stream.0).map(StreamHandle),
        (Some(current), None) => Some(StreamHandle(current)),
        (None, _) => BASE.try_with(|base| base.replace(stream.cloned())).ok()?,
    }
}

/// Runs `body` with `stream` current, and then restores the one before, also after a panic.
pub fn with_current_stream<R>(stream: &StreamHandle, body: impl FnOnce() -> R) -> R {
    let _current = Pushed::current(&stream.0);
    body()
}
