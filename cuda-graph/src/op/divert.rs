//! Sends a stream's ops into the body that this thread is recording for it.
//!
//! Control flow on a stream that is not capturing is recorded on a private one, so that other
//! threads can go on using the stream. The body may still enqueue through a handle of it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::Recorder;
use crate::error::{Error, ErrorKind, Result};
use crate::resource::StreamCore;

thread_local! {
    /// The length of `OPEN`, which is quicker to ask for.
    static COUNT: Cell<usize> = const { Cell::new(0) };
    static OPEN: RefCell<Vec<(*const StreamCore, Rc<Recorder>)>> = const { RefCell::new(Vec::new()) };
}

/// While `body` runs, this thread's ops for `stream` go to `recorder`.
pub(crate) fn diverted<R>(
    stream: &Arc<StreamCore>,
    recorder: &Rc<Recorder>,
    body: impl FnOnce() -> R,
) -> R {
    let entry = (Arc::as_ptr(stream), Rc::clone(recorder));
    let _restore = OPEN
        .try_with(|open| open.borrow_mut().push(entry))
        .map(|()| {
            COUNT.set(COUNT.get() + 1);
            crate::util::OnDrop(|| {
                COUNT.set(COUNT.get() - 1);
                drop(OPEN.try_with(|open| open.borrow_mut().pop()));
            })
        });
    body()
}

/// Refuses what would run on `stream` now, ahead of the ops that went into the body before it.
#[inline]
pub(crate) fn refuse_diverted(stream: &Arc<StreamCore>) -> Result<()> {
    match recorder_for(stream) {
        None => Ok(()),
        Some(_) => Err(Error::new(
            ErrorKind::Capturing,
            "this thread is recording a body for the stream, which takes only ops",
        )),
    }
}

#[inline]
pub(super) fn recorder_for(stream: &Arc<StreamCore>) -> Option<Rc<Recorder>> {
    if COUNT.get() == 0 {
        return None;
    }
    let find = |open: &RefCell<Vec<(_, Rc<Recorder>)>>| {
        let open = open.borrow();
        let entry = open.iter().rfind(|entry| entry.0 == Arc::as_ptr(stream))?;
        Some(Rc::clone(&entry.1))
    };
    OPEN.try_with(find).ok().flatten()
}
