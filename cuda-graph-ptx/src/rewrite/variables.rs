//! Has a copy of a kernel reach the original module's variables through their addresses.

use super::kernel::Kernel;
use crate::Refusal;
use crate::analysis::origins::{Origins, SOURCES, UNKNOWN};
use crate::analysis::symbols::{Storage, SymbolId};
use crate::flat::flow::Flow;
use crate::flat::{Flat, Id, Step, address, id, instruction, kinds, number};
use crate::ir::{Instruction, ItemKind, Linkage, Operand, Space, Text, Type, Variable};

/// Where something that had a name now is.
#[derive(Clone)]
pub(super) struct Place {
    /// A register, of 32 bits for shared memory and else of 64.
    pub(super) base: Text,
    pub(super) offset: i64,
    pub(super) space: Space,
}

/// The user's variables that the kernel names, each with its number.
///
/// # Errors
///
/// If the driver cannot give the address of one, or if a constant's address cannot be replaced by a
/// global one.
pub(super) fn needed(kernel: &Kernel<'_>) -> Result<Vec<(Id, SymbolId)>, Refusal> {
    let (module, symbols) = (kernel.analysis.module(), &kernel.analysis.symbols);
    let (mut needed, mut has_constants) = (Vec::new(), false);
    for (id, symbol, space) in kernel.variables() {
        has_constants |= space == Space::Const;
        if !symbols[symbol].is_users_variable() {
            continue;
        }
        let defines = |&item: &usize| match &module.items[item].kind {
            ItemKind::Variable(it) => {
                it.linkage != Some(Linkage::Extern)
                    && !matches!(it.ty, Type::TexRef | Type::SamplerRef | Type::SurfRef)
            }
            _ => false,
        };
        if !symbols[symbol].items.iter().any(defines) {
            return Err(Refusal::UserGlobals);
        }
        needed.push((id, symbol));
    }
    if has_constants || kernel.flat.steps().any(|it| it.instruction.has("const")) {
        check_constants(kernel)?;
    }
    Ok(needed)
}

/// An address in constant space is an offset into the original's bank, so every one must be made
/// from a name, here, and stay here.
fn check_constants(kernel: &Kernel<'_>) -> Result<(), Refusal> {
    let flow = Flow::new(&kernel.flat);
    let origins = Origins::new(&flow, &kernel.analysis.symbols, &kernel.function.parameters);
    let mut parameters = origins.sources.clone();
    parameters.retain(|it| matches!(it, crate::analysis::Source::Parameter { .. }));
    let foreign = origins.select(&parameters, true) | UNKNOWN;
    for node in &flow.nodes {
        let it = node.instruction;
        let is_sound = match it.opcode {
            "isspacep" => it.has("shared") || it.has("local"),
            "ld" if it.has("const") => origins.of_access(it) & foreign == 0,
            "cvta" if it.has("const") => origins.of_values(&node.inputs).all() & foreign == 0,
            "st" | "atom" if !it.has("local") => origins.of_values(&node.inputs).sure & SOURCES & !foreign == 0,
            _ => !it.has("const"),
        };
        if !is_sound {
            return Err(Refusal::UserGlobals);
        }
    }
    Ok(())
}

/// Turns every use of constant space into one of global space. The loads get `.nc`.
pub(super) fn leave_constant_space(flat: &mut Flat) {
    for step in flat.blocks.iter_mut().flat_map(|block| &mut block.steps) {
        let it = &mut step.instruction;
        if let Some(place) = it.modifiers.iter().position(|it| &**it == "const") {
            it.modifiers[place] = "global".into();
            if it.opcode == "ld" {
                it.modifiers.insert(place + 1, "nc".into());
            }
        }
    }
}

