use std::ffi::OsString;
use std::fmt;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result};

use crate::Options;

/// How a program reports its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One binary with libtest's flags and output.
    Tests,
    /// A cargo command that runs several such binaries.
    Cargo,
    /// One check, whose result is the exit code.
    Example,
}

/// Something to run as part of the suite.
#[derive(Debug)]
pub struct Program {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    path: PathBuf,
    arguments: Vec<String>,
    package: Option<(String, PathBuf)>,
}

impl Program {
    /// The executable at `path`, reported as `name`.
    pub fn new(kind: Kind, name: &str, path: impl Into<PathBuf>) -> Self {
        Self {
            kind,
            name: name.to_owned(),
            path: path.into(),
            arguments: Vec::new(),
            package: None,
        }
    }

    /// Puts `arguments` before those that the user gives.
    pub fn with_arguments(self, arguments: Vec<String>) -> Self {
        Self { arguments, ..self }
    }

    /// Runs it as cargo would run a test of that package.
    pub fn in_package(self, name: &str, folder: impl Into<PathBuf>) -> Self {
        Self {
            package: Some((name.to_owned(), folder.into())),
            ..self
        }
    }

    pub(crate) fn command(
        &self,
        wrapper: &[OsString],
        arguments: &[String],
        options: &Options,
    ) -> Command {
        // `timeout` ends the whole process group, so a hung child cannot hold the output open.
        let mut command = Command::new("timeout");
        command
            .arg("--kill-after=10")
            .arg(options.timeout_seconds.to_string());
        command.args(wrapper);
        if let Some(checker) = options.checker {
            command
                .args(checker.options_for(&self.name))
                .env("CUDA_GRAPH_SANITIZER", "1");
        }
        command
            .arg(&self.path)
            .args(&self.arguments)
            .args(arguments);
        if let Some((name, folder)) = &self.package {
            command
                .current_dir(folder)
                .env("CARGO_PKG_NAME", name)
                .env("CARGO_MANIFEST_DIR", folder);
        }
        command
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Example => write!(f, "example {}", self.name),
            Kind::Tests | Kind::Cargo => f.write_str(&self.name),
        }
    }
}

pub(crate) struct Outcome {
    pub status: ExitStatus,
    /// Both output streams, in the order in which they were written.
    pub output: String,
}

pub(crate) fn run_to_end(command: &mut Command, echo: bool) -> Result<Outcome> {
    let (reader, writer) = io::pipe()?;
    let child = command
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn();
    let mut child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    // The command holds copies of the pipe's write end, which would keep it from ever closing.
    command.stdout(Stdio::null()).stderr(Stdio::null());

    let mut output = String::new();
    for line in BufReader::new(reader).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned() + "\n";
        if echo {
            print!("{line}");
        }
        output += &line;
    }
    Ok(Outcome {
        status: child.wait()?,
        output,
    })
}
