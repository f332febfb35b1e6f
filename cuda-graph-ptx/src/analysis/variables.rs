//! Which of the user's variables a kernel may read or write.

use std::collections::HashSet;

use super::symbols::{SymbolId, Symbols, Use};
use crate::ir::{Space, Text};

/// A variable that a kernel can reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VariableUse {
    /// Tells it from the module's other variables. Two functions can each declare one of a name.
    pub id: usize,
    /// Its name in the PTX.
    pub name: Text,
    /// False for a `.const`, and for a `.global` that this kernel and its callees name only as the
    /// address of a load that is neither volatile nor ordered.
    pub may_write: bool,
}

pub(super) fn reached_from(symbols: &Symbols, kernel: SymbolId) -> Vec<VariableUse> {
    let mut reached = symbols.reach([kernel]);
    let is_opaque = reached.iter().any(|&id| symbols[id].is_opaque);
    let mut escaped = HashSet::new();
    for &id in &reached {
        for &(target, how) in &symbols[id].references {
            if !matches!(how, Use::Declares | Use::Loads) {
                escaped.insert(target);
            }
        }
    }

    if is_opaque {
        reached.clone_from(&symbols.users_variables);
    } else {
        reached.retain(|&id| symbols[id].is_users_variable());
        reached.sort_unstable();
    }
    let describe = |id| {
        let symbol = &symbols[id];
        let is_const = symbol.storage.is_some_and(|it| it.space == Space::Const);
        VariableUse {
            id,
            name: symbol.name.clone(),
            may_write: !is_const && (is_opaque || escaped.contains(&id)),
        }
    };
    reached.into_iter().map(describe).collect()
}
