//! Branches, calls, barriers and fences.

use cuda_graph_ptx::ir::Operand;

use super::Decoder;
use super::names::Binding;
use super::words::{Type, Words};
use crate::interpreter::code::{Action, Barrier, Call, Callee, Poll, Slot};

impl Decoder<'_> {
    pub(super) fn control(
        &mut self,
        opcode: &str,
        words: &mut Words<'_>,
        operands: &[Operand],
    ) -> Option<()> {
        words.ignore(&["uni", "aligned", "cta"]);
        let action = match (opcode, operands) {
            ("bra", [Operand::Name(label)]) => Action::Branch(self.names.label(label)?),
            ("brx", [index, Operand::Name(list)]) if words.flag("idx") => {
                let Binding::Targets(labels) = self.names.find(list)? else {
                    return None;
                };
                let targets = labels.iter().map(|label| self.names.label(label));
                let targets = targets.collect::<Option<_>>()?;
                Action::BranchTable(self.source(index, Type::bits(32))?, targets)
            }
            ("call", _) => Action::Call(Box::new(self.call(operands)?)),
            ("ret", []) => Action::Return,
            ("exit", []) => Action::Exit,
            ("trap" | "brkpt", []) => Action::Trap,
            ("nanosleep", [time]) => Action::Sleep(self.source(time, words.ty()?)?),
            ("membar" | "fence", _) => {
                words.ignore(&[
                    "sc", "acq_rel", "acquire", "release", "gl", "gpu", "sys", "cluster",
                ]);
                Action::Fence
            }
            // Nothing starts early here, and the race check does not lean on a trigger.
            ("griddepcontrol", []) if words.flag("launch_dependents") => return Some(()),
            ("griddepcontrol", []) if words.flag("wait") => Action::Wait,
            ("bar", _) if words.flag("warp") => return self.exchange(opcode, words, operands),
            ("barrier", []) if words.flag("cluster") => {
                words.ignore(&["release", "relaxed", "acquire"]);
                match words.one_of(&["arrive", "wait"])? {
                    "arrive" => Action::ClusterArrive,
                    _ => Action::ClusterWait,
                }
            }
            ("bar" | "barrier", _) => Action::Barrier(Box::new(self.barrier(words, operands)?)),
            _ => return None,
        };
        self.emit(action);
        Some(())
    }

    fn barrier(&mut self, words: &mut Words<'_>, mut operands: &[Operand]) -> Option<Barrier> {
        let (kind, mut reduction) = (words.one_of(&["sync", "arrive", "red"])?, None);
        if let ("red", [to, rest @ .., predicate]) = (kind, operands) {
            let poll = match words.one_of(&["and", "or", "popc"])? {
                "and" => Poll::All,
                "or" => Poll::Any,
                _ => Poll::Count,
            };
            words.ty()?;
            reduction = Some((self.target(to)?, poll, self.predicate(predicate)?));
            operands = rest;
        }
        let operands = self.sources(operands, Type::bits(32))?;
        Some(Barrier {
            number: *operands.first()?,
            threads: operands.get(1).copied(),
            waits: kind != "arrive",
            reduction,
        })
    }

    fn call(&mut self, operands: &[Operand]) -> Option<Call> {
        let (results, target, rest) = match operands {
            [Operand::List(results), Operand::Name(target), rest @ ..] => {
                (&results[..], target, rest)
            }
            [Operand::Name(target), rest @ ..] => (&[][..], target, rest),
            _ => return None,
        };
        let arguments = match rest.first() {
            Some(Operand::List(arguments)) => &arguments[..],
            _ => &[],
        };
        let library = self.library;
        let callee = match (self.names.register(target, 0), library.item_of(target)) {
            (Some(pointer), _) => {
                library
                    .device_functions()
                    .for_each(|item| _ = self.link(item));
                Callee::Pointer(pointer)
            }
            (None, Some(item)) if !library.function(item)?.is_kernel => {
                Callee::Function(self.link(item))
            }
            _ => match (&**target, arguments.len()) {
                ("vprintf", 2) => Callee::Printf,
                ("__assertfail", 5) => Callee::AssertFail,
                ("cudaGraphSetConditional", 2) => Callee::SetCondition,
                _ => return None,
            },
        };
        let mut slots = |operands: &[Operand]| -> Option<Vec<Slot>> {
            let slot = |operand: &Operand| match operand {
                Operand::Name(name) => self.names.slot(name),
                _ => self.source(operand, Type::bits(64)).map(Slot::Register),
            };
            operands.iter().map(slot).collect()
        };
        let (arguments, results) = (slots(arguments)?, slots(results)?);
        let is_literal = |slot: &Slot| matches!(slot, Slot::Register(it) if it.is_constant());
        (!results.iter().any(is_literal)).then_some(Call {
            callee,
            arguments,
            results,
        })
    }
}
