//! Joins the steps of the interop guide into one block, for a test to run. Each step goes on from
//! the one before, which doc tests cannot do.

use std::{env, error::Error, fs, path::Path};

const GUIDE: &str = "../docs/interop.md";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={GUIDE}");
    let guide = fs::read_to_string(GUIDE)?;
    let steps: String = guide
        .split("```")
        .filter_map(|block| block.strip_prefix("rust"))
        .collect();
    if steps.is_empty() {
        return Err(format!("{GUIDE} has no Rust code").into());
    }
    let output = Path::new(&env::var("OUT_DIR")?).join("interop_guide.rs");
    Ok(fs::write(output, format!("{{{steps}Ok(())\n}}\n"))?)
}
