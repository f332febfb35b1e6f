use anyhow::{Context, Result, bail};

use crate::checker::Checker;
use crate::{Kind, Program};

/// What to run and how, from `[--sanitize | --valgrind] [--timeout SECONDS] [FILTER...] [-- ARGS]`.
#[derive(Debug, Default)]
pub struct Options {
    /// The memory checker to run under.
    pub checker: Option<Checker>,
    pub(crate) timeout_seconds: u32,
    filters: Vec<String>,
    harness_arguments: Vec<String>,
}

impl Options {
    /// Reads a command line. Each program gets `timeout_seconds` unless that says otherwise.
    pub fn parse(arguments: &[String], timeout_seconds: u32) -> Result<Self> {
        let mut options = Self {
            timeout_seconds,
            ..Self::default()
        };
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "--sanitize" => options.checker = Some(Checker::Sanitizer),
                "--valgrind" => options.checker = Some(Checker::Valgrind),
                "--timeout" => {
                    let seconds = arguments.next().and_then(|text| text.parse().ok());
                    options.timeout_seconds =
                        seconds.context("--timeout needs a number of seconds")?;
                }
                "--" => options
                    .harness_arguments
                    .extend(arguments.by_ref().cloned()),
                flag if flag.starts_with('-') => {
                    bail!("unknown option {flag}; options for the test harness go after `--`")
                }
                filter => options.filters.push(filter.to_owned()),
            }
        }
        Ok(options)
    }

    /// Each run that the filters ask for, as a program and its arguments.
    ///
    /// A filter that is a program's name selects all of that program. Any other selects the tests
    /// and the examples whose names contain it.
    pub(crate) fn select<'p>(&self, programs: &'p [Program]) -> Vec<(&'p Program, Vec<String>)> {
        let is_part = |filter: &&String| programs.iter().all(|program| program.name != **filter);
        let parts: Vec<&String> = self.filters.iter().filter(is_part).collect();
        let mut runs = Vec::new();
        for program in programs {
            let whole = self.filters.is_empty() || self.filters.contains(&program.name);
            if program.kind == Kind::Example {
                let named = parts.iter().any(|part| program.name.contains(*part));
                runs.extend((whole || named).then(|| (program, Vec::new())));
            } else if whole {
                runs.push((program, self.harness_arguments.clone()));
            } else {
                // libtest-mimic takes one filter at a time.
                for &part in &parts {
                    runs.push((
                        program,
                        [part]
                            .into_iter()
                            .chain(&self.harness_arguments)
                            .cloned()
                            .collect(),
                    ));
                }
            }
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options> {
        Options::parse(&line.split(' ').map(String::from).collect::<Vec<_>>(), 60)
    }

    fn runs(line: &str) -> Vec<String> {
        let programs = [
            Program::new(Kind::Tests, "capture", "unused"),
            Program::new(Kind::Tests, "memory", "unused"),
            Program::new(Kind::Example, "nested_loops", "unused"),
        ];
        let runs = parse(line).unwrap().select(&programs);
        runs.iter()
            .map(|(program, arguments)| format!("{} {}", program.name, arguments.join(" ")))
            .collect()
    }

    #[test]
    fn a_program_s_name_selects_only_that_program() {
        assert_eq!(runs("capture -- --nocapture"), ["capture --nocapture"]);
    }

    #[test]
    fn other_filters_go_to_each_binary_one_at_a_time_and_pick_examples() {
        assert_eq!(
            runs("loop free"),
            [
                "capture loop",
                "capture free",
                "memory loop",
                "memory free",
                "nested_loops "
            ]
        );
    }

    #[test]
    fn a_misspelt_option_is_refused() {
        assert!(
            parse("--sanitise")
                .unwrap_err()
                .to_string()
                .contains("--sanitise")
        );
        assert!(
            parse("--timeout soon")
                .unwrap_err()
                .to_string()
                .contains("seconds")
        );
    }
}
