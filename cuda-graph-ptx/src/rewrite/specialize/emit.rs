//! What a step becomes, once some of its values are known.

use super::evaluate::{self, read};
use super::machine::{Machine, Value};
use crate::flat::kinds::{self, Scalar};
use crate::flat::{Id, id_of, instruction, number};
use crate::ir::{Instruction, Number, Operand};

impl Machine<'_> {
    /// Adds a move of its result if that is known, and else the step with its known sources as
    /// literals. A step that floats depend on stays as it is.
    pub(super) fn emit(
        &self,
        it: &Instruction,
        always_runs: bool,
        sources: &[Option<Value>],
        results: &[(Id, Option<Value>)],
        code: &mut Vec<Instruction>,
    ) {
        let mut copy = it.clone();
        copy.guard.take_if(|_| always_runs);
        let written = kinds::written(it);
        if written
            .iter()
            .any(|&id| self.inputs.rounding.feeds_floats[id])
        {
            return code.push(copy);
        }
        if let ([(register, Some(value))], [_]) = (results, &written[..])
            && matches!(it.operands.first(), Some(Operand::Name(_)))
            && let (Some(bits), Some(ty)) = (value.bits(), self.scalar(*register))
            && ty.bits != 8
            && !kinds::is_float(it)
        {
            let modifier = if ty.bits == 1 {
                "pred".into()
            } else {
                format!("b{}", ty.bits)
            };
            let operands = vec![it.operands[0].clone(), signed(bits, ty)];
            return code.push(Instruction {
                guard: copy.guard,
                ..instruction("mov", &modifier, operands)
            });
        }
        if evaluate::is_known(it) && !matches!(it.opcode, "mov" | "cvt") && !it.has("pred") {
            for (operand, value) in copy.operands.iter_mut().skip(1).zip(sources) {
                let ty = id_of(operand).and_then(|id| self.scalar(id));
                if let (Some(bits), Some(ty)) = (value.and_then(Value::bits), ty)
                    && ty.bits > 1
                {
                    *operand = signed(bits, ty);
                }
            }
        }
        code.push(copy);
    }
}

/// A literal with these bits. The assembler cannot read the lowest of 64 bits with a minus.
fn signed(bits: u64, ty: Scalar) -> Operand {
    match read(
        bits,
        Scalar {
            is_signed: true,
            ..ty
        },
    ) as i64
    {
        i64::MIN => Operand::Number(Number::Unsigned(bits)),
        value => number(value),
    }
}
