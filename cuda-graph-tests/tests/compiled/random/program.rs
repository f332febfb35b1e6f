//! A random program, and random changes to it.

use std::ops::Range;

use fastrand::Rng;

use super::styles::{ON_FLOATS, ON_WORDS, Style};

/// The buffers of one type that one branch of a fork has to itself.
const GROUP: usize = 4;
/// Two groups of words, and then two of floats.
pub const BUFFERS: usize = 4 * GROUP;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// By its index among the styles of its type.
    Kernel(usize),
    Fill,
    Copy,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub kind: Kind,
    pub on_floats: bool,
    group: usize,
    /// The output, and two inputs that differ from it.
    pub buffers: [usize; 3],
    /// Which of two launches or lengths it has.
    pub shape: usize,
    /// Which of two values or offsets it has.
    pub value: usize,
    pub is_enabled: bool,
}

/// Steps in a row, or in the two branches of a fork.
#[derive(Debug)]
pub struct Block {
    pub branches: Vec<Range<usize>>,
    pub is_loop: bool,
}

#[derive(Debug)]
pub struct Program {
    pub steps: Vec<Step>,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Value,
    Buffers,
    Grid,
    Kernel,
    Switch,
}

impl Step {
    fn random(rng: &mut Rng, on_floats: bool, group: usize) -> Self {
        let mut step = Self {
            kind: Kind::Fill,
            on_floats,
            group,
            buffers: [0; 3],
            shape: rng.usize(..2),
            value: rng.usize(..2),
            is_enabled: true,
        };
        step.kind = match rng.u8(..10) {
            0 => Kind::Fill,
            1 => Kind::Copy,
            _ => Kind::Kernel(rng.usize(..step.styles().len())),
        };
        step.choose_buffers(rng, group);
        step
    }

    pub fn styles(&self) -> &'static [Style] {
        if self.on_floats {
            &ON_FLOATS
        } else {
            &ON_WORDS
        }
    }

    /// The buffer of words that has the place of the output, for a kernel on floats to sum in.
    pub fn total(&self) -> usize {
        self.buffers[0] % (2 * GROUP)
    }

    fn choose_buffers(&mut self, rng: &mut Rng, group: usize) {
        let first = (2 * usize::from(self.on_floats) + group) * GROUP;
        let to = rng.usize(..GROUP);
        let places = [0, rng.usize(1..GROUP), rng.usize(1..GROUP)];
        self.buffers = places.map(|it| first + (to + it) % GROUP);
    }
}

impl Program {
    pub fn random(rng: &mut Rng) -> Self {
        let (mut steps, mut blocks, on_floats) = (Vec::new(), Vec::new(), rng.bool());
        let count = rng.usize(1..=2);
        for _ in 0..count {
            let (is_fork, is_loop) = (rng.u8(..4) == 0, rng.u8(..5) == 0);
            let branches = (0..=usize::from(is_fork)).map(|branch| {
                let (start, most) = (steps.len(), if is_fork || count > 1 { 3 } else { 6 });
                for _ in 0..rng.usize(most / 2 + 1..=most) {
                    let group = if is_fork {
                        branch
                    } else {
                        usize::from(rng.u8(..4) == 0)
                    };
                    let on_floats = on_floats ^ (rng.u8(..8) == 0);
                    steps.push(Step::random(rng, on_floats, group));
                }
                start..steps.len()
            });
            let branches = branches.collect();
            blocks.push(Block { branches, is_loop });
        }
        Self { steps, blocks }
    }

    /// Changes one step, and tells which and how. Branches may come to conflict if `may_race`.
    pub fn change(&mut self, rng: &mut Rng, may_race: bool) -> (usize, Change) {
        use Change::*;
        let at = rng.usize(..self.steps.len());
        let step = &mut self.steps[at];
        let change = [Value, Value, Buffers, Buffers, Grid, Kernel, Switch][rng.usize(..7)];
        match (change, step.kind) {
            (Buffers, _) => {
                let strays = may_race && rng.u8(..3) == 0;
                step.choose_buffers(rng, step.group ^ usize::from(strays));
            }
            (Grid, _) => step.shape ^= 1,
            (Kernel, Kind::Kernel(_)) => step.kind = Kind::Kernel(rng.usize(..step.styles().len())),
            (Switch, _) => step.is_enabled ^= true,
            _ => step.value ^= 1,
        }
        (at, change)
    }
}
