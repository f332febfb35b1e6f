//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

pub const USAGE: &str = "\
usage: cargo xtask demo [--size N] [--dot FILE]

  --size N     solve on N x N points, from 1 to 2048 (128 on a GPU, 48 without);
               multigrid rounds N up to a power of two (256 on a GPU, 32 without)
  --dot FILE   write the optimized graph of the first solve, for Graphviz";

/// The check in plain Rust takes minutes at this size, and eight times as long at twice it.
const MAX_SIZE: u32 = 2048;

#[derive(Default)]
pub struct Args {
    pub size: Option<u32>,
    pub dot: Option<PathBuf>,
}

impl Args {
    /// Gives `None` if the user asks for help.
    pub fn parse(mut words: impl Iterator<Item = OsString>) -> Result<Option<Self>, String> {
        let mut args = Self::default();
        while let Some(word) = words.next() {
            let mut value = || {
                words
                    .next()
                    .ok_or_else(|| format!("{} needs a value", word.display()))
            };
            match word.to_str() {
                Some("--size") => args.size = Some(parse_size(&value()?.to_string_lossy())?),
                Some("--dot") => args.dot = Some(value()?.into()),
                Some("--help" | "-h") => return Ok(None),
                _ => return Err(format!("unknown argument {word:?}")),
            }
        }
        Ok(Some(args))
    }
}

fn parse_size(text: &str) -> Result<u32, String> {
    text.parse()
        .ok()
        .filter(|size| (1..=MAX_SIZE).contains(size))
        .ok_or_else(|| format!("--size takes a whole number from 1 to {MAX_SIZE}, not {text:?}"))
}
