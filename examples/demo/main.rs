//! Solves a 2-D Poisson problem by conjugate gradients. One step function runs eagerly, as a graph,
//! as a loop on the device and optimized, and each result is checked against plain Rust. Then it
//! solves one by multigrid, with a graph that is also tuned.

mod args;
mod cycle;
mod cycle_reference;
mod multigrid;
mod reference;
mod solver;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs};

use cuda_graph::{BoxError, CaptureMode, Context, Graph, GraphCapture, Result, Stream};

use args::{Args, USAGE};
use reference::Problem;
use solver::Solver;

/// How far a solution may be from the reference, as a share of its largest value. Sums on a GPU
/// round in another order, so a solve may stop an iteration sooner or later.
const AGREEMENT: f64 = 1e-6;
const TIMED_RUNS: usize = 5;

fn main() -> ExitCode {
    let outcome = match Args::parse(env::args_os().skip(1)) {
        Ok(Some(args)) => demo(&args),
        Ok(None) => {
            println!("{USAGE}");
            Ok(())
        }
        Err(message) => {
            eprintln!("error: {message}\n\n{USAGE}");
            return ExitCode::from(2);
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn demo(args: &Args) -> Result<(), BoxError> {
    let ctx = Context::new(0)?;
    let mut stream = ctx.stream()?;
    let on_gpu = !ctx.name().contains("host driver");
    println!("device: {}", ctx.name());
    if !on_gpu {
        println!("There is no GPU, so the kernels run on the CPU and nothing is timed.");
    }
    conjugate_gradients(&mut stream, args, on_gpu)?;
    multigrid::demo(&mut stream, args.size, on_gpu)
}

fn conjugate_gradients(stream: &mut Stream, args: &Args, on_gpu: bool) -> Result<(), BoxError> {
    let side = args.size.unwrap_or(if on_gpu { 128 } else { 48 });
    let problem = Problem::new(side);
    let solver = Solver::new(stream.context(), &problem)?;

    let step = capture(stream, |q| solver.step(q))?.instantiate()?;
    let whole = capture(stream, |q| solver.whole_solve(q))?;
    let optimized = whole.try_clone()?.optimize()?;
    let report = optimized.report();
    if let Some(path) = &args.dot {
        fs::write(path, optimized.to_dot())
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        println!("wrote {}", path.display());
    }
    let (whole, optimized) = (whole.instantiate()?, optimized.instantiate()?);

    let stream = &*stream;
    let variants: [(&str, &dyn Fn() -> Result<()>); 4] = [
        ("eager", &|| {
            solver.loop_on_host(stream, |mut stream| solver.step(&mut stream))
        }),
        ("graph", &|| {
            solver.loop_on_host(stream, |stream| step.launch(stream))
        }),
        ("one launch", &|| whole.launch(stream)),
        ("optimized", &|| optimized.launch(stream)),
    ];

    println!("Poisson problem on {side} x {side} points\n");
    let (expected, iterations) = problem.solve();
    let timing_columns = if on_gpu { "        time  speed-up" } else { "" };
    println!(
        "{:<12}{:>10}{:>11}{:>12}{timing_columns}",
        "", "iterations", "residual", "difference"
    );
    println!(
        "{:<12}{iterations:>10}{:>11.1e}",
        "plain Rust",
        problem.residual(&expected)
    );
    let (mut eager_time, mut wrong) = (None, Vec::new());
    for (name, solve) in variants {
        solver.spoil(stream)?;
        solve()?;
        let (solution, iterations) = solver.result(stream)?;
        let (residual, difference) = (
            problem.residual(&solution),
            reference::difference(&solution, &expected),
        );
        print!("{name:<12}{iterations:>10}{residual:>11.1e}{difference:>12.1e}");
        if on_gpu {
            let time = best_time(stream, solve)?.as_secs_f64();
            print!(
                "{:>9.2} ms{:>9.2}x",
                time * 1e3,
                *eager_time.get_or_insert(time) / time
            );
        }
        println!();
        if difference.is_nan() || difference > AGREEMENT {
            wrong.push(name);
        }
    }
    if let Some(report) = report {
        println!("\noptimizer: {report}");
    }
    if !wrong.is_empty() {
        return Err(format!("these differ from plain Rust: {}", wrong.join(", ")).into());
    }
    println!("\nAll four agree with plain Rust.");
    Ok(())
}

fn capture(
    stream: &mut Stream,
    work: impl FnOnce(&mut GraphCapture<'_>) -> Result<()>,
) -> Result<Graph> {
    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    work(&mut capture)?;
    capture.end()
}

/// The shortest of a few runs, on the host's clock. The run that was checked has warmed them up.
fn best_time(stream: &Stream, solve: &dyn Fn() -> Result<()>) -> Result<Duration> {
    (0..TIMED_RUNS).try_fold(Duration::MAX, |best, _| {
        let start = Instant::now();
        solve()?;
        stream.synchronize()?;
        Ok(best.min(start.elapsed()))
    })
}
