//! What an open recording holds: the program so far, its open bodies, and where the next op goes.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use super::mirror::{Ended, Mirror};
use super::replay::Replay;
use super::sides::Sides;
use super::temporaries::Temporaries;
use crate::error::{Error, ErrorKind, Result};
use crate::lower::Lowered;
use crate::op::{Captured, Condition, ForeignWork, Op, OpKind, Program, Work, limits};
use crate::raw::{self, OpenRecording};
use crate::resource::{Companion, CompanionKey};
use crate::util::Attempt;

pub(super) struct State {
    /// Declared first, so that an abort ends the capture before the ops go.
    pub(super) mirror: Option<Mirror>,
    /// The streams that foreign calls have drawn into the capture.
    pub(super) joined_companions: HashMap<CompanionKey, Arc<Companion>>,
    pub(super) sides: Sides,
    pub(super) top: Level,
    pub(super) bodies: Vec<Level>,
    pub(super) next_number: u32,
    /// The index of the latest join that waits for internal events have added to the top level.
    pub(super) last_join: Option<u32>,
    pub(super) replay: Option<Replay>,
    pub(super) temporaries: Temporaries,
    /// What every op of the top level depends on, as if by [`Op::after`].
    pub(super) floor: Vec<u32>,
    /// What this recording has added to [`Program::decided`], in order.
    pub(super) decided: Vec<u64>,
    /// Why the recording can yield no graph.
    pub(super) broken: Option<Error>,
    /// Declared last, so that users' values are dropped only once we are out of the way.
    pub(super) _open: Option<OpenRecording>,
}

pub(super) struct Level {
    pub(super) program: Program,
    /// The ops that the next one follows, ascending.
    pub(super) frontier: Vec<u32>,
}

/// What a recording yields.
#[expect(
    clippy::large_enum_variant,
    reason = "it is made once, and taken apart at once"
)]
pub(crate) enum Recorded {
    Program(Program, Option<Box<Lowered>>),
    /// The ops, by number, in which it differs from the program that it was to repeat.
    Changes(Vec<(u32, Op)>),
}

/// A point in a recording, for branches to start from and to be joined.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Position {
    pub(super) depth: usize,
    pub(super) ops: Vec<u32>,
}

