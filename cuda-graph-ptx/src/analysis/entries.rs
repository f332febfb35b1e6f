//! What a driver must know of a kernel to launch it.

use super::symbols::{SymbolId, Symbols};
use crate::ir::{Module, Space, StatementKind, Text};

/// How a kernel is launched. Sizes stop growing at `u64::MAX`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The kernel's name.
    pub name: Text,
    /// The line that its definition starts on.
    pub line: u32,
    /// Where each argument goes.
    pub parameters: Vec<Parameter>,
    /// `.maxntid`.
    pub max_block: Option<[u32; 3]>,
    /// `.reqntid`.
    pub required_block: Option<[u32; 3]>,
    /// `.reqnctapercluster`.
    pub required_cluster: Option<[u32; 3]>,
    /// The static shared memory that it and its callees declare or name. The assembler may drop
    /// variables that are not used, or pack them in another order.
    pub shared_bytes: u64,
    /// Whether its own body has a `griddepcontrol.wait`, on any path.
    pub waits: bool,
}

impl Entry {
    /// The size of all its arguments, with the padding between them.
    pub fn parameter_bytes(&self) -> u64 {
        self.parameters.last().map_or(0, Parameter::end)
    }
}

/// The place of one argument among a launch's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// Where it starts.
    pub offset: u64,
    /// How many bytes it has.
    pub size: u64,
}

impl Parameter {
    fn end(&self) -> u64 {
        self.offset.saturating_add(self.size)
    }
}

pub(crate) fn entries(module: &Module, symbols: &Symbols) -> Vec<Entry> {
    let kernels = symbols.kernels();
    kernels
        .filter_map(|id| entry(module, symbols, id))
        .collect()
}

fn entry(module: &Module, symbols: &Symbols, id: SymbolId) -> Option<Entry> {
    let kernel = symbols[id].function(module)?;
    let mut parameters = Vec::new();
    for parameter in &kernel.parameters {
        let end = parameters.last().map_or(0, Parameter::end);
        parameters.push(Parameter {
            offset: align(end, parameter.alignment()),
            size: parameter.size(),
        });
    }
    let dimensions = |name| {
        let given = kernel.attribute(name)?;
        Some([0, 1, 2].map(|axis| given.get(axis).copied().unwrap_or(1)))
    };
    let waits = kernel.statements().iter().any(|it| match &it.kind {
        StatementKind::Instruction(it) => it.opcode == "griddepcontrol" && it.has("wait"),
        _ => false,
    });
    Some(Entry {
        name: kernel.name.clone(),
        line: module.items[symbols[id].definition?].line,
        parameters,
        max_block: dimensions("maxntid"),
        required_block: dimensions("reqntid"),
        required_cluster: dimensions("reqnctapercluster"),
        shared_bytes: shared_bytes(symbols, id),
        waits,
    })
}

fn shared_bytes(symbols: &Symbols, kernel: SymbolId) -> u64 {
    let mut end = 0;
    for id in symbols.reach([kernel]) {
        if let Some(storage) = symbols[id].storage
            && storage.space == Space::Shared
            && storage.size > 0
        {
            end = align(end, storage.alignment).saturating_add(storage.size);
        }
    }
    end
}

fn align(offset: u64, alignment: u64) -> u64 {
    let aligned = offset.checked_next_multiple_of(alignment);
    aligned.unwrap_or(u64::MAX)
}
