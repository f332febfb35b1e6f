//! Times the variants of a workload in alternating rounds.

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};
use cuda_graph_tests::host_driver;

use crate::Outcome;
use crate::mute::Mute;
use crate::results::{Figure, Results};
use crate::rig::{Mode, Rig};
use crate::variant::{Key, Variant};

/// The fewest that criterion takes. A sample is as many rounds as fit its share of the time.
const SAMPLES: usize = 10;
const WARM_UP: Duration = Duration::from_millis(150);
const MEASUREMENT: Duration = Duration::from_millis(900);
/// A workload whose first round takes longer gets only the rounds that fit [`SLOW_MEASUREMENT`].
const LONGEST_ROUND: Duration = Duration::from_secs(1);
const SLOW_MEASUREMENT: Duration = Duration::from_secs(9);

#[derive(Clone, Copy)]
pub enum Measure {
    /// The host time of a run, in batches so small that the queue never fills.
    Host { batch: u32 },
    /// The host time of a run that is too long to repeat within a round.
    LongHost,
    /// The time from one run's end to the next one's, with the queue kept full.
    Replay,
}

/// A variant with its times so far, in microseconds a run.
struct Entrant<'v, 'a> {
    variant: &'v mut Variant<'a>,
    batch: u32,
    times: Vec<f64>,
}

pub struct Rounds<'v, 'a> {
    measure: Measure,
    entrants: Vec<Entrant<'v, 'a>>,
    played: usize,
}

impl<'v, 'a> Rounds<'v, 'a> {
    pub fn new(measure: Measure, variants: &'v mut [Variant<'a>]) -> Outcome<Self> {
        let enter = |variant: &'v mut Variant<'a>| {
            let batch = match measure {
                Measure::Host { batch } => batch,
                Measure::LongHost => 1,
                Measure::Replay => replays_in_a_batch(variant)?,
            };
            Ok(Entrant {
                variant,
                batch,
                times: Vec::new(),
            })
        };
        Ok(Self {
            measure,
            entrants: variants.iter_mut().map(enter).collect::<Outcome<_>>()?,
            played: 0,
        })
    }

    /// Gives each variant a turn, and returns the last variant's time for one run.
    pub fn play(&mut self) -> Outcome<Duration> {
        // The first batch after another variant's finds the processor's caches cold.
        let batches = match self.measure {
            Measure::Host { .. } => 5,
            Measure::LongHost | Measure::Replay => 1,
        };
        let (count, mut subject) = (self.entrants.len(), Duration::ZERO);
        for index in (0..count).map(|turn| (self.played + turn) % count) {
            let entrant = &mut self.entrants[index];
            for _ in 0..batches {
                let elapsed = entrant.variant.batch(entrant.batch)?;
                let time = match self.measure {
                    Measure::Host { .. } | Measure::LongHost => elapsed.host,
                    Measure::Replay => elapsed.total,
                };
                let micros = time.as_secs_f64() * 1e6 / f64::from(entrant.batch);
                entrant.times.push(micros);
                if index == count - 1 {
                    subject = time / entrant.batch;
                }
            }
        }
        self.played += 1;
        Ok(subject)
    }

    /// The figures of the last `rounds` rounds.
    pub fn figures(&self, rounds: usize) -> Vec<Figure> {
        let figure = |entrant: &Entrant<'_, '_>| {
            let skipped = entrant.times.len() / self.played * (self.played - rounds);
            Figure::of(entrant.variant.key, entrant.times[skipped..].to_vec())
        };
        self.entrants.iter().map(figure).collect()
    }
}

/// Enough replays that starting and ending the batch adds under a percent.
fn replays_in_a_batch(variant: &mut Variant<'_>) -> Outcome<u32> {
    const BATCH: Duration = Duration::from_millis(5);
    // An exec's first launch also uploads it, and would make the batch too short.
    variant.batch(1)?;
    let one = variant.batch(1)?.total;
    // The host driver interprets each kernel, and its times count for nothing.
    let most = if host_driver::is_present() { 1 } else { 1000 };
    Ok((BATCH.div_duration_f64(one) as u32).max(8).min(most))
}

/// Times the variants, unless the rig only checks.
///
/// What criterion prints, and compares with its last run, is the last variant, so put the one
/// under test there.
pub fn time(
    rig: &Rig,
    results: &mut Results,
    measure: Measure,
    variants: &mut [Variant<'_>],
) -> Outcome {
    let Some(subject) = variants.last().filter(|_| rig.is_timing()) else {
        return Ok(());
    };
    let subject = subject.key;
    let (mut rounds, start) = (Rounds::new(measure, variants)?, Instant::now());
    rounds.play()?;
    let first = start.elapsed();
    // A rehearsal takes both ways, and the short one where kernels are interpreted at length.
    let is_slow = rig.size(
        first > LONGEST_ROUND,
        !matches!(measure, Measure::Host { .. }),
    );
    let counted = if is_slow {
        // Criterion has no way to take fewer samples.
        let count =
            (SLOW_MEASUREMENT.div_duration_f64(first) as usize).clamp(1, rig.size(SAMPLES, 1));
        (0..count).try_for_each(|_| rounds.play().map(drop))?;
        let workload = subject.0;
        results.note(format!("`{workload}` is slow, and had {count} rounds"));
        count
    } else {
        sample(rig, subject, &mut rounds)?
    };
    results.add(rounds.figures(counted));
    Ok(())
}

/// Times replays without criterion, in a third of a second or so.
pub fn time_briefly(rig: &Rig, results: &mut Results, variants: &mut [Variant<'_>]) -> Outcome {
    const LEAST_TIME: Duration = Duration::from_millis(300);
    if !rig.is_timing() {
        return Ok(());
    }
    let (mut rounds, start) = (Rounds::new(Measure::Replay, variants)?, Instant::now());
    while rounds.played < rig.size(SAMPLES, 2) || rig.size(start.elapsed() < LEAST_TIME, false) {
        rounds.play()?;
    }
    // The first half is the warm-up.
    results.add(rounds.figures(rounds.played / 2));
    Ok(())
}

/// Has criterion play rounds, one an iteration. Returns how many came after its warm-up.
fn sample(rig: &Rig, (workload, variant): Key, rounds: &mut Rounds<'_, '_>) -> Outcome<usize> {
    let shrink = rig.size(1, 50);
    let mut criterion = Criterion::default()
        .without_plots()
        .sample_size(SAMPLES)
        .nresamples(2000)
        .warm_up_time(WARM_UP / shrink)
        .measurement_time(MEASUREMENT / shrink);
    let mute = (rig.mode == Mode::Rehearse).then(Mute::new).transpose()?;
    if let Some(mute) = &mute {
        criterion = criterion.output_directory(mute.folder());
    }
    let mut group = criterion.benchmark_group(workload);
    let mut calls = Vec::new();
    group.sampling_mode(SamplingMode::Flat);
    group.bench_function(variant, |bencher| {
        bencher.iter_custom(|count| {
            calls.push(count as usize);
            // Only a panic gets out of criterion. `attempt` catches it.
            let play = |_| rounds.play().unwrap_or_else(|error| panic!("{error}"));
            (0..count).map(play).sum()
        });
    });
    group.finish();
    Ok(calls.iter().rev().take(SAMPLES).sum())
}
