//! Which parameters and variables each value may be an address from.
//!
//! PTX has no pointer type, so in `a + b` either side could be the pointer. Where one side is
//! certainly an address, or is 64 bits wide while the other is narrow or scaled, the other is taken
//! for an index. That rests on the rule of C that an index does not lead from one allocation into
//! another. Code that makes an index of an address, as `p + (q - p)` does, keeps both.

mod origin;

use std::collections::HashMap;

pub(crate) use origin::{LOCAL, Origin, SOURCES, Set, UNKNOWN, bit};
use origin::{MIXED, OWN, Rank, SHRUNK, sum};

use super::accesses::Source;
use super::symbols::Symbols;
use crate::flat::flow::{Flow, Node};
use crate::flat::kinds::{self, elements, is_load, literal};
use crate::flat::{Name, id, id_of};
use crate::ir::{Instruction, Operand, Space, Variable};

/// No parameter is larger.
const MOST_BYTES: u64 = 32 << 10;

pub(crate) struct Origins<'a> {
    flow: &'a Flow<'a>,
    symbols: &'a Symbols,
    parameters: &'a [Variable],
    /// In the order of their bits. Those past the last bit share it.
    pub(crate) sources: Vec<Source>,
    places: HashMap<Source, usize>,
    /// Whether each source is known to hold an address.
    is_pointer: Vec<bool>,
    /// What a load from a place in the parameters that is not fixed may give.
    exposed: Set,
    ranks: Vec<Rank>,
    values: Vec<Origin>,
}

impl<'a> Origins<'a> {
    pub(crate) fn new(
        flow: &'a Flow<'a>,
        symbols: &'a Symbols,
        parameters: &'a [Variable],
    ) -> Self {
        let rank =
            |definers: &Vec<usize>| [Rank::Address, Rank::Any][usize::from(definers.is_empty())];
        let mut origins = Self {
            flow,
            symbols,
            parameters,
            sources: Vec::new(),
            places: HashMap::new(),
            is_pointer: Vec::new(),
            exposed: 0,
            ranks: flow.definers.iter().map(rank).collect(),
            values: vec![Origin::default(); flow.len()],
        };
        origins.seed();
        flow.settle(&mut |node| {
            let (rank, mut changed) = (origins.rank(node), false);
            for &id in &node.outputs {
                changed |= rank < origins.ranks[id];
                origins.ranks[id] = rank.min(origins.ranks[id]);
            }
            changed
        });
        flow.settle(&mut |node| origins.update(node));
        origins
    }

    /// The bits that `base` of an address may be from.
    pub(crate) fn of_base(&self, base: Option<&str>) -> Set {
        let origin = base
            .and_then(id)
            .map(|id| self.values[id])
            .unwrap_or_default();
        match origin.all() & !(MIXED | SHRUNK) {
            0 => UNKNOWN,
            set => set,
        }
    }

    /// The bits that the first address of an instruction may be from.
    pub(crate) fn of_access(&self, instruction: &Instruction) -> Set {
        self.of_base(kinds::place(instruction).map(|(base, _)| &**base))
    }

    /// Whether its first address cannot be in the thread's or the block's own memory.
    pub(crate) fn is_only_sources(&self, instruction: &Instruction) -> bool {
        self.of_access(instruction) & !SOURCES == 0
    }

    pub(crate) fn of_values(&self, ids: &[usize]) -> Origin {
        ids.iter()
            .fold(Origin::default(), |all, &id| all | self.values[id])
    }

    /// The bits of the sources that are in `list`, or else of those that are not.
    pub(crate) fn select(&self, list: &[Source], is_listed: bool) -> Set {
        let mut listed = vec![false; self.sources.len()];
        for &place in list.iter().filter_map(|source| self.places.get(source)) {
            listed[place] = true;
        }
        let chosen = (0..listed.len()).filter(|&place| listed[place] == is_listed);
        chosen.fold(0, |set, place| set | bit(place))
    }

    fn place(&mut self, source: Source) -> usize {
        *self.places.entry(source).or_insert_with(|| {
            self.sources.push(source);
            self.is_pointer.push(false);
            self.sources.len() - 1
        })
    }

