//! Streams that have joined a recording, by waiting for an event that it recorded.

use std::cell::RefCell;
use std::mem;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use cuda_graph_sys::{CUevent, CUstreamCaptureMode};

use super::{Position, Recorder};
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{OpenRecording, RawCapture};
use crate::resource::{Event, StreamCore};
use crate::timeline::Timeline;

thread_local! {
    /// This thread's recorders that have recorded an event, oldest first.
    static JOINABLE: RefCell<Vec<Weak<Recorder>>> = const { RefCell::new(Vec::new()) };
}

/// What a recording knows of streams that its driver capture, if it has one, does not cover.
#[derive(Default)]
pub(super) struct Sides {
    /// The latest record of each event, as an index at the top level.
    records: Vec<(CUevent, u32)>,
    /// Each joined stream and where it stands, unless ops are going there now.
    joined: Vec<(Arc<StreamCore>, Option<Position>)>,
    /// Captures that catch work sent to a raw handle, which would otherwise run at once.
    traps: Vec<(Arc<Timeline>, RawCapture<Arc<Timeline>>, OpenRecording)>,
}

impl Sides {
    pub(super) fn record_of(&self, event: &Event) -> Option<u32> {
        let record = self.records.iter().find(|it| it.0 == event.as_raw());
        record.map(|record| record.1)
    }

    pub(super) fn note_record(&mut self, recorder: &Rc<Recorder>, event: CUevent, index: u32) {
        if self.records.is_empty() {
            // A thread that is exiting can have no other stream join.
            let _ = JOINABLE.try_with(|all| {
                let mut all = all.borrow_mut();
                all.retain(|recorder| recorder.strong_count() > 0);
                all.push(Rc::downgrade(recorder));
            });
        }
        self.records.retain(|record| record.0 != event);
        self.records.push((event, index));
    }

    fn place_of(&mut self, stream: &Arc<StreamCore>) -> Option<&mut Option<Position>> {
        let side = self.joined.iter_mut().find(|it| Arc::ptr_eq(&it.0, stream));
        side.map(|side| &mut side.1)
    }

    pub(super) fn trap(&mut self, timeline: &Arc<Timeline>) -> Result<()> {
        if !self.traps.iter().any(|it| Arc::ptr_eq(&it.0, timeline)) {
            let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            let open = OpenRecording::new();
            let capture = RawCapture::begin(Arc::clone(timeline), mode)?;
            self.traps.push((Arc::clone(timeline), capture, open));
        }
        Ok(())
    }

    /// Refuses a recording that has missed work.
    pub(super) fn check_traps(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for (timeline, capture, _) in self.traps.iter_mut().filter(|it| it.1.is_open()) {
            outcome = outcome.and(capture.end().and_then(|mut graph| {
            let _entered = timeline.raw().context.enter()?;
            if graph.edit().node_count()? > 0 {
                return Err(Error::new(
                    ErrorKind::CaptureBroken,
                    "work was sent to the raw handle of a stream that records only ops; use `foreign`",
                ));
            }
            Ok(())
            }));
        }
        outcome
    }

    /// Lets the joined streams run work again.
    pub(super) fn release(&mut self) {
        self.traps.clear();
        for (stream, _) in self.joined.drain(..) {
            stream.timeline.end_recording();
        }
    }
}

/// While this lives, a recorder's ops follow those of a joined stream.
#[expect(
    missing_debug_implementations,
    reason = "public only for a sealed trait"
)]
pub struct Side {
    pub(crate) recorder: Rc<Recorder>,
    stream: Arc<StreamCore>,
    /// Where the recorder stood, if we moved it.
    before: Option<Position>,
}

impl Side {
    /// Makes `stream` join the recording of this thread that has recorded `event`, if there is one.
    pub(super) fn join(stream: &Arc<StreamCore>, event: &Event) -> Result<Option<Self>> {
        let Some(recorder) = joinable(|sides| sides.record_of(event).is_some()) else {
            return Ok(None);
        };
        let (context, timeline) = (&recorder.stream.context, &stream.timeline);
        context.check_owns("stream", stream.context.raw())?;
        if recorder.is_in_body() {
            return Err(Error::invalid(
                "a stream cannot join a recording inside a body; use `fork`",
            ));
        }
        recorder.with_sides(|sides| {
            timeline.begin_recording(|| match timeline.is_exposed() {
                true => sides.trap(timeline),
                false => Ok(()),
            })?;
            let start = sides.record_of(event).map(Position::after);
            sides.joined.push((Arc::clone(stream), start));
            Ok(())
        })?;
        Ok(Self::of(stream))
    }

    /// The way into the recording of this thread that `stream` has joined.
    pub(crate) fn of(stream: &Arc<StreamCore>) -> Option<Self> {
        let recorder = joinable(|sides| sides.place_of(stream).is_some())?;
        let mut side = Self {
            recorder,
            stream: Arc::clone(stream),
            before: None,
        };
        // An open body takes all ops, whichever handle they come through.
        if !side.recorder.is_in_body() {
            side.before = side.exchange(None);
        }
        Some(side)
    }

    /// With `None`, moves the recorder to the stream's place and returns where it was. With that
    /// position, moves it back.
    fn exchange(&self, back: Option<Position>) -> Option<Position> {
        let recorder = &self.recorder;
        let moved = recorder.position().and_then(|here| {
            let parked = back.is_some().then(|| here.clone());
            let place = recorder.with_sides(|sides| {
                let place = sides.place_of(&self.stream);
                Ok(place.and_then(|place| mem::replace(place, parked)))
            })?;
            let goal = back.or(place);
            goal.map(|goal| recorder.move_to(goal).map(|()| here))
                .transpose()
        });
        moved.unwrap_or_else(|error| {
            recorder.mark_broken(error);
            None
        })
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        if let Some(before) = self.before.take() {
            self.exchange(Some(before));
        }
    }
}

/// The newest open recorder of this thread that passes `test`.
fn joinable(test: impl Fn(&mut Sides) -> bool) -> Option<Rc<Recorder>> {
    let passes = |it: &Rc<Recorder>| it.with_sides(|sides| Ok(test(sides))).unwrap_or(false);
    let find = |all: &RefCell<Vec<Weak<Recorder>>>| {
        let all = all.borrow();
        all.iter().rev().filter_map(Weak::upgrade).find(passes)
    };
    JOINABLE.try_with(find).ok().flatten()
}
