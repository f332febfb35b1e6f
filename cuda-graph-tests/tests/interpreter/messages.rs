//! Checks what the host driver has said last.

use cuda_graph::Result;
use cuda_graph::sys::CUresult;
use cuda_graph_tests::host_driver;

const MISTAKES: &str = include_str!("../../../kernels/cuda/mistakes.cu");

/// Asserts that the message has all of `words`.
#[track_caller]
pub fn assert_says(words: &[&str]) {
    let message = host_driver::last_message();
    for word in words {
        assert!(message.contains(word), "{word:?} is not in {message:?}");
    }
}

/// Asserts that work has failed with this code, and that the message has all of `words`.
#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, code: CUresult, words: &[&str]) {
    let error = outcome.err().expect("a failure");
    assert_eq!(error.driver_code(), Some(code.0), "{error}");
    assert_says(words);
}

/// Asserts that the message names a line of `ptx` that has this instruction.
#[track_caller]
pub fn assert_names_instruction(ptx: &str, instruction: &str) {
    let message = host_driver::last_message();
    let mut lines = message.split("PTX line ").skip(1).filter_map(|rest| {
        let number = rest.split(|it: char| !it.is_ascii_digit()).next()?;
        ptx.lines().nth(number.parse::<usize>().ok()? - 1)
    });
    assert!(
        lines.any(|line| line.contains(instruction)),
        "{message:?} names no line with {instruction:?}"
    );
}

/// Asserts that the message names the line of `mistakes.cu` with this comment, and its instruction.
#[track_caller]
pub fn assert_names_mistake(comment: &str, instruction: &str) {
    let ending = format!("// {comment}");
    let index = MISTAKES.lines().position(|line| line.ends_with(&ending));
    let line = index.expect("a line with that comment") + 1;
    assert_says(&[&format!("mistakes.cu:{line} (PTX line")]);
    assert_names_instruction(kernels::MISTAKES, instruction);
}

/// Asserts that `work` has a race on every seed, whose message has all of `words`.
#[track_caller]
pub fn assert_races(words: &[&str], mut work: impl FnMut()) {
    for seed in SEEDS {
        host_driver::seed(seed);
        assert!(host_driver::expecting_races(&mut work) > 0, "seed {seed}");
        assert_says(words);
    }
}

/// Asserts that `work` has a race on no seed.
#[track_caller]
pub fn assert_no_race(mut work: impl FnMut()) {
    for seed in SEEDS {
        host_driver::seed(seed);
        let races = host_driver::expecting_races(&mut work);
        assert_eq!(races, 0, "seed {seed}: {}", host_driver::last_message());
    }
}

const SEEDS: std::ops::Range<u64> = 0..16;
