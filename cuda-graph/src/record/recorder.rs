//! Builds a program from the ops that are enqueued.

use std::cell::{RefCell, RefMut};
use std::mem;

use std::rc::Rc;
use std::sync::Arc;

use cuda_graph_sys::CUstreamCaptureMode;

use super::Route;
use super::levels::{Level, Position, Recorded, State, raw_work};
use super::mirror::Mirror;
use super::replay::Replay;
use super::sides::{MAIN, Sides};
use crate::error::{Error, Result};
use crate::op::{Op, OpId, Program, Work, limits};
use crate::raw::OpenRecording;
use crate::resource::{Event, StreamCore};
use crate::util::{Attempt, OnDrop};

/// Records on one thread, on behalf of a stream that refuses other work meanwhile.
///
/// Ops go to the innermost open body or branch, whichever handle of its stream they come through.
pub(crate) struct Recorder {
    pub(crate) stream: Arc<StreamCore>,
    serial: u64,
    /// `None` once the recording has ended.
    state: RefCell<Option<State>>,
}

impl Recorder {
    /// Goes on with `program` after the ops at `floor`. With a `mode`, the driver captures too.
    pub(crate) fn begin(
        stream: Arc<StreamCore>,
        mode: Option<CUstreamCaptureMode>,
        program: &mut Program,
        floor: Vec<u32>,
    ) -> Result<Rc<Self>> {
        let (timeline, open) = (&stream.timeline, mode.map(|_| OpenRecording::new()));
        let mirror = timeline
            .begin_recording(|| mode.map(|mode| Mirror::begin(timeline, mode)).transpose())?;
        let program = mem::replace(program, Program::empty(&program.context, program.serial));
        let (serial, next_number) = (program.serial, program.next_number());
        let sides = Sides::new(program.priority);
        let top = Level {
            program,
            frontier: Vec::new(),
        };
        let state = State {
            mirror,
            joined_companions: Default::default(),
            sides,
            top,
            bodies: Vec::new(),
            next_number,
            last_join: None,
            replay: None,
            temporaries: Default::default(),
            floor,
            decided: Vec::new(),
            broken: None,
            _open: open,
        };
        Ok(Rc::new(Self {
            stream,
            serial,
            state: RefCell::new(Some(state)),
        }))
    }

