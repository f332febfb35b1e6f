//! The current stream of each thread.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use super::StreamHandle;
use crate::error::{Attempt, Error, Result};
use crate::op::Recorder;
use crate::raw::RawContext;
use crate::resource::{Context, StreamCore};

thread_local! {
    static THREAD: RefCell<ThreadState> = const { RefCell::new(ThreadState { frames: Vec::new(), base: None, next_token: 0 }) };
}

struct ThreadState {
    /// Open recordings and scopes, oldest first. They may end in any order.
    frames: Vec<Frame>,
    base: Option<StreamHandle>,
    next_token: u64,
}

struct Frame {
    token: u64,
    stream: StreamHandle,
    recorder: Option<Rc<Recorder>>,
}

/// Gives `None` while the thread is exiting. Whatever `visit` removes, it returns, so that no
/// destructor runs inside the borrow.
fn with_state<R>(visit: impl FnOnce(&mut ThreadState) -> R) -> Option<R> {
    THREAD.try_with(|state| visit(&mut state.borrow_mut())).ok()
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
    let known = with_state(|state| {
        state
            .frames
            .last()
            .map(|frame| &frame.stream)
            .or(state.base.as_ref())
            .cloned()
    });
    let make = || {
        let stream = Context::new(RawContext::current_device().unwrap_or(0))?
            .stream()?
            .handle();
        drop(with_state(|state| state.base.replace(stream.clone())));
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
    let replace = |state: &mut ThreadState| match state.frames.last_mut() {
        Some(frame) => {
            let stream = stream.unwrap_or(&frame.stream).clone();
            Some(std::mem::replace(&mut frame.stream, stream))
        }
        None => std::mem::replace(&mut state.base, stream.cloned()),
    };
    with_state(replace).flatten()
}

/// Runs `body` with `stream` current, and then restores the one before, also after a panic.
pub fn with_current_stream<R>(stream: &StreamHandle, body: impl FnOnce() -> R) -> R {
    let _current = MadeCurrent::push(stream.clone(), None);
    body()
}

/// The recording that this thread has open on `stream`.
pub(super) fn recorder_of(stream: &Arc<StreamCore>) -> Option<Rc<Recorder>> {
    let find = |state: &mut ThreadState| {
        let mut recorders = state
            .frames
            .iter()
            .rev()
            .filter_map(|frame| frame.recorder.as_ref());
        recorders
            .find(|recorder| Arc::ptr_eq(&recorder.stream, stream))
            .cloned()
    };
    with_state(find).flatten()
}

/// Keeps a stream current until it is dropped.
pub(crate) struct MadeCurrent {
    token: Option<u64>,
    _thread: PhantomData<*const ()>,
}

impl MadeCurrent {
    pub(crate) fn recording(recorder: &Rc<Recorder>) -> Self {
        Self::push(
            StreamHandle(Arc::clone(&recorder.stream)),
            Some(Rc::clone(recorder)),
        )
    }

    fn push(stream: StreamHandle, recorder: Option<Rc<Recorder>>) -> Self {
        let token = with_state(|state| {
            state.next_token += 1;
            state.frames.push(Frame {
                token: state.next_token,
                stream,
                recorder,
            });
            state.next_token
        });
        Self {
            token,
            _thread: PhantomData,
        }
    }
}

impl Drop for MadeCurrent {
    fn drop(&mut self) {
        drop(with_state(|state| {
            let at = state
                .frames
                .iter()
                .rposition(|frame| Some(frame.token) == self.token)?;
            Some(state.frames.remove(at))
        }));
    }
}
