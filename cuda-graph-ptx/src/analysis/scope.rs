//! The names that a function declares, as they stand at one point of its body.
//!
//! As in the assembler, a name holds from its declaration to the end of its scope. Before that it
//! still means what it did outside, and that is true of a label as well.

use std::collections::HashMap;

use super::symbols::SymbolId;

/// What a name that a function declares stands for.
#[derive(Clone, Copy)]
pub(crate) enum Binding {
    /// A register, a parameter, a local or a label: nothing that two threads share.
    Private,
    Symbol(SymbolId),
}

/// How to take a declaration back.
enum Undo<'a> {
    Name(&'a str, Option<Binding>),
    Family(&'a str, u32),
}

/// Each lookup takes constant time, however deep the scopes are.
#[derive(Default)]
pub(crate) struct Scopes<'a> {
    names: HashMap<&'a str, Binding>,
    /// For each stem, the size of the largest family in scope.
    families: HashMap<&'a str, u32>,
    undo: Vec<Undo<'a>>,
    /// The length of `undo` where each open scope began.
    starts: Vec<usize>,
}

impl<'a> Scopes<'a> {
    pub(crate) fn open(&mut self) {
        self.starts.push(self.undo.len());
    }

    pub(crate) fn close(&mut self) {
        let start = self.starts.pop().unwrap_or(0);
        for undo in self.undo.drain(start..).rev() {
            match undo {
                Undo::Name(name, Some(outer)) => drop(self.names.insert(name, outer)),
                Undo::Name(name, None) => drop(self.names.remove(name)),
                Undo::Family(stem, size) => drop(self.families.insert(stem, size)),
            }
        }
    }

    pub(crate) fn declare(&mut self, name: &'a str, binding: Binding) {
        let outer = self.names.insert(name, binding);
        self.undo.push(Undo::Name(name, outer));
    }

    pub(crate) fn declare_family(&mut self, stem: &'a str, size: u32) {
        let largest = self.families.entry(stem).or_default();
        self.undo.push(Undo::Family(stem, *largest));
        *largest = size.max(*largest);
    }

    /// A doubt is settled against the family, since that can only add to what a kernel reaches.
    pub(crate) fn find(&self, name: &str) -> Option<Binding> {
        let single = self.names.get(name).copied();
        single.or_else(|| self.is_in_family(name).then_some(Binding::Private))
    }

    fn is_in_family(&self, name: &str) -> bool {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &name[stem.len()..];
        let is_padded = digits.len() > 1 && digits.starts_with('0');
        match (digits.parse::<u32>(), self.families.get(stem)) {
            (Ok(index), Some(&size)) => index < size && !is_padded,
            _ => false,
        }
    }
}