    fn seed(&mut self) {
        let flow = self.flow;
        for (id, &name) in flow.flat.names.iter().enumerate() {
            let sure = match name {
                Name::Register { .. } => continue,
                // Its value is what it holds, and no instruction uses its address.
                Name::Local { .. } if !flow.is_exposed[id] => continue,
                Name::Local { .. } => LOCAL,
                Name::Variable(symbol, _) if self.symbols[symbol].is_users_variable() => {
                    bit(self.place(Source::Variable(symbol)))
                }
                Name::Variable(..) | Name::Parameter(_) => OWN,
            };
            (self.values[id].sure, self.ranks[id]) = (sure, Rank::Address);
        }
        for node in flow
            .nodes
            .iter()
            .filter(|it| it.instruction.opcode == "cvta")
        {
            let load = node.inputs.first().and_then(|&id| flow.definition(id));
            if let Some(load) = load
                && let Some((index, start)) = flow.parameter(load)
                && let Some(results) = load.operands.first().map(elements)
                && let Some(lane) = results
                    .iter()
                    .position(|it| id_of(it) == Some(node.inputs[0]))
                && kinds::bits(load) == 64
            {
                let offset = start.saturating_add(8 * lane as u64);
                let place = self.place(Source::Parameter { index, offset });
                self.is_pointer[place] = true;
            }
        }
        let is_indexed = |it: &Node<'_>| {
            kinds::space(it.instruction) == Some(Space::Param)
                && flow.parameter(it.instruction).is_none()
        };
        if flow
            .nodes
            .iter()
            .any(|it| is_load(it.instruction) && is_indexed(it))
        {
            let mut room = MOST_BYTES;
            // The parameters are the first names.
            for index in (0..self.parameters.len()).filter(|&index| flow.is_exposed[index]) {
                let size = self.parameters[index].size().min(room);
                room -= size;
                for offset in (0..size).step_by(8) {
                    self.exposed |= self.field(index, offset).all();
                }
            }
        }
    }

    /// What the aligned word around a byte of a parameter holds.
    fn field(&mut self, index: usize, offset: u64) -> Origin {
        let (parameter, offset) = (&self.parameters[index], offset & !7);
        if parameter.alignment() < 8 || offset.saturating_add(8) > parameter.size() {
            return Origin::wide(UNKNOWN);
        }
        let place = self.place(Source::Parameter { index, offset });
        match self.is_pointer[place] || parameter.pointee.is_some() {
            true => Origin::sure(bit(place)),
            false => Origin::wide(bit(place)),
        }
    }

    fn rank_of(&self, operand: &Operand) -> Rank {
        match operand {
            Operand::Name(name) | Operand::Offset(name, _) => {
                id(name).map_or(Rank::Any, |id| self.ranks[id])
            }
            _ => Rank::Any,
        }
    }

    fn rank(&mut self, node: &Node<'_>) -> Rank {
        let it = node.instruction;
        let is_wide = kinds::bits(it) == 64 || it.opcode == "mad" && it.has("wide");
        if !is_wide || kinds::is_float(it) {
            return Rank::Any;
        }
        match (it.opcode, &it.operands[..]) {
            ("ld" | "ldu", [results, ..]) => match (self.flow.parameter(it), node.cell) {
                (Some((index, start)), _) => {
                    let mut lanes = 0..elements(results).len() as u64;
                    match lanes
                        .all(|lane| self.field(index, start.saturating_add(8 * lane)).sure != 0)
                    {
                        true => Rank::Address,
                        false => Rank::Wide,
                    }
                }
                (None, Some(cell)) if cell == self.flow.pool => Rank::Any,
                (None, Some(cell)) => self.ranks[cell],
                (None, None) => Rank::Wide,
            },
            ("cvta", _) => Rank::Address,
            ("mov", [Operand::Name(_), from]) | ("st", [_, from]) | ("sub", [_, from, _]) => {
                self.rank_of(from)
            }
            ("mad", [_, _, _, from]) => self.rank_of(from),
            ("add", [_, a, b]) => self.rank_of(a).max(self.rank_of(b)),
            ("selp", [_, a, b, _]) => self.rank_of(a).min(self.rank_of(b)),
            _ => Rank::Any,
        }
    }

    fn of(&self, operand: &Operand) -> Origin {
        let mut origin = Origin::default();
        operand.for_each_name(&mut |name| {
            origin = id(name).map_or(origin, |id| origin | self.values[id]);
        });
        match literal(operand) {
            Some(value) if value.cast_signed() >= 1 << 32 => Origin::wide(UNKNOWN),
            _ => origin,
        }
    }

    fn update(&mut self, node: &Node<'_>) -> bool {
        let it = node.instruction;
        let (parameter, common) = (self.flow.parameter(it), self.result(node));
        let (bits, mut changed) = (kinds::bits(it), false);
        for &output in &node.outputs {
            let mut origin = common;
            if let (Some((index, start)), Some(results)) = (parameter, it.operands.first()) {
                let lane = elements(results)
                    .iter()
                    .position(|it| id_of(it) == Some(output));
                let offset = lane.unwrap_or(0) as u64 * u64::from(bits / 8);
                origin = self.field(index, start.saturating_add(offset));
                if bits > 64 {
                    origin = origin | self.field(index, start.saturating_add(offset + 8));
                }
            }
            let is_narrow = match self.flow.flat.names.get(output) {
                Some(Name::Register { ty, .. }) => ty.size() < 8 || is_load(it) && bits < 64,
                _ => false,
            };
            let all = self.values[output] | if is_narrow { origin.narrowed() } else { origin };
            changed |= std::mem::replace(&mut self.values[output], all) != all;
        }
        changed
    }

    fn result(&self, node: &Node<'_>) -> Origin {
        let it = node.instruction;
        let all = self.of_values(&node.inputs);
        let ranked = |operand| (self.of(operand), self.rank_of(operand));
        let is_below = |operand, limit| literal(operand).is_some_and(|value| value < limit);
        let product = |a, b| match literal(b).is_some_and(|it| it.cast_signed() >= 1 << 32) {
            true => (self.of(a) | self.of(b)).mixed().widened(),
            false => (self.of(a) | self.of(b)).scaled(),
        };
        match (it.opcode, &it.operands[..]) {
            ("ld" | "ldu", _) => match (kinds::space(it), node.cell) {
                (Some(Space::Param), _) => Origin::wide(self.exposed),
                (Some(Space::Local), Some(_)) => all.widened(),
                _ => all.widened() | Origin::wide(UNKNOWN),
            },
            ("st", _) => all,
            ("setp" | "set" | "testp" | "isspacep" | "popc" | "clz", _) => Origin::default(),
            ("and", [_, _, mask]) if is_below(mask, 1 << 12) && kinds::bits(it) == 64 => {
                Origin::wide(all.all() & UNKNOWN).narrowed()
            }
            ("cvta", [_, from]) => Origin::sure(self.of(from).all()),
            ("mov", [_, Operand::Vector(_)]) | ("bfi", _) => all.mixed().widened(),
            ("mov", [_, from]) => self.of(from),
            ("selp", [_, a, b, _]) => self.of(a) | self.of(b),
            ("add", [_, a, b]) => sum(ranked(a), ranked(b)),
            ("sub", [_, a, b]) => sum(ranked(a), (self.of(b).mixed(), Rank::Any)),
            ("mad", [_, a, b, c]) => sum((product(a, b), Rank::Any), ranked(c)),
            ("mul", [_, a, b]) => product(a, b),
            ("shl", [_, _, count]) if is_below(count, 32) => all.scaled(),
            ("shl", _) => all.mixed().widened(),
            ("shr" | "div" | "bfe", [_, from, ..]) => {
                let wide = self.of(from).wide;
                let mark = if wide == 0 { 0 } else { SHRUNK };
                (all.narrowed() | Origin::wide(wide | mark)).mixed()
            }
            _ if kinds::is_pure(it) || matches!(it.opcode, "shfl" | "addc" | "subc") => all.mixed(),
            _ => all.mixed() | Origin::wide(UNKNOWN),
        }
    }
}
