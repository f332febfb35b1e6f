//! Gives the linker a driver library, on machines with and without one.

use std::path::Path;
use std::{env, fs};

use crate::{Result, declarations};

/// Not `cuda`: `cargo run` puts the stub's folder on the loader's path, where another crate that
/// opens `libcuda.so` would find it. Programs record only the soname, which is the real driver's.
const STUB: &str = "cuda_graph_link_stub";

pub fn driver(functions: &str, out_dir: &Path) -> Result<()> {
    let os = env::var("CARGO_CFG_TARGET_OS")?;
    if os == "windows" {
        // `raw-dylib` imports from nvcuda.dll with no import library.
        return Ok(());
    }
    let compiler = cc::Build::new()
        .cargo_metadata(false)
        .debug(false)
        .pic(true)
        .try_get_compiler()?;
    if has_driver_library(&compiler) {
        println!("cargo::rustc-link-lib=dylib=cuda");
        return Ok(());
    }

    let source = out_dir.join("stub.c");
    let definitions =
        declarations::functions(functions).map(|(name, _)| format!("void {name}(void) {{}}\n"));
    fs::write(&source, definitions.collect::<String>())?;
    let (extension, soname) = match os.as_str() {
        "macos" => ("dylib", "-Wl,-install_name,libcuda.dylib"),
        _ => ("so", "-Wl,-soname,libcuda.so.1"),
    };
    let output = compiler
        .to_command()
        .args(["-shared", soname, "-o"])
        .arg(out_dir.join(format!("lib{STUB}.{extension}")))
        .arg(source)
        .output()
        .map_err(|error| stub_error(&error.to_string()))?;
    if !output.status.success() {
        return Err(stub_error(&String::from_utf8_lossy(&output.stderr)).into());
    }
    println!("cargo::rustc-link-search=native={}", out_dir.display());
    println!("cargo::rustc-link-lib=dylib={STUB}");
    Ok(())
}

/// The compiler prints a full path for a library that it can find, and the bare name otherwise.
fn has_driver_library(compiler: &cc::Tool) -> bool {
    let output = compiler
        .to_command()
        .arg("-print-file-name=libcuda.so")
        .output();
    output
        .is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_absolute())
}

fn stub_error(cause: &str) -> String {
    format!(
        "there is no libcuda to link, and the C compiler could not make a stub for it ({cause}); \
         install a C compiler or turn on the `dynamic-loading` feature"
    )
}
