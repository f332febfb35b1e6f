//! The streams of a recording: its own, and those that have joined it by waiting for an event.

use std::collections::hash_map::{Entry, HashMap};
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use cuda_graph_sys::{CUevent, CUstreamCaptureMode};

use super::Position;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{OpenRecording, RawCapture};
use crate::resource::{Event, StreamCore};
use crate::timeline::Timeline;

/// The number of the recording's own stream.
pub(super) const MAIN: usize = 0;

pub(super) struct Sides {
    /// By their numbers.
    all: Vec<Side>,
    /// The number of each joined stream.
    numbers: HashMap<*const StreamCore, usize>,
    /// The stream whose ops are being recorded now.
    active: usize,
    /// The part of `behind` for the latest record of each event, which is kept so that its handle
    /// stays its own.
    records: HashMap<CUevent, (Event, Range<usize>)>,
    /// The ops that the records follow.
    behind: Vec<u32>,
    /// Captures that catch work sent to a raw handle, which would otherwise run at once.
    traps: HashMap<*const Timeline, Trap>,
}

struct Side {
    /// `None` for the recording's own.
    joined: Option<Arc<StreamCore>>,
    priority: i32,
    /// Where it stands, while it is not the active one.
    position: Position,
}

struct Trap {
    capture: RawCapture<Arc<Timeline>>,
    _open: OpenRecording,
}

impl Sides {
    pub(super) fn new(priority: i32) -> Self {
        Self {
            all: vec![Side {
                joined: None,
                priority,
                position: Position::default(),
            }],
            numbers: HashMap::new(),
            active: MAIN,
            records: HashMap::new(),
            behind: Vec::new(),
            traps: HashMap::new(),
        }
    }

    #[inline]
    pub(super) fn active(&self) -> usize {
        self.active
    }

    /// The priority of the active stream.
    #[inline]
    pub(super) fn priority(&self) -> i32 {
        self.all[self.active].priority
    }

    pub(super) fn number_of(&self, stream: &Arc<StreamCore>) -> Option<usize> {
        self.numbers.get(&Arc::as_ptr(stream)).copied()
    }

    /// Leaves the active stream at `here`, and tells where the stream `side` stands.
    pub(super) fn switch(&mut self, side: usize, here: Position) -> Position {
        self.all[self.active].position = here;
        self.active = side;
        mem::take(&mut self.all[side].position)
    }

    /// The ops of the top level that a wait for `event` follows, if it was recorded here.
    pub(super) fn record_of(&self, event: &Event) -> Option<&[u32]> {
        let record = self.records.get(&event.as_raw());
        record.map(|(_, part)| &self.behind[part.clone()])
    }

    pub(super) fn note_record(&mut self, event: Event, ops: &[u32]) {
        let part = self.behind.len()..self.behind.len() + ops.len();
        self.behind.extend(ops);
        self.records.insert(event.as_raw(), (event, part));
    }

    /// Takes `stream` in, behind the record of `event`, and gives its number.
    pub(super) fn join(&mut self, stream: &Arc<StreamCore>, event: &Event) -> Result<usize> {
        let (timeline, priority) = (&stream.timeline, stream.timeline.priority()?);
        timeline.begin_recording(|| match timeline.is_exposed() {
            true => self.trap(timeline),
            false => Ok(()),
        })?;
        self.numbers.insert(Arc::as_ptr(stream), self.all.len());
        self.all.push(Side {
            joined: Some(Arc::clone(stream)),
            priority,
            position: Position::behind(self.record_of(event).unwrap_or_default()),
        });
        Ok(self.all.len() - 1)
    }

    pub(super) fn trap(&mut self, timeline: &Arc<Timeline>) -> Result<()> {
        if let Entry::Vacant(place) = self.traps.entry(Arc::as_ptr(timeline)) {
            let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            let _open = OpenRecording::new();
            let capture = RawCapture::begin(Arc::clone(timeline), mode)?;
            place.insert(Trap { capture, _open });
        }
        Ok(())
    }

    /// Refuses a recording that has missed work.
    pub(super) fn check_traps(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for trap in self.traps.values_mut().filter(|it| it.capture.is_open()) {
            outcome = outcome.and(trap.capture.end().and_then(|mut graph| {
                if graph.node_count()? > 0 {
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
        for stream in self.all.iter_mut().filter_map(|side| side.joined.take()) {
            stream.timeline.end_recording();
        }
    }
}
