//! The second half of the demo: V-cycles, most of whose launches are tiny, and so gain from tuning.

use cuda_graph::{BoxError, Enqueue, Op, Result, Stream};

use crate::cycle::{COARSEST, Cycle};
use crate::reference::{Problem, difference};
use crate::{best_time, capture, cycle_reference};

const CYCLES: usize = 10;
/// The device works in single precision, and plain Rust in double.
const AGREEMENT: f64 = 1e-3;

type Run<'a> = &'a dyn Fn(&Stream) -> Result<()>;

pub fn demo(stream: &mut Stream, size: Option<u32>, on_gpu: bool) -> Result<(), BoxError> {
    let size = size.unwrap_or(if on_gpu { 256 } else { 32 });
    let side = size.next_power_of_two().max(COARSEST);
    let (ctx, f) = (stream.context().clone(), Problem::new(side).b);
    let single = Vec::from_iter(f.iter().map(|&value| value as f32));
    let cycle = Cycle::new(&ctx, side, &single, |len| ctx.buffer_zeroed(len))?;

    let graph = capture(stream, |q| cycle.enqueue(q))?;
    let launches = graph.nodes().len();
    let optimized = graph.try_clone()?.optimize()?.instantiate()?;
    let tuned = graph.try_clone()?.tune(stream)?.instantiate()?;
    let graph = graph.instantiate()?;

    let mut stream = &*stream;
    let variants: [(&str, Run<'_>); 4] = [
        ("eager", &|mut stream| cycle.enqueue(&mut stream)),
        ("graph", &|stream| graph.launch(stream)),
        ("optimized", &|stream| optimized.launch(stream)),
        ("tuned", &|stream| tuned.launch(stream)),
    ];

    println!("\nMultigrid on {side} x {side} cells: {CYCLES} V-cycles of {launches} launches\n");
    let mut expected = vec![0.0; f.len()];
    (0..CYCLES).for_each(|_| cycle_reference::cycle(&mut expected, &f, side as usize));
    let residual = |u: &[f64]| cycle_reference::residual(u, &f, side as usize);
    let timing_columns = if on_gpu { "        time  speed-up" } else { "" };
    println!(
        "{:<12}{:>11}{:>12}{timing_columns}",
        "", "residual", "difference"
    );
    println!("{:<12}{:>11.1e}", "plain Rust", residual(&expected));
    let (mut eager_time, mut eager_solution, mut wrong) = (None, None, Vec::new());
    for (name, run) in variants {
        stream.enqueue(Op::fill(&cycle.u, 0.0))?;
        let solve = || (0..CYCLES).try_for_each(|_| run(stream));
        solve()?;
        let solution = Vec::from_iter(stream.read(&cycle.u)?.into_iter().map(f64::from));
        let difference = difference(&solution, &expected);
        print!(
            "{name:<12}{:>11.1e}{difference:>12.1e}",
            residual(&solution)
        );
        if on_gpu {
            let time = best_time(stream, &solve)?.as_secs_f64();
            let gain = *eager_time.get_or_insert(time) / time;
            print!("{:>9.2} ms{gain:>9.2}x", time * 1e3);
        }
        println!();
        if difference > AGREEMENT || *eager_solution.get_or_insert(solution.clone()) != solution {
            wrong.push(name);
        }
    }
    if let Some(report) = tuned.tune_report().filter(|_| on_gpu) {
        println!("\ntuning, for one cycle:\n{report}");
    }
    if !wrong.is_empty() {
        let wrong = wrong.join(", ");
        return Err(format!("these differ from plain Rust or from the eager run: {wrong}").into());
    }
    println!("\nAll four give the same values, and agree with plain Rust.");
    Ok(())
}
