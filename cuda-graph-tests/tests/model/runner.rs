//! Runs many seeded programs, and shows those that fail.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env;
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use cuda_graph::{Result, Update};
use cuda_graph_tests::{fixture, host_driver, under_sanitizer};

use crate::arguments::Special;
use crate::loaded::Kernels;
use crate::step::{Step, Work};

/// What the current program has done, and how often each thing happened in all of them.
#[derive(Default)]
pub struct Log {
    lines: RefCell<Vec<(String, Vec<Step>)>>,
    counts: RefCell<BTreeMap<&'static str, u64>>,
}

impl Log {
    pub fn note(&self, action: impl Into<String>, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Op(leaf) => match leaf.work {
                    Work::Special { kind, .. } => self.count(kind.name()),
                    Work::HostMix { to, .. } if to.len > 0 => self.count("host slices"),
                    Work::CopyRows { grid, .. } if grid.planes > 1 => self.count("3-D copies"),
                    _ => {}
                },
                Step::Staged(..) => self.count("temporaries"),
                Step::Fork(branches) if branches.iter().flatten().any(is_count) => {
                    self.count("atomics")
                }
                _ => {}
            }
        }
        self.lines
            .borrow_mut()
            .push((action.into(), steps.to_vec()));
    }

    pub fn count(&self, what: &'static str) {
        *self.counts.borrow_mut().entry(what).or_default() += 1;
    }

    /// Notes how an exec took a change, and counts it under the first name or, if rebuilt, the second.
    pub fn outcome(&self, update: &Update, [in_place, rebuilt]: [&'static str; 2]) {
        self.note(format!("-> {update}"), &[]);
        match update {
            Update::Updated { .. } => self.count(in_place),
            Update::Rebuilt { .. } => self.count(rebuilt),
            _ => {}
        }
    }

    fn print(&self) {
        for (action, steps) in self.lines.borrow().iter() {
            println!("  {action}");
            steps.iter().for_each(|step| println!("      {step:?}"));
        }
    }
}

/// What every test of whole programs must have come across at their top level.
pub const FEATURES: [&str; 7] = [
    "structs",
    "regions",
    "atomics",
    "tensor maps",
    "variables",
    "3-D copies",
    "temporaries",
];

fn is_count(step: &Step) -> bool {
    matches!(step, Step::Op(leaf) if matches!(leaf.work, Work::Special { kind: Special::Count, .. }))
}

/// Runs `program` for each seed. A run of full length must count each of `expected` at least once.
pub fn run_programs(
    program: fn(&Kernels, u64, &Log) -> Result<()>,
    expected: &[&str],
) -> Result<()> {
    const USUAL_COUNT: u64 = 300;
    const FAILURES_SHOWN: usize = 4;
    let count =
        setting("CUDA_GRAPH_PROGRAMS").unwrap_or(if under_sanitizer() { 12 } else { USUAL_COUNT });
    let first = setting("CUDA_GRAPH_SEED").unwrap_or(0);
    println!("{count} programs, from seed {first}");

    // Only once a context has gone must every handle be gone too.
    let per_context = if host_driver::is_present() {
        100
    } else {
        usize::MAX
    };
    let seeds: Vec<u64> = (0..count).map(|index| first.wrapping_add(index)).collect();
    let (log, started, mut failed) = (Log::default(), Instant::now(), Vec::new());
    for batch in seeds.chunks(per_context) {
        fixture::without_leaks(|| {
            let kernels = Kernels::load()?;
            for &seed in batch {
                log.lines.take();
                let run = || run_one(&kernels, seed, || program(&kernels, seed, &log));
                if panic::catch_unwind(AssertUnwindSafe(run)).is_err() {
                    println!(
                        "to run this program again: CUDA_GRAPH_SEED={seed} CUDA_GRAPH_PROGRAMS=1"
                    );
                    log.print();
                    failed.push(seed);
                    let can_go_on = failed.len() < FAILURES_SHOWN
                        && kernels.ctx.buffer_zeroed::<u32>(1).is_ok();
                    assert!(can_go_on, "gave up after seeds {failed:?} failed");
                }
            }
            Ok(())
        })?;
    }
    let counts = log.counts.take();
    println!("{count} programs in {:.1?}: {counts:?}", started.elapsed());
    assert!(failed.is_empty(), "seeds {failed:?} failed");
    for what in expected.iter().filter(|_| count >= USUAL_COUNT) {
        assert!(
            counts.contains_key(what),
            "no program got as far as {what:?}"
        );
    }
    Ok(())
}

fn run_one(kernels: &Kernels, seed: u64, program: impl FnOnce() -> Result<()>) {
    if !host_driver::is_present() {
        return program().unwrap();
    }
    host_driver::seed(seed);
    let counters = || {
        kernels.ctx.trim_memory().unwrap();
        let kinds = ["graph", "exec", "memory", "pinned"];
        (
            host_driver::violations(),
            kinds.map(|kind| (kind, host_driver::live(Some(kind)))),
        )
    };
    let before = counters();
    program().unwrap();
    assert_eq!(counters(), before, "violations and live handles");
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is {text:?}, which is not a whole number")),
    )
}

/// Seconds after which a test counts as hung, which grow with the number of programs.
pub fn time_limit() -> u64 {
    let programs = setting("CUDA_GRAPH_PROGRAMS").unwrap_or(0);
    if host_driver::is_present() {
        300 + programs
    } else {
        30 + programs / 50
    }
}
