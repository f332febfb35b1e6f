//! What a kernel may do to the memory behind each of its parameters and variables.

use std::fmt;

use super::origins::{LOCAL, Origins, SOURCES, Set, UNKNOWN, bit};
use super::symbols::SymbolId;
use super::{Analysis, polling, variables};
use crate::Refusal;
use crate::flat::flow::{Flow, Node};
use crate::flat::{Flat, Obstacle, kinds};
use crate::ir::{Operand, Space, Variable};

/// Where a kernel gets an address from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Source {
    /// Eight bytes of a parameter.
    Parameter {
        /// Which parameter.
        index: usize,
        /// Where they start in it: 0, but for a field of a struct.
        offset: u64,
    },
    /// A module variable, by its [`VariableUse::id`](super::VariableUse::id).
    Variable(usize),
}

/// What a kernel may do with one source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// Where the address comes from.
    pub source: Source,
    /// Whether it may load through it, atomics aside.
    pub reads: bool,
    /// Whether it may store through it, atomics aside.
    pub writes: bool,
    /// Whether it may use it in an `atom` or a `red`.
    pub atomics: bool,
    /// Whether it may store the value itself where others see it. Nothing shows the value to be an
    /// address, but a launch that passes one there is opaque.
    pub stored: bool,
}

/// Why a kernel may touch memory that [`Accesses::sources`] does not list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opaque {
    /// What it does.
    pub cause: Cause,
    /// The line of the PTX where it does so.
    pub line: u32,
}

/// The kinds of [`Opaque`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// It stores a pointer where other threads can see it.
    StoresPointer,
    /// It uses an address that it loaded or made up, or the handle of a texture.
    FollowsPointer,
    /// It copies through a tensor map, and there is no other cause.
    UsesTensorMap,
    /// It calls through a pointer, or out of its module.
    UnknownCall,
    /// It has a statement whose effect is not known.
    UnknownStatement,
    /// Its calls recurse, or are too many to follow.
    TooComplex,
}

impl fmt::Display for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.cause {
            Cause::StoresPointer => "stores a pointer to memory",
            Cause::FollowsPointer => "follows a pointer that is not among its arguments",
            Cause::UsesTensorMap => "copies through a tensor map",
            Cause::UnknownCall => "calls unknown code",
            Cause::UnknownStatement => "has a statement that is not understood",
            Cause::TooComplex => "makes calls that are too deep to follow",
        };
        write!(f, "it {what}, on line {} of its PTX", self.line)
    }
}

/// What a kernel and its callees may do. It may list too much, but never too little.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Accesses {
    /// The sources that it uses, in order. Where either of two parameters could be the pointer and
    /// the other an offset, both are here.
    pub sources: Vec<Access>,
    /// The first reason that `sources` may not be all.
    pub opaque: Option<Opaque>,
    /// Whether it is seen to store through a tensor map.
    pub writes_tensor: bool,
    /// Whether it is seen to reduce through one.
    pub reduces_tensor: bool,
    /// Whether a loop may go on until a clock, or memory that another thread writes, has changed.
    pub polls: bool,
    /// Whether such a loop is seen that may be waiting for the host or for another launch.
    pub awaits_signal: bool,
    /// Whether it may print, assert, use the heap, or set a graph's condition.
    pub has_side_effects: bool,
}

pub(super) fn accesses(analysis: &Analysis, kernel: SymbolId) -> Option<Accesses> {
    let parameters = &analysis.symbols[kernel]
        .function(analysis.module())?
        .parameters;
    let flat = match Flat::new(analysis, kernel) {
        Ok(flat) => flat,
        Err(obstacle) => return Some(everything(analysis, kernel, parameters, obstacle)),
    };
    let flow = Flow::new(&flat);
    let origins = Origins::new(&flow, &analysis.symbols, parameters);
    let uses = Uses::new(&flow, &origins);
    let mut sources = Vec::new();
    for (place, &source) in origins.sources.iter().enumerate() {
        let sets = [uses.reads, uses.writes, uses.atomics, uses.stored];
        let [reads, writes, atomics, stored] = sets.map(|set| set & bit(place) != 0);
        if reads || writes || atomics || stored {
            sources.push(Access {
                source,
                reads,
                writes,
                atomics,
                stored,
            });
        }
    }
    // Each source is there once, and a heap sorts with far less code than a slice does.
    let order = sources
        .iter()
        .enumerate()
        .map(|(place, it)| (it.source, place));
    let order = std::collections::BinaryHeap::from_iter(order).into_sorted_vec();
    let polls = polling::polls(&flow);
    Some(Accesses {
        sources: order.iter().map(|&(_, place)| sources[place]).collect(),
        opaque: uses.opaque,
        writes_tensor: uses.writes_tensor,
        reduces_tensor: uses.reduces_tensor,
        polls,
        awaits_signal: polls && polling::awaits_signal(&flow),
        has_side_effects: !flat.externals.is_empty(),
    })
}

