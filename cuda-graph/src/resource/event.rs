//! Events.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cuda_graph_sys::CUevent;

use super::Context;
use crate::error::{Error, Result};
use crate::raw::RawEvent;
use crate::timeline::{Claim, OwnedClaim, Ticket, Timeline};
use crate::util::{Attempt, lock};

/// A point in a stream's work, for the host or another stream to wait for. Clones are one event.
///
/// [`Op::record`](crate::Op::record) sets the point, and [`Op::wait`](crate::Op::wait) holds a
/// stream back until it. An event that was never recorded counts as complete.
///
/// ```
/// # use cuda_graph::{Enqueue, Op};
/// # let ctx = cuda_graph::Context::new(0)?;
/// let (mut producer, mut consumer) = (ctx.stream()?, ctx.stream()?);
/// let (data, filled) = (ctx.buffer_zeroed::<u32>(2)?, ctx.event()?);
/// producer.enqueue(Op::fill(&data, 7))?;
/// producer.enqueue(Op::record(&filled))?;
/// consumer.enqueue(Op::wait(&filled))?;
/// assert_eq!(consumer.read(&data)?, [7, 7]);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
#[derive(Clone)]
pub struct Event(Arc<Shared>);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    Timing,
    Internal,
}

struct Shared {
    raw: RawEvent,
    kind: Kind,
    /// The submission that recorded the event last.
    recorded: Mutex<Ticket>,
}

impl Claim for Shared {
    fn claim(&self, timeline: &Arc<Timeline>, number: u64) -> Result<()> {
        lock(&self.recorded).set(timeline, number);
        Ok(())
    }
}

impl Context {
    /// Makes an event for ordering and waiting, the cheaper kind.
    #[doc(alias = "cuEventCreate")]
    pub fn event(&self) -> Result<Event> {
        Event::new(self, Kind::Plain)
    }

    /// Makes an event that also takes the time, for [`Event::elapsed_since`].
    pub fn timing_event(&self) -> Result<Event> {
        Event::new(self, Kind::Timing)
    }

    /// Makes an event that only forks and joins streams inside a recording, as CUDA's events do
    /// unless they are recorded as external.
    ///
    /// In a recording, its records and the waits for those are edges. They add no op and no node,
    /// their ids name nothing, and a launch of the graph leaves the event as it was. Outside a
    /// recording it is like any other event. Only where a stream has come to follow more than 64
    /// ops does its next record or wait add an empty op, labelled "join", which saves edges.
    ///
    /// ```
    /// # use cuda_graph::{CaptureMode, Enqueue, Op};
    /// # let ctx = cuda_graph::Context::new(0)?;
    /// let (mut main, mut side) = (ctx.stream()?, ctx.stream()?);
    /// let (forked, joined) = (ctx.internal_event()?, ctx.internal_event()?);
    /// let (a, b) = (ctx.buffer_zeroed::<u32>(1)?, ctx.buffer_zeroed::<u32>(1)?);
    ///
    /// let mut capture = main.begin_capture(CaptureMode::ThreadLocal)?;
    /// capture.enqueue(Op::record(&forked))?;
    /// side.enqueue(Op::wait(&forked))?;
    /// side.enqueue(Op::fill(&a, 1))?;
    /// side.enqueue(Op::record(&joined))?;
    /// capture.enqueue(Op::fill(&b, 2))?;
    /// capture.enqueue(Op::wait(&joined))?;
    /// assert_eq!(capture.end()?.nodes().len(), 2);
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    #[doc(alias = "cudaEventRecordExternal")]
    pub fn internal_event(&self) -> Result<Event> {
        Event::new(self, Kind::Internal)
    }
}

impl Event {
    fn new(context: &Context, kind: Kind) -> Result<Self> {
        let raw = RawEvent::new(context.raw(), kind == Kind::Timing).cannot("make an event")?;
        Ok(Self(Arc::new(Shared {
            raw,
            kind,
            recorded: Mutex::default(),
        })))
    }

    /// Whether the work before the latest record has finished.
    #[doc(alias = "cuEventQuery")]
    pub fn is_complete(&self) -> Result<bool> {
        self.raw().is_complete().cannot("query an event")
    }

    /// Waits for the work before the latest record, and reports a fault or a callback's panic in it.
    #[doc(alias = "cuEventSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        self.raw().synchronize().cannot("wait for an event")?;
        let timeline = lock(&self.0.recorded).timeline();
        timeline.map_or(Ok(()), |timeline| timeline.failure().take())
    }

    /// Waits for both events, and gives the device's time from `start` to this one, or zero if
    /// this one came first.
    ///
    /// # Errors
    ///
    /// One of them is not a [timing event](Context::timing_event), or was never recorded.
    #[doc(alias = "cuEventElapsedTime")]
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        let measure = || {
            if !(self.is_timing()
                && start.is_timing()
                && self.raw().context.is(&start.raw().context))
            {
                return Err(Error::invalid(
                    "both must come from `timing_event` of one context",
                ));
            }
            start.synchronize()?;
            self.synchronize()?;
            let millis = self
                .raw()
                .millis_since(start.raw())
                .map_err(|error| error.note("both must have been recorded"))?;
            Ok(Duration::try_from_secs_f64(f64::from(millis) / 1e3).unwrap_or_default())
        };
        measure().cannot("time two events")
    }

    /// The driver's handle, valid while the event lives.
    pub fn as_raw(&self) -> CUevent {
        self.raw().handle()
    }

    pub(crate) fn is_timing(&self) -> bool {
        self.0.kind == Kind::Timing
    }

    pub(crate) fn is_internal(&self) -> bool {
        self.0.kind == Kind::Internal
    }

    pub(crate) fn raw(&self) -> &RawEvent {
        &self.0.raw
    }

    pub(crate) fn as_claim(&self) -> &dyn OwnedClaim {
        &self.0
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("handle", &self.as_raw())
            .field("timing", &self.is_timing())
            .finish()
    }
}
