//! Chooses the declarations to compile, and gives the linker a driver library.

mod declarations;
#[cfg(feature = "bindgen")]
mod generate;
mod link;
#[cfg(feature = "bindgen")]
mod toolkit;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The text of the two files that `src/lib.rs` includes.
struct Bindings {
    types: String,
    functions: String,
}

impl Bindings {
    fn checked_in() -> Result<Self> {
        Ok(Self {
            types: fs::read_to_string("src/generated/types.rs")?,
            functions: fs::read_to_string("src/generated/functions.rs")?,
        })
    }

    fn choose(out_dir: &Path) -> Result<Self> {
        #[cfg(feature = "bindgen")]
        match generate::from_installed_header(out_dir) {
            Ok(bindings) => return Ok(bindings),
            Err(reason) => {
                println!("cargo::warning=using the checked-in CUDA 12.8 bindings: {reason}")
            }
        }
        let _ = out_dir;
        Self::checked_in()
    }
}

fn main() -> Result<()> {
    // With no such line, cargo would rerun this script after any change in the package.
    println!("cargo::rerun-if-changed=build");
    println!("cargo::rerun-if-changed=src/generated");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);

    let bindings = Bindings::choose(&out_dir)?;
    fs::write(out_dir.join("types.rs"), bindings.types)?;
    fs::write(out_dir.join("functions.rs"), &bindings.functions)?;

    if !cfg!(feature = "dynamic-loading") {
        link::driver(&bindings.functions, &out_dir)?;
    }
    Ok(())
}
