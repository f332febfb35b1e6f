//! Times cuBLAS and cuSPARSE calls in graphs, and checks every result. It needs a GPU.

mod cublas;
mod cusparse;
mod gemms;
mod load;
mod solver;

use std::time::Instant;

use cuda_graph::{Context, Error, GraphExec, Result, Stream};
use cuda_graph_tests::{fixture::capture, host_driver};

use gemms::{Gemms, Workspaces};
use solver::Solver;

const SAMPLES: usize = 7;

fn main() -> Result<()> {
    if host_driver::is_present() {
        return Err(Error::other("timings need a GPU"));
    }
    let loaded = cublas::api::load().and_then(|()| cusparse::api::load());
    loaded.map_err(Error::other)?;
    let ctx = Context::new(0)?;
    let mut stream = ctx.stream()?;
    println!("{}; each time is the median of {SAMPLES}", ctx.name());
    time_solver(&ctx, &mut stream)?;

    println!(
        "\n{} GEMMs in single precision, in µs a launch",
        gemms::COUNT
    );
    println!("  size  workspaces  width     plain  optimized   gain");
    for side in [64, 128, 256] {
        time_gemms(&ctx, &mut stream, side, Workspaces::Separate)?;
    }
    time_gemms(&ctx, &mut stream, 128, Workspaces::Shared)
}

fn time_solver(ctx: &Context, stream: &mut Stream) -> Result<()> {
    const SIDE: u8 = 128;
    let solver = Solver::new(ctx, SIDE)?;
    let iteration = capture(stream, |q| solver.iterate(q))?.instantiate()?;
    let whole = capture(stream, |q| solver.device_loop(q))?;
    let whole = whole.optimize()?.instantiate()?;
    let stream = &*stream;
    let ways: [(&str, &dyn Fn() -> Result<u32>); 3] = [
        ("host loop of calls", &|| {
            solver.host_loop(stream, || solver.iterate(&mut &*stream))
        }),
        ("host loop of graphs", &|| {
            solver.host_loop(stream, || iteration.launch(stream))
        }),
        ("device loop", &|| {
            whole.launch(stream)?;
            solver.device_iterations(stream)
        }),
    ];

    println!("\nConjugate gradients on {SIDE} by {SIDE} points");
    let mut first = None;
    for (name, solve) in ways {
        let mut iterations = 0;
        let seconds = median_seconds(|| solve().map(|count| iterations = count))?;
        solver.check(stream)?;
        println!(
            "  {name:<20} {iterations} iterations {:8.2} ms {:5.2}x",
            seconds * 1e3,
            *first.get_or_insert(seconds) / seconds,
        );
    }
    Ok(())
}

fn time_gemms(
    ctx: &Context,
    stream: &mut Stream,
    side: usize,
    workspaces: Workspaces,
) -> Result<()> {
    const LAUNCHES: u32 = 300;
    const TARGET: f64 = 2.0;
    let gemms = Gemms::new(ctx, side, workspaces)?;
    let plain = capture(stream, |q| gemms.enqueue(q))?;
    let optimized = plain.try_clone()?.optimize()?;
    let width = optimized.report().map_or(0, |report| report.width_after());
    let micros = |exec: GraphExec| {
        let seconds = median_seconds(|| {
            (0..LAUNCHES).try_for_each(|_| exec.launch(stream))?;
            stream.synchronize()
        })?;
        let micros = seconds * 1e6 / f64::from(LAUNCHES);
        gemms.check(stream).map(|()| micros)
    };
    let (plain, optimized) = (
        micros(plain.instantiate()?)?,
        micros(optimized.instantiate()?)?,
    );
    let gain = plain / optimized;
    let (name, verdict) = match workspaces {
        Workspaces::Shared => ("shared", String::new()),
        Workspaces::Separate if gain >= TARGET => ("separate", format!("meets {TARGET}x")),
        Workspaces::Separate => ("separate", format!("misses {TARGET}x")),
    };
    println!(
        "  {side:4}  {name:<10}  {width:5}  {plain:8.1}  {optimized:9.1}  {gain:4.2}x  {verdict}"
    );
    Ok(())
}

/// The first run warms up, and does not count.
fn median_seconds(mut run: impl FnMut() -> Result<()>) -> Result<f64> {
    run()?;
    let mut times = Vec::new();
    for _ in 0..SAMPLES {
        let start = Instant::now();
        run()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[SAMPLES / 2].as_secs_f64())
}
