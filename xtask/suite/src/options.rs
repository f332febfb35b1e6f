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

    /// The arguments to run `program` with, or `None` to leave it out.
    ///
    /// A filter that is a program's name selects all of it. Any other selects the tests and the
    /// examples whose names contain it.
    pub(crate) fn arguments_for(&self, program: &Program) -> Option<Vec<String>> {
        let whole = self.filters.is_empty() || self.filters.contains(&program.name);
        if program.kind == Kind::Example {
            let named = self
                .filters
                .iter()
                .any(|filter| program.name.contains(filter));
            return (whole || named).then(Vec::new);
        }
        let filters = if whole { &[][..] } else { &self.filters };
        Some([filters, &self.harness_arguments].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options> {
        Options::parse(&line.split(' ').map(String::from).collect::<Vec<_>>(), 60)
    }

    #[test]
    fn a_filter_selects_a_whole_binary_or_parts_of_the_others() {
        let options = parse("capture -- --exact").unwrap();
        let arguments = |kind, name| options.arguments_for(&Program::new(kind, name, "unused"));
        assert_eq!(arguments(Kind::Tests, "capture").unwrap(), ["--exact"]);
        assert_eq!(
            arguments(Kind::Tests, "memory").unwrap(),
            ["capture", "--exact"]
        );
        assert_eq!(arguments(Kind::Example, "nested_capture"), Some(vec![]));
        assert_eq!(arguments(Kind::Example, "demo"), None);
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
