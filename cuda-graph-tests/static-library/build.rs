//! Compiles `src/scale.cu`, and links it with the CUDA runtime.

#[path = "../../cuda-graph-sys/build/toolkit.rs"]
mod toolkit;

use std::{env, error::Error};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/scale.cu");
    toolkit::rerun_if_choice_changes();
    let (nvcc, toolkit) = toolkit::find()
        .and_then(|toolkit| Some((toolkit.nvcc()?, toolkit)))
        .ok_or("no CUDA toolkit with nvcc was found: set CUDA_PATH, or run `cargo xtask test`")?;
    // SAFETY: the build script has started no other thread.
    unsafe { env::set_var("NVCC", nvcc) };
    let mut build = cc::Build::new();
    build.cuda(true).cudart("none").debug(false).warnings(false);
    build.file("src/scale.cu").try_compile("scale")?;

    // cc does not know where a wheel keeps the runtime. A distribution's is on the linker's path.
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    for folder in ["lib", "lib64", &format!("targets/{arch}-linux/lib")] {
        let folder = toolkit.root().join(folder);
        if folder.join("libcudart_static.a").is_file() {
            println!("cargo::rustc-link-search=native={}", folder.display());
        }
    }
    for library in ["static:-bundle=cudart_static", "dl", "rt", "pthread"] {
        println!("cargo::rustc-link-lib={library}");
    }
    Ok(())
}
