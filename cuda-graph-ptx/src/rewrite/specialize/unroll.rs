//! Carries known values along a kernel's branches, and unrolls the loops whose count they decide.
//!
//! Paths that meet in the original meet in the copy, and keep only the values that they agree on.
//! So threads that part come together again where they did, as barriers and shuffles need. Only a
//! loop's turns are told apart.

use super::machine::{Machine, Value};
use crate::Refusal;
use crate::flat::{Block, End, Flat, Id, Step, control};

/// A loop that may take more turns is left as it is.
const MOST_TURNS: usize = 16;

/// The steps and values that one pass may go through, for each instruction that it may make.
const WORK: usize = 2000;

/// Returns the new code, of at most `limit` instructions, and whether a loop was unrolled.
pub(super) fn follow(machine: &mut Machine<'_>, limit: usize) -> Result<(Flat, bool), Refusal> {
    let flat = machine.flow.flat;
    let mut loops = control::innermost_loops(flat);
    let baked = machine.baked.clone();
    let trial = Pass::run(machine, loops.clone(), limit)?;

    let mut sizes = vec![0; loops.len()];
    for (block, header) in loops.iter().enumerate() {
        if let Some(header) = *header {
            let turns = trial.states[block].iter().flatten().count();
            sizes[header] += turns.saturating_sub(1) * (flat.blocks[block].steps.len() + 1);
        }
    }
    let mut room = limit.saturating_sub(flat.size());
    let mut is_chosen = vec![false; loops.len()];
    for header in (0..loops.len()).filter(|&block| loops[block] == Some(block)) {
        let turns = &trial.states[header];
        if !turns.is_empty() && turns.len() <= MOST_TURNS && sizes[header] <= room {
            (is_chosen[header], room) = (true, room - sizes[header]);
        }
    }
    for header in &mut loops {
        header.take_if(|header| !is_chosen[*header]);
    }
    let mut pass = Pass::run(machine, loops, limit)?;
    // What the trial read on paths that it later gave up is not relied on.
    machine.baked = baked;
    let code = pass.emit(machine)?;
    match code.size() <= 2 * limit {
        true => Ok((code, is_chosen.contains(&true))),
        false => Err(Refusal::TooComplex),
    }
}

/// A block of the original, and the turn of its loop.
type Place = (usize, usize);

/// The registers whose values are known.
type State = Vec<(Id, Value)>;

struct Pass {
    /// The header of each block's loop, if that is unrolled.
    loops: Vec<Option<usize>>,
    /// On entry to each block in each turn, if it can be reached.
    states: Vec<Vec<Option<State>>>,
    /// Whether a register's value may be needed beyond the block that writes it.
    travels: Vec<bool>,
    budget: usize,
}

impl Pass {
    fn run(machine: &mut Machine<'_>, loops: Vec<Option<usize>>, limit: usize) -> Result<Self, Refusal> {
        let flow = machine.flow;
        let mut travels = vec![true; flow.len()];
        for (id, travels) in travels.iter_mut().enumerate() {
            if let [only] = flow.definers[id][..] {
                let is_after = |&user: &usize| user > only && flow.nodes[user].block == flow.nodes[only].block;
                *travels = !flow.users[id].iter().all(is_after);
            }
        }
        for (index, block) in flow.flat.blocks.iter().enumerate() {
            if let Some(id) = block.end.condition() {
                travels[id] |= flow.definers[id].iter().take(2).any(|&it| flow.nodes[it].block != index);
            }
        }
        let states = vec![Vec::new(); loops.len()];
        let mut pass = Self { loops, states, travels, budget: limit * WORK };
        pass.states[0].push(Some(State::new()));
        let mut pending = std::collections::VecDeque::from([(0, 0)]);
        while let Some(place) = pending.pop_front() {
            let end = pass.walk(machine, place, None)?;
            for &to in end.successors() {
                let next = pass.next(place, to);
                if pass.meet(machine, next) {
                    pending.push_back(next);
                }
            }
        }
        Ok(pass)
    }

