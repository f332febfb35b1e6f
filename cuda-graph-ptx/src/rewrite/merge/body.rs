//! A kernel's code, made fit to paste into a merged kernel.
//!
//! The code around it sets these registers:
//!
//! | Register | Holds |
//! |---|---|
//! | `%row` | The address of the launch's row of parameters |
//! | `%shared` | The address of its block's shared memory |
//! | `%barrier`, `%width` | Its block's barrier and threads, if it shares a real block |
//! | `%tid_x` to `%nctaid_z`, `%smem_size` | What the special registers would |
//! | `%zero` | 0, which the assembler cannot know |

use std::collections::HashMap;

use super::checks::{self, MOST_SHARED_BYTES};
use super::{Form, Member, Slots};
use crate::Refusal;
use crate::analysis::Source;
use crate::analysis::accesses::Uses;
use crate::analysis::origins::{Origins, UNKNOWN};
use crate::analysis::rounding::Rounding;
use crate::flat::flow::Flow;
use crate::flat::kinds::{self, Special};
use crate::flat::{Flat, Step, address, instruction, rename};
use crate::ir::{File, Instruction, Item, ItemKind, Operand, Position, Space, Text, Type};
use crate::rewrite::kernel::{Kernel, MOST_PARAMETER_BYTES};
use crate::rewrite::variables::{self, Place};

/// Rows of parameters and blocks' shared memory start at multiples of this.
pub(super) const ALIGNMENT: usize = 16;

/// Side by side, a row starts with the grid and the dynamic shared memory, four bytes for each.
const ROW_HEADER: usize = 16;

pub(super) struct Body<'a> {
    pub(super) kernel: Kernel<'a>,
    /// The code before it was changed.
    pub(super) original: Flat,
    pub(super) size: usize,
    /// Counted from the start of a row.
    slots: Slots,
    pub(super) row_bytes: usize,
    /// The static shared memory, and the padding up to the dynamic.
    static_shared: u64,
    pub(super) shared_alignment: u64,
    pub(super) has_barriers: bool,
    pub(super) has_collectives: bool,
    /// Whether it may write memory that it does not list.
    pub(super) is_opaque: bool,
    /// The geometry that it reads, by the names of our registers.
    pub(super) geometry: Vec<Text>,
}

impl<'a> Body<'a> {
    pub(super) fn new(
        mut kernel: Kernel<'a>,
        changed: &[Source],
        form: Form,
    ) -> Result<Self, Refusal> {
        let needed = variables::needed(&kernel)?;
        variables::leave_constant_space(&mut kernel.flat);
        let original = kernel.flat.clone();
        let flow = Flow::new(&original);
        let rounding = Rounding::new(&flow);
        checks::code(&kernel, &flow, &rounding, form)?;
        let origins = Origins::new(&flow, &kernel.analysis.symbols, &kernel.function.parameters);
        let changed = origins.select(changed, true) | UNKNOWN;

        let mut geometry = Vec::new();
        let mut nodes = flow.nodes.iter();
        for block in 0..original.blocks.len() {
            let mut steps = Vec::new();
            for (mut step, node) in std::mem::take(&mut kernel.flat.blocks[block].steps)
                .into_iter()
                .zip(&mut nodes)
            {
                let it = &mut step.instruction;
                if kinds::is_load(it) && origins.of_access(it) & changed != 0 {
                    make_coherent(it);
                }
                if form == Form::InOneBlock && kinds::is_barrier(it) {
                    let first = usize::from(it.has("red"));
                    it.operands.splice(
                        first..=first,
                        ["%barrier", "%width"].map(|it| Operand::Name(it.into())),
                    );
                }
                let hides = rounding.is_fragile()
                    || node.outputs.iter().any(|&id| rounding.feeds_floats[id]);
                replace_geometry(it, hides, &mut kernel.flat, &mut steps, &mut geometry)?;
                steps.push(step);
            }
            kernel.flat.blocks[block].steps = steps;
        }

        let any = |test: fn(&Instruction) -> bool| flow.nodes.iter().any(|it| test(it.instruction));
        let mut body = Self {
            size: original.size(),
            slots: Slots::default(),
            row_bytes: if form == Form::SideBySide {
                ROW_HEADER
            } else {
                0
            },
            static_shared: 0,
            shared_alignment: ALIGNMENT as u64,
            has_barriers: any(kinds::is_barrier),
            has_collectives: any(kinds::is_collective),
            is_opaque: Uses::new(&flow, &origins).opaque.is_some(),
            geometry,
            kernel,
            original,
        };
        body.relocate(&needed)?;
        Ok(body)
    }

