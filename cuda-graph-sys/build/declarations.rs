//! Reads the generated list of the driver's functions.
//!
//! The host driver's build script includes this file by path.

/// The name of each function in `generated/functions.rs` or a text like it, and its declaration.
pub fn functions(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split_inclusive(';').filter_map(|item| {
        let declaration = &item[item.find("pub fn ")?..];
        let (name, _) = declaration.strip_prefix("pub fn ")?.split_once('(')?;
        Some((name, declaration))
    })
}
