//! Compiles the kernels as C++, and writes the table that finds them by name.

use std::{collections::HashMap, fmt::Write, fs, path::Path};

use crate::{
    Module, Result,
    source::{Source, compile_if_changed},
};

pub fn compile_all(mut modules: Vec<Module>, out_dir: &Path) -> Result<()> {
    modules.extend(Source::all("twins", "cu")?.into_iter().map(twin_only));
    check_names_are_unique(&modules)?;

    let shim: Vec<String> = Source::all("twins", "h")?
        .into_iter()
        .map(|header| header.text)
        .collect();
    let mut library = compiler();
    for module in &modules {
        let unit = out_dir.join(format!("{}.twin.cpp", module.source.stem));
        let text = translation_unit(module)?;
        fs::write(&unit, &text)?;
        let inputs = (text, module.source.text_with_headers(), &shim);
        let object = unit.with_extension("o");
        compile_if_changed(&mut compiler(), &unit, inputs, &object)?;
        library.object(object);
    }
    library.try_compile("kernel_twins")?;
    Ok(fs::write(out_dir.join("twins.rs"), table(&modules)?)?)
}

fn compiler() -> cc::Build {
    let mut build = cc::Build::new();
    build.cpp(true).cpp_link_stdlib(None).std("c++17");
    build.opt_level(2).debug(false).include("twins");
    for flag in [
        "-fno-exceptions",
        "-fno-rtti",
        "-fvisibility=hidden",
        // Kernels read arrays through vector types, and their integers wrap.
        "-fno-strict-aliasing",
        "-fwrapv",
        "-fno-math-errno",
        "-Wno-unknown-pragmas",
        "-Wno-unused-parameter",
    ] {
        build.flag(flag);
    }
    build
}

/// nvcc never sees these files, so their kernels are read from the source.
fn twin_only(source: Source) -> Module {
    let kernels = source
        .text
        .lines()
        .filter_map(|line| line.strip_prefix("extern \"C\" __global__ void "))
        .filter_map(|rest| rest.split('(').next())
        .map(str::to_owned)
        .collect();
    Module { source, kernels }
}

fn check_names_are_unique(modules: &[Module]) -> Result<()> {
    let mut homes = HashMap::new();
    for Module { source, kernels } in modules {
        for kernel in kernels {
            if let Some(other) = homes.insert(kernel, &source.stem) {
                return Err(format!(
                    "{other}.cu and {}.cu both define `{kernel}`: rename one, since twins are found by name",
                    source.stem
                )
                .into());
            }
        }
    }
    Ok(())
}

fn translation_unit(module: &Module) -> Result<String> {
    let mut text = format!(
        "#include \"shim.h\"\n#include \"{}\"\n",
        module.source.path.display()
    );
    for kernel in &module.kernels {
        writeln!(
            text,
            "extern \"C\" const twin::Entry twin_of_{kernel} = twin::entry<{kernel}>({kernel});"
        )?;
    }
    Ok(text)
}

fn table(modules: &[Module]) -> Result<String> {
    let mut text = String::from("fn entry(name: &str) -> Option<&'static Entry> { match name {\n");
    for kernel in modules.iter().flat_map(|module| &module.kernels) {
        writeln!(
            text,
            "{kernel:?} => {{ unsafe extern \"C\" {{ safe static twin_of_{kernel}: Entry; }} Some(&twin_of_{kernel}) }}"
        )?;
    }
    Ok(text + "_ => None } }\n")
}
