//! Runs nvcc, and writes one Rust constant for each file.

use std::{env, fmt::Write, fs, path, path::Path};

use crate::{
    Result,
    source::{Source, compile_if_changed},
};

/// Compiles the files of `folder`, and writes their constants to `FOLDER.rs`.
pub fn compile_all(nvcc: &Path, folder: &str, out_dir: &Path) -> Result<()> {
    // SAFETY: the build script has started no other thread. cc takes nvcc's path in no other way.
    unsafe { env::set_var("NVCC", nvcc) };

    let mut constants = String::new();
    let mut names = Vec::new();
    for source in Source::all(folder)? {
        let output = out_dir.join(format!("{folder}-{}.ptx", source.stem));
        compile(&source, &output)?;
        let name = source.stem.to_uppercase().replace('-', "_");
        writeln!(
            constants,
            "#[doc = {:?}]\npub const {name}: &str = include_str!({output:?});",
            format!(
                "The PTX of `{folder}/{}.cu`:\n\n```cuda\n{}```",
                source.stem, source.text
            ),
        )?;
        names.push(name);
    }
    writeln!(constants, "/// The PTX of every file in `{folder}/`.")?;
    writeln!(
        constants,
        "pub const ALL: &[&str] = &[{}];",
        names.join(", ")
    )?;
    Ok(fs::write(out_dir.join(format!("{folder}.rs")), constants)?)
}

/// Writes two tables of the modules of candle-kernels which `cargo xtask` has compiled. A program
/// holds the whole of a table that it uses, so the benchmarks have a short one.
pub fn list_candle(out_dir: &Path) -> Result<()> {
    let folder = path::absolute("../.toolkit/candle-ptx")?;
    let (mut all, mut timed) = (String::new(), String::new());
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default();
        let row = format!("({name:?}, include_str!({path:?})),\n");
        if name == "affine" || name == "reduce" || name == "unary" {
            timed += &row;
        }
        all += &row;
    }
    let table = |name, rows| format!("static {name}: &[(&str, &str)] = &[\n{rows}];\n");
    let text = table("CANDLE", all) + &table("TIMED_CANDLE", timed);
    Ok(fs::write(out_dir.join("candle.rs"), text)?)
}

fn compile(source: &Source, output: &Path) -> Result<()> {
    let mut build = cc::Build::new();
    // With debug information on, cc passes -G, which turns the device optimizer off.
    build.cuda(true).cudart("none").debug(false).opt_level(2);
    build.warnings(false).flag("-ptx").flag("-std=c++17");
    let own_flags = source
        .text
        .lines()
        .filter_map(|line| line.strip_prefix("// nvcc:"))
        .flat_map(str::split_whitespace);
    for flag in own_flags {
        build.flag(flag);
    }
    compile_if_changed(&mut build, &source.path, source.text_with_headers(), output)
}