    /// Moves the parameters and the variables' addresses into a row, and shared memory into a pool.
    fn relocate(&mut self, needed: &[(usize, usize)]) -> Result<(), Refusal> {
        let (function, symbols) = (self.kernel.function, &self.kernel.analysis.symbols);
        let mut places = vec![None; self.kernel.flat.names.len()];
        let place = |base: &str, offset: u64, space| {
            Some(Place {
                base: base.into(),
                offset: offset as i64,
                space,
            })
        };
        for (index, parameter) in function.parameters.iter().enumerate() {
            let offset = self.add_slot(parameter.size(), parameter.alignment())?;
            self.slots.arguments.push(offset);
            places[index] = place("%row", offset as u64, Space::Param);
        }
        let mut loads = Vec::new();
        for &(id, symbol) in needed {
            let offset = self.add_slot(8, 8)?;
            self.slots
                .variables
                .push((symbols[symbol].name.clone(), offset));
            let slot = address("%row".into(), offset as i64);
            loads.push(Step::generated(variables::reach_through(
                &mut self.kernel.flat,
                &mut places,
                id,
                slot,
            )));
        }
        self.row_bytes = self.row_bytes.next_multiple_of(ALIGNMENT);

        let mut dynamic = Vec::new();
        for (id, symbol, _) in self.kernel.variables() {
            let Some(storage) = symbols[symbol]
                .storage
                .filter(|it| it.space == Space::Shared)
            else {
                continue;
            };
            if storage.size > MOST_SHARED_BYTES.into()
                || storage.alignment > 1024
                || !storage.alignment.is_power_of_two()
            {
                return Err(Refusal::NoRoom);
            }
            self.shared_alignment = self.shared_alignment.max(storage.alignment);
            if storage.size == 0 {
                dynamic.push(id);
                continue;
            }
            let offset = self.static_shared.next_multiple_of(storage.alignment);
            places[id] = place("%shared", offset, Space::Shared);
            self.static_shared = offset + storage.size;
        }
        self.static_shared = self.static_shared.next_multiple_of(self.shared_alignment);
        for id in dynamic {
            places[id] = place("%shared", self.static_shared, Space::Shared);
        }
        variables::relocate(&mut self.kernel.flat, &places)?;
        self.kernel.flat.blocks[0].steps.splice(..0, loads);
        Ok(())
    }

    fn add_slot(&mut self, size: u64, alignment: u64) -> Result<usize, Refusal> {
        if size > MOST_PARAMETER_BYTES || !(ALIGNMENT as u64).is_multiple_of(alignment) {
            return Err(Refusal::NoRoom);
        }
        let offset = self.row_bytes.next_multiple_of(alignment as usize);
        self.row_bytes = offset + size as usize;
        Ok(offset)
    }

    /// Saturates.
    pub(super) fn shared_bytes(&self, member: &Member<'_>) -> u32 {
        let bytes = self.static_shared + u64::from(member.dynamic_shared);
        bytes.try_into().unwrap_or(u32::MAX)
    }

    /// The slots of a launch whose row starts at `row`.
    pub(super) fn slots(&self, row: usize) -> Slots {
        let mut slots = self.slots.clone();
        slots.arguments.iter_mut().for_each(|offset| *offset += row);
        slots
            .variables
            .iter_mut()
            .for_each(|(_, offset)| *offset += row);
        slots
    }

    pub(super) fn reads(&self, register: &str) -> bool {
        self.geometry.iter().any(|it| **it == *register)
    }

