//! Finding a symbol by its name in C++.

use cpp_demangle::{DemangleOptions, Symbol};

use crate::error::{Error, Result};

/// An error lists at most this many names.
const MOST_LISTED: usize = 8;

/// Names that are less alike than this, from 0 to 1, are not offered for each other.
const NEAR: f64 = 0.85;

/// A symbol, and how its source spells it.
struct Name<'a> {
    symbol: &'a str,
    /// As in `ns::scale<float>(float*, int)`.
    full: String,
    /// As in `ns::scale<float>`.
    bare: String,
}

impl<'a> Name<'a> {
    fn of(symbol: &'a str) -> Self {
        // A short C name such as `f` would otherwise be read as a type.
        let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok());
        let parsed = parsed.flatten();
        let spell = |options: DemangleOptions| {
            let options = options.no_return_type().hide_expression_literal_types();
            let text = parsed.as_ref().map(|it| it.demangle_with_options(&options));
            text.and_then(Result::ok).unwrap_or_else(|| symbol.into())
        };
        Self {
            symbol,
            full: spell(DemangleOptions::new()),
            bare: spell(DemangleOptions::new().no_params()),
        }
    }

    /// Whether `wanted`, which has no spaces, is this with at most its parameters left out.
    fn is(&self, wanted: &str) -> bool {
        squeezed(&self.full) == wanted || squeezed(&self.bare) == wanted
    }

    /// Like [`Self::is`], but outer namespaces and template arguments may be left out too.
    fn is_short_for(&self, wanted: &str) -> bool {
        let forms = [&self.full, &self.bare, without_arguments(&self.bare)];
        forms.into_iter().map(squeezed).any(|form| {
            let rest = form.strip_suffix(wanted);
            rest.is_some_and(|it| it.is_empty() || it.ends_with("::"))
        })
    }
}

fn squeezed(name: &str) -> String {
    name.split_whitespace().collect()
}

/// Takes the template arguments off the end of a name.
fn without_arguments(name: &str) -> &str {
    let mut depth = 0;
    for (at, letter) in name.char_indices().rev() {
        depth += i64::from(letter == '>') - i64::from(letter == '<');
        if depth <= 0 {
            return if letter == '<' { &name[..at] } else { name };
        }
    }
    name
}

/// The word that a person would type for a name, in lower case.
fn last_word(name: &str) -> String {
    let path = without_arguments(name.trim());
    path.rsplit("::").next().unwrap_or(path).to_lowercase()
}

/// The symbols of one kind in a module.
pub(super) struct Names<'a>(Vec<Name<'a>>);

impl<'a> Names<'a> {
    pub(super) fn new(symbols: impl IntoIterator<Item = &'a str>) -> Self {
        let mut all = Vec::from_iter(symbols.into_iter().map(Name::of));
        all.sort_unstable_by(|a, b| (&a.full, a.symbol).cmp(&(&b.full, b.symbol)));
        all.dedup_by_key(|it| it.symbol);
        // Only their symbols tell apart those that are spelled alike.
        for alike in all.chunk_by_mut(|a, b| a.full == b.full) {
            if alike.len() > 1 {
                alike.iter_mut().for_each(|it| it.full = it.symbol.into());
            }
        }
        all.sort_by(|a, b| a.full.cmp(&b.full));
        Self(all)
    }

    /// In order, and each such that [`Self::find`] finds it.
    pub(super) fn into_spellings(self) -> Vec<String> {
        self.0.into_iter().map(|it| it.full).collect()
    }

    /// The symbol that `wanted` stands for, if any. The error lists them where there are several.
    pub(super) fn find(&self, wanted: &str) -> Result<Option<&'a str>> {
        let wanted = squeezed(wanted);
        let wanted = wanted.strip_prefix("::").unwrap_or(&wanted);
        let mut found = Vec::from_iter(self.0.iter().filter(|it| it.is(wanted)));
        if found.is_empty() {
            found.extend(self.0.iter().filter(|it| it.is_short_for(wanted)));
        }
        match found[..] {
            [] => Ok(None),
            [one] => Ok(Some(one.symbol)),
            _ => Err(Error::invalid(format_args!(
                "the name is ambiguous; give one of {}",
                listed(&found)
            ))),
        }
    }

    /// What to say to one who asked for `wanted` in vain.
    pub(super) fn advice(&self, wanted: &str) -> String {
        let wanted = last_word(wanted.split('(').next().unwrap_or_default());
        let likeness = |it: &Name<'_>| strsim::jaro_winkler(&last_word(&it.bare), &wanted);
        let mut near = Vec::from_iter(self.0.iter().map(|it| (likeness(it), it)));
        near.retain(|it| it.0 >= NEAR);
        near.sort_by(|a, b| b.0.total_cmp(&a.0));
        let near = Vec::from_iter(near.into_iter().map(|it| it.1));
        match (near.len(), self.0.len()) {
            (_, 0) => "it has none at all".into(),
            (0, _) => format!("it has {}", listed(&Vec::from_iter(&self.0))),
            _ => format!("did you mean {}?", listed(&near)),
        }
    }
}

fn listed(names: &[&Name<'_>]) -> String {
    let first = names.iter().take(MOST_LISTED);
    let text = Vec::from_iter(first.map(|it| format!("`{}`", it.full))).join(", ");
    match names.len().saturating_sub(MOST_LISTED) {
        0 => text,
        more => format!("{text} and {more} more"),
    }
}

/// The symbol of a variable whose namespaces are all given, for a module that cannot be listed.
pub(super) fn mangled_variable(name: &str) -> String {
    let parts = name.split("::").map(str::trim).filter(|it| !it.is_empty());
    let path = String::from_iter(parts.map(|it| format!("{}{it}", it.len())));
    format!("_ZN{path}E")
}

/// How the source spells a symbol.
pub(super) fn spelled(symbol: &str) -> String {
    Name::of(symbol).full
}
