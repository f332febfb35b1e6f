//! Inlines calls, and passes the arguments of the others in registers.

use super::build::Builder;
use super::scope::{Meaning, Scope, private};
use super::{End, Name, address, id_of, instruction, rename};
use crate::Refusal;
use crate::analysis::references::{HEAP, STATELESS};
use crate::analysis::symbols::SymbolId;
use crate::ir::{Function, Instruction, ItemKind, Operand, Space, Type, Variable};

/// The builder recurses once for each call, so this bounds its stack. It also ends a recursion.
const DEEPEST: usize = 16;

/// The operands of a direct call.
struct Call {
    callee: SymbolId,
    results: Vec<Operand>,
    arguments: Vec<Operand>,
}

impl<'a> Builder<'a> {
    pub(super) fn call(&mut self, call: &Instruction, scope: &mut Scope<'a>) -> Result<(), Refusal> {
        let (results, rest) = match &call.operands[..] {
            [Operand::List(results), rest @ ..] => (&results[..], rest),
            rest => (&[][..], rest),
        };
        let (name, arguments) = match rest {
            [Operand::Name(name)] => (name, &[][..]),
            [Operand::Name(name), Operand::List(arguments)] => (name, &arguments[..]),
            _ => return Err(Refusal::UnknownCall),
        };
        let (module, symbols) = (self.analysis.module(), &self.analysis.symbols);
        let is_hidden = scope.find(name, &mut self.flat)?.is_some();
        let callee = symbols.find(name).filter(|_| !is_hidden);
        let mut call = Call {
            callee: callee.ok_or(Refusal::UnknownCall)?,
            results: results.to_vec(),
            arguments: arguments.to_vec(),
        };
        for operand in call.results.iter_mut().chain(&mut call.arguments) {
            rename(operand, &mut |name| self.resolve(name, scope))?;
        }

        let symbol = &symbols[call.callee];
        let item = symbol.definition.or(symbol.items.first().copied());
        let Some(ItemKind::Function(function)) = item.map(|item| &module.items[item].kind) else {
            return Err(Refusal::UnknownCall);
        };
        if function.is_kernel
            || function.results.len() != call.results.len()
            || function.parameters.len() != call.arguments.len()
        {
            return Err(Refusal::NotUnderstood);
        }
        match function.body {
            Some(_) => self.inline(&call, function),
            None if STATELESS.contains(&&**name) || HEAP.contains(&&**name) => {
                self.call_out(&call, function)
            }
            None => Err(Refusal::UnknownCall),
        }
    }

    fn inline(&mut self, call: &Call, function: &'a Function) -> Result<(), Refusal> {
        if self.depth == DEEPEST {
            return Err(Refusal::TooComplex);
        }
        let mut scope = Scope::default();
        let mut results = Vec::new();
        for (formal, actual) in function.results.iter().zip(&call.results) {
            results.push(self.bind(formal, actual, &mut scope)?);
        }
        for (formal, actual) in function.parameters.iter().zip(&call.arguments) {
            let own = self.bind(formal, actual, &mut scope)?;
            self.copy(&own, actual, formal)?;
        }

        // Blocks of its own keep the callee's arithmetic apart from the caller's.
        let (first, after) = (self.new_block(), self.new_block());
        self.end(End::Goto(first), first);
        self.depth += 1;
        self.function(call.callee, function, &mut scope, Some(after))?;
        self.depth -= 1;
        self.end(End::Goto(after), after);
        for ((own, actual), formal) in results.iter().zip(&call.results).zip(&function.results) {
            self.copy(actual, own, formal)?;
        }
        Ok(())
    }

    /// Declares a callee's parameter. One in memory is the caller's own, which serves one call.
    fn bind(
        &mut self,
        formal: &'a Variable,
        actual: &Operand,
        scope: &mut Scope<'a>,
    ) -> Result<Operand, Refusal> {
        if formal.family.is_some() {
            return Err(Refusal::NotUnderstood);
        }
        let id = match id_of(actual) {
            Some(id) if formal.space == Space::Param && self.is_local(actual) => id,
            _ => self.flat.add(private(formal)),
        };
        scope.declare(&formal.name, Meaning::Name(id));
        self.flat.arguments.push(id);
        Ok(Operand::Name(self.flat.text(id)))
    }

    fn call_out(&mut self, call: &Call, function: &Function) -> Result<(), Refusal> {
        let mut registers = |formals: &[Variable]| -> Vec<Operand> {
            let ty = |formal: &Variable| [Type::B32, Type::B64][usize::from(formal.size() > 4)];
            let register = |formal| Operand::Name(self.flat.add_register(ty(formal)));
            formals.iter().map(register).collect()
        };
        let (results, arguments) = (registers(&function.results), registers(&function.parameters));
        for ((own, actual), formal) in (arguments.iter().zip(&call.arguments)).zip(&function.parameters) {
            self.copy(own, actual, formal)?;
        }
        let operands = vec![
            Operand::List(results.clone()),
            Operand::Name(function.name.clone()),
            Operand::List(arguments),
        ];
        self.push(instruction("call", "", operands));
        for ((own, actual), formal) in results.iter().zip(&call.results).zip(&function.results) {
            self.copy(actual, own, formal)?;
        }
        if !self.flat.externals.contains(&call.callee) {
            self.flat.externals.push(call.callee);
        }
        Ok(())
    }

    fn is_local(&self, operand: &Operand) -> bool {
        id_of(operand).is_some_and(|id| matches!(self.flat.names[id], Name::Local { .. }))
    }

    /// Copies a value of the type of `formal`. Either side may be a register or a local.
    fn copy(&mut self, to: &Operand, from: &Operand, formal: &Variable) -> Result<(), Refusal> {
        if to == from || *to == Operand::Sink {
            return Ok(());
        }
        if formal.lanes > 1 || !formal.dimensions.is_empty() {
            return Err(Refusal::NotUnderstood);
        }
        let ty = formal.ty.name();
        let (opcode, modifiers, operands) = match (to, from) {
            (Operand::Name(name), _) if self.is_local(to) => {
                let place = address(name.clone(), 0);
                ("st", format!("local.{ty}"), vec![place, from.clone()])
            }
            (_, Operand::Name(name)) if self.is_local(from) => {
                let place = address(name.clone(), 0);
                ("ld", format!("local.{ty}"), vec![to.clone(), place])
            }
            _ => ("mov", ty.into(), vec![to.clone(), from.clone()]),
        };
        self.push(instruction(opcode, &modifiers, operands));
        Ok(())
    }
}
