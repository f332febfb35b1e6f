//! Turns a kernel's statements into blocks.

use std::collections::HashMap;

use super::scope::{Meaning, Scope, private};
use super::{Block, End, Flat, Id, Name, Step, instruction, kinds, number, rename};
use crate::Refusal;
use crate::analysis::Analysis;
use crate::analysis::symbols::{SymbolId, Use};
use crate::ir::{
    Function, Guard, Instruction, Operand, Position, Space, Statement, StatementKind, Text, Type,
    Variable,
};

/// Inlining may make this many times the statements that the kernel reaches, and `SPARE` more.
const GROWTH: usize = 8;
const SPARE: usize = 20_000;

/// An analysis may visit an instruction once for each name in it.
const MOST_NAMES: usize = 512;

/// Why a kernel has no flat form.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Obstacle {
    pub(crate) refusal: Refusal,
    pub(crate) line: u32,
}

pub(super) struct Builder<'a> {
    pub(super) analysis: &'a Analysis,
    pub(super) flat: Flat,
    variables: HashMap<SymbolId, Id>,
    /// The blocks in the order of the text. The last is being filled.
    order: Vec<usize>,
    budget: usize,
    line: u32,
    position: Option<Position>,
    /// How many calls deep the current function is.
    pub(super) depth: usize,
    takes_parameters_address: bool,
    callee_follows_parameter: bool,
}

impl Flat {
    pub(crate) fn new(analysis: &Analysis, kernel: SymbolId) -> Result<Self, Obstacle> {
        let (module, symbols) = (analysis.module(), &analysis.symbols);
        let length = |id| symbols[id].function(module).map(|it| it.statements().len());
        let reached: usize = symbols.reach([kernel]).into_iter().filter_map(length).sum();
        let mut builder = Builder {
            analysis,
            flat: Self::default(),
            variables: HashMap::new(),
            order: Vec::new(),
            budget: reached * GROWTH + SPARE,
            line: 0,
            position: None,
            depth: 0,
            takes_parameters_address: false,
            callee_follows_parameter: false,
        };
        match builder.kernel(kernel) {
            Ok(()) => Ok(builder.flat),
            Err(refusal) => Err(Obstacle {
                refusal,
                line: builder.line,
            }),
        }
    }
}

impl<'a> Builder<'a> {
    fn kernel(&mut self, id: SymbolId) -> Result<(), Refusal> {
        let kernel = self.analysis.symbols[id].function(self.analysis.module());
        let kernel = kernel.ok_or(Refusal::NoSuchKernel)?;
        let mut scope = Scope::default();
        for (index, parameter) in kernel.parameters.iter().enumerate() {
            if parameter.space != Space::Param || parameter.family.is_some() {
                return Err(Refusal::NotUnderstood);
            }
            let id = self.flat.add(Name::Parameter(index));
            scope.declare(&parameter.name, Meaning::Name(id));
        }
        let entry = self.new_block();
        self.order.push(entry);
        self.function(id, kernel, &mut scope, None)?;
        // The callee's address could be of either kind of parameter.
        if self.takes_parameters_address && self.callee_follows_parameter {
            return Err(Refusal::NotUnderstood);
        }
        self.flat.arrange(&self.order);
        Ok(())
    }

    /// Adds a body, whose `ret` goes to the block `after`, or else ends the thread.
    pub(super) fn function(
        &mut self,
        id: SymbolId,
        function: &'a Function,
        scope: &mut Scope<'a>,
        after: Option<usize>,
    ) -> Result<(), Refusal> {
        let statements = function.statements();
        self.spend(statements.len() + function.parameters.len() + function.results.len())?;
        let references = self.analysis.symbols[id].references.iter();
        let mut inner = references.filter(|it| it.1 == Use::Declares).map(|it| it.0);
        let mut labels = labels_by_scope(statements).into_iter();
        self.open(scope, statements, labels.next())?;
        for statement in statements {
            self.line = statement.line;
            match &statement.kind {
                StatementKind::Open => self.open(scope, statements, labels.next())?,
                StatementKind::Close => scope.close(),
                StatementKind::Declaration(it) => self.declare(it, scope, &mut inner)?,
                StatementKind::Label(label) => match scope.find(label, &mut self.flat)? {
                    Some(Meaning::Block(block)) => self.end(End::Goto(block), block),
                    Some(Meaning::Targets(_)) => {}
                    _ => return Err(Refusal::NotUnderstood),
                },
                StatementKind::Instruction(it) => self.instruction(it, scope, after)?,
                StatementKind::Unknown(_) => return Err(Refusal::NotUnderstood),
                StatementKind::Location(location) => self.position = Some(location.position),
                StatementKind::Pragma(strings) => self.current().pragmas.extend_from_slice(strings),
                StatementKind::Prototype(_)
                | StatementKind::CallTargets(_)
                | StatementKind::BranchTargets(_) => {}
            }
        }
        scope.close();
        Ok(())
    }

