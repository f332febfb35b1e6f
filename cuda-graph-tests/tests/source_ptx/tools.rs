//! Finds and runs the compilers and the disassembler.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::cubin::Cubin;
use crate::machine_code::Code;
use crate::{Result, Stop, toolkit};

/// Where NVIDIA's wheels are looked for, when the toolkit lacks a tool.
const INSTALLED: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../.toolkit/ptx-tools/nvidia/cu13"
);

/// The folders with one of these names in the toolkit, and then in the installed tools.
pub fn folders(names: &[&str]) -> Vec<PathBuf> {
    let toolkit = toolkit::find().map(|toolkit| toolkit.root().to_owned());
    let roots = toolkit.into_iter().chain([PathBuf::from(INSTALLED)]);
    roots
        .flat_map(|root| names.iter().map(move |name| root.join(name)))
        .collect()
}

pub fn missing(tool: &str) -> Stop {
    Stop::Skipped(format!("needs {tool}"))
}

pub fn candle(module: &str) -> Result<&'static str> {
    kernels::styles::candle(module).ok_or_else(|| missing("candle's kernels"))
}

fn find(program: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = folders(&["bin"]).into_iter().chain(env::split_paths(&path));
    let file = format!("{program}{}", env::consts::EXE_SUFFIX);
    let mut candidates = folders.map(|folder| folder.join(&file));
    let found = candidates.find(|candidate| candidate.is_file());
    found.ok_or_else(|| missing(program))
}

/// Runs a command, and returns what it printed.
fn run(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{command:?} ended with {}:\n{errors}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

pub fn fixture(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/source_ptx/fixtures");
    folder.join(name)
}

/// A test's own folder. Its files stay, to be read after a failure.
pub struct Workbench {
    folder: PathBuf,
}

impl Workbench {
    pub fn new(test: &str) -> Result<Self> {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("source_ptx");
        let folder = folder.join(test);
        fs::create_dir_all(&folder)?;
        Ok(Self { folder })
    }

    pub fn nvcc(&self, source: &str, flags: &[&str]) -> Result<Vec<u8>> {
        self.compile(Command::new(find("nvcc")?).args(flags), source)
    }

    /// Compiles to PTX with no part of the toolkit, so that any clang works with any toolkit.
    pub fn clang(&self, source: &str, flags: &[&str]) -> Result<Vec<u8>> {
        let mut clang = Command::new(find("clang")?);
        clang.args([
            "-x",
            "cuda",
            "-S",
            "--cuda-device-only",
            "--cuda-gpu-arch=sm_70",
        ]);
        clang.args(["-nocudainc", "-nocudalib"]).args(flags);
        clang.args(["-Xclang", "-target-feature", "-Xclang", "+ptx70"]);
        self.compile(&mut clang, source)
    }

    fn compile(&self, compiler: &mut Command, source: &str) -> Result<Vec<u8>> {
        let output = self.folder.join("compiled");
        run(compiler.arg(fixture(source)).arg("-o").arg(&output))?;
        Ok(fs::read(output)?)
    }

    /// Has ptxas compile `text`.
    pub fn assemble(&self, name: &str, text: &str, target: &str, flags: &[&str]) -> Result<Cubin> {
        Ok(Cubin::new(&fs::read(
            self.ptxas(name, text, target, flags)?,
        )?))
    }

    /// Returns the cubin's path.
    fn ptxas(&self, name: &str, text: &str, target: &str, flags: &[&str]) -> Result<PathBuf> {
        let source = self.folder.join(format!("{name}-{target}.ptx"));
        let cubin = source.with_extension("cubin");
        fs::write(&source, text)?;
        let mut ptxas = Command::new(find("ptxas")?);
        ptxas.args(flags).args(["-arch", target, "-o"]);
        run(ptxas.args([&cubin, &source]))?;
        Ok(cubin)
    }

    /// The instructions of each named function. nvdisasm takes longer to start than to list a
    /// kernel, so it is given them all as one run of bare code.
    pub fn disassemble<'a>(
        &self,
        target: &str,
        functions: impl IntoIterator<Item = (&'a Cubin, &'a str)>,
    ) -> Result<Vec<Code>> {
        let mut codes = Vec::new();
        for (cubin, name) in functions {
            codes.push(cubin.code(name).ok_or(format!("no code for {name}"))?);
        }
        let file = self.folder.join(format!("{target}.bin"));
        fs::write(&file, codes.concat())?;
        let mut nvdisasm = Command::new(find("nvdisasm")?);
        let listing = run(nvdisasm
            .args(["--binary", &target.replace("sm_", "SM")])
            .arg(&file))?;
        fs::write(file.with_extension("txt"), &listing)?;
        Ok(Code::split(&listing, codes.iter().map(|code| code.len())))
    }

    /// The listing of `text`, with the source line that each instruction came from.
    pub fn list_with_lines(&self, name: &str, text: &str, target: &str) -> Result<String> {
        let cubin = self.ptxas(name, text, target, &["-lineinfo"])?;
        let mut nvdisasm = Command::new(find("nvdisasm")?);
        run(nvdisasm
            .args(["--print-code", "--print-line-info-inline"])
            .arg(cubin))
    }
}
