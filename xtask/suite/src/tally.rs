use std::fmt;

use crate::checker::Checker;
use crate::program::Outcome;
use crate::{Kind, Program};

/// An example's exit code when this machine cannot run it, as in Automake.
const SKIPPED: i32 = 77;
/// The exit code of `timeout` when the time ran out.
const TIMED_OUT: i32 = 124;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Tally {
    passed: usize,
    skipped: usize,
    pub failed: Vec<String>,
}

impl Tally {
    pub fn of(program: &Program, outcome: &Outcome, checker: Option<&Checker>) -> Self {
        let code = outcome.status.code();
        let reported = match program.kind {
            Kind::Example if code == Some(0) => Some(Self {
                passed: 1,
                ..Self::default()
            }),
            Kind::Example if code == Some(SKIPPED) => Some(Self {
                skipped: 1,
                ..Self::default()
            }),
            Kind::Example => None,
            // Earlier summaries come from tests that run their own binary as a child.
            Kind::Tests => summaries(&outcome.output).pop(),
            Kind::Cargo => summaries(&outcome.output)
                .into_iter()
                .reduce(|mut sum, next| {
                    sum.add(next);
                    sum
                }),
        };
        let explains_status = reported.as_ref().is_some_and(|tally| {
            code == Some(0) || program.kind == Kind::Example || !tally.failed.is_empty()
        });

        let mut tally = reported.unwrap_or_default();
        for name in &mut tally.failed {
            *name = format!("{program}: {name}");
        }
        if let Some(complaint) = checker.and_then(|checker| checker.complaint(outcome)) {
            tally.failed.push(format!("{program} ({complaint})"));
        } else if code == Some(TIMED_OUT) {
            tally.failed.push(format!("{program} (timed out)"));
        } else if !explains_status {
            tally
                .failed
                .push(format!("{program} (ended with {})", outcome.status));
        }
        tally
    }

    pub fn add(&mut self, other: Self) {
        self.passed += other.passed;
        self.skipped += other.skipped;
        self.failed.extend(other.failed);
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} passed, {} failed, {} skipped",
            self.passed,
            self.failed.len(),
            self.skipped
        )
    }
}

/// Reads each "test result:" line, with the list of failures that libtest prints just before it.
fn summaries(output: &str) -> Vec<Tally> {
    let lines: Vec<&str> = output
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    let summary = |index: usize| {
        let counts = lines[index].strip_prefix("test result: ")?;
        let count = |label| {
            counts
                .split_once(label)?
                .0
                .rsplit(' ')
                .next()?
                .parse::<usize>()
                .ok()
        };
        let names = &lines[index.checked_sub(count(" failed")?)?..index];
        Some(Tally {
            passed: count(" passed")?,
            skipped: count(" ignored")?,
            failed: names.iter().map(|name| name.to_string()).collect(),
        })
    };
    (0..lines.len()).filter_map(summary).collect()
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    const PASSING: &str = "test result: ok. 3 passed; 0 failed; 1 ignored; 0 measured\n";
    const FAILING: &str = "failures:\n    first\n    second\n\n\
                           test result: FAILED. 1 passed; 2 failed; 0 ignored; 0 measured\n";

    fn tally(kind: Kind, code: i32, output: &str, checker: Option<Checker>) -> Tally {
        let outcome = Outcome {
            status: ExitStatusExt::from_raw(code << 8),
            output: output.to_owned(),
        };
        Tally::of(
            &Program::new(kind, "x", "unused"),
            &outcome,
            checker.as_ref(),
        )
    }

    #[test]
    fn failed_tests_are_named() {
        let tally = tally(Kind::Tests, 101, FAILING, None);
        assert_eq!(tally.to_string(), "1 passed, 2 failed, 0 skipped");
        assert_eq!(tally.failed, ["x: first", "x: second"]);
    }

    #[test]
    fn a_child_s_summary_is_not_counted_but_each_crate_s_doc_tests_are() {
        let output = PASSING.repeat(2);
        assert_eq!(
            tally(Kind::Tests, 0, &output, None).to_string(),
            "3 passed, 0 failed, 1 skipped"
        );
        assert_eq!(
            tally(Kind::Cargo, 0, &output, None).to_string(),
            "6 passed, 0 failed, 2 skipped"
        );
    }

    #[test]
    fn a_binary_fails_if_it_dies_late_hangs_or_reports_nothing() {
        assert_eq!(
            tally(Kind::Tests, 3, PASSING, None).failed,
            ["x (ended with exit status: 3)"]
        );
        assert_eq!(tally(Kind::Tests, 124, "", None).failed, ["x (timed out)"]);
        assert_eq!(
            tally(Kind::Tests, 0, "", None).failed,
            ["x (ended with exit status: 0)"]
        );
    }

    #[test]
    fn an_example_s_exit_code_is_its_result() {
        let result = |code| tally(Kind::Example, code, "", None).to_string();
        assert_eq!(result(0), "1 passed, 0 failed, 0 skipped");
        assert_eq!(result(1), "0 passed, 1 failed, 0 skipped");
        assert_eq!(result(77), "0 passed, 0 failed, 1 skipped");
    }

    #[test]
    fn a_sanitizer_that_gave_up_fails_tests_that_passed() {
        let failed = |log| {
            tally(
                Kind::Tests,
                0,
                &format!("{PASSING}{log}"),
                Some(Checker::Sanitizer),
            )
            .failed
        };
        assert!(failed("========= ERROR SUMMARY: 0 errors\n").is_empty());
        assert_eq!(
            failed("========= Error: Device not supported\n"),
            ["x (compute-sanitizer: Error: Device not supported)"]
        );
    }
}
