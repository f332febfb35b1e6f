//! Runs one step on what is known of the registers, and says what it becomes.

use super::evaluate::{self, evaluate, read};
use super::{Baked, Field, Fixed, little_endian};
use crate::Refusal;
use crate::analysis::Source;
use crate::analysis::rounding::{self, Rounding};
use crate::flat::flow::Flow;
use crate::flat::kinds::{self, Scalar, elements};
use crate::flat::{Id, Name, id, id_of};
use crate::ir::{Guard, Instruction, Number, Operand, Space, Type};

pub(super) struct Inputs<'a> {
    pub(super) fixed: &'a Fixed,
    pub(super) values: Vec<(Field, u64)>,
    /// Of the original, whose registers keep their numbers.
    pub(super) rounding: Rounding,
    pub(super) any_rounding: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Value {
    /// Bits that follow from the text alone, so that the assembler can know them too.
    Literal(u64),
    /// The same, but not worked out here.
    SomeLiteral,
    /// Bits that follow from the launch.
    Baked(u64),
    /// An address, as an index into the tables and an offset.
    Table(usize, u64),
}

impl Value {
    pub(super) fn bits(self) -> Option<u64> {
        match self {
            Self::Literal(bits) | Self::Baked(bits) => Some(bits),
            Self::SomeLiteral | Self::Table(..) => None,
        }
    }

    fn is_literal(self) -> bool {
        matches!(self, Self::Literal(_) | Self::SomeLiteral)
    }
}

pub(super) struct Machine<'a> {
    pub(super) flow: &'a Flow<'a>,
    pub(super) inputs: &'a Inputs<'a>,
    pub(super) registers: Vec<Option<Value>>,
    /// The registers that have been given a value. One may be here twice, or have lost it since.
    pub(super) touched: Vec<Id>,
    pub(super) baked: Baked,
}

impl<'a> Machine<'a> {
    pub(super) fn new(flow: &'a Flow<'a>, inputs: &'a Inputs<'a>, baked: Baked) -> Self {
        let (registers, touched) = (vec![None; flow.len()], Vec::new());
        Self {
            flow,
            inputs,
            registers,
            touched,
            baked,
        }
    }

    pub(super) fn holds(&self, guard: &Guard) -> Option<bool> {
        let bits = self.registers[id(&guard.predicate)?]?.bits()?;
        Some((bits != 0) != guard.negated)
    }

    /// Updates the registers. If `code` is given, adds to it what the step becomes.
    pub(super) fn step(
        &mut self,
        it: &Instruction,
        code: Option<&mut Vec<Instruction>>,
    ) -> Result<(), Refusal> {
        let runs = it
            .guard
            .as_ref()
            .map_or(Some(true), |guard| self.holds(guard));
        if runs == Some(false) {
            return Ok(());
        }
        let (result, operands) = kinds::split(it);
        let sources: Vec<_> = operands
            .iter()
            .map(|operand| self.source(operand, kinds::bits(it)))
            .collect();
        self.check_rounding(it, &sources)?;
        let mut results = Vec::new();
        for (lane, result) in (0..).zip(result.map_or(&[][..], elements)) {
            let value = match kinds::is_load(it) {
                true => self.load(it, lane),
                false => self.compute(it, &sources),
            };
            results.extend(id_of(result).map(|id| (id, value.and_then(|it| self.fit(it, id)))));
        }
        if let Some(code) = code {
            self.emit(it, runs.is_some(), &sources, &results, code);
        }
        for id in kinds::written(it) {
            self.registers[id] = None;
        }
        for (id, value) in results.into_iter().filter(|_| runs.is_some()) {
            self.registers[id] = value;
            self.touched.push(id);
        }
        Ok(())
    }

