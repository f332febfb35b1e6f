//! Prints the public items in a file of rustdoc's JSON, one to a line.

use std::env;

use anyhow::{Context, Result};

/// Auto traits that only the compiler can name. They come and go with its versions.
const UNSTABLE_TRAITS: [&str; 3] = [
    "::Freeze for",
    "::UnsafeUnpin for",
    "::StructuralPartialEq for",
];

fn main() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let json = arguments.next().context("usage: list-api FILE [--brief]")?;
    let brief = arguments.next().is_some_and(|flag| flag == "--brief");
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .omit_auto_trait_impls(brief)
        .omit_auto_derived_impls(brief)
        .build()?;
    for item in api.items().map(ToString::to_string) {
        if !UNSTABLE_TRAITS.iter().any(|name| item.contains(name)) {
            println!("{item}");
        }
    }
    Ok(())
}
