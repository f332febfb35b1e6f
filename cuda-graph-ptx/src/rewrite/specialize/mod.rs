//! Writes a launch's sizes and integers into a kernel, and follows the branches that they decide.
//!
//! Only integer instructions are handed constants, and none whose result floating-point arithmetic
//! depends on. The assembler is left to drop what is then unused, and to simplify the rest.

mod emit;
mod evaluate;
mod machine;
mod unroll;

use super::kernel::Kernel;
use crate::Refusal;
use crate::analysis::Source;
use crate::analysis::accesses::Uses;
use crate::analysis::origins::{Origins, bit};
use crate::analysis::rounding::Rounding;
use crate::flat::flow::{Flow, Node};
use crate::flat::{id, id_of, kinds};
use machine::{Inputs, Machine};

/// A round unrolls loops that hold no others.
const ROUNDS: usize = 3;

/// Unrolling may add this many instructions, and as many again as the kernel had.
const SPARE: usize = 1500;

/// What is the same in every launch of a specialized kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fixed {
    /// The blocks along each axis.
    pub grid: [u32; 3],
    /// The threads of a block along each axis.
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory.
    pub dynamic_shared: u32,
    /// The index and the bytes of each argument that holds no buffer.
    pub values: Vec<(usize, Vec<u8>)>,
    /// The bytes behind addresses of device memory that never changes.
    pub tables: Vec<(Source, Vec<u8>)>,
}

/// Some bytes of a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    /// Which parameter.
    pub index: usize,
    /// Where they start in it.
    pub offset: u64,
    /// How many there are.
    pub size: u64,
}

/// The parts of a [`Fixed`] that a copy relies on. A launch may differ in all the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Baked {
    /// Bytes of the arguments.
    pub values: Vec<Field>,
    /// The tables. The address of one may change, but not to null, nor to other bytes.
    pub tables: Vec<Source>,
    /// The grid, the block and the dynamic shared memory.
    pub geometry: bool,
}

pub(super) fn specialize(
    kernel: &mut Kernel<'_>,
    fixed: &Fixed,
    any_rounding: bool,
) -> Result<Baked, Refusal> {
    if fixed.grid.contains(&0) || fixed.block.contains(&0) {
        return Err(Refusal::Geometry);
    }
    let flow = Flow::new(&kernel.flat);
    let mut rounding = Rounding::new(&flow);
    if any_rounding {
        rounding.feeds_floats.fill(false);
        rounding.is_literal.fill(true);
    } else if rounding.may_fuse || rounding.folds_through_memory {
        return Err(Refusal::Rounding);
    }
    let inputs = Inputs {
        fixed,
        values: known_values(kernel, &flow, fixed),
        rounding,
        any_rounding,
    };
    let (mut baked, limit) = (Baked::default(), 2 * kernel.flat.size() + SPARE);
    for _ in 0..ROUNDS {
        let flow = Flow::new(&kernel.flat);
        let mut machine = Machine::new(&flow, &inputs, baked);
        let (flat, has_unrolled) = unroll::follow(&mut machine, limit)?;
        (baked, kernel.flat) = (machine.baked, flat);
        if !has_unrolled {
            break;
        }
    }
    Ok(baked)
}

/// The fields that may be baked, and their values.
fn known_values(kernel: &Kernel<'_>, flow: &Flow<'_>, fixed: &Fixed) -> Vec<(Field, u64)> {
    let origins = Origins::new(flow, &kernel.analysis.symbols, &kernel.function.parameters);
    let uses = Uses::new(flow, &origins);
    let is_address = |field: Field| {
        let source = Source::Parameter {
            index: field.index,
            offset: field.offset,
        };
        let place = origins.sources.iter().position(|&it| it == source);
        place.is_some_and(|place| (uses.reads | uses.writes | uses.atomics) & bit(place) != 0)
    };
    let known = |field: Field| {
        let (_, bytes) = fixed.values.iter().find(|it| it.0 == field.index)?;
        let value = little_endian(bytes, field.offset, field.size)?;
        // A null pointer is a flag, by which a kernel is told that an input is absent.
        (value == 0 || !is_address(field)).then_some((field, value))
    };
    worth_baking(flow).into_iter().filter_map(known).collect()
}

pub(super) fn worth_baking(flow: &Flow<'_>) -> Vec<Field> {
    /// More than a kernel has that anyone wrote, and few enough to search in a row.
    const MOST: usize = 256;

    let mut deciding: Vec<usize> = flow
        .flat
        .blocks
        .iter()
        .filter_map(|it| it.end.condition())
        .collect();
    for it in flow.nodes.iter().map(|node| node.instruction) {
        deciding.extend(it.guard.as_ref().and_then(|guard| id(&guard.predicate)));
        match (it.opcode, &it.operands[..]) {
            ("div" | "rem", [_, _, divisor]) if !kinds::is_float(it) => {
                deciding.extend(id_of(divisor))
            }
            _ => {}
        }
    }
    let is_integer = |it: &Node<'_>| it.cell.is_none() && !kinds::is_float(it.instruction);
    let decides = flow.backward(deciding, &is_integer);
    let mut fields = Vec::new();
    for it in flow
        .nodes
        .iter()
        .filter(|it| is_integer(it))
        .map(|it| it.instruction)
    {
        let (Some((index, start)), Some(results)) = (flow.parameter(it), it.operands.first())
        else {
            continue;
        };
        let size = u64::from(kinds::bits(it) / 8);
        for (lane, result) in (0..).zip(kinds::elements(results)) {
            let offset = start.saturating_add(lane * size);
            let field = Field {
                index,
                offset,
                size,
            };
            if id_of(result).is_some_and(|id| decides[id])
                && fields.len() < MOST
                && !fields.contains(&field)
            {
                fields.push(field);
            }
        }
    }
    fields
}

fn little_endian(bytes: &[u8], offset: u64, size: u64) -> Option<u64> {
    let bytes = bytes
        .get(usize::try_from(offset).ok()?..)?
        .get(..size as usize)?;
    let value = bytes
        .iter()
        .rev()
        .fold(0, |value, &byte| value << 8 | u64::from(byte));
    (1..=8).contains(&size).then_some(value)
}
