//! One way of doing a workload, and the check of its output.

use std::time::{Duration, Instant};

use crate::Outcome;
use crate::rig::Rig;
use crate::steps::Step;

/// The workload and the variant, as the CSV names them.
pub type Key = (&'static str, &'static str);

/// More than one, so that what a run leaves behind for the next is checked too.
const CHECKED_RUNS: u32 = 2;

pub struct Variant<'a> {
    pub key: Key,
    run: Box<dyn FnMut() -> Outcome + 'a>,
    settle: Box<dyn FnMut() -> Outcome + 'a>,
}

/// How long a batch of runs took.
pub struct Elapsed {
    /// Until the last call returned.
    pub host: Duration,
    /// Until the device had finished.
    pub total: Duration,
}

impl<'a> Variant<'a> {
    /// `settle` follows each batch of runs, and waits for the device.
    pub fn new(
        key: Key,
        run: impl FnMut() -> Outcome + 'a,
        settle: impl FnMut() -> Outcome + 'a,
    ) -> Self {
        Self {
            key,
            run: Box::new(run),
            settle: Box::new(settle),
        }
    }

    pub fn batch(&mut self, runs: u32) -> Outcome<Elapsed> {
        let (workload, variant) = self.key;
        let start = Instant::now();
        let ran = (0..runs).try_for_each(|_| (self.run)());
        let host = start.elapsed();
        let settled = (self.settle)();
        let total = start.elapsed();
        ran.and(settled)
            .map_err(|error| format!("{workload} {variant}: {error}"))?;
        Ok(Elapsed { host, total })
    }
}

/// Checks that each variant leaves the output that `step` does when it runs eagerly.
pub fn check<S: Step>(rig: &Rig, step: &S, variants: &mut [Variant<'_>]) -> Outcome {
    compare(rig, step, &mut rig.eager("reference", step), variants)
}

/// Checks that each variant leaves the output that `reference` does.
pub fn compare<S: Step>(
    rig: &Rig,
    step: &S,
    reference: &mut Variant<'_>,
    variants: &mut [Variant<'_>],
) -> Outcome {
    let output_of = |variant: &mut Variant<'_>| -> Outcome<Vec<f32>> {
        step.reset(&rig.stream)?;
        rig.stream.synchronize()?;
        variant.batch(CHECKED_RUNS)?;
        Ok(step.output(&rig.stream)?)
    };
    let expected = output_of(reference)?;
    let largest = expected.iter().fold(0f32, |most, x| most.max(x.abs()));
    if largest == 0.0 || !expected.iter().all(|x| x.is_finite()) {
        return Err("the expected output is all zero or not finite, so it checks nothing".into());
    }
    let agrees = |index: usize, found: f32| {
        found.to_bits() == expected[index].to_bits()
            || (S::ROUNDING > 0.0 && (found - expected[index]).abs() <= S::ROUNDING * largest)
    };
    for variant in variants {
        let found = output_of(variant)?;
        let mut wrong = (0..expected.len()).filter(|&index| !agrees(index, found[index]));
        if let Some(first) = wrong.next() {
            let ((workload, variant), count) = (variant.key, wrong.count() + 1);
            let (found, right, len) = (found[first], expected[first], expected.len());
            return Err(format!(
                "{workload} {variant}: {count} of {len} outputs are wrong; \
                 number {first} is {found}, and not {right}"
            )
            .into());
        }
    }
    Ok(())
}