    /// A removed branch or an unrolled loop can leave a literal where the original had a choice.
    fn check_rounding(&self, it: &Instruction, sources: &[Option<Value>]) -> Result<(), Refusal> {
        if self.inputs.any_rounding || !rounding::folds(it) {
            return Ok(());
        }
        let are_all = sources.iter().all(|it| it.is_some_and(Value::is_literal));
        let is_new = |(operand, value): (&Operand, &Option<Value>)| {
            id_of(operand).is_some_and(|id| !self.inputs.rounding.is_literal[id])
                && value.is_some_and(Value::is_literal)
                // A product with zero is still made, since the other factor may not be finite.
                && (are_all || it.opcode != "mul" || *value != Some(Value::Literal(0)))
        };
        match kinds::split(it).1.iter().zip(sources).any(is_new) {
            true => Err(Refusal::Rounding),
            false => Ok(()),
        }
    }

    /// The value of an operand of `bits` bits. A float's literal of another size is converted.
    fn source(&mut self, operand: &Operand, bits: u32) -> Option<Value> {
        match (operand, bits) {
            (Operand::Number(Number::F32(bits)), 32) => Some(Value::Literal((*bits).into())),
            (Operand::Number(Number::F64(bits)), 64) => Some(Value::Literal(*bits)),
            _ => self.value(operand),
        }
    }

    fn value(&mut self, operand: &Operand) -> Option<Value> {
        let fixed = self.inputs.fixed;
        let geometry = match operand {
            Operand::Number(_) => {
                return Some(kinds::literal(operand).map_or(Value::SomeLiteral, Value::Literal));
            }
            Operand::Name(name) if &**name == "%dynamic_smem_size" => fixed.dynamic_shared,
            Operand::Name(name) => return self.named(name, 0),
            Operand::Offset(name, offset) => {
                return self
                    .named(name, *offset)
                    .filter(|it| matches!(it, Value::Table(..)));
            }
            Operand::Not(name) => {
                return match self.named(name, 0)? {
                    Value::Literal(bits) => Some(Value::Literal(bits ^ 1)),
                    other => other.bits().map(|bits| Value::Baked(bits ^ 1)),
                };
            }
            Operand::Vector(parts) => {
                let are_all = parts
                    .iter()
                    .all(|it| self.value(it).is_some_and(Value::is_literal));
                return are_all.then_some(Value::SomeLiteral);
            }
            Operand::Component(name, part) => match (&**name, kinds::axis(part)?) {
                ("%ntid", axis) => fixed.block[axis],
                ("%nctaid", axis) => fixed.grid[axis],
                ("%tid", axis) if fixed.block[axis] == 1 => 0,
                ("%ctaid", axis) if fixed.grid[axis] == 1 => 0,
                _ => return None,
            },
            _ => return None,
        };
        self.baked.geometry = true;
        Some(Value::Baked(geometry.into()))
    }

    /// The value of a register or the address of a variable. `offset` is added to an address.
    fn named(&self, name: &str, offset: i64) -> Option<Value> {
        let value = match self.flow.flat.name(name)? {
            Name::Variable(symbol, _) => self.table(Source::Variable(symbol))?,
            _ => self.registers[id(name)?]?,
        };
        Some(match value {
            Value::Table(table, start) => Value::Table(table, start.wrapping_add_signed(offset)),
            other => other,
        })
    }

    fn table(&self, source: Source) -> Option<Value> {
        let mut tables = self.inputs.fixed.tables.iter();
        let index = tables.position(|it| it.0 == source && !it.1.is_empty())?;
        Some(Value::Table(index, 0))
    }

