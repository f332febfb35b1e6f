//! What a module's kernels call, touch and need for a launch.
//!
//! One pass over the module resolves its names. After that, a question about a kernel visits only
//! what the kernel can reach.

pub(crate) mod accesses;
mod entries;
pub(crate) mod origins;
pub(crate) mod polling;
pub(crate) mod races;
pub(crate) mod references;
mod rereads;
pub(crate) mod rounding;
pub(crate) mod scope;
pub(crate) mod symbols;
pub(crate) mod uniformity;
mod variables;

pub use accesses::{Access, Accesses, Cause, Opaque, Source};
pub(crate) use entries::entries;
pub use entries::{Entry, Parameter};
pub(crate) use rereads::rereads;
pub use variables::VariableUse;

use crate::Error;
use crate::ir::{Function, Module};
use symbols::Symbols;

/// A module, and what its names refer to.
#[derive(Clone, Debug)]
pub struct Analysis {
    module: Module,
    pub(crate) symbols: Symbols,
}

impl Analysis {
    /// Resolves the names of `module`.
    ///
    /// # Errors
    ///
    /// If a function is defined twice, or shares its name with a variable.
    pub fn new(module: Module) -> Result<Self, Error> {
        let symbols = Symbols::new(&module)?;
        Ok(Self { module, symbols })
    }

    /// The module that was analysed.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// What launching each kernel needs, in the order of their first declarations.
    pub fn entries(&self) -> Vec<Entry> {
        entries(&self.module, &self.symbols)
    }

    /// The kernel, and then every function with a body that it can reach by name, nearest first.
    /// `None` if the module defines no such kernel.
    pub fn functions(&self, kernel: &str) -> Option<Vec<&Function>> {
        let reached = self.symbols.reach([self.symbols.kernel(kernel)?]);
        let definition = |id| self.symbols[id].function(&self.module);
        Some(reached.into_iter().filter_map(definition).collect())
    }

    /// The user's `.global` and `.const` variables that the kernel or its callees can reach, in the
    /// order of their ids. `None` if the module defines no such kernel.
    ///
    /// It follows initializers that name other variables or functions. An indirect call, a call to
    /// code that might be linked in, or an unknown instruction reaches every variable. An address
    /// that the kernel gets as an argument, or that other code left in memory, is not seen.
    pub fn variables(&self, kernel: &str) -> Option<Vec<VariableUse>> {
        let kernel = self.symbols.kernel(kernel)?;
        Some(variables::reached_from(&self.symbols, kernel))
    }

    /// What the kernel and its callees may do to the memory behind each of its parameters and
    /// variables. `None` if the module defines no such kernel.
    ///
    /// As in C, an index is taken not to lead from one allocation into another, unless the kernel
    /// makes that index from an address.
    pub fn accesses(&self, kernel: &str) -> Option<Accesses> {
        accesses::accesses(self, self.symbols.kernel(kernel)?)
    }
}