/// Replaces each name that has an entry in `places`.
///
/// # Errors
///
/// If one is used other than as an address, or to take its address.
pub(super) fn relocate(flat: &mut Flat, places: &[Option<Place>]) -> Result<(), Refusal> {
    let place = |name: &str| places.get(id(name)?)?.as_ref();
    for block in 0..flat.blocks.len() {
        let mut steps = Vec::new();
        for mut step in std::mem::take(&mut flat.blocks[block].steps) {
            let it = &mut step.instruction;
            let (bits, is_generic) = (kinds::bits(it), kinds::space(it).is_none());
            for operand in &mut it.operands {
                let (name, offset) = match &*operand {
                    Operand::Address { base: Some(name), offset } => (name, offset.unwrap_or(0)),
                    Operand::Offset(name, offset) => (name, *offset),
                    Operand::Name(name) => (name, 0),
                    _ => continue,
                };
                let Some(place) = place(name) else { continue };
                let offset = place.offset.wrapping_add(offset);
                *operand = if !matches!(operand, Operand::Address { .. }) {
                    if !matches!(it.opcode, "mov" | "cvta") {
                        return Err(Refusal::NotUnderstood);
                    }
                    Operand::Name(compute(flat, place, offset, bits, &mut steps)?)
                } else if is_generic && place.space != Space::Global {
                    let own = Operand::Name(compute(flat, place, offset, 64, &mut steps)?);
                    let generic = flat.add_register(Type::B64);
                    let modifiers = format!("{}.u64", place.space.name());
                    let operands = vec![Operand::Name(generic.clone()), own];
                    steps.push(Step::generated(instruction("cvta", &modifiers, operands)));
                    address(generic, 0)
                } else {
                    address(place.base.clone(), offset)
                };
            }
            if kinds::named(it).iter().any(|&id| matches!(places.get(id), Some(Some(_)))) {
                return Err(Refusal::NotUnderstood);
            }
            steps.push(step);
        }
        flat.blocks[block].steps = steps;
    }
    Ok(())
}

/// A new register of `bits` bits, with the address `offset` bytes past the base of `place`.
fn compute(
    flat: &mut Flat,
    place: &Place,
    offset: i64,
    bits: u32,
    steps: &mut Vec<Step>,
) -> Result<Text, Refusal> {
    let mut emit = |ty, opcode, modifiers, sources: &[Operand]| {
        let result = flat.add_register(ty);
        let operands = [&[Operand::Name(result.clone())], sources].concat();
        steps.push(Step::generated(instruction(opcode, modifiers, operands)));
        result
    };
    let sum = [Operand::Name(place.base.clone()), number(offset)];
    match (place.space, bits) {
        (Space::Shared, 32) => Ok(emit(Type::B32, "add", "u32", &sum)),
        (Space::Shared, 64) => {
            let narrow = emit(Type::B32, "add", "u32", &sum);
            Ok(emit(Type::B64, "cvt", "u64.u32", &[Operand::Name(narrow)]))
        }
        (_, 64) => Ok(emit(Type::B64, "add", "u64", &sum)),
        (Space::Param, _) => Err(Refusal::NotUnderstood),
        _ => Err(Refusal::UserGlobals),
    }
}

/// Has the variable `variable` be reached through the eight bytes of parameter space at `slot`.
/// Returns the load, which must come before any other step.
pub(super) fn reach_through(
    flat: &mut Flat,
    places: &mut [Option<Place>],
    variable: Id,
    slot: Operand,
) -> Instruction {
    let base = flat.add_register(Type::B64);
    let load = instruction("ld", "param.u64", vec![Operand::Name(base.clone()), slot]);
    let (offset, space) = (0, Space::Global);
    places[variable] = Some(Place { base, offset, space });
    load
}

/// A declaration with no name yet.
pub(super) fn scalar(space: Space, ty: Type) -> Variable {
    Variable {
        linkage: None,
        space,
        managed: false,
        unified: None,
        align: None,
        lanes: 1,
        ty,
        pointee: None,
        name: Text::default(),
        family: None,
        dimensions: Vec::new(),
        initializer: Vec::new(),
    }
}

/// An array of bytes with no name yet. An empty one is dynamic shared memory.
pub(super) fn bytes(space: Space, storage: Storage) -> Variable {
    Variable {
        linkage: (storage.size == 0).then_some(Linkage::Extern),
        align: storage.alignment.try_into().ok(),
        dimensions: vec![(storage.size > 0).then_some(storage.size)],
        ..scalar(space, Type::B8)
    }
}
