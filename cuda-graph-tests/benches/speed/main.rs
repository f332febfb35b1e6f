//! The benchmarks. `docs/benchmarks.md` has the workloads, the targets and the method.

mod apart;
mod baseline;
mod heap;
mod mute;
mod peers;
mod report;
mod results;
mod rig;
mod steps;
mod styles;
mod sweep;
mod timing;
mod tuning;
mod variant;
mod workloads;

use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use cuda_graph::BoxError;
use cuda_graph_tests::host_driver;

use results::Results;
use rig::{Mode, Rig};
use workloads::Workload;

type Outcome<T = ()> = Result<T, BoxError>;

#[global_allocator]
static ALLOCATOR: heap::Counting = heap::Counting;

const USAGE: &str = "usage: speed --bench [--csv FILE | --sweep] [--rehearse] [FILTER...]";

#[derive(Default)]
struct Options {
    /// Cargo leaves `--bench` out when it runs a benchmark as a test.
    bench: bool,
    sweep: bool,
    rehearse: bool,
    csv: Option<PathBuf>,
    filters: Vec<String>,
}

impl Options {
    fn parse(mut arguments: impl Iterator<Item = String>) -> Outcome<Self> {
        let mut options = Self::default();
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "--bench" => options.bench = true,
                "--sweep" => options.sweep = true,
                "--rehearse" => options.rehearse = true,
                "--csv" => options.csv = Some(arguments.next().ok_or("--csv needs a file")?.into()),
                flag if flag.starts_with('-') => {
                    return Err(format!("unknown option {flag:?}\n{USAGE}").into());
                }
                _ => options.filters.push(argument),
            }
        }
        if options.sweep && options.csv.is_some() {
            return Err(format!("a sweep writes no CSV\n{USAGE}").into());
        }
        Ok(options)
    }

    /// Says why, if there will be no figures.
    fn mode(&self) -> Mode {
        let (mode, reason) = if self.rehearse {
            (Mode::Rehearse, "this is a rehearsal")
        } else if host_driver::is_present() {
            (
                Mode::Check,
                "the host driver's times say nothing of a GPU's",
            )
        } else if !self.bench {
            (Mode::Check, "`--bench` was not given")
        } else {
            return Mode::Measure;
        };
        if apart::assignment().is_none() {
            println!("Checking outputs at reduced sizes, with no figures and no CSV: {reason}.");
        }
        mode
    }

    fn selects(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter))
    }

    fn check_filters(&self, names: &[&str]) -> Outcome {
        let is_idle = |filter: &&String| !names.iter().any(|name| name.contains(*filter));
        match self.filters.iter().find(is_idle) {
            Some(filter) => Err(format!("{filter:?} matches none of {names:?}").into()),
            None => Ok(()),
        }
    }
}

/// Whether the command line selects a part of a workload.
fn is_selected(name: &str) -> bool {
    Options::parse(env::args().skip(1)).is_ok_and(|options| options.selects(name))
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Outcome {
    let options = Options::parse(env::args().skip(1))?;
    let workloads: Vec<&Workload> = if options.sweep {
        sweep::ALL.iter().collect()
    } else {
        workloads::ALL.iter().chain(styles::ALL).collect()
    };
    let names: Vec<&str> = workloads.iter().flat_map(|w| w.names).copied().collect();
    options.check_filters(&names)?;

    let mode = options.mode();
    let measures = mode == Mode::Measure;
    if let Some(name) = apart::assignment() {
        let mut results = Results::new(measures);
        for workload in workloads.iter().filter(|it| it.names.join(", ") == name) {
            attempt(&name, &mut results, |results| {
                (workload.run)(&Rig::new(mode)?, results)
            });
        }
        return apart::hand_back(&results);
    }
    let device = Rig::new(mode)?.describe();
    let csv = options.csv.as_ref().filter(|_| measures);
    let write_csv = |results: &Results| match csv {
        Some(path) => fs::write(path, results.csv())
            .map_err(|error| format!("cannot write {}: {error}", path.display())),
        None => Ok(()),
    };
    let (mut results, start) = (Results::new(measures), Instant::now());
    for workload in workloads {
        if workload.names.iter().any(|name| options.selects(name)) {
            // Written as we go, so that a bad path shows at once and a crash loses little.
            write_csv(&results)?;
            let name = workload.names.join(", ");
            attempt(&name, &mut results, |results| {
                apart::run(&name, &[], results)
            });
            if !measures && !results.has_failed(&name) && !results.has_skipped(&name) {
                println!("{name}: outputs agree");
            }
        }
    }
    if mode != Mode::Check && !options.sweep {
        let chosen = peers::pytorch::WORKLOADS.into_iter();
        let chosen: Vec<_> = chosen.filter(|name| options.selects(name)).collect();
        attempt("pytorch", &mut results, |results| {
            peers::pytorch::run(&chosen, results)
        });
    }
    styles::judge(&mut results);
    write_csv(&results)?;
    print!("{results}");
    if measures {
        println!("\n{device}; took {:.0?}", start.elapsed());
    }
    match results.failures.len() {
        0 => Ok(()),
        count => Err(format!("{count} of the workloads failed").into()),
    }
}

/// Records a failure and goes on. The raw baselines fail by panicking.
fn attempt(name: &str, results: &mut Results, body: impl FnOnce(&mut Results) -> Outcome) {
    let cause = match panic::catch_unwind(AssertUnwindSafe(|| body(results))) {
        Ok(Ok(())) => return,
        Ok(Err(error)) => error.to_string(),
        Err(payload) => match payload.downcast::<String>() {
            Ok(message) => *message,
            Err(_) => "it panicked".into(),
        },
    };
    eprintln!("{name} failed: {cause}");
    results.fail(name, cause);
}
