//! Lists the driver's functions that no file in `src/ffi` defines.

#[path = "../cuda-graph-sys/build/declarations.rs"]
mod declarations;

use std::error::Error;
use std::path::Path;
use std::{env, fs, io};

const DECLARED: &str = include_str!("../cuda-graph-sys/src/generated/functions.rs");

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/ffi");
    let sources = text_under(Path::new("src/ffi"))?;
    let defined: Vec<_> = sources
        .split("extern \"C\" fn ")
        .filter_map(|rest| Some(rest.split_once('(')?.0))
        .collect();
    let absent: String = declarations::functions(DECLARED)
        .filter(|(name, _)| !defined.contains(name))
        .map(|(name, _)| format!("absent!({name});\n"))
        .collect();
    fs::write(Path::new(&env::var("OUT_DIR")?).join("absent.rs"), absent)?;
    Ok(())
}

fn text_under(path: &Path) -> io::Result<String> {
    if path.is_dir() {
        let entries = fs::read_dir(path)?;
        entries.map(|entry| text_under(&entry?.path())).collect()
    } else if path.extension().is_some_and(|it| it == "rs") {
        fs::read_to_string(path)
    } else {
        Ok(String::new())
    }
}
