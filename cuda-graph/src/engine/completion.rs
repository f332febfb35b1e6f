//! Waiting for the device in async code.
//!
//! A host callback could wake the task, but it stalls its stream for tens of microseconds, and never
//! runs after a kernel has faulted. So one thread queries the events of all pending futures.

use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::task::{self, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use super::refuse_capturing;
use crate::util::{Attempt, lock};
use crate::{Enqueue, Error, Event, Op, Result, StreamHandle};

const SHORTEST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);
/// The watcher ends after this long with nothing to watch.
const LINGER: Duration = Duration::from_millis(100);

/// What the watcher has yet to pick up, or `None` while there is no watcher.
static ARRIVALS: Mutex<Option<Vec<Weak<Waiter>>>> = Mutex::new(None);
static ARRIVED: Condvar = Condvar::new();

/// A future that resolves when work on the device has finished, on any executor.
///
/// It gives what [`Event::synchronize`] would, so a kernel's fault is an error and not a hang.
/// Dropping or forgetting it does nothing to the work, which keeps alive all that it uses.
///
/// ```
/// use cuda_graph::{Context, Enqueue, Op, Result};
///
/// async fn sevens(ctx: &Context) -> Result<Vec<u32>> {
///     let (mut stream, device) = (ctx.stream()?, ctx.buffer_from(&[7u32; 2])?);
///     let host = ctx.pinned_zeroed(2)?;
///     stream.enqueue(Op::copy(&device, &host))?;
///     stream.completion()?.await?;
///     Ok(host.try_lock()?.to_vec())
/// }
/// # let ctx = Context::new(0)?;
/// # let mut task = std::pin::pin!(sevens(&ctx));
/// # let mut waker = std::task::Context::from_waker(std::task::Waker::noop());
/// # let values = loop {
/// #     if let std::task::Poll::Ready(values) = task.as_mut().poll(&mut waker) { break values? }
/// # };
/// # assert_eq!(values, [7, 7]);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a future does nothing unless it is awaited"]
pub struct Completion(Arc<Waiter>);

#[derive(Debug)]
struct Waiter {
    event: Event,
    /// Set for as long as the watcher has this waiter.
    waker: Mutex<Option<Waker>>,
}

impl Completion {
    pub(crate) fn of_stream(mut stream: &StreamHandle) -> Result<Self> {
        let mut mark = || {
            refuse_capturing(stream)?;
            let event = stream.context().event()?;
            stream.enqueue(Op::record(&event))?;
            Ok(Self::of_event(event))
        };
        mark().cannot("await the stream")
    }

    pub(crate) fn of_event(event: Event) -> Self {
        let waker = Mutex::new(None);
        Self(Arc::new(Waiter { event, waker }))
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Result<()>> {
        let waiter = &self.0;
        if waiter.event.is_complete()? {
            // This has nothing to wait for, but reports a callback's panic.
            return Poll::Ready(waiter.event.synchronize());
        }
        let waker = task.waker().clone();
        let earlier = lock(&waiter.waker).replace(waker);
        if earlier.is_none() {
            hand_to_watcher(waiter)?;
        }
        Poll::Pending
    }
}

fn hand_to_watcher(waiter: &Arc<Waiter>) -> Result<()> {
    let mut arrivals = lock(&ARRIVALS);
    if arrivals.is_none() {
        thread::Builder::new()
            .name("cuda-graph-await".into())
            .spawn(watch)
            .map_err(Error::other)
            .cannot("start the thread that wakes futures")?;
    }
    arrivals
        .get_or_insert_default()
        .push(Arc::downgrade(waiter));
    ARRIVED.notify_one();
    Ok(())
}

fn watch() {
    let (mut watched, mut last_arrival) = (Vec::new(), Instant::now());
    loop {
        // Long work is asked after less often, and is late by a small share of its length.
        let pause = match watched.is_empty() {
            true => LINGER,
            false => (last_arrival.elapsed() / 32).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        };
        let none_arrived = |arrivals: &mut Option<Vec<_>>| arrivals.iter().all(Vec::is_empty);
        let (mut arrivals, _) = ARRIVED
            .wait_timeout_while(lock(&ARRIVALS), pause, none_arrived)
            .unwrap_or_else(PoisonError::into_inner);
        match arrivals.as_mut() {
            Some(new) if !new.is_empty() => {
                watched.append(new);
                last_arrival = Instant::now();
            }
            _ if watched.is_empty() => {
                *arrivals = None;
                return;
            }
            _ => {}
        }
        drop(arrivals);
        // A waker is an executor's code, and its panic must not strand the other futures.
        watched.retain(|waiter| {
            panic::catch_unwind(AssertUnwindSafe(|| wake_unless_pending(waiter))).unwrap_or(false)
        });
    }
}

/// Returns whether the waiter is still pending.
fn wake_unless_pending(waiter: &Weak<Waiter>) -> bool {
    let Some(waiter) = waiter.upgrade() else {
        return false;
    };
    // On an error, the task's own query will meet it too.
    if matches!(waiter.event.is_complete(), Ok(false)) {
        return true;
    }
    let waker = lock(&waiter.waker).take();
    drop(waiter);
    if let Some(waker) = waker {
        waker.wake();
    }
    false
}
