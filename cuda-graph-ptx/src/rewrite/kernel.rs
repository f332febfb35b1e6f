//! A kernel that is about to be rewritten, and the module that its new text needs around it.

use super::hoisting;
use super::wait::{self, WAIT_TARGET, WAIT_VERSION};
use crate::Refusal;
use crate::analysis::Analysis;
use crate::analysis::symbols::SymbolId;
use crate::flat::{Flat, Name, Obstacle};
use crate::ir::{Function, Instruction, Item, ItemKind, Module, Space, Text};

pub(super) const MOST_PARAMETER_BYTES: u64 = 32_764;
/// More than this needs PTX 8.1.
const OLD_PARAMETER_BYTES: u64 = 4096;

/// What does not survive inlining, or being run twice by one thread.
const STACK: [&str; 3] = ["alloca", "stacksave", "stackrestore"];

#[derive(Clone)]
pub(super) struct Kernel<'a> {
    pub(super) analysis: &'a Analysis,
    pub(super) function: &'a Function,
    pub(super) flat: Flat,
}

impl<'a> Kernel<'a> {
    /// Refuses what no copy of a kernel could do as the original does.
    pub(super) fn new(analysis: &'a Analysis, name: &str) -> Result<Self, Refusal> {
        let (module, symbols) = (analysis.module(), &analysis.symbols);
        if module.target.sm < wait::OLDEST_TARGET {
            return Err(Refusal::OldTarget);
        }
        let id = symbols.kernel(name).ok_or(Refusal::NoSuchKernel)?;
        let function = symbols[id].function(module).ok_or(Refusal::NoSuchKernel)?;
        if module.target.options.iter().any(|it| &**it == "debug") {
            return Err(Refusal::DebugTarget);
        }
        if module.address_size != Some(64) {
            return Err(Refusal::NotUnderstood);
        }
        if wait::needs_cluster(function) {
            return Err(Refusal::Cluster);
        }
        let flat = Flat::new(analysis, id).map_err(|Obstacle { refusal, .. }| refusal)?;
        if symbols.reach([id]).iter().any(|&id| symbols[id].calls_unknown_code) {
            return Err(Refusal::UnknownCall);
        }
        for step in flat.steps() {
            check(&step.instruction)?;
        }
        Ok(Self { analysis, function, flat })
    }

    pub(super) fn has_nc_loads(&self) -> bool {
        self.flat.steps().any(|step| step.instruction.has("nc"))
    }

    /// The declaration, under the name `name`, of a variable that a copy may have for itself.
    pub(super) fn declaration(&self, symbol: SymbolId, name: Text) -> Option<Item> {
        let (module, symbol) = (self.analysis.module(), &self.analysis.symbols[symbol]);
        let storage = symbol.storage?;
        let mut variable = match (storage.space, symbol.items.last()) {
            (Space::Shared, _) => super::variables::bytes(Space::Shared, storage),
            (_, Some(&item)) => match &module.items[item].kind {
                ItemKind::Variable(table) => table.clone(),
                _ => return None,
            },
            (_, None) => return None,
        };
        variable.name = name;
        if variable.space == Space::Const {
            variable.space = Space::Global;
        }
        Some(item(ItemKind::Variable(variable)))
    }

    /// The variables that it names, with their numbers.
    pub(super) fn variables(&self) -> Vec<(usize, SymbolId, Space)> {
        let mut is_used = vec![false; self.flat.names.len()];
        for id in self.flat.steps().flat_map(|it| crate::flat::kinds::named(&it.instruction)) {
            is_used[id] = true;
        }
        let names = self.flat.names.iter().enumerate();
        let variable = |(id, name): (usize, &Name)| match *name {
            Name::Variable(symbol, space) if is_used[id] => Some((id, symbol, space)),
            _ => None,
        };
        names.filter_map(variable).collect()
    }

    /// Adds to `module` the prototypes that it lacks, of the functions that the driver supplies.
    pub(super) fn add_prototypes(&self, module: &mut Module) {
        for &id in &self.flat.externals {
            let symbol = &self.analysis.symbols[id];
            let is_it = |it: &Item| matches!(&it.kind, ItemKind::Function(it) if it.name == symbol.name);
            if !module.items.iter().any(is_it) {
                let first = symbol.items.first();
                module.items.extend(first.map(|&it| self.analysis.module().items[it].clone()));
            }
        }
    }

    /// A module with no items, for the same target.
    pub(super) fn header(&self) -> Module {
        let module = self.analysis.module();
        Module {
            version: module.version,
            target: module.target.clone(),
            address_size: module.address_size,
            items: Vec::new(),
        }
    }
}

fn check(instruction: &Instruction) -> Result<(), Refusal> {
    // `looped` is our own mark on a wait.
    if STACK.contains(&instruction.opcode) || instruction.has("looped") {
        return Err(Refusal::NotUnderstood);
    }
    // Constant memory is reached as global memory in the copy.
    let mut global = instruction.clone();
    global.modifiers.retain(|it| &**it != "const");
    hoisting::refusal(&global).map_or(Ok(()), Err)
}

pub(super) fn item(kind: ItemKind) -> Item {
    Item { line: 0, kind }
}

/// Raises the version and the target to what `griddepcontrol` needs.
pub(super) fn allow_waits(module: &mut Module) {
    module.version = module.version.max(WAIT_VERSION);
    if module.target.sm < WAIT_TARGET {
        (module.target.sm, module.target.suffix) = (WAIT_TARGET, None);
    }
}

/// Raises the version to what this many bytes of parameters need.
pub(super) fn allow_parameters(module: &mut Module, bytes: u64) -> Result<(), Refusal> {
    if bytes > OLD_PARAMETER_BYTES {
        module.version = module.version.max((8, 1));
    }
    (bytes <= MOST_PARAMETER_BYTES).then_some(()).ok_or(Refusal::NoRoom)
}
