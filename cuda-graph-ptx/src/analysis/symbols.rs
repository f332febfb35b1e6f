//! The functions and variables of a module, and the graph of which refers to which.

use std::collections::{HashMap, HashSet};
use std::ops::{Index, IndexMut};

use super::references;
use crate::error::{Error, Result};
use crate::ir::{Function, ItemKind, Linkage, Module, Space, Text, Variable};

pub(crate) type SymbolId = usize;

/// A function, or a variable that threads share.
#[derive(Clone, Debug, Default)]
pub(crate) struct Symbol {
    pub(crate) name: Text,
    /// `None` for a function.
    pub(crate) storage: Option<Storage>,
    /// The items that declare it. A variable inside a function has none.
    pub(crate) items: Vec<usize>,
    /// The item that has a function's body.
    pub(crate) definition: Option<usize>,
    pub(crate) is_kernel: bool,
    /// What its body or its initializer names, in order and without repeats.
    pub(crate) references: Vec<(SymbolId, Use)>,
    /// Whether it calls through a pointer, or calls outside code that may keep state.
    pub(crate) calls_unknown_code: bool,
    /// Whether it may use things that `references` does not list.
    pub(crate) is_opaque: bool,
}

impl Symbol {
    pub(crate) fn function<'a>(&self, module: &'a Module) -> Option<&'a Function> {
        match &module.items[self.definition?].kind {
            ItemKind::Function(function) => Some(function),
            _ => None,
        }
    }

    pub(crate) fn is_users_variable(&self) -> bool {
        self.storage.is_some_and(|storage| storage.is_users)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Storage {
    pub(crate) space: Space,
    /// Whether it holds state from one launch to the next.
    is_users: bool,
    /// 0 for dynamic shared memory.
    pub(crate) size: u64,
    pub(crate) alignment: u64,
}

impl Storage {
    fn of(variable: &Variable, is_table: bool) -> Self {
        // The assembler ignores `.extern` on shared memory that has a size.
        let is_extern =
            variable.linkage == Some(Linkage::Extern) && variable.space != Space::Shared;
        Self {
            space: variable.space,
            is_users: variable.space != Space::Shared && !is_table,
            size: if is_extern { 0 } else { variable.size() },
            alignment: variable.alignment(),
        }
    }
}

/// How one symbol refers to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Use {
    Declares,
    Calls,
    /// As the address of a load that is neither volatile nor ordered.
    Loads,
    /// In any other way, after which the address may be anywhere.
    Escapes,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Symbols {
    all: Vec<Symbol>,
    /// Those of the module's own scope.
    by_name: HashMap<Text, SymbolId>,
    pub(super) users_variables: Vec<SymbolId>,
}

impl Symbols {
    pub(crate) fn new(module: &Module) -> Result<Self> {
        let mut symbols = Self::default();
        for (index, item) in module.items.iter().enumerate() {
            symbols.declare(index, &item.kind).map_err(|name| {
                Error::new(item.line, format!("duplicate definition of '{name}'"))
            })?;
        }
        for item in &module.items {
            references::record(&mut symbols, &item.kind);
        }
        for (id, symbol) in symbols.all.iter_mut().enumerate() {
            symbol.references.sort_unstable();
            symbol.references.dedup();
            symbol.references.shrink_to_fit();
            if symbol.is_users_variable() {
                symbols.users_variables.push(id);
            }
        }
        Ok(symbols)
    }

    /// Fails with the name, if it is taken.
    fn declare<'a>(
        &mut self,
        index: usize,
        item: &'a ItemKind,
    ) -> std::result::Result<(), &'a str> {
        let (name, storage) = match item {
            ItemKind::Function(function) => (&function.name, None),
            ItemKind::Variable(it) => (&it.name, Some(Storage::of(it, is_compiler_table(it)))),
            _ => return Ok(()),
        };
        let id = self.find(name).unwrap_or_else(|| self.add(name, storage));
        self.by_name.insert(name.clone(), id);
        let symbol = &mut self.all[id];
        symbol.items.push(index);
        match (&mut symbol.storage, storage, item) {
            // A variable may be declared `.extern` before it is defined.
            (Some(known), Some(new), _) if known.space == new.space => {
                known.is_users |= new.is_users;
                known.size = known.size.max(new.size);
            }
            (None, _, ItemKind::Function(function)) if function.body.is_none() => {}
            (None, _, ItemKind::Function(function)) if symbol.definition.is_none() => {
                symbol.definition = Some(index);
                symbol.is_kernel = function.is_kernel;
            }
            _ => return Err(name),
        }
        Ok(())
    }

    fn add(&mut self, name: &Text, storage: Option<Storage>) -> SymbolId {
        self.all.push(Symbol {
            name: name.clone(),
            storage,
            ..Symbol::default()
        });
        self.all.len() - 1
    }

    /// Adds a variable that only the function that declares it can name.
    pub(super) fn add_inner(&mut self, variable: &Variable) -> SymbolId {
        self.add(&variable.name, Some(Storage::of(variable, false)))
    }

    pub(crate) fn find(&self, name: &str) -> Option<SymbolId> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn kernel(&self, name: &str) -> Option<SymbolId> {
        self.find(name).filter(|&id| self[id].is_kernel)
    }

    pub(super) fn kernels(&self) -> impl Iterator<Item = SymbolId> {
        (0..self.all.len()).filter(|&id| self[id].is_kernel)
    }

    /// The roots and all that they refer to, directly or not, nearest first.
    pub(crate) fn reach(&self, roots: impl IntoIterator<Item = SymbolId>) -> Vec<SymbolId> {
        // A flag for each symbol would make every question cost as much as the module is large.
        let mut seen = HashSet::new();
        let mut reached: Vec<_> = roots.into_iter().filter(|&id| seen.insert(id)).collect();
        let mut next = 0;
        while let Some(&id) = reached.get(next) {
            let targets = self[id].references.iter().map(|&(target, _)| target);
            reached.extend(targets.filter(|&target| seen.insert(target)));
            next += 1;
        }
        reached
    }
}

impl Index<SymbolId> for Symbols {
    type Output = Symbol;

    fn index(&self, id: SymbolId) -> &Symbol {
        #[cfg(test)]
        crate::tests::count_steps(1);
        &self.all[id]
    }
}

impl IndexMut<SymbolId> for Symbols {
    fn index_mut(&mut self, id: SymbolId) -> &mut Symbol {
        &mut self.all[id]
    }
}

/// Whether a variable is one that nvcc or clang makes for a string or a table of the math library.
/// Nothing writes those, so a copy is as good as the original.
fn is_compiler_table(variable: &Variable) -> bool {
    let name = &*variable.name;
    let numbered = |prefix| {
        let suffix = name.strip_prefix(prefix);
        suffix.is_some_and(|rest: &str| rest.bytes().all(|byte| b"0123456789$_".contains(&byte)))
    };
    let has_table_name = ["$str", "_$_str", "__unnamed_"].into_iter().any(numbered)
        || name.starts_with("__cudart_")
        || name.starts_with("__PRETTY_FUNCTION__");
    has_table_name && variable.linkage.is_none() && variable.initializer_names().next().is_none()
}
