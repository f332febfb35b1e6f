//! The `run` program of a bundle, for machines that have a GPU but no Rust.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use suite::{Kind, Options, Program, hand_over, layout, probe};

const USAGE: &str = "\
usage: run test [--sanitize] [--timeout SECONDS] [FILTER...] [-- HARNESS ARGS]
       run bench [--csv FILE] [FILTER...]
       run demo [--size N]
       run example NAME [ARGS]";

const TIMEOUT_SECONDS: u32 = 240;

fn main() -> ExitCode {
    dispatch().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn dispatch() -> Result<ExitCode> {
    if probe::overrun_if_asked()? {
        return Ok(ExitCode::SUCCESS);
    }
    let executable = env::current_exe()?;
    let bundle = executable.parent().context("`run` is in no folder")?;
    let arguments: Vec<String> = env::args().skip(1).collect();
    let examples = [layout::EXAMPLES, layout::TOOLS];
    match arguments.as_slice() {
        [command, rest @ ..] if command == "test" => test(bundle, rest),
        [command, rest @ ..] if command == "bench" => hand_over(
            Command::new(find(bundle, &[layout::BENCHES], "speed")?)
                .arg("--bench")
                .args(rest),
        ),
        [name, rest @ ..] if name == "demo" => {
            hand_over(Command::new(find(bundle, &examples, name)?).args(rest))
        }
        [command, name, rest @ ..] if command == "example" => {
            hand_over(Command::new(find(bundle, &examples, name)?).args(rest))
        }
        _ => bail!("expected a command\n{USAGE}"),
    }
}

fn test(bundle: &Path, arguments: &[String]) -> Result<ExitCode> {
    let options = Options::parse(arguments, TIMEOUT_SECONDS)?;
    println!(
        "device: {}",
        probe::device_name().context("the tests need a GPU")?
    );
    let wrapper = options
        .checker
        .map(|checker| checker.wrapper(None))
        .transpose()?;
    let programs: Vec<Program> = [
        (Kind::Tests, layout::TESTS),
        (Kind::Example, layout::EXAMPLES),
    ]
    .into_iter()
    .flat_map(|(kind, folder)| {
        let folder = bundle.join(folder);
        names_in(&folder)
            .into_iter()
            .map(move |name| Program::new(kind, &name, folder.join(&name)))
    })
    .collect();
    suite::run(&programs, &wrapper.unwrap_or_default(), &options, 1)
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .map(|entry| entry.file_name().to_string_lossy().into())
        .collect();
    names.sort();
    names
}

fn find(bundle: &Path, folders: &[&str], name: &str) -> Result<PathBuf> {
    let folders = folders.iter().map(|folder| bundle.join(folder));
    folders
        .clone()
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .with_context(|| {
            let known: Vec<String> = folders.flat_map(|folder| names_in(&folder)).collect();
            format!("this bundle has no {name:?}; of that kind it has {known:?}")
        })
}
