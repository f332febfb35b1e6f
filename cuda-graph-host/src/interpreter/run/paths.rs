//! A warp, as the groups of lanes that branches have split it into.
//!
//! The group that is furthest behind runs first, and takes in another when it catches up with it.

use crate::interpreter::code::Program;
use crate::interpreter::registers::{Aligned, Mask, Registers};

pub struct Warp {
    pub index: u32,
    /// The lanes that have not ended.
    pub live: Mask,
    /// The lanes that have run `griddepcontrol.wait`, or come after one that has.
    pub past_wait: Mask,
    /// The phase of the cluster's barrier at which it last arrived, and the lanes that did.
    pub cluster_phase: u32,
    pub cluster_arrivals: Mask,
    /// How often it has looked at what others may change, since it last let them run.
    pub polls: u32,
    /// All but the one that is running.
    pub paths: Vec<Path>,
    /// A stack, with the registers of each function that has been called.
    pub rows: Vec<Aligned>,
    /// Each lane's local memory. It is empty until some is needed.
    pub locals: Vec<Vec<u8>>,
}

/// Lanes that are at one step, by way of the same calls.
#[derive(Clone, Default)]
pub struct Path {
    pub step: u32,
    pub lanes: Mask,
    pub state: State,
    pub frame: Frame,
    /// The step of each call that has yet to return, and the frame that made it.
    pub callers: Vec<(u32, Frame)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum State {
    #[default]
    Ready,
    /// It seems to be waiting for another thread, and lets the others have their turn.
    Polling,
    AtBarrier,
    AtExchange,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Frame {
    pub function: u32,
    pub first_row: u32,
    pub first_byte: u32,
}

impl Frame {
    #[inline(always)]
    pub fn registers<'a>(self, rows: &'a mut [Aligned], program: &'a Program) -> Registers<'a> {
        Registers {
            rows: &mut rows[self.first_row as usize..],
            constants: &program.constants,
        }
    }
}

impl Path {
    /// Goes on after the step at which it waited.
    pub fn resume(&mut self) {
        (self.step, self.state) = (self.step + 1, State::Ready);
    }

    /// Moves some lanes to a path of their own, or all of them.
    pub fn split_off(&mut self, lanes: Mask) -> Self {
        self.lanes &= !lanes;
        Self {
            lanes,
            ..self.clone()
        }
    }

    /// Lower for a path that is further behind.
    fn progress(&self) -> impl Iterator<Item = u32> {
        self.callers.iter().map(|call| call.0).chain([self.step])
    }

    fn is_in_same_call(&self, other: &Self) -> bool {
        self.frame == other.frame && self.callers == other.callers
    }
}

impl Warp {
    pub fn new(index: u32, threads: u32) -> Self {
        let lanes = Mask::MAX >> (32 - threads);
        Self {
            index,
            live: lanes,
            past_wait: 0,
            cluster_phase: 0,
            cluster_arrivals: 0,
            polls: 0,
            paths: vec![Path {
                lanes,
                ..Path::default()
            }],
            rows: Vec::new(),
            locals: Vec::new(),
        }
    }

    /// Takes the path to run, and gives the step at which it would catch up with another.
    pub fn next_path(&mut self) -> Option<(Path, u32)> {
        let ready = self
            .paths
            .iter()
            .enumerate()
            .filter(|it| it.1.state == State::Ready);
        let (index, _) = ready.min_by(|a, b| a.1.progress().cmp(b.1.progress()))?;
        let (mut path, mut limit) = (self.paths.swap_remove(index), u32::MAX);
        self.paths.retain(|other| {
            if other.state != State::Ready || !other.is_in_same_call(&path) {
                return true;
            }
            if other.step == path.step {
                path.lanes |= other.lanes;
                return false;
            }
            limit = limit.min(other.step);
            true
        });
        Some((path, limit))
    }

    pub fn lanes_in(&self, state: State) -> Mask {
        let paths = self.paths.iter().filter(|path| path.state == state);
        paths.fold(0, |lanes, path| lanes | path.lanes)
    }
}
