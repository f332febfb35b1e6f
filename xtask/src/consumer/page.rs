//! Follows a page of the manual, as its reader would.
//!
//! | Block | Is |
//! |---|---|
//! | `sh` | Run, in the folder where the last one ended. It must succeed. |
//! | `sh should_fail` | Run, and must fail. |
//! | `sh ignore` | Left out. |
//! | `text` | Part of what the last commands printed, with `…` for anything. |
//! | Any other | A whole file, whose name in backticks and a colon end the text before it. |

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use xshell::{Cmd, Shell, cmd};

#[derive(Debug, PartialEq)]
enum Step<'a> {
    Run { script: &'a str, succeeds: bool },
    Expect(&'a str),
    Write { name: &'a str, text: &'a str },
}

fn steps(page: &str) -> Result<Vec<Step<'_>>> {
    let pieces = Vec::from_iter(page.split("```"));
    ensure!(pieces.len() % 2 == 1, "a block of code has no end");
    let mut steps = Vec::new();
    for pair in pieces.chunks_exact(2) {
        let (language, text) = pair[1].split_once('\n').context("a block has one line")?;
        steps.push(match language {
            "sh ignore" => continue,
            "sh" | "sh should_fail" => Step::Run {
                script: text,
                succeeds: language == "sh",
            },
            "text" => Step::Expect(text),
            _ => {
                let before = pair[0].trim_end().strip_suffix("`:");
                let Some((_, name)) = before.and_then(|it| it.rsplit_once('`')) else {
                    bail!("the text before this block names no file:\n{text}")
                };
                Step::Write { name, text }
            }
        });
    }
    Ok(steps)
}

/// Whether the parts of `pattern` are in `printed`, in their order.
fn matches(pattern: &str, printed: &str) -> bool {
    let mut parts = pattern.split('…').map(str::trim);
    let rest = parts.try_fold(printed, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some()
}

/// Starts in `folder`, and returns the one in which the page ends. `prepare` sets up each shell.
pub fn follow<'a>(
    sh: &'a Shell,
    page: &str,
    folder: &Path,
    prepare: impl Fn(Cmd<'a>) -> Cmd<'a>,
) -> Result<PathBuf> {
    let (ended_in, mut folder) = (folder.join("ended-in"), folder.to_owned());
    let mut printed = String::new();
    for step in steps(&sh.read_file(page)?).context(page.to_owned())? {
        match step {
            Step::Write { name, text } => {
                sh.write_file(folder.join(name), text)?;
                // Another project's new release should not fail this one's checks.
                sh.copy_file("Cargo.lock", &folder)?;
            }
            Step::Run { script, succeeds } => {
                script.lines().for_each(|line| eprintln!("$ {line}"));
                let whole = format!("exec 2>&1; trap 'pwd >\"$0\"' EXIT\n{script}");
                let bash = cmd!(sh, "env --chdir {folder} bash -euc {whole} {ended_in}");
                let output = prepare(bash).ignore_status().output()?;
                printed = String::from_utf8_lossy(&output.stdout).into();
                ensure!(
                    output.status.success() == succeeds,
                    "these commands of {page} ended with {}:\n{script}They printed:\n{printed}",
                    output.status
                );
                folder = sh.read_file(&ended_in)?.trim_end().into();
            }
            Step::Expect(pattern) => ensure!(
                matches(pattern, &printed),
                "{page} shows this:\n{pattern}But its commands printed:\n{printed}"
            ),
        }
    }
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use super::{Step, matches, steps};

    #[test]
    fn each_kind_of_block_is_its_step() {
        let page = "```sh ignore\npip\n```\nWith `nvcc`, save `a.cu`:\n\n```cuda\nint a;\n```\n\
                    ```sh should_fail\nfalse\n```\nIt says:\n```text\nno\n```\n";
        let (name, text, script, succeeds) = ("a.cu", "int a;\n", "false\n", false);
        let (write, run) = (Step::Write { name, text }, Step::Run { script, succeeds });
        assert_eq!(steps(page).unwrap(), [write, run, Step::Expect("no\n")]);
    }

    #[test]
    fn code_that_belongs_to_no_file_is_refused() {
        let error = steps("Add this:\n```rust\nlet a;\n```\n").unwrap_err();
        assert!(error.to_string().contains("names no file"), "{error}");
    }

    #[test]
    fn output_must_have_the_parts_in_order() {
        assert!(matches("one\n…\nthree\n", "zero\none\ntwo\nthree\n"));
        assert!(!matches("three … one", "one two three"));
        assert!(!matches("one\nthree", "one\ntwo\nthree"));
    }
}