    /// Runs a block, and returns its end without the branch that cannot be taken.
    fn walk(
        &mut self,
        machine: &mut Machine<'_>,
        (block, turn): Place,
        mut steps: Option<&mut Vec<Step>>,
    ) -> Result<End, Refusal> {
        for id in std::mem::take(&mut machine.touched) {
            machine.registers[id] = None;
        }
        for &(id, value) in self.states[block][turn].iter().flatten() {
            machine.registers[id] = Some(value);
            machine.touched.push(id);
        }
        let block = &machine.flow.flat.blocks[block];
        let work = 1 + block.steps.len() + machine.touched.len();
        self.budget = self.budget.checked_sub(work).ok_or(Refusal::TooComplex)?;
        for step in &block.steps {
            let mut code = Vec::new();
            machine.step(&step.instruction, steps.is_some().then_some(&mut code))?;
            if let Some(steps) = &mut steps {
                let (line, position) = (step.line, step.position);
                steps.extend(code.into_iter().map(|instruction| Step { line, position, instruction }));
            }
        }
        Ok(match &block.end {
            End::Branch { guard, to, .. } => match machine.holds(guard) {
                Some(holds) => End::Goto(to[usize::from(!holds)]),
                None => block.end.clone(),
            },
            end => end.clone(),
        })
    }

    /// The turns after the last that is told apart share one copy, which is still a loop.
    fn next(&self, (from, turn): Place, to: usize) -> Place {
        match self.loops[to] {
            header if header.is_none() || header != self.loops[from] => (to, 0),
            header if header == Some(to) => (to, (turn + 1).min(MOST_TURNS)),
            _ => (to, turn),
        }
    }

    /// Lets the machine's registers arrive at a place, and tells whether that changed its state.
    fn meet(&mut self, machine: &Machine<'_>, (block, turn): Place) -> bool {
        let turns = &mut self.states[block];
        turns.resize(turns.len().max(turn + 1), None);
        if let Some(state) = &mut turns[turn] {
            let before = state.len();
            state.retain(|&(id, value)| machine.registers[id] == Some(value));
            return state.len() < before;
        }
        let mut state = State::new();
        // Clearing the mark keeps a register that was touched twice from being listed twice.
        for &id in &machine.touched {
            if let Some(value) = machine.registers[id].filter(|_| self.travels[id]) {
                self.travels[id] = false;
                state.push((id, value));
            }
        }
        for &(id, _) in &state {
            self.travels[id] = true;
        }
        turns[turn] = Some(state);
        true
    }

    fn emit(&mut self, machine: &mut Machine<'_>) -> Result<Flat, Refusal> {
        let old = machine.flow.flat;
        let mut starts = vec![0];
        let mut members = vec![Vec::new(); old.blocks.len()];
        for (block, turns) in self.states.iter().enumerate() {
            starts.push(starts[block] + turns.len());
            members[self.loops[block].unwrap_or(block)].push(block);
        }
        let mut flat = Flat {
            blocks: vec![Block::default(); starts[old.blocks.len()]],
            names: old.names.clone(),
            arguments: old.arguments.clone(),
            externals: old.externals.clone(),
        };
        let mut order = Vec::new();
        for (header, members) in members.iter().enumerate() {
            for turn in 0..=MOST_TURNS {
                for &block in members {
                    if !matches!(self.states[block].get(turn), Some(Some(_))) {
                        continue;
                    }
                    let new = &mut flat.blocks[starts[block] + turn];
                    new.end = self.walk(machine, (block, turn), Some(&mut new.steps))?;
                    for to in new.end.successors_mut() {
                        let (block, turn) = self.next((block, turn), *to);
                        // A state that knows less cannot take a branch that none took before.
                        if !matches!(self.states[block].get(turn), Some(Some(_))) {
                            return Err(Refusal::NotUnderstood);
                        }
                        *to = starts[block] + turn;
                    }
                    if self.loops[header].is_none() {
                        new.pragmas.clone_from(&old.blocks[block].pragmas);
                    }
                    order.push(starts[block] + turn);
                }
            }
        }
        flat.arrange(&order);
        join_rows(&mut flat);
        Ok(flat)
    }
}

/// Makes one block of each that only leads to the next, so that a wait can be placed among them.
fn join_rows(flat: &mut Flat) {
    let predecessors = control::predecessors(flat);
    let mut is_taken = vec![false; flat.blocks.len()];
    for first in control::postorder(flat).into_iter().rev() {
        while let End::Goto(next) = flat.blocks[first].end
            && predecessors[next].len() == 1
            && !is_taken[first]
        {
            is_taken[next] = true;
            let next = std::mem::take(&mut flat.blocks[next]);
            flat.blocks[first].steps.extend(next.steps);
            flat.blocks[first].end = next.end;
        }
    }
    flat.arrange(&Vec::from_iter(0..is_taken.len()));
}
