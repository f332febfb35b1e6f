//! A flat kernel as the text of a body.

use std::fmt::Write;

use super::{End, Flat, Name, id_of, kinds};
use crate::ir::{Guard, Instruction, Operand, Type};

/// A wait, for code that has `.nc` loads to keep below it or has none.
///
/// The assembler does not move a `.nc` load up past a loop, and cannot tell that no launch has this
/// size, which is quicker to read than `%smid`. The test comes first so that it overlaps with the
/// kernel ahead. The scope keeps its names from clashing with the user's, or hiding them.
pub(crate) fn wait_text(is_looped: bool) -> &'static str {
    match is_looped {
        false => "griddepcontrol.wait;",
        true => {
            "{ .reg .b32 %wait_size; .reg .pred %wait_again;\n\
             $L__wait: mov.u32 %wait_size, %dynamic_smem_size;\n\
             \tsetp.eq.u32 %wait_again, %wait_size, 0xffffffff;\n\
             \tgriddepcontrol.wait;\n\
             \t@%wait_again bra.uni $L__wait; }"
        }
    }
}

impl Flat {
    /// The declarations and the code, without braces. Parameters and variables are not declared.
    /// `leave` is the statement that stands for a return.
    /// The modifier `looped` on a wait asks for the loop of [`wait_text`].
    pub(crate) fn print(&self, leave: &str) -> String {
        let mut text = self.declarations();
        let mut is_target = vec![false; self.blocks.len()];
        for (index, block) in self.blocks.iter().enumerate() {
            for (place, &to) in block.end.successors().iter().rev().enumerate() {
                is_target[to] |= place > 0 || to != index + 1;
            }
        }
        let mut last = None;
        for (index, block) in self.blocks.iter().enumerate() {
            if is_target[index] {
                _ = writeln!(text, "$B{index}:");
            }
            for pragma in &block.pragmas {
                _ = writeln!(text, "\t.pragma \"{pragma}\";");
            }
            for step in &block.steps {
                if let Some(position) = step.position
                    && last.replace(position) != Some(position)
                {
                    _ = writeln!(text, "\t.loc {position}");
                }
                match &step.instruction {
                    it if it.opcode == "call" => self.print_call(it, &mut text),
                    it if it.has("looped") => _ = writeln!(text, "\t{}", wait_text(true)),
                    it => _ = writeln!(text, "\t{it}"),
                }
            }
            if let End::Branch {
                guard,
                is_uniform,
                to,
            } = &block.end
            {
                let Guard { predicate, negated } = guard;
                let not = if *negated { "!" } else { "" };
                let uniform = if *is_uniform { ".uni" } else { "" };
                _ = writeln!(text, "\t@{not}{predicate} bra{uniform} $B{};", to[0]);
            }
            match (&block.end, block.end.successors().last()) {
                (End::Return, _) => _ = writeln!(text, "\t{leave}"),
                (_, Some(&to)) if to != index + 1 => _ = writeln!(text, "\tbra.uni $B{to};"),
                _ => {}
            }
        }
        text
    }

    fn declarations(&self) -> String {
        let mut is_used = vec![false; self.names.len()];
        let conditions = self.blocks.iter().filter_map(|it| it.end.condition());
        let named = self.steps().flat_map(|it| kinds::named(&it.instruction));
        for id in named.chain(conditions) {
            is_used[id] = true;
        }
        let mut text = String::new();
        let mut groups: Vec<(Type, u32, String)> = Vec::new();
        for (id, &name) in self.names.iter().enumerate().filter(|it| is_used[it.0]) {
            match name {
                Name::Register { ty, lanes } => {
                    match groups.iter_mut().find(|it| (it.0, it.1) == (ty, lanes)) {
                        Some(group) => _ = write!(group.2, ", %v{id}"),
                        None => groups.push((ty, lanes, format!("%v{id}"))),
                    }
                }
                Name::Local { size, alignment } => {
                    _ = writeln!(
                        text,
                        "\t.local .align {alignment} .b8 $v{id}[{}];",
                        size.max(1)
                    );
                }
                Name::Parameter(_) | Name::Variable(..) => {}
            }
        }
        for (ty, lanes, names) in groups {
            match lanes {
                1 => _ = writeln!(text, "\t.reg .{} {names};", ty.name()),
                _ => _ = writeln!(text, "\t.reg .v{lanes} .{} {names};", ty.name()),
            }
        }
        text
    }

    /// Passes the registers through parameters, as compilers do.
    fn print_call(&self, call: &Instruction, text: &mut String) {
        let [Operand::List(results), callee, Operand::List(arguments)] = &call.operands[..] else {
            return;
        };
        let ty = |register| match id_of(register).map(|id| self.names[id]) {
            Some(Name::Register { ty, .. }) => ty.name(),
            _ => "b64",
        };
        _ = writeln!(text, "\t{{");
        let mut names = Vec::new();
        for (index, register) in arguments.iter().chain(results).enumerate() {
            _ = writeln!(text, "\t.param .{} $p{index};", ty(register));
            names.push(format!("$p{index}"));
        }
        for (register, name) in arguments.iter().zip(&names) {
            _ = writeln!(text, "\tst.param.{} [{name}], {register};", ty(register));
        }
        let (passed, returned) = names.split_at(arguments.len());
        match returned {
            [] => _ = writeln!(text, "\tcall {callee}, ({});", passed.join(", ")),
            _ => {
                _ = writeln!(
                    text,
                    "\tcall ({}), {callee}, ({});",
                    returned.join(", "),
                    passed.join(", ")
                )
            }
        }
        for (register, name) in results.iter().zip(returned) {
            _ = writeln!(text, "\tld.param.{} {register}, [{name}];", ty(register));
        }
        _ = writeln!(text, "\t}}");
    }
}
