//! Each thread's one stack of open recordings and current streams.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::rc::Rc;
use std::sync::Arc;

use super::{Recorder, Route};
use crate::error::{Error, ErrorKind, Result};
use crate::resource::{RECORDING, StreamCore};

thread_local! {
    /// It has no destructor, so it still works in those of other thread-locals. An empty stack holds
    /// no memory.
    static STACK: ManuallyDrop<RefCell<Stack>> =
        const { ManuallyDrop::new(RefCell::new(Stack { frames: Vec::new(), tokens: 0 })) };
}

struct Stack {
    /// Oldest first. They may end in any order.
    frames: Vec<Frame>,
    tokens: u64,
}

struct Frame {
    token: u64,
    current: Arc<StreamCore>,
    /// The recording that began with this frame, if one did.
    recorder: Option<Rc<Recorder>>,
    /// A stream that is not capturing, but whose ops from this thread go to `recorder`. Control flow
    /// on such a stream is recorded on a private one, so that other threads can go on using it.
    diverted: Option<Arc<StreamCore>>,
}

impl Frame {
    fn diverts(&self, stream: &Arc<StreamCore>) -> bool {
        let diverted = self.diverted.as_ref();
        diverted.is_some_and(|it| Arc::ptr_eq(it, stream))
    }
}

/// Whatever `visit` removes, it returns, so that no destructor runs inside the borrow.
#[inline(always)]
fn with_stack<R>(visit: impl FnOnce(&mut Stack) -> R) -> R {
    STACK.with(|stack| visit(&mut stack.borrow_mut()))
}

/// Where this thread's ops for `stream` go: into the newest recording that is of the stream, that it
/// has joined or that it is diverted to. With none, they go to the stream. This changes nothing.
#[inline]
pub(crate) fn route(stream: &Arc<StreamCore>) -> Option<Route> {
    with_stack(|stack| {
        stack.frames.iter().rev().find_map(|frame| {
            let recorder = frame.recorder.as_ref()?;
            match frame.diverts(stream) {
                true => Some(Route::main(recorder)),
                false => recorder.route_of(stream),
            }
        })
    })
}

/// The newest of this thread's recorders that passes `test`.
pub(super) fn find(test: impl Fn(&Recorder) -> bool) -> Option<Rc<Recorder>> {
    with_stack(|stack| {
        let mut recorders = stack.frames.iter().filter_map(|it| it.recorder.as_ref());
        recorders.rfind(|recorder| test(recorder)).cloned()
    })
}

/// Refuses what would run on `stream` now, ahead of the ops that went into a body before it.
#[inline]
pub(crate) fn refuse_diverted(stream: &Arc<StreamCore>) -> Result<()> {
    match with_stack(|stack| stack.frames.iter().any(|frame| frame.diverts(stream))) {
        false => Ok(()),
        true => Err(Error::new(
            ErrorKind::Capturing,
            "this thread is recording a body for the stream, which takes only ops; put a graph in it with `Op::child`, and wait or read after the branch or loop",
        )),
    }
}

/// The stream of the newest frame.
pub(crate) fn current() -> Option<Arc<StreamCore>> {
    with_stack(|stack| Some(Arc::clone(&stack.frames.last()?.current)))
}

/// Gives the newest frame another stream, and returns the one that it had.
pub(crate) fn replace_current(stream: &Arc<StreamCore>) -> Option<Arc<StreamCore>> {
    with_stack(|stack| {
        let frame = stack.frames.last_mut()?;
        Some(mem::replace(&mut frame.current, Arc::clone(stream)))
    })
}

/// Keeps a frame on the stack until it is dropped.
pub(crate) struct Pushed {
    token: u64,
    _thread: PhantomData<*const ()>,
}

impl Pushed {
    /// Makes `stream` current.
    pub(crate) fn current(stream: &Arc<StreamCore>) -> Self {
        Self::new(stream, None, None)
    }

    /// Makes the recorder's stream current, and lets ops find the recorder.
    pub(crate) fn recording(recorder: &Rc<Recorder>, diverted: Option<&Arc<StreamCore>>) -> Self {
        Self::new(&recorder.stream, Some(recorder), diverted)
    }

    fn new(
        current: &Arc<StreamCore>,
        recorder: Option<&Rc<Recorder>>,
        diverted: Option<&Arc<StreamCore>>,
    ) -> Self {
        with_stack(|stack| {
            stack.tokens += 1;
            stack.frames.push(Frame {
                token: stack.tokens,
                current: Arc::clone(current),
                recorder: recorder.cloned(),
                diverted: diverted.cloned(),
            });
            recorder.inspect(|it| RECORDING.set(it.serial()));
            Self {
                token: stack.tokens,
                _thread: PhantomData,
            }
        })
    }
}

impl Drop for Pushed {
    fn drop(&mut self) {
        drop(with_stack(|Stack { frames, .. }| {
            let at = frames.iter().rposition(|it| it.token == self.token);
            let frame = at.map(|at| frames.remove(at));
            if frame.as_ref().is_some_and(|it| it.recorder.is_some()) {
                let newest = frames.iter().rev().find_map(|it| it.recorder.as_ref());
                RECORDING.set(newest.map_or(0, |it| it.serial()));
            }
            if frames.is_empty() {
                frames.shrink_to_fit();
            }
            frame
        }));
    }
}
