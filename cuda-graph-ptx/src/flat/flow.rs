//! Which instructions make and use each value, whatever their order.
//!
//! Compilers write nearly every register once, so ignoring the order loses little. A local that is
//! only accessed by name counts as one more register, and all the other locals together as another.

use std::collections::VecDeque;

use super::kinds::{self, is_load};
use super::{Flat, Id, Name, id, id_of};
use crate::ir::{Instruction, Operand, Space};

/// The longest chain of copies that is followed to find a parameter.
const LONGEST_CHAIN: usize = 8;

pub(crate) struct Node<'a> {
    /// Its place in [`Flow::nodes`].
    pub(crate) index: usize,
    pub(crate) instruction: &'a Instruction,
    pub(crate) line: u32,
    pub(crate) block: usize,
    pub(crate) outputs: Vec<Id>,
    /// The values that its outputs are made from: neither its guard nor its addresses.
    pub(crate) inputs: Vec<Id>,
    /// The local memory that it may load or store.
    pub(crate) cell: Option<Id>,
}

pub(crate) struct Flow<'a> {
    pub(crate) flat: &'a Flat,
    /// One for each step, in order.
    pub(crate) nodes: Vec<Node<'a>>,
    /// For each value, the nodes that read it in any way.
    pub(crate) users: Vec<Vec<usize>>,
    pub(crate) definers: Vec<Vec<usize>>,
    /// Whether a name's address is taken.
    pub(crate) is_exposed: Vec<bool>,
    /// The value that stands for the locals whose address is taken.
    pub(crate) pool: Id,
}

impl<'a> Flow<'a> {
    pub(crate) fn new(flat: &'a Flat) -> Self {
        let pool = flat.names.len();
        let mut flow = Self {
            flat,
            nodes: Vec::new(),
            users: vec![Vec::new(); pool + 1],
            definers: vec![Vec::new(); pool + 1],
            is_exposed: vec![false; pool + 1],
            pool,
        };
        let mut has_generic_locals = false;
        for step in flat.steps() {
            let it = &step.instruction;
            has_generic_locals |= it.opcode == "cvta" && it.has("local");
            for id in values(it) {
                flow.is_exposed[id] = !matches!(flat.names[id], Name::Register { .. });
            }
        }
        for (block, contents) in flat.blocks.iter().enumerate() {
            for step in &contents.steps {
                let instruction = &step.instruction;
                flow.add(Node {
                    index: flow.nodes.len(),
                    instruction,
                    line: step.line,
                    block,
                    outputs: kinds::written(instruction),
                    inputs: values(instruction),
                    cell: flow.cell(instruction, has_generic_locals),
                });
            }
        }
        flow
    }

    fn cell(&self, instruction: &Instruction, has_generic_locals: bool) -> Option<Id> {
        let base = id(kinds::place(instruction)?.0)?;
        match (self.flat.names[base], kinds::space(instruction)) {
            (Name::Local { .. }, _) if !self.is_exposed[base] => Some(base),
            (Name::Local { .. }, _) | (_, Some(Space::Local)) => Some(self.pool),
            (Name::Register { .. }, None) if has_generic_locals => Some(self.pool),
            _ => None,
        }
    }

    fn add(&mut self, mut node: Node<'a>) {
        let (index, instruction) = (node.index, node.instruction);
        if instruction.opcode != "st" {
            node.inputs.extend(node.cell);
        }
        if !is_load(instruction) {
            node.outputs.extend(node.cell);
        }
        let mut read = node.inputs.clone();
        read.extend(instruction.guard.as_ref().and_then(|it| id(&it.predicate)));
        read.extend(kinds::place(instruction).and_then(|(base, _)| id(base)));
        for id in read {
            self.users[id].push(index);
        }
        for &id in &node.outputs {
            self.definers[id].push(index);
        }
        self.nodes.push(node);
    }

    /// How many values there are.
    pub(crate) fn len(&self) -> usize {
        self.pool + 1
    }

    /// Visits each node, and again each user of the outputs of a node whose visit returned true.
    pub(crate) fn settle(&self, visit: &mut dyn FnMut(&Node<'a>) -> bool) {
        let mut pending: VecDeque<usize> = (0..self.nodes.len()).collect();
        let mut is_pending = vec![true; self.nodes.len()];
        while let Some(index) = pending.pop_front() {
            #[cfg(test)]
            crate::tests::count_steps(1);
            is_pending[index] = false;
            let node = &self.nodes[index];
            if visit(node) {
                for &user in node.outputs.iter().flat_map(|&id| &self.users[id]) {
                    if !std::mem::replace(&mut is_pending[user], true) {
                        pending.push_back(user);
                    }
                }
            }
        }
    }

    /// Marks `seeds`, and what the nodes that `passes` accepts make of them.
    pub(crate) fn forward(&self, seeds: Vec<Id>, passes: &dyn Fn(&Node<'a>) -> bool) -> Vec<bool> {
        self.spread(
            seeds,
            &self.users,
            &|node, id| match node.inputs.contains(&id) && passes(node) {
                true => &node.outputs,
                false => &[],
            },
        )
    }

    /// Marks `seeds`, and what the nodes that `passes` accepts make them from.
    pub(crate) fn backward(&self, seeds: Vec<Id>, passes: &dyn Fn(&Node<'a>) -> bool) -> Vec<bool> {
        self.spread(seeds, &self.definers, &|node, _| match passes(node) {
            true => &node.inputs,
            false => &[],
        })
    }

    fn spread(
        &self,
        mut pending: Vec<Id>,
        nodes: &[Vec<usize>],
        next: &dyn for<'n> Fn(&'n Node<'a>, Id) -> &'n [Id],
    ) -> Vec<bool> {
        let mut marks = vec![false; self.len()];
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut marks[id], true) {
                for &index in &nodes[id] {
                    pending.extend(next(&self.nodes[index], id));
                }
            }
        }
        marks
    }

    /// The one instruction that writes a register, if it has no guard.
    pub(crate) fn definition(&self, id: Id) -> Option<&'a Instruction> {
        match self.definers[id][..] {
            [only] => Some(self.nodes[only].instruction).filter(|it| it.guard.is_none()),
            _ => None,
        }
    }

    /// The kernel's parameter that a load reads, and where in it, if that is fixed.
    pub(crate) fn parameter(&self, load: &Instruction) -> Option<(usize, u64)> {
        if !is_load(load) {
            return None;
        }
        let (base, mut offset) = kinds::place(load)?;
        let mut base = id(base)?;
        for _ in 0..LONGEST_CHAIN {
            if let Name::Parameter(index) = self.flat.names[base] {
                return Some((index, offset.try_into().ok()?));
            }
            let from = self.definition(base)?;
            let (next, more) = match (from.opcode, &from.operands[..]) {
                ("mov" | "cvta", [Operand::Name(_), Operand::Offset(name, more)]) => {
                    (id(name), *more)
                }
                ("mov" | "cvta", [Operand::Name(_), source]) => (id_of(source), 0),
                ("add", [_, source, more]) => (id_of(source), kinds::literal(more)?.cast_signed()),
                _ => return None,
            };
            (base, offset) = (next?, offset.checked_add(more)?);
        }
        None
    }
}

/// The names among an instruction's sources, leaving out the bases of addresses.
fn values(instruction: &Instruction) -> Vec<Id> {
    let mut ids = Vec::new();
    for source in kinds::split(instruction).1 {
        if !matches!(source, Operand::Address { .. }) {
            source.for_each_name(&mut |name| ids.extend(id(name)));
        }
    }
    ids
}