    fn rely_on(&mut self, table: usize) -> &'a [u8] {
        let (source, bytes) = &self.inputs.fixed.tables[table];
        if !self.baked.tables.contains(source) {
            self.baked.tables.push(*source);
        }
        bytes
    }

    fn load(&mut self, it: &Instruction, lane: u64) -> Option<Value> {
        let ty = kinds::types(it)
            .last()
            .filter(|ty| !ty.is_float && ty.bits <= 64)?;
        let size = u64::from(ty.bits / 8);
        let bits = if let Some((index, start)) = self.flow.parameter(it) {
            let offset = start.checked_add(lane * size)?;
            if let Some(table) = self.table(Source::Parameter { index, offset }) {
                return (size == 8).then_some(table);
            }
            let field = Field {
                index,
                offset,
                size,
            };
            let &(_, bits) = self.inputs.values.iter().find(|it| it.0 == field)?;
            if !self.baked.values.contains(&field) {
                self.baked.values.push(field);
            }
            bits
        } else {
            let (base, offset) = kinds::place(it).filter(|_| kinds::is_plain_load(it))?;
            let (Value::Table(table, start), None | Some(Space::Global | Space::Const)) =
                (self.named(base, offset)?, kinds::space(it))
            else {
                return None;
            };
            little_endian(self.rely_on(table), start.checked_add(lane * size)?, size)?
        };
        Some(Value::Baked(read(bits, ty) as u64))
    }

    fn compute(&mut self, it: &Instruction, sources: &[Option<Value>]) -> Option<Value> {
        let is_literal = |value: &Option<Value>| value.is_some_and(Value::is_literal);
        let are_literals = sources.iter().all(is_literal) && rounding::is_foreseeable(it);
        let unworked = are_literals.then_some(Value::SomeLiteral);
        if !matches!(it.operands.first(), Some(Operand::Name(_))) {
            return unworked;
        }
        let is_wide = kinds::bits(it) == 64 && evaluate::is_known(it);
        match (it.opcode, sources) {
            ("mov", &[literal @ Some(Value::Literal(_))]) if kinds::is_float(it) => return literal,
            ("selp", &[a, b, Some(Value::Literal(choice))]) if !evaluate::is_known(it) => {
                return (if choice != 0 { a } else { b }).filter(|it| it.is_literal());
            }
            ("mov" | "cvta", &[table @ Some(Value::Table(..))]) if kinds::bits(it) == 64 => {
                return table;
            }
            (
                "add",
                &[Some(Value::Table(table, start)), more]
                | &[more, Some(Value::Table(table, start))],
            ) if is_wide => {
                return Some(Value::Table(table, start.wrapping_add(more?.bits()?)));
            }
            ("setp", &[Some(Value::Table(table, 0)), Some(Value::Literal(0))])
                if is_wide && (it.has("eq") || it.has("ne")) =>
            {
                self.rely_on(table);
                return Some(Value::Baked(it.has("ne").into()));
            }
            _ if !evaluate::is_known(it) => return unworked,
            _ => {}
        }
        let mut bits: Vec<_> = sources
            .iter()
            .map(|value| value.and_then(Value::bits))
            .collect();
        if it.has("pred") {
            bits.iter_mut()
                .flatten()
                .for_each(|it| *it = u64::from(*it != 0));
        }
        let Some(bits) = evaluate(it, &bits) else {
            return unworked;
        };
        let is_baked = sources.iter().any(|it| matches!(it, Some(Value::Baked(_))));
        Some(if is_baked {
            Value::Baked(bits)
        } else {
            Value::Literal(bits)
        })
    }

    /// What a register keeps of a value.
    fn fit(&self, value: Value, register: Id) -> Option<Value> {
        let ty = self.scalar(register)?;
        Some(match value {
            Value::Literal(bits) => Value::Literal(read(bits, ty) as u64),
            Value::Baked(bits) => Value::Baked(read(bits, ty) as u64),
            other => other,
        })
    }

    pub(super) fn scalar(&self, register: Id) -> Option<Scalar> {
        let bits = match self.flow.flat.names[register] {
            Name::Register {
                ty: Type::Pred,
                lanes: 1,
            } => 1,
            Name::Register { ty, lanes: 1 } if ty.size() <= 8 => 8 * ty.size() as u32,
            _ => return None,
        };
        Some(Scalar {
            bits,
            is_signed: false,
            is_float: false,
        })
    }
}