    /// Compares the ops with those of `program` as they come, instead of collecting them.
    pub(crate) fn expect(&self, program: Arc<Program>) -> Result<()> {
        self.lend_from(program.branches.companions.as_ref())?;
        self.state()?.replay = Some(Replay::new(program));
        Ok(())
    }

    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    #[inline]
    pub(super) fn state(&self) -> Result<RefMut<'_, State>> {
        let state = self
            .state
            .try_borrow_mut()
            .ok()
            .and_then(|state| RefMut::filter_map(state, Option::as_mut).ok());
        state.ok_or_else(|| Error::invalid("the recording has ended"))
    }

    #[inline(always)]
    pub(super) fn skip(&self, side: usize, op: &Op) -> Option<OpId> {
        let mut state = self.state.try_borrow_mut().ok()?;
        let state = state.as_mut().filter(|it| it.sides.active() == side)?;
        Some(self.id(state.skip(op)?))
    }

    #[inline]
    fn id(&self, number: u32) -> OpId {
        OpId {
            serial: self.serial,
            number,
        }
    }

    /// The way in for `stream`, if it is the recording's own or has joined it.
    pub(super) fn route_of(self: &Rc<Self>, stream: &Arc<StreamCore>) -> Option<Route> {
        if !stream.timeline.is_recording() {
            return None;
        }
        let side = match Arc::ptr_eq(stream, &self.stream) {
            true => MAIN,
            false => self.state().ok()?.sides.number_of(stream)?,
        };
        Some(Route {
            recorder: Rc::clone(self),
            side,
        })
    }

    pub(super) fn has_recorded(&self, event: &Event) -> bool {
        self.state()
            .is_ok_and(|state| state.sides.record_of(event).is_some())
    }

    /// Makes `stream` a part of the recording, behind its record of `event`.
    pub(super) fn join(self: Rc<Self>, stream: &Arc<StreamCore>, event: &Event) -> Result<Route> {
        self.stream
            .context
            .check_owns("stream", stream.context.raw())?;
        if self.is_in_body() {
            return Err(Error::invalid(
                "a stream cannot join a recording inside a body; use `fork`",
            ));
        }
        let side = self.state()?.sides.join(stream, event)?;
        Ok(Route {
            recorder: self,
            side,
        })
    }

    pub(crate) fn push(&self, mut op: Op) -> Result<OpId> {
        op.prepare(&self.stream.context)
            .cannot(format_args!("enqueue {op}"))?;
        if matches!(&op.work, Work::Record(event) | Work::Wait(event) if event.is_internal()) {
            let fans_out = matches!(op.work, Work::Record(_));
            self.narrow(fans_out).cannot(format_args!("enqueue {op}"))?;
        }
        let mut state = self.state().cannot(format_args!("enqueue {op}"))?;
        let admitted = state.admit(&op).and_then(|()| state.take_as_edges(&op));
        if admitted.cannot(format_args!("enqueue {op}"))? {
            return Ok(OpId::EAGER);
        }
        state
            .use_temporaries(&mut op)
            .cannot(format_args!("enqueue {op}"))?;
        let was_wait = matches!(op.work, Work::Wait(_));
        let requested = state.requested_by(&mut op, self.serial);
        let is_edge = was_wait && matches!(op.work, Work::Empty);
        let requested = requested.cannot(format_args!("enqueue {op}"))?;
        let recorded = match &op.work {
            Work::Record(event) => Some(event.clone()),
            _ => None,
        };
        let number = state.place(op, &requested, true)?;
        if let Some(event) = recorded {
            let state = &mut *state;
            state.sides.note_record(event, &state.top.frontier);
        } else if is_edge {
            let index = state.top.frontier[0];
            state.note_meeting(index);
        }
        Ok(self.id(number))
    }

    /// Adds a join if the next op would follow too many, and tells whether it did. If many ops may
    /// start from here, it also ends a join that has gathered only a part of what they follow.
    pub(crate) fn narrow(&self, fans_out: bool) -> Result<bool> {
        let mut state = self.state()?;
        let (last_join, level) = (state.last_join, state.level());
        let width = level.frontier.len();
        let is_partial = width > 1 && last_join.is_some_and(|it| level.frontier.contains(&it));
        let is_wide =
            width > limits::MOST_DIRECT || (fans_out && is_partial && state.bodies.is_empty());
        drop(state);
        if is_wide {
            self.push(Op::join())?;
            let mut state = self.state()?;
            state.last_join = state.top.frontier.first().copied().filter(|_| !fans_out);
        }
        Ok(is_wide)
    }

    /// Makes sure that work sent to the raw handle of `stream`, which records here, falls into place
    /// or is not missed.
    pub(crate) fn watch(&self, stream: &Arc<StreamCore>) {
        let Ok(mut state) = self.state() else { return };
        let watched = if state.mirror.is_some() && Arc::ptr_eq(stream, &self.stream) {
            state.mirror.as_mut().map_or(Ok(()), Mirror::catch_up)
        } else {
            state.sides.trap(&stream.timeline)
        };
        if let Err(error) = watched {
            state.broken.get_or_insert(error);
        }
    }

    /// Records bodies. If `build` fails, the conditions that they used are free again.
    pub(crate) fn push_conditional(&self, build: impl FnOnce() -> Result<Op>) -> Result<OpId> {
        let (decided, first) = self.state().map(|it| (it.decided.len(), it.next_number))?;
        let undo = OnDrop(|| {
            if let Ok(mut state) = self.state() {
                state.keep_decided(decided);
                let branches = &mut state.top.program.branches;
                branches.ends.split_off(&first);
                branches.leads.split_off(&first);
            }
        });
        let id = self.push(build()?)?;
        mem::forget(undo);
        Ok(id)
    }

    /// Whether the raw stream is capturing into the level that ops now go to.
    pub(crate) fn captures_in_place(&self) -> bool {
        self.state()
            .is_ok_and(|state| state.mirror.is_some() && state.bodies.is_empty())
    }

    pub(crate) fn is_in_body(&self) -> bool {
        self.state().is_ok_and(|state| !state.bodies.is_empty())
    }

    /// The op that stood in the next op's place, if this is a refresh.
    pub(crate) fn previous(&self) -> Option<Op> {
        let state = self.state().ok()?;
        state
            .replay
            .as_ref()?
            .program()
            .get(state.next_number)
            .cloned()
    }

    /// Takes in what was sent to the raw stream since the last op, as the op that `describe` makes.
    pub(crate) fn absorb(&self, describe: impl FnOnce() -> Op) -> Result<Option<OpId>> {
        Ok(self
            .state()?
            .absorb(describe)?
            .map(|number| self.id(number)))
    }

    /// Makes the recording fail at its end.
    pub(crate) fn mark_broken(&self, error: Error) {
        if let Ok(mut state) = self.state() {
            state.broken.get_or_insert(error);
        }
    }

    pub(crate) fn position(&self) -> Result<Position> {
        self.state()?.position()
    }

    /// The position, which must be in the same body as `other`.
    pub(crate) fn position_beside(&self, other: &Position) -> Result<Position> {
        match self.position()? {
            position if position.depth == other.depth => Ok(position),
            _ => Err(Error::invalid(
                "its fork is outside the body that is being recorded",
            )),
        }
    }

    /// `position` is of the level that is being recorded.
    pub(crate) fn move_to(&self, position: Position) -> Result<()> {
        self.state().map(|mut state| state.move_to(position.ops))
    }

    pub(crate) fn open_body(&self) -> Result<()> {
        let mut state = self.state()?;
        limits::check_depth(state.bodies.len() + 1).cannot("enqueue a branch or loop")?;
        state.absorb(raw_work)?;
        let program = Program::empty(self.stream.context.raw(), self.serial);
        state.temporaries.open_body();
        state.bodies.push(Level {
            program,
            frontier: Vec::new(),
        });
        Ok(())
    }

    pub(crate) fn close_body(&self) -> Result<Program> {
        let mut state = self.state()?;
        let absorbed = state.absorb(raw_work);
        state.temporaries.close_body();
        let body = state
            .bodies
            .pop()
            .ok_or_else(|| Error::invalid("no body is open"))?;
        absorbed.map(|_| body.program)
    }

    /// Refuses a recording that has missed work, and leaves its ops to [`Self::finish`].
    pub(crate) fn check_whole(&self) -> Result<()> {
        let mut state = self.state()?;
        let checked = state.sides.check_traps();
        state.broken.take().map_or(checked, Err)
    }

    /// Ends the recording, and frees the stream for other work.
    pub(crate) fn finish(&self) -> Result<Recorded> {
        let mut state = self
            .state
            .try_borrow_mut()
            .ok()
            .and_then(|mut state| state.take());
        let state = state
            .as_mut()
            .ok_or_else(|| Error::invalid("the recording has ended"))?;
        let lowered = state.sides.check_traps().and(state.end_capture());
        state.sides.release();
        self.stream.timeline.end_recording();
        let lowered = lowered?;
        if let Some(changes) = state
            .replay
            .as_mut()
            .and_then(|replay| replay.finish(&mut state.top.program))
        {
            return Ok(Recorded::Changes(changes));
        }
        let empty = Program::empty(self.stream.context.raw(), self.serial);
        Ok(Recorded::Program(
            mem::replace(&mut state.top.program, empty),
            lowered,
        ))
    }

    /// Ends the recording, if it is still open, and throws it away.
    pub(crate) fn abort(&self) {
        if let Some(mut state) = self
            .state
            .try_borrow_mut()
            .ok()
            .and_then(|mut state| state.take())
        {
            state.mirror = None;
            state.sides.release();
            self.stream.timeline.end_recording();
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.abort();
    }
}
