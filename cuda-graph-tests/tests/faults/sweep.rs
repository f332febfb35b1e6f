//! Runs a scenario once for each driver call that it makes, with that call failing.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};

use cuda_graph::sys::CUresult;
use cuda_graph::{Result, with_current_stream};
use cuda_graph_tests::{fixture, host_driver, under_sanitizer};

use crate::pieces::Piece;
use crate::trial::{Fault, Reaction, Trial};

/// The crate tries to recover from a lack of memory, so that code takes paths of its own.
const WAYS: [(CUresult, Reaction); 2] = [
    (CUresult::CUDA_ERROR_UNKNOWN, Reaction::TryAgain),
    (CUresult::CUDA_ERROR_OUT_OF_MEMORY, Reaction::GiveUp),
];

static POINTS: AtomicUsize = AtomicUsize::new(0);

pub fn sweep(scenario: impl Fn(&Trial) -> Result<()>) {
    print!("{} points ", count_points("", 1, &scenario));
}

/// Fails only one call in `stride`.
pub fn sweep_sparsely(stride: usize, scenario: impl Fn(&Trial) -> Result<()>) {
    print!("{} points ", count_points("", stride, &scenario));
}

/// Sweeps `scenario` for each of `pieces`.
pub fn sweep_each(pieces: &[Piece], scenario: impl Fn(&Trial, Piece) -> Result<()>) {
    let points = pieces.iter().map(|&piece| {
        count_points(&format!(" of {piece:?}"), 1, &|trial| {
            scenario(trial, piece)
        })
    });
    print!("{} points ", points.sum::<usize>());
}

pub fn print_total() {
    let points = POINTS.load(Ordering::Relaxed);
    if points > 0 {
        println!(
            "{points} driver calls were failed, each in {} ways",
            WAYS.len()
        );
    }
}

fn count_points(about: &str, stride: usize, scenario: &dyn Fn(&Trial) -> Result<()>) -> usize {
    let stride = if under_sanitizer() {
        29 * stride
    } else {
        stride
    };
    let is_reached = |&call: &u32| {
        let reached = WAYS.map(|(code, reaction)| {
            let fault = Fault {
                call,
                code,
                reaction,
            };
            panic::catch_unwind(AssertUnwindSafe(|| run(fault, scenario))).unwrap_or_else(|_| {
                let name = host_driver::last_injected();
                panic!("with {fault:?}{about}, which hit {name:?}")
            })
        });
        reached.contains(&true)
    };
    let points = (0..).step_by(stride).take_while(is_reached).count();
    assert!(points > 0, "no driver call{about} was failed");
    POINTS.fetch_add(points, Ordering::Relaxed);
    points
}

/// Whether the scenario got as far as the call that fails.
fn run(fault: Fault, scenario: &dyn Fn(&Trial) -> Result<()>) -> bool {
    host_driver::stop_failing();
    let (violations, mut reached) = (host_driver::violations(), false);
    let checked = fixture::without_leaks(|| {
        let trial = Trial::new(fault)?;
        with_current_stream(&trial.stream, || {
            let outcome = scenario(&trial);
            reached = host_driver::last_injected().is_some();
            if !reached {
                host_driver::stop_failing();
            }
            if !trial.gave_up() {
                outcome?;
            }
            trial.assert_unharmed()?;
            trial.assert_captures()?;
            trial.assert_drops_callbacks()
        })?;
        if trial.has_embedded.get() {
            drop(trial);
            fixture::await_user_objects()?;
        }
        Ok(())
    });
    checked.unwrap();
    assert_eq!(host_driver::violations(), violations, "violations");
    reached
}