/// The answer for a kernel whose code cannot be followed.
fn everything(
    analysis: &Analysis,
    kernel: SymbolId,
    parameters: &[Variable],
    Obstacle { refusal, line }: Obstacle,
) -> Accesses {
    let mut sources = Vec::new();
    for (index, parameter) in parameters.iter().enumerate() {
        let words = (parameter.size() / 8).min(4096_u64.saturating_sub(sources.len() as u64));
        sources.extend((0..words).map(|word| Source::Parameter {
            index,
            offset: 8 * word,
        }));
    }
    let variables = variables::reached_from(&analysis.symbols, kernel);
    sources.extend(variables.iter().map(|it| Source::Variable(it.id)));
    let any = |source| Access {
        source,
        reads: true,
        writes: true,
        atomics: true,
        stored: true,
    };
    let cause = match refusal {
        Refusal::UnknownCall => Cause::UnknownCall,
        Refusal::TooComplex => Cause::TooComplex,
        _ => Cause::UnknownStatement,
    };
    Accesses {
        sources: sources.into_iter().map(any).collect(),
        opaque: Some(Opaque { cause, line }),
        writes_tensor: false,
        reduces_tensor: false,
        polls: true,
        awaits_signal: false,
        has_side_effects: true,
    }
}

impl Accesses {
    /// Whether its code could be followed, so that `sources` is more than a list of all there are.
    pub fn is_understood(&self) -> bool {
        self.opaque.is_none_or(|it| {
            matches!(
                it.cause,
                Cause::StoresPointer | Cause::FollowsPointer | Cause::UsesTensorMap
            )
        })
    }
}

/// The sources that are used in each way.
#[derive(Default)]
pub(crate) struct Uses {
    pub(crate) reads: Set,
    pub(crate) writes: Set,
    pub(crate) atomics: Set,
    stored: Set,
    pub(crate) opaque: Option<Opaque>,
    writes_tensor: bool,
    reduces_tensor: bool,
}

impl Uses {
    pub(crate) fn new(flow: &Flow<'_>, origins: &Origins<'_>) -> Self {
        let mut uses = Self::default();
        for node in &flow.nodes {
            if node.instruction.opcode == "call" {
                // `printf` reads strings through pointers that it is handed in local memory.
                let passed = origins.of_values(&node.inputs) | origins.of_values(&[flow.pool]);
                uses.reads |= (passed.sure | passed.wide) & SOURCES;
            }
            uses.add(node, origins);
        }
        uses
    }

    fn add(&mut self, node: &Node<'_>, origins: &Origins<'_>) {
        let it = node.instruction;
        let mut spaces = kinds::spaces(it);
        let mut is_first = true;
        for operand in &it.operands {
            let set = match operand {
                Operand::Address { base, .. } => origins.of_base(base.as_deref()),
                Operand::Coordinates(_) if it.has("tensor") => {
                    self.note(Cause::UsesTensorMap, node);
                    let is_target = is_first && !it.has("prefetch");
                    self.writes_tensor |= is_target && !it.has("reduce");
                    self.reduces_tensor |= is_target && it.has("reduce");
                    (_, is_first) = (spaces.next(), false);
                    continue;
                }
                Operand::Coordinates(_) => {
                    self.note(Cause::FollowsPointer, node);
                    continue;
                }
                _ => continue,
            };
            // A copy names a space for each of its first two addresses. A third is of a barrier.
            let space = spaces.next().or((!is_first).then_some(Space::Shared));
            let is_own = matches!(space, Some(Space::Shared | Space::Local | Space::Param));
            let set = if is_own || it.opcode == "tcgen05" {
                0
            } else {
                set
            };
            match it.opcode {
                "prefetch" | "prefetchu" | "applypriority" | "createpolicy" | "fence" => continue,
                "ld" | "ldu" | "ldmatrix" => self.reads |= set,
                "wmma" if it.has("load") => self.reads |= set,
                "cp" if !is_first || it.has("prefetch") => self.reads |= set,
                "cp" if it.has("reduce") => self.atomics |= set,
                "st" | "stmatrix" | "wmma" => self.writes |= set,
                "atom" | "red" => self.atomics |= set,
                _ => (self.reads, self.writes) = (self.reads | set, self.writes | set),
            }
            if set & UNKNOWN != 0 {
                self.note(Cause::FollowsPointer, node);
            }
            let is_private = space == Some(Space::Local) || space.is_none() && set == LOCAL;
            // A copy through a map stores none of its operands.
            if !kinds::is_load(it) && !is_private && !it.has("tensor") {
                let value = origins.of_values(&node.inputs);
                self.stored |= value.wide;
                if value.sure & SOURCES != 0 {
                    self.note(Cause::StoresPointer, node);
                }
            }
            is_first = false;
        }
    }

    fn note(&mut self, cause: Cause, node: &Node<'_>) {
        let is_weaker = |it: Opaque| it.cause == Cause::UsesTensorMap && it.cause != cause;
        if self.opaque.is_none_or(is_weaker) {
            let line = node.line;
            self.opaque = Some(Opaque { cause, line });
        }
    }
}
