//! Finds what each body and each initializer refers to.

use super::scope::{Binding, Scopes};
use super::symbols::{SymbolId, Symbols, Use};
use crate::ir::{Function, Instruction, ItemKind, Operand, Space, StatementKind, Variable};

/// Functions that the driver supplies, and that keep no state in the calling module.
pub(crate) const STATELESS: [&str; 3] = ["vprintf", "__assertfail", "cudaGraphSetConditional"];

/// Functions that the driver supplies, which have state but know none of the module's variables.
pub(crate) const HEAP: [&str; 2] = ["malloc", "free"];

/// What marks a load as one side of a conversation between threads.
const STRONG: [&str; 4] = ["volatile", "relaxed", "acquire", "mmio"];

pub(super) fn record(symbols: &mut Symbols, item: &ItemKind) {
    let name = match item {
        ItemKind::Function(function) => &function.name,
        ItemKind::Variable(variable) => &variable.name,
        _ => return,
    };
    let Some(owner) = symbols.find(name) else {
        return;
    };
    let mut walk = Walk {
        symbols,
        scopes: Scopes::default(),
        owner,
    };
    match item {
        ItemKind::Function(function) => walk.function(function),
        ItemKind::Variable(variable) => walk.initializer(variable),
        _ => {}
    }
}

struct Walk<'a> {
    symbols: &'a mut Symbols,
    scopes: Scopes<'a>,
    /// The symbol that the references are from.
    owner: SymbolId,
}

impl<'a> Walk<'a> {
    fn function(&mut self, function: &'a Function) {
        for parameter in function.results.iter().chain(&function.parameters) {
            self.declare(parameter);
        }
        for statement in function.statements() {
            match &statement.kind {
                StatementKind::Open => self.scopes.open(),
                StatementKind::Close => self.scopes.close(),
                StatementKind::Declaration(variable) => self.declare(variable),
                StatementKind::Label(label) => self.scopes.declare(label, Binding::Private),
                StatementKind::Instruction(instruction) => self.instruction(instruction),
                StatementKind::Unknown(_) => self.symbols[self.owner].is_opaque = true,
                StatementKind::CallTargets(names) => {
                    names.iter().for_each(|name| self.refer(name, Use::Escapes));
                }
                StatementKind::Location(_)
                | StatementKind::Pragma(_)
                | StatementKind::Prototype(_)
                | StatementKind::BranchTargets(_) => {}
            }
        }
    }

    fn declare(&mut self, variable: &'a Variable) {
        // In its own initializer a name may mean the outer variable or the new one, so both count.
        self.initializer(variable);
        if matches!(variable.space, Space::Global | Space::Const | Space::Shared) {
            let id = self.symbols.add_inner(variable);
            self.scopes.declare(&variable.name, Binding::Symbol(id));
            self.refer(&variable.name, Use::Declares);
            self.initializer(variable);
        } else if let Some(size) = variable.family {
            self.scopes.declare_family(&variable.name, size);
        } else {
            self.scopes.declare(&variable.name, Binding::Private);
        }
    }

    fn initializer(&mut self, variable: &Variable) {
        for name in variable.initializer_names() {
            self.refer(name, Use::Escapes);
        }
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let mut operands = &instruction.operands[..];
        match instruction.opcode {
            // The last operand is a label, which may be defined further down.
            "bra" | "brx" => operands = operands.split_last().map_or(&[], |(_, rest)| rest),
            "call" => return self.call(operands),
            _ => {}
        }
        let is_plain_load = matches!(instruction.opcode, "ld" | "ldu")
            && !STRONG.iter().any(|modifier| instruction.has(modifier));
        for operand in operands {
            let how = match operand {
                Operand::Address { .. } if is_plain_load => Use::Loads,
                _ => Use::Escapes,
            };
            operand.for_each_name(&mut |name| self.refer(name, how));
        }
    }

    fn call(&mut self, operands: &[Operand]) {
        // Beside its lists a direct call names only its target, and an indirect one also a
        // prototype or a table of targets.
        let is_list = |operand: &&Operand| matches!(operand, Operand::List(_));
        let mut targets = operands.iter().filter(|operand| !is_list(operand));
        let direct = match (targets.next(), targets.next()) {
            (Some(Operand::Name(name)), None) if self.scopes.find(name).is_none() => Some(&**name),
            _ => None,
        };
        for operand in operands {
            let is_callee = direct.is_some() && !is_list(&operand);
            let how = if is_callee { Use::Calls } else { Use::Escapes };
            operand.for_each_name(&mut |name| self.refer(name, how));
        }

        let callee = direct.and_then(|name| self.symbols.find(name));
        let has_body = callee.is_some_and(|id| self.symbols[id].definition.is_some());
        let is_among = |names: &[&str]| direct.is_some_and(|name| names.contains(&name));
        if !has_body && !is_among(&STATELESS) {
            let caller = &mut self.symbols[self.owner];
            caller.calls_unknown_code = true;
            caller.is_opaque |= !is_among(&HEAP);
        }
    }

    /// A name that nothing declares is a special register, or an error for the assembler to find.
    fn refer(&mut self, name: &str, how: Use) {
        let target = match self.scopes.find(name) {
            Some(Binding::Private) => None,
            Some(Binding::Symbol(id)) => Some(id),
            None => self.symbols.find(name),
        };
        let references = &mut self.symbols[self.owner].references;
        references.extend(target.map(|target| (target, how)));
    }
}
