//! The statements of a function.

use super::Parser;
use crate::error::Result;
use crate::ir::{
    Guard, Instruction, Item, ItemKind, Statement, StatementKind, Unknown, known_opcode,
};
use crate::lex::Kind;

impl Parser<'_> {
    pub(super) fn body(&mut self) -> Result<Vec<Statement>> {
        self.lexer.expect("{")?;
        let (mut body, mut depth) = (Vec::new(), 0_usize);
        loop {
            let first = self.lexer.peek();
            let line = first.line;
            let mut add = |kind| body.push(Statement { line, kind });
            match first.text {
                ";" => drop(self.lexer.take()?),
                "{" => {
                    self.lexer.take()?;
                    depth += 1;
                    add(StatementKind::Open);
                }
                "}" => {
                    self.lexer.take()?;
                    if depth == 0 {
                        body.shrink_to_fit();
                        return Ok(body);
                    }
                    depth -= 1;
                    add(StatementKind::Close);
                }
                ".loc" => add(StatementKind::Location(self.location()?)),
                // Its number holds for the whole module, so it must outlive this function.
                ".file" => {
                    let kind = ItemKind::File(self.file()?);
                    self.items.push(Item { line, kind });
                }
                _ if first.kind == Kind::Dotted => {
                    let start = self.lexer;
                    if self.body_directive(&mut add).is_err() {
                        self.lexer = start;
                        add(self.unknown(None)?);
                    }
                }
                _ => add(self.label_or_instruction()?),
            }
        }
    }

    /// Adds nothing unless it can read the whole statement.
    fn body_directive(&mut self, add: &mut dyn FnMut(StatementKind)) -> Result<()> {
        match self.lexer.peek().text {
            ".pragma" => add(StatementKind::Pragma(self.list_directive(Self::string)?)),
            ".calltargets" => add(StatementKind::CallTargets(self.list_directive(Self::name)?)),
            ".branchtargets" => {
                let labels = self.list_directive(Self::name)?;
                add(StatementKind::BranchTargets(labels));
            }
            ".callprototype" => {
                let signature = self.signature()?;
                self.lexer.expect(";")?;
                add(StatementKind::Prototype(Box::new(signature)));
            }
            _ => {
                for variable in self.variables(None)? {
                    add(StatementKind::Declaration(Box::new(variable)));
                }
            }
        }
        Ok(())
    }

    fn label_or_instruction(&mut self) -> Result<StatementKind> {
        let mut guard = None;
        if self.lexer.accept("@")? {
            let negated = self.lexer.accept("!")?;
            let predicate = self.name()?;
            guard = Some(Guard { predicate, negated });
        }
        let start = self.lexer;
        let word = self.word(Kind::Name, "a statement")?;
        if self.lexer.peek().text == ":" {
            if guard.is_some() {
                return Err(start.peek().is_not("an instruction after the guard"));
            }
            self.lexer.take()?;
            return Ok(StatementKind::Label(self.intern(word)));
        }
        // An attempt never reads past a semicolon, so no text is read more than twice.
        if let Some(opcode) = known_opcode(word)
            && let Ok(mut instruction) = self.instruction(opcode)
        {
            instruction.guard = guard;
            return Ok(StatementKind::Instruction(instruction));
        }
        self.lexer = start;
        self.unknown(guard)
    }

    fn instruction(&mut self, opcode: &'static str) -> Result<Instruction> {
        let mut modifiers = Vec::new();
        while self.lexer.peek().kind == Kind::Dotted {
            modifiers.push(self.dotted()?);
        }
        // Only in a call do parentheses make a list. Elsewhere they are arithmetic.
        let operand = match opcode {
            "call" => Self::call_operand,
            _ => Self::operand,
        };
        Ok(Instruction {
            guard: None,
            opcode,
            modifiers,
            operands: self.list_until(";", operand)?,
        })
    }

    fn unknown(&mut self, guard: Option<Guard>) -> Result<StatementKind> {
        let head = self.intern(self.lexer.peek().text);
        let mut text = String::new();
        self.skim(&[";"], |token| token.append_to(&mut text))?;
        self.lexer.take()?;
        Ok(StatementKind::Unknown(Unknown { guard, head, text }))
    }
}
