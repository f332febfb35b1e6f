//! Installs what a fresh machine lacks.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

use crate::candle;
use crate::toolkit::{self, OLDEST_VERSION, Toolkit, version_name};
use crate::workspace::Workspace;

const TOOLKIT_WHEELS: &str = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*";
/// The disassembler's wheel is from a later release than the toolkit, and reads its code too.
const PTX_TOOL_WHEELS: [&str; 2] = ["nvidia-cuda-nvdisasm==13.2.*", "nvidia-cuda-nvrtc==13.0.*"];

/// Returns a toolkit with nvcc, having installed it, the compilers around it and candle's kernels
/// if need be.
pub fn everything(workspace: &Workspace) -> Result<Toolkit> {
    let toolkit = toolkit(workspace)?;
    match candle::compile(workspace, &toolkit) {
        Ok(true) => rerun_build_scripts(workspace)?,
        Ok(false) => {}
        Err(error) => eprintln!("What needs candle's kernels will be skipped: {error:#}"),
    }
    Ok(toolkit)
}

fn toolkit(workspace: &Workspace) -> Result<Toolkit> {
    let sh = &workspace.sh;
    if !succeeds(sh, "g++", &["--version"]) && !apt_install(sh, "g++") {
        bail!("nvcc needs a C++ compiler; install g++");
    }
    libclang(workspace)?;
    if let Some(toolkit) = toolkit::find().filter(is_complete) {
        return Ok(toolkit);
    }
    if let Some(chosen) = toolkit::chosen() {
        bail!(
            "the toolkit at {} is older than {} or has no nvcc; unset CUDA_PATH and CUDA_HOME to \
             have one installed",
            chosen.root().display(),
            version_name(OLDEST_VERSION),
        );
    }
    let folder = sh
        .var(toolkit::FALLBACK_VARIABLE)
        .context("run this as `cargo xtask`")?;
    let toolkit = wheels(sh, Path::new(&folder), TOOLKIT_WHEELS)?;
    rerun_build_scripts(workspace)?;
    ensure!(
        is_complete(&toolkit),
        "{folder} has no nvcc; delete it and try again"
    );
    Ok(toolkit)
}

/// Returns the headers of one CUDA version, whatever else the machine has.
pub fn headers(workspace: &Workspace, version: u32) -> Result<Toolkit> {
    let name = version_name(version);
    let wheel = if version < 13_000 {
        "nvidia-cuda-runtime-cu12"
    } else {
        "nvidia-cuda-runtime"
    };
    let folder = workspace.root().join(format!(".toolkit/headers-{name}"));
    wheels(&workspace.sh, &folder, &format!("{wheel}=={name}.*"))
}

/// Installs NVRTC, the disassembler and clang. Without one, the tests that need it are skipped.
pub fn ptx_tools(workspace: &Workspace) {
    let folder = workspace.root().join(".toolkit/ptx-tools");
    if let Err(error) = pip_install(&workspace.sh, &folder, &PTX_TOOL_WHEELS) {
        eprintln!("Some tests of edited PTX may be skipped: {error:#}");
    }
    if !succeeds(&workspace.sh, "clang", &["--version"]) && !apt_install(&workspace.sh, "clang") {
        eprintln!(
            "There is no clang, so the tests of its PTX will be skipped. To run them, install it \
             (`sudo apt-get install clang`)."
        );
    }
}

/// Installs libclang if that is allowed. Builds work without it, so failing is not an error.
pub fn libclang(workspace: &Workspace) -> Result<()> {
    let sh = &workspace.sh;
    if sh.var_os("LIBCLANG_PATH").is_some() || has_libclang(sh) {
        return Ok(());
    }
    if apt_install(sh, "libclang-dev") {
        return rerun_build_scripts(workspace);
    }
    eprintln!(
        "There is no libclang, so the checked-in bindings will be used. To generate them from \
         cuda.h, install it (`sudo apt-get install libclang-dev`) or set LIBCLANG_PATH."
    );
    Ok(())
}

fn is_complete(toolkit: &Toolkit) -> bool {
    toolkit.version() >= OLDEST_VERSION && toolkit.nvcc().is_some()
}

fn wheels(sh: &Shell, folder: &Path, requirement: &str) -> Result<Toolkit> {
    pip_install(sh, folder, &[requirement])?;
    Toolkit::at(folder).with_context(|| {
        format!(
            "{} has no cuda.h; delete it and try again",
            folder.display()
        )
    })
}

/// Does nothing if `folder` exists.
fn pip_install(sh: &Shell, folder: &Path, requirements: &[&str]) -> Result<()> {
    if folder.exists() {
        return Ok(());
    }
    if !succeeds(sh, "python3", &["-m", "pip", "--version"]) && !apt_install(sh, "python3-pip") {
        bail!("NVIDIA's toolkit is installed with pip; install python3-pip, or set CUDA_PATH");
    }
    eprintln!("Installing NVIDIA's wheels into {}", folder.display());
    // An interrupted install must not pass for a finished one.
    let partial = PathBuf::from(format!("{}.partial", folder.display()));
    sh.remove_path(&partial)?;
    cmd!(
        sh,
        "python3 -m pip install --quiet --target {partial} {requirements...}"
    )
    .env("PIP_ROOT_USER_ACTION", "ignore")
    .run()?;
    Ok(fs::rename(partial, folder)?)
}

fn has_libclang(sh: &Shell) -> bool {
    let libraries = cmd!(sh, "/sbin/ldconfig -p")
        .ignore_stderr()
        .read()
        .unwrap_or_default();
    libraries.lines().map(str::trim).any(|line| {
        let rest = line.strip_prefix("libclang").unwrap_or_default();
        rest.starts_with(['.', '-']) && !rest.starts_with("-cpp")
    })
}

/// Installs a Debian package if this user may do so without being asked for a password.
fn apt_install(sh: &Shell, package: &str) -> bool {
    let is_root = cmd!(sh, "id -u").read().is_ok_and(|id| id == "0");
    let sudo: &[&str] = if is_root {
        &[]
    } else {
        &["sudo", "--non-interactive"]
    };
    let apt_get = |arguments: &[&str]| {
        cmd!(
            sh,
            "env {sudo...} env DEBIAN_FRONTEND=noninteractive apt-get -qq {arguments...}"
        )
        .ignore_stdout()
        .run()
        .is_ok()
    };
    let install = ["install", "--yes", "--no-install-recommends", package];
    succeeds(sh, "apt-get", &["--version"])
        && (apt_get(&install) || apt_get(&["update"]) && apt_get(&install))
}

fn succeeds(sh: &Shell, program: &str, arguments: &[&str]) -> bool {
    sh.cmd(program).args(arguments).output().is_ok()
}

/// A build script cannot watch a folder that does not exist without running on every build, so an
/// install touches the source file that they all include.
fn rerun_build_scripts(workspace: &Workspace) -> Result<()> {
    let source = workspace.root().join("cuda-graph-sys/build/toolkit.rs");
    Ok(File::options()
        .append(true)
        .open(source)?
        .set_modified(SystemTime::now())?)
}
