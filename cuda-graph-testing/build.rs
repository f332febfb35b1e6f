//! Builds the host driver, and has cargo put it on the loader's path of the tests.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// What the driver is built from, in the checkout.
const SOURCES: [&str; 6] = [
    "Cargo.lock",
    "Cargo.toml",
    "cuda-graph-host",
    "cuda-graph-ptx/src",
    "cuda-graph-sys/build",
    "cuda-graph-sys/src/generated",
];

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result {
    if !is_wanted()? {
        return Ok(());
    }
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let library = build_driver(&out_dir.join("target"))?;

    let folder = out_dir.join("driver");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir(&folder)?;
    // Both names must be one file, or a program that opens both would have two drivers.
    fs::copy(library, folder.join("libcuda.so.1"))?;
    fs::hard_link(folder.join("libcuda.so.1"), folder.join("libcuda.so"))?;
    // Cargo adds such a folder to the loader's path, if it is inside the target folder.
    println!("cargo::rustc-link-search=native={}", folder.display());
    Ok(())
}

fn is_wanted() -> Result<bool> {
    println!("cargo::rerun-if-env-changed=CUDA_GRAPH_DRIVER");
    let is_linux = env::var("CARGO_CFG_TARGET_OS")? == "linux";
    match &*env::var("CUDA_GRAPH_DRIVER").unwrap_or_default() {
        "" => Ok(is_linux && !has_gpu()),
        "gpu" => Ok(false),
        "host" if is_linux => Ok(true),
        "host" => Err("CUDA_GRAPH_DRIVER is host, but the host driver needs Linux".into()),
        other => Err(format!("CUDA_GRAPH_DRIVER is {other:?}; it must be host or gpu").into()),
    }
}

fn has_gpu() -> bool {
    let mut devices = fs::read_dir("/dev").into_iter().flatten().flatten();
    let has_device = devices.any(|device| {
        let name = device.file_name();
        let number = name.to_str().and_then(|name| name.strip_prefix("nvidia"));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    });
    // WSL has no such device.
    let list = || Command::new("nvidia-smi").arg("-L").output();
    has_device || list().is_ok_and(|list| list.stdout.starts_with(b"GPU"))
}

/// A dependency would be built with the tests' profile, in which the interpreter is far too slow,
/// and cargo would not tell where its library is. So this runs a cargo of its own.
fn build_driver(target_dir: &Path) -> Result<PathBuf> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for source in SOURCES {
        let path = checkout.join(source);
        if !path.exists() {
            let advice = "depend on it by the repository's git URL or by a path in a checkout";
            return Err(format!("cuda-graph-testing needs ../{source}: {advice}").into());
        }
        println!("cargo::rerun-if-changed={}", path.display());
    }
    let target = env::var("TARGET")?;
    let status = Command::new(env::var("CARGO")?)
        .current_dir(checkout)
        .args([
            "build",
            "--release",
            "--locked",
            "--package=cuda-graph-host",
        ])
        .args(["--target", &target, "--target-dir"])
        .arg(target_dir)
        // The outer cargo holds the lock of any build folder that the user has configured.
        .env("CARGO_BUILD_BUILD_DIR", target_dir)
        // Lints, coverage and sanitizers are meant for the user's code.
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .env_remove("RUSTC_WRAPPER")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(format!("cannot build the host driver: cargo ended with {status}").into());
    }
    Ok(target_dir.join(target).join("release/libhost_driver.so"))
}