    /// Opens a scope and declares its labels, since a branch may come before its label.
    fn open(
        &mut self,
        scope: &mut Scope<'a>,
        statements: &'a [Statement],
        labels: Option<Vec<(usize, &'a Text)>>,
    ) -> Result<(), Refusal> {
        scope.open();
        for (index, label) in labels.unwrap_or_default() {
            // Which of two labels a branch means depends on where each stands.
            if scope.find(label, &mut self.flat)?.is_some() {
                return Err(Refusal::NotUnderstood);
            }
            let meaning = match statements.get(index + 1).map(|it| &it.kind) {
                Some(StatementKind::BranchTargets(targets)) => Meaning::Targets(targets),
                _ => Meaning::Block(self.new_block()),
            };
            scope.declare(label, meaning);
        }
        Ok(())
    }

    fn declare(
        &mut self,
        variable: &'a Variable,
        scope: &mut Scope<'a>,
        inner: &mut dyn Iterator<Item = SymbolId>,
    ) -> Result<(), Refusal> {
        let meaning = match variable.space {
            Space::Global | Space::Const | Space::Shared => {
                Meaning::Name(self.variable(inner.next())?)
            }
            Space::Reg if !variable.dimensions.is_empty() => return Err(Refusal::NotUnderstood),
            _ if !variable.initializer.is_empty() => return Err(Refusal::NotUnderstood),
            _ if variable.family.is_none() => Meaning::Name(self.flat.add(private(variable))),
            _ if variable.name.ends_with(|c: char| c.is_ascii_digit()) => {
                return Err(Refusal::NotUnderstood);
            }
            _ => Meaning::Family(variable),
        };
        scope.declare(&variable.name, meaning);
        Ok(())
    }

    fn variable(&mut self, symbol: Option<SymbolId>) -> Result<Id, Refusal> {
        let symbol = symbol.ok_or(Refusal::NotUnderstood)?;
        let storage = self.analysis.symbols[symbol].storage;
        let name = Name::Variable(symbol, storage.ok_or(Refusal::UnknownCall)?.space);
        let known = self.variables.entry(symbol);
        Ok(*known.or_insert_with(|| self.flat.add(name)))
    }

    pub(super) fn resolve(&mut self, name: &mut Text, scope: &mut Scope<'a>) -> Result<(), Refusal> {
        let id = match scope.find(name, &mut self.flat)? {
            Some(Meaning::Name(id)) => id,
            Some(_) => return Err(Refusal::NotUnderstood),
            None => match self.analysis.symbols.find(name) {
                None if kinds::special(name).is_some() => return Ok(()),
                symbol => self.variable(symbol)?,
            },
        };
        *name = self.flat.text(id);
        Ok(())
    }

    fn instruction(
        &mut self,
        original: &'a Instruction,
        scope: &mut Scope<'a>,
        after: Option<usize>,
    ) -> Result<(), Refusal> {
        let mut names = original.operands.len();
        for operand in &original.operands {
            operand.for_each_name(&mut |_| names += 1);
        }
        if names + original.modifiers.len() > MOST_NAMES {
            return Err(Refusal::TooComplex);
        }
        let mut guard = original.guard.clone();
        if let Some(guard) = &mut guard {
            self.resolve(&mut guard.predicate, scope)?;
            if !matches!(self.flat.name(&guard.predicate), Some(Name::Register { .. })) {
                return Err(Refusal::NotUnderstood);
            }
        }
        match (original.opcode, &original.operands[..]) {
            ("bra", [Operand::Name(label)]) => {
                let to = self.label(label, scope)?;
                self.jump(guard, original.has("uni"), to);
            }
            ("bra", _) => return Err(Refusal::NotUnderstood),
            ("brx" | "call" | "ret" | "exit" | "trap", _) => {
                let next = self.new_block();
                if let Some(mut guard) = guard {
                    guard.negated = !guard.negated;
                    self.jump(Some(guard), false, next);
                }
                let end = match original.opcode {
                    "brx" => self.table(original, scope)?,
                    "call" => self.call(original, scope).map(|()| End::Goto(next))?,
                    "ret" => after.map_or(End::Return, End::Goto),
                    "exit" => End::Return,
                    _ => {
                        self.push(instruction("trap", "", Vec::new()));
                        End::Trap
                    }
                };
                self.end(end, next);
            }
            _ => {
                let mut copy = original.clone();
                copy.guard = guard;
                for operand in &mut copy.operands {
                    rename(operand, &mut |name| self.resolve(name, scope))?;
                }
                self.move_to_local(&mut copy);
                self.push(copy);
            }
        }
        Ok(())
    }

    /// Makes an access to a call's parameter one to the local that stands for it.
    fn move_to_local(&mut self, instruction: &mut Instruction) {
        let is_parameter = |name: &str| matches!(self.flat.name(name), Some(Name::Parameter(_)));
        self.takes_parameters_address |= instruction.operands.iter().any(|operand| {
            matches!(operand, Operand::Name(name) | Operand::Offset(name, _) if is_parameter(name))
        });
        let base = kinds::place(instruction).and_then(|(base, _)| self.flat.name(base));
        let is_local = matches!(base, Some(Name::Local { .. }));
        for modifier in &mut instruction.modifiers {
            if &**modifier == "param::func" || &**modifier == "param" && (is_local || self.depth > 0)
            {
                *modifier = "local".into();
                self.callee_follows_parameter |= !is_local;
            }
        }
    }

    /// Spells a `brx` out as a row of tests.
    fn table(&mut self, brx: &Instruction, scope: &mut Scope<'a>) -> Result<End, Refusal> {
        let [index, Operand::Name(table)] = &brx.operands[..] else {
            return Err(Refusal::NotUnderstood);
        };
        let Some(Meaning::Targets([others @ .., last])) = scope.find(table, &mut self.flat)? else {
            return Err(Refusal::NotUnderstood);
        };
        self.spend(others.len())?;
        let mut index = index.clone();
        rename(&mut index, &mut |name| self.resolve(name, scope))?;
        for (value, label) in (0..).zip(others) {
            let predicate = self.flat.add_register(Type::Pred);
            let result = Operand::Name(predicate.clone());
            let operands = vec![result, index.clone(), number(value)];
            self.push(instruction("setp", "eq.u32", operands));
            let (to, negated) = (self.label(label, scope)?, false);
            self.jump(Some(Guard { predicate, negated }), false, to);
        }
        self.label(last, scope).map(End::Goto)
    }

    fn label(&mut self, label: &str, scope: &mut Scope<'a>) -> Result<usize, Refusal> {
        match scope.find(label, &mut self.flat)? {
            Some(Meaning::Block(block)) => Ok(block),
            _ => Err(Refusal::NotUnderstood),
        }
    }

    fn jump(&mut self, guard: Option<Guard>, is_uniform: bool, to: usize) {
        let next = self.new_block();
        let end = guard.map_or(End::Goto(to), |guard| End::Branch {
            guard,
            is_uniform,
            to: [to, next],
        });
        self.end(end, next);
    }

    fn spend(&mut self, work: usize) -> Result<(), Refusal> {
        self.budget = self.budget.checked_sub(work).ok_or(Refusal::TooComplex)?;
        Ok(())
    }

    pub(super) fn new_block(&mut self) -> usize {
        self.flat.blocks.push(Block::default());
        self.flat.blocks.len() - 1
    }

    fn current(&mut self) -> &mut Block {
        &mut self.flat.blocks[self.order.last().copied().unwrap_or(0)]
    }

    /// Ends the current block, and goes on to fill `next`.
    pub(super) fn end(&mut self, end: End, next: usize) {
        self.current().end = end;
        self.order.push(next);
    }

    pub(super) fn push(&mut self, instruction: Instruction) {
        let (line, position) = (self.line, self.position);
        self.current().steps.push(Step {
            line,
            position,
            instruction,
        });
    }
}

/// The labels of each scope and their places, in the order in which the scopes open.
fn labels_by_scope(statements: &[Statement]) -> Vec<Vec<(usize, &Text)>> {
    let (mut scopes, mut open) = (vec![Vec::new()], Vec::new());
    for (index, statement) in statements.iter().enumerate() {
        match &statement.kind {
            StatementKind::Open => {
                open.push(scopes.len());
                scopes.push(Vec::new());
            }
            StatementKind::Close => drop(open.pop()),
            StatementKind::Label(label) => {
                scopes[open.last().copied().unwrap_or(0)].push((index, label));
            }
            _ => {}
        }
    }
    scopes
}