    /// Gives the compiler's tables names that no other body has, and returns their declarations.
    pub(super) fn name_tables(&mut self, body: usize) -> Vec<Item> {
        let (mut items, mut names) = (Vec::new(), vec![None; self.kernel.flat.names.len()]);
        for (id, symbol, _) in self.kernel.variables() {
            let name = Text::from(format!("$table{body}_{id}"));
            items.extend(self.kernel.declaration(symbol, name.clone()));
            names[id] = Some(name);
        }
        for step in self
            .kernel
            .flat
            .blocks
            .iter_mut()
            .flat_map(|it| &mut it.steps)
        {
            for operand in &mut step.instruction.operands {
                _ = rename::<()>(operand, &mut |name| {
                    if let Some(new) = crate::flat::id(name).and_then(|id| names[id].clone()) {
                        *name = new;
                    }
                    Ok(())
                });
            }
        }
        items
    }

    /// Has its line information refer to `files`, and adds those that are missing there.
    pub(super) fn number_files(&mut self, files: &mut Vec<File>) {
        let items = self.kernel.analysis.module().items.iter();
        let own: HashMap<u32, &File> = (items.filter_map(|item| match &item.kind {
            ItemKind::File(file) => Some((file.index, file)),
            _ => None,
        }))
        .collect();
        let blocks = self.kernel.flat.blocks.iter_mut();
        for step in blocks.flat_map(|it| &mut it.steps) {
            step.position = step.position.and_then(|position| {
                let file = *own.get(&position.file)?;
                let known = files.iter().position(|it| it.path == file.path);
                let index = known.unwrap_or(files.len()) as u32 + 1;
                if known.is_none() {
                    files.push(File {
                        index,
                        ..file.clone()
                    });
                }
                Some(Position {
                    file: index,
                    ..position
                })
            });
        }
    }

    /// Has no load take the memory to be unchanging.
    pub(super) fn make_coherent(&mut self) {
        let steps = self
            .kernel
            .flat
            .blocks
            .iter_mut()
            .flat_map(|it| &mut it.steps);
        steps
            .filter(|it| kinds::is_load(&it.instruction))
            .for_each(|it| make_coherent(&mut it.instruction));
    }

    /// The code in a scope of its own. `leave` stands for a return.
    pub(super) fn print(&self, leave: &str) -> String {
        let flat = &self.kernel.flat;
        // Line 0 is none, so that the code after this is not taken for its last line.
        let last = flat.steps().find_map(|it| it.position);
        let end = last.map(|it| format!("\t.loc {} 0 0\n", it.file));
        let code = flat.print(leave);
        format!("\t{{\n{code}{}\t}}\n", end.unwrap_or_default())
    }
}

fn make_coherent(load: &mut Instruction) {
    load.opcode = "ld";
    load.modifiers.retain(|it| &**it != "nc");
}

/// Has an instruction read our registers in place of the special ones. If `hides`, the assembler
/// learns nothing of their values, so that it rounds as it did.
fn replace_geometry(
    it: &mut Instruction,
    hides: bool,
    flat: &mut Flat,
    steps: &mut Vec<Step>,
    geometry: &mut Vec<Text>,
) -> Result<(), Refusal> {
    if !kinds::reads(it, Special::Geometry) {
        return Ok(());
    }
    for operand in &mut it.operands {
        let mut ours: Text = match &*operand {
            Operand::Name(name) if &**name == "%dynamic_smem_size" => "%smem_size".into(),
            Operand::Component(name, part)
                if kinds::special(name) == Some(Special::Geometry)
                    && kinds::axis(part).is_some() =>
            {
                format!("{name}_{part}").into()
            }
            _ => continue,
        };
        if !geometry.contains(&ours) {
            geometry.push(ours.clone());
        }
        if hides {
            let hidden = flat.add_register(Type::B32);
            let operands = [hidden.clone(), ours, "%zero".into()].map(Operand::Name);
            steps.push(Step::generated(instruction("add", "u32", operands.into())));
            ours = hidden;
        }
        *operand = Operand::Name(ours);
    }
    // Old code may read the lower half of one.
    if it.opcode == "mov" && kinds::bits(it) == 16 {
        (it.opcode, it.modifiers) = ("cvt", vec!["u16".into(), "u32".into()]);
    }
    match kinds::reads(it, Special::Geometry) {
        true => Err(Refusal::NotUnderstood),
        false => Ok(()),
    }
}
