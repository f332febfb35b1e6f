//! Reads from PTX what a launch needs, and refuses text that this device could not compile.

mod cache;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::sync::Arc;

use cuda_graph_ptx::analysis::{Analysis, Entry};
use cuda_graph_ptx::ir::Module;

use crate::device::{DEFAULT_SHARED_BYTES, Settings};
use crate::interpreter::Library;
use crate::types::CUresult;
pub use cache::Cache;

const ELF_MAGIC: &[u8] = b"\x7fELF";
const FATBIN_MAGIC: &[u8] = &0xBA55_ED50_u32.to_le_bytes();

#[derive(Debug)]
pub struct Refusal {
    pub code: CUresult,
    pub log: String,
}

impl Refusal {
    fn at(line: u32, message: impl Display) -> Self {
        let log = format!("ptxas application ptx input, line {line}; error   : {message}");
        Self {
            code: CUresult::CUDA_ERROR_INVALID_PTX,
            log,
        }
    }
}

impl From<cuda_graph_ptx::Error> for Refusal {
    fn from(error: cuda_graph_ptx::Error) -> Self {
        Self::at(error.line, error.cause)
    }
}

#[derive(Clone)]
pub struct Source {
    pub target: u32,
    pub entries: Vec<Entry>,
    pub library: Arc<Library>,
}

fn parse(image: &[u8], settings: &Settings) -> Result<Source, Refusal> {
    if image.starts_with(ELF_MAGIC) || image.starts_with(FATBIN_MAGIC) {
        let log = "the host driver loads only PTX text".to_owned();
        return Err(Refusal {
            code: CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU,
            log,
        });
    }
    let text = String::from_utf8_lossy(image);
    if !text.contains(".version") {
        let refusal = Refusal::at(1, "missing .version directive at start of file");
        return Err(Refusal {
            code: CUresult::CUDA_ERROR_INVALID_IMAGE,
            ..refusal
        });
    }
    // A newer version may have syntax that does not parse, and must still be refused as newer.
    check_version(&text, settings)?;
    let module = cuda_graph_ptx::parse(&text)
        .or_else(|_| cuda_graph_ptx::parse(&spell_out_families(&text)))?;
    check_target(&module, settings)?;
    cuda_graph_ptx::verify(&module)?;

    let (target, entries) = (module.target.sm, Analysis::new(module.clone())?.entries());
    let is_too_large = |entry: &&Entry| entry.shared_bytes > DEFAULT_SHARED_BYTES.into();
    if let Some(entry) = entries.iter().find(is_too_large) {
        return Err(Refusal::at(
            entry.line,
            "the entry uses too much shared data",
        ));
    }
    Ok(Source {
        target,
        entries,
        library: Arc::new(Library::new(module)),
    })
}

fn check_version(text: &str, settings: &Settings) -> Result<(), Refusal> {
    let newest @ (major, minor) = settings.newest_ptx();
    let declared = text.lines().zip(1..).find_map(|(text, line)| {
        let mut words = text.trim().strip_prefix(".version")?.split_whitespace();
        let (major, minor) = words.next()?.split_once('.')?;
        Some((line, (major.parse().ok()?, minor.parse().ok()?)))
    });
    match declared {
        Some((line, version @ (its_major, its_minor))) if version > newest => {
            let log = format!(
                "Unsupported .version {its_major}.{its_minor}; current version is '{major}.{minor}'"
            );
            Err(Refusal {
                code: CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
                ..Refusal::at(line, log)
            })
        }
        _ => Ok(()),
    }
}

fn check_target(module: &Module, settings: &Settings) -> Result<(), Refusal> {
    let (target, capability) = (&module.target, settings.capability);
    if target.sm > capability || (target.suffix == Some('a') && target.sm != capability) {
        let (sm, suffix) = (target.sm, String::from_iter(target.suffix));
        let cause = format_args!("this device cannot run .target sm_{sm}{suffix}");
        return Err(Refusal::at(target.line, cause));
    }
    Ok(())
}

/// Turns `.global .u32 cell<2>;` into `.global .u32 cell0, cell1;`. A driver takes both, but the
/// parser reads families only of registers and other private things.
fn spell_out_families(text: &str) -> String {
    let spell_out = |statement: &str| {
        let (start, size) = statement.strip_suffix(">;")?.rsplit_once('<')?;
        let (qualifiers, stem) = start.rsplit_once(char::is_whitespace)?;
        let mut words = qualifiers.lines().next_back()?.split_whitespace();
        let is_shared = words.any(|word| [".global", ".const", ".shared"].contains(&word));
        let size: u16 = size.parse().ok().filter(|_| is_shared)?;
        let names: Vec<_> = (0..size).map(|index| format!("{stem}{index}")).collect();
        Some(format!("{qualifiers} {};", names.join(", ")))
    };
    text.split_inclusive(';')
        .map(|statement| spell_out(statement).unwrap_or_else(|| statement.to_owned()))
        .collect()
}
