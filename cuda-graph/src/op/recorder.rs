//! Builds a program from the ops that are enqueued.

use std::cell::{RefCell, RefMut};
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use cuda_graph_sys::CUstreamCaptureMode;

use super::mirror::Mirror;
use super::replay::Replay;
use super::side::Sides;
use super::{Condition, ForeignWork, Lowered, Op, OpId, OpKind, Program, Work};
use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::raw::{self, OpenRecording};
use crate::resource::StreamCore;
use crate::util::OnDrop;

/// Records on one thread, on behalf of a stream that refuses other work meanwhile.
///
/// Ops go to the innermost open body or branch, whichever handle they come through.
#[expect(
    missing_debug_implementations,
    reason = "public only for a sealed trait"
)]
pub struct Recorder {
    pub(crate) stream: Arc<StreamCore>,
    serial: u64,
    /// `None` once the recording has ended.
    state: RefCell<Option<State>>,
}

struct State {
    /// Declared first, so that an abort ends the capture before the ops go.
    mirror: Option<Mirror>,
    sides: Sides,
    top: Level,
    bodies: Vec<Level>,
    next_number: u32,
    replay: Option<Replay>,
    /// What every op of the top level depends on, as if by [`Op::after`].
    floor: Vec<u32>,
    /// The conditions that this recording has used.
    decided: Vec<Condition>,
    /// Those of the program that it goes on from, once they are asked for.
    decided_before: Option<Vec<Condition>>,
    /// Why the recording can yield no graph.
    broken: Option<Error>,
    /// Declared last, so that users' values are dropped only once we are out of the way.
    _open: Option<OpenRecording>,
}

struct Level {
    program: Program,
    /// The ops that the next one follows, ascending.
    frontier: Vec<u32>,
}

/// What a recording yields.
pub(crate) enum Recorded {
    Program(Program, Option<Box<Lowered>>),
    /// The ops, by number, in which it differs from the program that it was to repeat.
    Changes(Vec<(u32, Op)>),
}

/// A point in a recording, for branches to start from and to be joined.
#[derive(Clone, PartialEq)]
pub(crate) struct Position {
    depth: usize,
    ops: Vec<u32>,
}

impl Position {
    /// Just behind this op of the top level.
    pub(super) fn after(index: u32) -> Self {
        Self {
            depth: 0,
            ops: vec![index],
        }
    }

