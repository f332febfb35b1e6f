//! The lines of `forms/` and `samples/`, each of which stands for many cases.
//!
//! `<a,b>` gives one case with `a` and one with `b`. `<T=a,b>` does too, and every `<T>` in the
//! line repeats the choice. What follows a `~` is a [`Bound`]; a case with none must be exact.

use crate::bound::Bound;

pub fn cases_of(file: &str) -> impl Iterator<Item = (String, Option<Bound>)> {
    let lines = file.lines();
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.flat_map(|line| {
        let (pattern, bound) = match line.split_once(" ~ ") {
            Some((pattern, bound)) => (pattern, Some(Bound::parse(bound))),
            None => (line, None),
        };
        expand(pattern).into_iter().map(move |case| (case, bound))
    })
}

fn expand(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('<') else {
        return vec![pattern.into()];
    };
    let (choices, after) = rest.split_once('>').expect("a < is closed");
    let (name, choices) = choices.split_once('=').unwrap_or(("", choices));
    let with = |choice: &str| {
        let after = after.replace(&format!("<{name}>"), choice);
        expand(&format!("{before}{choice}{after}"))
    };
    choices.split(',').flat_map(with).collect()
}
