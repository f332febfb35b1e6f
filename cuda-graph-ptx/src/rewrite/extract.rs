//! Cuts a module down to some of its kernels.

use std::collections::HashSet;

use crate::analysis::Analysis;
use crate::analysis::symbols::SymbolId;
use crate::ir::{Item, ItemKind, Module, Row, Section, StatementKind, Text};

/// A module of `kernels` and all that they name, in the original order. None may be opaque, since
/// what an unknown statement names is not known.
pub(super) fn extract(analysis: &Analysis, kernels: &[SymbolId]) -> Module {
    let (module, symbols) = (analysis.module(), &analysis.symbols);
    let mut needed = vec![false; module.items.len()];
    for id in symbols.reach(kernels.iter().copied()) {
        for &index in &symbols[id].items {
            needed[index] = true;
        }
    }
    let (mut items, mut strings) = (Vec::new(), Vec::new());
    for (item, needed) in module.items.iter().zip(needed) {
        match &item.kind {
            ItemKind::Pragma(_) | ItemKind::File(_) => items.push(item.clone()),
            ItemKind::Section(section) if &*section.name == "debug_str" => strings.push(section),
            _ if needed => items.push(item.clone()),
            _ => {}
        }
    }

    let mut sections = Vec::new();
    let rows = inlined_names(&items, &strings);
    if !rows.is_empty() {
        sections.push(("debug_str", rows));
    }
    // The other sections describe functions that are gone, and line tables do not need them. But
    // the assembler wants these two of a `debug` target, and that word must stay: without it the
    // assembler optimizes, and fuses multiplies and adds that the original rounds apart.
    if module.target.options.iter().any(|it| &**it == "debug") {
        sections.extend([("debug_abbrev", Vec::new()), ("debug_info", Vec::new())]);
    }
    for (name, rows) in sections {
        let name = name.into();
        let kind = ItemKind::Section(Section { name, rows });
        items.push(Item { line: 0, kind });
    }
    Module {
        version: module.version,
        target: module.target.clone(),
        address_size: module.address_size,
        items,
    }
}

/// The rows of `strings` that name the functions that were inlined into `items`.
fn inlined_names(items: &[Item], strings: &[&Section]) -> Vec<Row> {
    let mut labels: HashSet<&Text> = HashSet::new();
    // A name that is found by counting bytes needs every byte before it.
    let mut keep_all = false;
    for item in items {
        let ItemKind::Function(function) = &item.kind else {
            continue;
        };
        for statement in function.statements() {
            if let StatementKind::Location(location) = &statement.kind
                && let Some(inlined) = &location.inlined
            {
                labels.insert(&inlined.label);
                keep_all |= inlined.offset != 0 || inlined.label.starts_with('.');
            }
        }
    }

    let (mut kept, mut keep) = (Vec::new(), keep_all);
    for row in strings.iter().flat_map(|section| &section.rows) {
        if let Row::Label(label) = row {
            // Labels in a row share the data after them.
            let shares = keep && matches!(kept.last(), Some(Row::Label(_)));
            keep = keep_all || shares || labels.contains(label);
        }
        if keep {
            kept.push(row.clone());
        }
    }
    kept
}