    /// Follows both. The time is that of `self` alone, since `others` grows with each branch.
    pub(crate) fn join(mut self, others: Option<Self>) -> Self {
        if let Some(others) = others {
            let own = mem::replace(&mut self.ops, others.ops);
            self.ops.extend(own);
        }
        self
    }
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
        let top = Level {
            program,
            frontier: Vec::new(),
        };
        let state = State {
            mirror,
            sides: Sides::default(),
            top,
            bodies: Vec::new(),
            next_number,
            replay: None,
            floor,
            decided: Vec::new(),
            decided_before: None,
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
        self.state()?.replay = Some(Replay::new(program));
        Ok(())
    }

    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    #[inline]
    fn state(&self) -> Result<RefMut<'_, State>> {
        let state = self
            .state
            .try_borrow_mut()
            .ok()
            .and_then(|state| RefMut::filter_map(state, Option::as_mut).ok());
        state.ok_or_else(|| Error::invalid("the recording has ended"))
    }

    /// In a refresh, passes over `op` if it is a kernel call that is just as it was.
    #[inline(always)]
    pub(crate) fn skip(&self, op: &Op) -> Option<OpId> {
        let number = self.state.try_borrow_mut().ok()?.as_mut()?.skip(op)?;
        Some(OpId {
            serial: self.serial,
            number,
        })
    }

    pub(crate) fn push(self: &Rc<Self>, mut op: Op) -> Result<OpId> {
        op.prepare(&self.stream.context)
            .cannot(format_args!("enqueue {op}"))?;
        let mut state = self.state().cannot(format_args!("enqueue {op}"))?;
        let requested = state
            .admit(&mut op, self.serial)
            .cannot(format_args!("enqueue {op}"))?;
        let recorded = match &op.work {
            Work::Record(event) => Some(event.as_raw()),
            _ => None,
        };
        let number = state.place(op, &requested, true)?;
        if let Some(event) = recorded {
            let index = state.top.frontier[0];
            state.sides.note_record(self, event, index);
        }
        Ok(OpId {
            serial: self.serial,
            number,
        })
    }

    pub(super) fn with_sides<R>(&self, visit: impl FnOnce(&mut Sides) -> Result<R>) -> Result<R> {
        visit(&mut self.state()?.sides)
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
    pub(crate) fn push_conditional(
        self: &Rc<Self>,
        build: impl FnOnce(&Rc<Self>) -> Result<Op>,
    ) -> Result<OpId> {
        let decided = self.state()?.decided.len();
        let undo = OnDrop(|| drop(self.state().map(|mut it| it.decided.truncate(decided))));
        let id = self.push(build(self)?)?;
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
        Ok(self.state()?.absorb(describe)?.map(|number| OpId {
            serial: self.serial,
            number,
        }))
    }

    /// Makes the recording fail at its end.
    pub(crate) fn mark_broken(&self, error: Error) {
        if let Ok(mut state) = self.state() {
            state.broken.get_or_insert(error);
        }
    }

    pub(crate) fn position(&self) -> Result<Position> {
        let mut state = self.state()?;
        state.absorb(raw_work)?;
        Ok(Position {
            depth: state.bodies.len(),
            ops: state.level().frontier.clone(),
        })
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

    /// `ops` are of the level that is being recorded.
    pub(crate) fn move_to(&self, Position { depth, mut ops }: Position) -> Result<()> {
        let mut state = self.state()?;
        ops.sort_unstable();
        ops.dedup();
        if let Some(mirror) = state.mirror.as_mut().filter(|_| depth == 0) {
            mirror.move_to(&ops);
        }
        state.level().frontier = ops;
        Ok(())
    }

    pub(crate) fn open_body(&self) -> Result<()> {
        let mut state = self.state()?;
        state.absorb(raw_work)?;
        let program = Program::empty(self.stream.context.raw(), self.serial);
        state.bodies.push(Level {
            program,
            frontier: Vec::new(),
        });
        Ok(())
    }

    pub(crate) fn close_body(&self) -> Result<Program> {
        let mut state = self.state()?;
        let absorbed = state.absorb(raw_work);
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

impl State {
    #[inline]
    fn level(&mut self) -> &mut Level {
        self.bodies.last_mut().unwrap_or(&mut self.top)
    }

    fn is_decided(&mut self, condition: Condition) -> bool {
        let before = || self.top.program.decided();
        condition != Condition::ENCLOSING
            && (self.decided.contains(&condition)
                || self
                    .decided_before
                    .get_or_insert_with(before)
                    .contains(&condition))
    }

    fn skip(&mut self, op: &Op) -> Option<u32> {
        let usable = self.bodies.is_empty() && self.broken.is_none();
        let (number, frontier) = (self.next_number, &mut self.top.frontier);
        let replay = self.replay.as_mut().filter(|_| usable)?;
        let index = replay.skip(number, frontier, op)?;
        frontier.clear();
        frontier.push(index as u32);
        self.next_number += 1;
        Some(number)
    }

    /// Checks that `op` may stand here, and returns the indices of the ops that it asks to follow.
    #[inline]
    fn admit(&mut self, op: &mut Op, serial: u64) -> Result<Vec<u32>> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        self.absorb(raw_work)?;
        if !self.bodies.is_empty() {
            op.check_fits_body()?;
        }
        if op.control().is_some_and(|it| self.is_decided(it.condition)) {
            return Err(Error::invalid(
                "its `Condition` already decides another branch or loop",
            ));
        }
        let mut requested = if self.floor.is_empty() || !self.bodies.is_empty() {
            Vec::new()
        } else {
            self.floor.clone()
        };
        // A wait for a record of this same recording is just an edge.
        if let Work::Wait(event) = &op.work
            && let Some(record) = self.sides.record_of(event)
        {
            (op.kind, op.work) = (OpKind::Empty, Work::Empty);
            // The record is later than the floor, so the list stays in order.
            requested.push(record);
        }
        if !op.earlier().is_empty() {
            let own = &self.bodies.last().unwrap_or(&self.top).program;
            let replay = self.replay.as_ref().filter(|_| self.bodies.is_empty());
            let (program, len) = replay
                .and_then(|replay| Some((replay.program(), replay.matched()?)))
                .unwrap_or((own, own.len()));
            for &id in op.earlier() {
                match program.resolve(id, serial)? {
                    index if (index as usize) < len => requested.push(index),
                    _ => {
                        return Err(Error::invalid(
                            "it depends on an op that does not come before it",
                        ));
                    }
                }
            }
            requested.sort_unstable();
            requested.dedup();
        }
        Ok(requested)
    }

    /// Puts an op after the frontier. `lower` is false for work that the capture already has.
    #[inline]
    fn place(&mut self, op: Op, requested: &[u32], lower: bool) -> Result<u32> {
        let (number, at_top) = (self.next_number, self.bodies.is_empty());
        let level = self.bodies.last_mut().unwrap_or(&mut self.top);
        let mut merged = Vec::new();
        if !requested.is_empty() {
            merged.extend(level.frontier.iter().chain(requested));
            merged.sort_unstable();
            merged.dedup();
        }
        let order = if requested.is_empty() {
            &level.frontier
        } else {
            &merged
        };
        if let Some(mirror) = self.mirror.as_mut().filter(|_| at_top && lower) {
            mirror
                .append(&op, order)
                .cannot(format_args!("enqueue {op}"))?;
        }
        self.decided.extend(
            op.control()
                .map(|control| control.condition)
                .filter(|&it| it != Condition::ENCLOSING),
        );
        let replay = self.replay.as_mut().filter(|_| at_top);
        let index = match replay.and_then(|replay| {
            replay
                .follow(number, order, requested, &mut level.program)
                .map(|index| (replay, index))
        }) {
            Some((replay, index)) => {
                replay.compare(index, op);
                index
            }
            None => {
                level.program.push(number, op, order, requested);
                level.program.len() - 1
            }
        };
        level.frontier.clear();
        level.frontier.push(index as u32);
        self.next_number += 1;
        Ok(number)
    }

    #[inline]
    fn absorb(&mut self, describe: impl FnOnce() -> Op) -> Result<Option<u32>> {
        let Some(mirror) = &mut self.mirror else {
            return Ok(None);
        };
        if !mirror.absorb()? {
            return Ok(None);
        }
        if !self.bodies.is_empty() {
            let message = "work was sent to the raw stream inside a body, where it would land outside; use `foreign`";
            return Err(self
                .broken
                .get_or_insert(Error::new(ErrorKind::CaptureBroken, message))
                .clone());
        }
        let number = self.place(describe(), &[], false)?;
        if let Some(mirror) = &mut self.mirror {
            mirror.move_to(&self.top.frontier);
        }
        Ok(Some(number))
    }

    fn end_capture(&mut self) -> Result<Option<Box<Lowered>>> {
        let absorbed = self.absorb(raw_work);
        let ended = self.mirror.take().map(Mirror::end).transpose();
        if let Some(error) = self.broken.take() {
            return Err(error);
        } else if !self.bodies.is_empty() {
            return Err(Error::invalid("a body is still being recorded"));
        }
        let Some((mut lowered, spoiled)) = absorbed.and(ended)? else {
            return Ok(None);
        };
        let program = &mut self.top.program;
        if lowered.foreign_nodes > 0 && program.check_lowerable().is_ok() {
            // The nodes were added beside the stream, so no op has noticed them.
            program.push(self.next_number, raw_work(), &self.top.frontier, &[]);
            lowered.placed.nodes.push(raw::RawNode::NONE);
        }
        match spoiled {
            None => Ok(Some(Box::new(lowered))),
            Some(_) if program.check_lowerable().is_ok() => Ok(None),
            Some(error) => Err(error.note("that left the captured graph incomplete")),
        }
    }
}

/// Stands for work that was sent to the raw stream, with no word to us.
pub(crate) fn raw_work() -> Op {
    let work = ForeignWork {
        in_place: true,
        ..ForeignWork::default()
    };
    Op::new(OpKind::Foreign, Work::Foreign(Arc::new(work))).opaque()
}