impl Position {
    /// Just behind these ops of the top level.
    pub(super) fn behind(ops: &[u32]) -> Self {
        Self {
            depth: 0,
            ops: ops.into(),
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

impl State {
    #[inline]
    pub(super) fn level(&mut self) -> &mut Level {
        self.bodies.last_mut().unwrap_or(&mut self.top)
    }

    /// Frees the conditions that this recording has used, but for the first `count`.
    pub(super) fn keep_decided(&mut self, count: usize) {
        for symbol in self.decided.drain(count.min(self.decided.len())..) {
            self.top.program.decided.remove(&symbol);
        }
    }

    pub(super) fn skip(&mut self, op: &Op) -> Option<u32> {
        let usable = self.bodies.is_empty() && self.broken.is_none();
        let (number, frontier) = (self.next_number, &mut self.top.frontier);
        let replay = self.replay.as_mut().filter(|_| usable)?;
        let index = replay.skip(number, frontier, op, self.sides.priority())?;
        frontier.clear();
        frontier.push(index as u32);
        self.next_number += 1;
        Some(number)
    }

    /// Checks that `op` may stand here.
    #[inline]
    pub(super) fn admit(&mut self, op: &Op) -> Result<()> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        self.absorb(raw_work)?;
        if !self.bodies.is_empty() {
            limits::check_depth(self.bodies.len() + op.depth())?;
            op.check_fits_body()?;
        }
        limits::check_size(self.level().program.size() + op.size())?;
        let decided = &self.top.program.decided;
        if op
            .control()
            .is_some_and(|it| decided.contains(&it.condition.symbol))
        {
            return Err(Error::invalid(
                "its `Condition` already decides another branch or loop; give each its own",
            ));
        }
        Ok(())
    }

    /// Takes the record of an internal event, or a wait for one, as edges. Tells whether `op` is such.
    #[inline]
    pub(super) fn take_as_edges(&mut self, op: &Op) -> Result<bool> {
        let (event, behind) = match &op.work {
            Work::Record(event) if event.is_internal() => (event, None),
            Work::Wait(event) if event.is_internal() => match self.sides.record_of(event) {
                None => return Ok(false),
                behind => (event, behind),
            },
            _ => return Ok(false),
        };
        if op.extras.is_some() {
            return Err(Error::invalid(
                "an internal event adds no op, so it takes no ranges or dependencies; give those to an `Op::empty`",
            ));
        }
        match behind {
            Some(behind) => {
                let behind = behind.to_vec();
                behind.iter().for_each(|&index| self.note_meeting(index));
                self.move_to([&behind[..], &self.top.frontier].concat());
            }
            None => self.sides.note_record(event.clone(), &self.top.frontier),
        }
        Ok(true)
    }

    /// Marks an op of the top level as one of the program's `meetings`.
    pub(super) fn note_meeting(&mut self, index: u32) {
        self.top.program.meetings.insert(index);
        if let Some(replay) = &mut self.replay
            && !replay.program().meetings.contains(&index)
        {
            replay.diverge(&mut self.top.program);
        }
    }

    /// Makes the next op follow `ops`, which are of the level that is being recorded.
    pub(super) fn move_to(&mut self, mut ops: Vec<u32>) {
        ops.sort();
        ops.dedup();
        if let Some(mirror) = self.mirror.as_mut().filter(|_| self.bodies.is_empty()) {
            mirror.move_to(&ops);
        }
        self.level().frontier = ops;
    }

    pub(super) fn position(&mut self) -> Result<Position> {
        self.absorb(raw_work)?;
        Ok(Position {
            depth: self.bodies.len(),
            ops: self.level().frontier.clone(),
        })
    }

    /// Goes on recording the ops of another of the streams.
    pub(super) fn switch_to(&mut self, side: usize) -> Result<()> {
        if !self.bodies.is_empty() {
            return Err(Error::invalid(
                "a body is being recorded for another stream of this capture, and would make the op \
 conditional; enqueue it before the branch or loop, or after",
            ));
        }
        let here = self.position()?;
        let there = self.sides.switch(side, here);
        self.move_to(there.ops);
        Ok(())
    }

    /// The indices of the ops that `op` asks to follow.
    #[inline]
    pub(super) fn requested_by(&self, op: &mut Op, serial: u64) -> Result<Vec<u32>> {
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
            requested.extend(record);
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
    pub(super) fn place(&mut self, mut op: Op, requested: &[u32], lower: bool) -> Result<u32> {
        op.inherit_priority(self.sides.priority());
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
        let condition = op.control().map(|control| control.condition);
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
        if let Some(condition) = condition.filter(|&it| it != Condition::ENCLOSING) {
            self.top.program.decided.insert(condition.symbol);
            self.decided.push(condition.symbol);
        }
        self.next_number += 1;
        Ok(number)
    }

    #[inline]
    pub(super) fn absorb(&mut self, describe: impl FnOnce() -> Op) -> Result<Option<u32>> {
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

    pub(super) fn end_capture(&mut self) -> Result<Option<Box<Lowered>>> {
        let absorbed = self.absorb(raw_work);
        let ended = self.mirror.take().map(Mirror::end).transpose();
        if let Some(error) = self.broken.take() {
            return Err(error);
        } else if !self.bodies.is_empty() {
            return Err(Error::invalid("a body is still being recorded"));
        }
        let Some(Ended {
            mut lowered,
            has_foreign_nodes,
            spoiled,
        }) = absorbed.and(ended)?
        else {
            return Ok(None);
        };
        let program = &mut self.top.program;
        if has_foreign_nodes && program.in_place().is_none() {
            // The nodes were added beside the stream, so no op has noticed them.
            program.push(self.next_number, raw_work(), &self.top.frontier, &[]);
            lowered.placed.nodes.push(raw::RawNode::NONE);
        }
        match spoiled {
            None => Ok(Some(Box::new(lowered))),
            Some(_) if program.in_place().is_none() => Ok(None),
            Some(error) => Err(error.note("that left the captured graph incomplete")),
        }
    }
}

/// Stands for work that was sent to the raw stream, with no word to us.
pub(crate) fn raw_work() -> Op {
    let work = ForeignWork {
        captured: Captured::InPlace,
        ..ForeignWork::default()
    };
    Op::new(OpKind::Foreign, Work::Foreign(Arc::new(work))).opaque()
}
