//! Each operation that takes a count, at a usual size and at ten times that.

use std::time::Instant;

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{
    Buffer, CaptureMode, Condition, Context, Enqueue, EnqueueExt, Event, Foreign, Graph, Op, OpId,
    OpKind, OptimizeOptions, Result, Rows, Scope, Update, sys,
};
use cuda_graph_tests::fixture::Gate;
use cuda_graph_tests::raw;

use crate::results::{Results, Target::AtMost};
use crate::rig::Rig;
use crate::steps::Step;
use crate::steps::bumps::{Bumps, LEN};
use crate::{Outcome, heap};

/// Sets up for a size, and passes just the work in question to the meter.
type Work = fn(&Rig, usize, &mut Meter) -> Outcome;

/// Each with its usual size.
const ALL: &[(&str, usize, Work)] = &[
    ("capture ops", 1000, capture),
    ("`add` ops", 1000, add),
    ("`record` conditions", 1000, conditions),
    ("`record` ops after as many", 1000, wide_after),
    ("record and await events", 1000, events),
    ("record foreign calls", 1000, foreign_calls),
    ("two forks' branches", 500, forks),
    ("two forks by events, optimized", 100, |rig, size, meter| {
        event_forks(rig, size, meter, Context::event)
    }),
    (
        "two forks by internal events, optimized",
        100,
        |rig, size, meter| event_forks(rig, size, meter, Context::internal_event),
    ),
    ("`switch` cases", 100, cases),
    ("nest children", 25, children),
    ("nest bodies", 25, bodies),
    ("`optimize` ops", 1000, optimize),
    ("`optimize` two forks' branches", 500, optimize_forks),
    ("`optimize` rows of 2-D copies", 32_768, columns),
    ("list and print ops", 1000, inspect),
    ("`set` kernels", 1000, set_kernels),
    ("`set` optimized kernels", 1000, set_optimized),
    ("`set` pinned copies", 1000, set_pinned),
    ("`set_enabled` kernels", 1000, disable),
    ("`refresh` ops", 1000, refresh),
    ("`refresh` nested bodies", 25, refresh_bodies),
    ("`update` ops", 1000, update),
    ("make streams", 100, streams),
    ("make streams with queued work", 100, busy_streams),
    ("make buffers", 1000, buffers),
    ("cache graphs", 100, cache),
    ("one `invalidate` among graphs", 100, invalidate),
];

/// Takes the time or the heap's peak, since counting slows the allocator.
#[derive(Default)]
struct Meter {
    counts_bytes: bool,
    /// In seconds or in bytes.
    reading: f64,
}

impl Meter {
    fn measure<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.counts_bytes {
            let (outcome, usage) = heap::watch(work);
            self.reading = usage.peak as f64;
            return outcome;
        }
        let start = Instant::now();
        let outcome = work();
        self.reading = start.elapsed().as_secs_f64();
        outcome
    }
}

/// The readings at `size` and at ten times that.
fn read(rig: &Rig, work: Work, size: usize, counts_bytes: bool) -> Outcome<[f64; 2]> {
    let mut meters = [(); 2].map(|()| Meter {
        counts_bytes,
        ..Meter::default()
    });
    for (size, meter) in [size, 10 * size].into_iter().zip(&mut meters) {
        work(rig, size, meter)?;
        // Or the next run would be the one to free what this has dropped.
        rig.stream.synchronize()?;
    }
    Ok(meters.map(|it| it.reading))
}

/// The least times. The sizes take turns, so that drift is the same for both.
fn least_times(rig: &Rig, work: Work, size: usize) -> Outcome<[f64; 2]> {
    (0..rig.size(5, 1)).try_fold([f64::MAX; 2], |least, _| {
        let [small, large] = read(rig, work, size, false)?;
        Ok([small.min(least[0]), large.min(least[1])])
    })
}

/// How the heap's peak grows with ten times the size.
///
/// A table that doubles grows 8 or 16 times, by where the size lies between two powers of two. The
/// geometric mean over sizes spread evenly through one doubling is near 10, wherever they begin.
fn heap_growth(rig: &Rig, work: Work, usual: usize) -> Outcome<f64> {
    /// A peak below this is a passing allocation or two, whose ratio means nothing.
    const FEW_BYTES: f64 = 4096.0;
    let (steps, mut product) = (rig.size(8, 1), 1.0);
    for step in 0..steps {
        let size = usual as f64 * 0.5f64.powf(f64::from(step) / f64::from(steps));
        let [small, large] = read(rig, work, size.round() as usize, true)?;
        product *= large / small.max(FEW_BYTES);
    }
    Ok(product.powf(1.0 / f64::from(steps)))
}

pub fn growth(rig: &Rig, results: &mut Results) -> Outcome {
    for &(name, usual, work) in ALL {
        let usual = rig.size(usual, 4);
        let named = |error| format!("{name}: {error}");
        let [small, large] = least_times(rig, work, usual).map_err(named)?;
        let bytes = heap_growth(rig, work, usual).map_err(named)?;
        if rig.is_timing() {
            let micros = results.micros(small * 1e6);
            let quantity = format!("{name}: time, against {micros} µs for {usual}");
            results.judge("growth", &quantity, large / small, AtMost(15.0));
            results.judge("growth", &format!("{name}: heap"), bytes, AtMost(12.0));
        }
    }
    Ok(())
}

fn expect_count(found: usize, expected: usize) -> Outcome {
    match found == expected {
        true => Ok(()),
        false => Err(format!("counted {found}, and not {expected}").into()),
    }
}

fn nodes_set(update: Update) -> usize {
    match update {
        Update::Updated { nodes, .. } => nodes,
        _ => 0,
    }
}

fn recorded<R>(rig: &Rig, step: impl FnOnce(&mut Scope<'_>) -> Result<R>) -> Result<Graph> {
    let mut graph = Graph::new(&rig.ctx);
    graph.record(&[], step)?;
    Ok(graph)
}

/// About `size` kernels, in four chains.
fn chains(rig: &Rig, size: usize) -> Result<Bumps> {
    Bumps::new(rig, 4, size / 4)
}

/// Enqueues the kernels with this length as their argument.
fn bump(q: &mut impl Enqueue, bumps: &Bumps, len: u32) -> Result<Vec<OpId>> {
    let ops = bumps.targets().map(|buffer| bumps.op(buffer, len));
    ops.map(|op| q.enqueue(op)).collect()
}

fn capture(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let bumps = chains(rig, size)?;
    let graph = meter.measure(|| {
        let mut capture = rig.stream.begin_capture(CaptureMode::ThreadLocal)?;
        bumps.enqueue(&mut capture)?;
        capture.end()
    })?;
    expect_count(graph.nodes().len(), bumps.kernels())
}

fn add(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let (bumps, mut last) = (chains(rig, size)?, None);
    let graph = meter.measure(|| {
        let mut graph = Graph::new(&rig.ctx);
        for buffer in bumps.targets() {
            last = Some(graph.add(bumps.op(buffer, LEN), last.as_slice())?);
        }
        Ok(graph)
    })?;
    expect_count(graph.edges().len(), bumps.kernels() - 1)
}

fn conditions(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let mut graph = Graph::new(&rig.ctx);
    let branch = |q: &mut Scope<'_>| q.if_then(&Condition::new(1), |q| q.enqueue(Op::empty()));
    meter.measure(|| (0..size).try_for_each(|_| graph.record(&[], branch).map(drop)))?;
    expect_count(graph.nodes().len(), 2 * size)
}

fn events(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let events: Vec<_> = (0..size).map(|_| rig.ctx.event()).collect::<Result<_>>()?;
    let mut ops = (events.iter().map(Op::record)).chain(events.iter().map(Op::wait));
    let step = |q: &mut Scope<'_>| ops.try_for_each(|op| q.enqueue(op).map(drop));
    let graph = meter.measure(|| recorded(rig, step))?;
    expect_count(graph.nodes().len(), 2 * size)
}

fn wide_after(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let mut graph = Graph::new(&rig.ctx);
    let after: Vec<_> = (0..size)
        .map(|_| graph.add(Op::empty(), &[]))
        .collect::<Result<_>>()?;
    let x = rig.buffer(1)?;
    let step =
        |q: &mut Scope<'_>| (0..size).try_for_each(|it| q.enqueue(Op::fill(&x, it)).map(drop));
    meter.measure(|| graph.record(&after, step))?;
    expect_count(count_fills(&graph), size)
}

fn foreign_calls(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let x = rig.buffer::<u32>(1)?;
    // SAFETY: the call writes the one element of `x`, and the graph is never launched.
    let call = |q: &mut Scope<'_>| unsafe {
        q.foreign(Foreign::new("fill").opaque(), |stream| {
            raw::check(sys::cuMemsetD32Async(x.as_raw(), 1, 1, stream));
            Ok(())
        })
    };
    let graph =
        meter.measure(|| recorded(rig, |q| (0..size).try_for_each(|_| call(q).map(drop))))?;
    expect_count(graph.nodes().len(), size)
}

/// Two forks, one after the other, each with a branch for each of `cells`.
fn two_forks(rig: &Rig, cells: &Buffer<u32>) -> Result<Graph> {
    let fill = |q: &mut Scope<'_>, at| q.enqueue(Op::fill(&cells.slice(at..=at)?, 1)).map(drop);
    let fork = |q: &mut Scope<'_>| {
        q.fork(|fork| (0..cells.len()).try_for_each(|at| fork.branch(|q| fill(q, at))))
    };
    recorded(rig, |q| fork(q).and_then(|()| fork(q)))
}

fn count_fills(graph: &Graph) -> usize {
    let nodes = graph.nodes().into_iter();
    nodes.filter(|it| it.kind() == OpKind::Fill).count()
}

fn forks(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let cells = rig.buffer(size)?;
    let graph = meter.measure(|| two_forks(rig, &cells))?;
    expect_count(count_fills(&graph), 2 * size)
}

fn event_forks(
    rig: &Rig,
    size: usize,
    meter: &mut Meter,
    make: fn(&Context) -> Result<Event>,
) -> Outcome {
    let (cells, forked, joined) = (rig.buffer(size)?, make(&rig.ctx)?, make(&rig.ctx)?);
    let sides: Vec<_> = (0..size).map(|_| rig.ctx.stream()).collect::<Result<_>>()?;
    let fork = |q: &mut Scope<'_>| {
        q.enqueue(Op::record(&forked))?;
        (0..).zip(&sides).try_for_each(|(at, mut side)| {
            let fill = Op::fill(&cells.slice(at..=at)?, 1u32);
            for op in [Op::wait(&forked), fill, Op::record(&joined)] {
                side.enqueue(op)?;
            }
            q.enqueue(Op::wait(&joined)).map(drop)
        })
    };
    let both = |q: &mut Scope<'_>| fork(q).and_then(|()| fork(q));
    let graph = meter.measure(|| Ok(recorded(rig, both)?.optimize()?))?;
    expect_count(count_fills(&graph), 2 * size)
}

fn cases(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let x = rig.buffer(1)?;
    let step = |q: &mut Scope<'_>| q.switch(&x, size as u32, |q, it| q.enqueue(Op::fill(&x, it)));
    let graph = meter.measure(|| recorded(rig, step))?;
    expect_count(count_fills(&graph), size)
}

fn children(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let graph = meter.measure(|| {
        (0..size).try_fold(Graph::new(&rig.ctx), |inner, _| {
            let mut outer = Graph::new(&rig.ctx);
            outer.add(Op::child(&inner), &[]).map(|_| outer)
        })
    })?;
    expect_count(graph.nodes().len(), size)
}

/// Enqueues `op` inside `depth` branches.
fn nest(q: &mut Scope<'_>, flag: &Buffer<u32>, depth: usize, op: Op) -> Result<OpId> {
    match depth {
        0 => q.enqueue(op),
        _ => q.if_then(flag, |q| nest(q, flag, depth - 1, op)),
    }
}

fn bodies(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let flag = rig.buffer(1)?;
    let graph = meter.measure(|| recorded(rig, |q| nest(q, &flag, size, Op::empty())))?;
    expect_count(graph.nodes().len(), size + 1)
}

fn optimize(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let bumps = chains(rig, size)?;
    let graph = recorded(rig, |q| bumps.enqueue(q))?;
    let graph = meter.measure(|| Ok(graph.optimize()?))?;
    expect_count(graph.nodes().len(), bumps.kernels())
}

fn optimize_forks(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let graph = two_forks(rig, &rig.buffer(size)?)?;
    let graph = meter.measure(|| Ok(graph.optimize()?))?;
    expect_count(count_fills(&graph), 2 * size)
}

fn columns(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    const COLUMNS: usize = 10;
    let (from, to) = (rig.buffer::<u32>(size)?, rig.buffer(size * COLUMNS)?);
    let (rows, mut graph) = (Rows::new(size, 1).pitches(1, COLUMNS), Graph::new(&rig.ctx));
    for column in 0..COLUMNS {
        graph.add(Op::copy_2d(&from, &to.slice(column..)?, rows), &[])?;
    }
    let graph = meter.measure(|| Ok(graph.optimize()?))?;
    expect_count(graph.edges().len(), 0)
}

fn inspect(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let bumps = chains(rig, size)?;
    let graph = recorded(rig, |q| bumps.enqueue(q))?;
    let views = || {
        Ok((
            graph.nodes(),
            graph.edges(),
            graph.to_dot(),
            format!("{graph:?}"),
        ))
    };
    expect_count(meter.measure(views)?.0.len(), bumps.kernels())
}

fn set_kernels(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let (bumps, mut graph) = (chains(rig, size)?, Graph::new(&rig.ctx));
    let ids = graph.record(&[], |q| bump(q, &bumps, LEN))?;
    let (mut exec, other) = (graph.instantiate()?, rig.buffer(LEN as usize)?);
    let set = |&id: &OpId| exec.set(id, bumps.op(&other, LEN)).map(nodes_set);
    expect_count(
        meter.measure(|| ids.iter().map(set).sum())?,
        bumps.kernels(),
    )
}

/// Moves each of four chains, which have a lane each, to another buffer.
fn set_optimized(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let (old, new, mut graph) = (chains(rig, size)?, chains(rig, size)?, Graph::new(&rig.ctx));
    let ids = graph.record(&[], |q| bump(q, &old, LEN))?;
    let graph = graph.optimize_with(OptimizeOptions::new().lanes(4))?;
    let mut exec = graph.instantiate()?;
    let set = |(&id, buffer): (&OpId, _)| exec.set(id, old.op(buffer, LEN)).map(nodes_set);
    let count = meter.measure(|| ids.iter().zip(new.targets()).map(set).sum())?;
    expect_count(count, old.kernels())
}

fn set_pinned(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let (to, mut graph) = (rig.buffer::<u32>(1)?, Graph::new(&rig.ctx));
    let copy = || Ok(Op::copy(&rig.ctx.pinned_zeroed(1)?, &to));
    let copies = || (0..size).map(|_| copy()).collect::<Result<Vec<_>>>();
    // `old` keeps its memory, whose freeing is the driver's work.
    let (old, new) = (copies()?, copies()?);
    let ids: Vec<_> = graph.record(&[], |q| {
        old.iter().map(|op| q.enqueue(op.clone())).collect()
    })?;
    let mut exec = graph.instantiate()?;
    let set = |(&id, op): (&OpId, Op)| exec.set(id, op).map(nodes_set);
    expect_count(meter.measure(|| ids.iter().zip(new).map(set).sum())?, size)
}

fn disable(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let (bumps, mut graph) = (chains(rig, size)?, Graph::new(&rig.ctx));
    let ids = graph.record(&[], |q| bump(q, &bumps, LEN))?;
    let mut exec = graph.instantiate()?;
    let disable = |&id: &OpId| exec.set_enabled(id, false).map(nodes_set);
    expect_count(
        meter.measure(|| ids.iter().map(disable).sum())?,
        bumps.kernels(),
    )
}

fn refresh(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let bumps = chains(rig, size)?;
    let mut exec = recorded(rig, |q| bump(q, &bumps, LEN))?.instantiate()?;
    let update = meter.measure(|| exec.refresh(|q| bump(q, &bumps, 1)))?;
    expect_count(nodes_set(update), bumps.kernels())
}

fn refresh_bodies(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let (bumps, flag, x) = (chains(rig, 0)?, rig.buffer(1)?, rig.buffer(LEN as usize)?);
    let step = |q: &mut Scope<'_>, len| nest(q, &flag, size, bumps.op(&x, len));
    let mut exec = recorded(rig, |q| step(q, LEN))?.instantiate()?;
    let update = meter.measure(|| exec.refresh(|q| step(q, 1)))?;
    expect_count(nodes_set(update), 1)
}

fn update(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let bumps = chains(rig, size)?;
    let mut exec = recorded(rig, |q| bump(q, &bumps, LEN))?.instantiate()?;
    let new = recorded(rig, |q| bump(q, &bumps, 1))?;
    let update = meter.measure(|| exec.update_or_rebuild(new))?;
    expect_count(nodes_set(update), bumps.kernels())
}

fn streams(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let made: Vec<_> = meter.measure(|| (0..size).map(|_| rig.ctx.stream()).collect())?;
    expect_count(made.len(), size)
}

fn busy_streams(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let (mut gated, opened) = (rig.ctx.stream()?, rig.ctx.event()?);
    let gate = Gate::shut(&gated)?;
    gated.enqueue(Op::record(&opened))?;
    let busy = |_| {
        let mut stream = rig.ctx.stream()?;
        stream.enqueue(Op::wait(&opened)).map(|_| stream)
    };
    let made: Vec<_> = meter.measure(|| (0..size).map(busy).collect())?;
    drop(gate);
    made.iter().try_for_each(|it| rig.stream.follow(it))?;
    expect_count(made.len(), size)
}

fn buffers(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let made: Vec<Buffer<u32>> = meter.measure(|| (0..size).map(|_| rig.buffer(64)).collect())?;
    expect_count(made.len(), size)
}

/// A cache with a graph for each key below `size`.
fn full_cache(rig: &Rig, size: usize, op: &Op) -> Result<GraphCache<usize, OpId>> {
    let mut cache = GraphCache::new(&rig.ctx, CacheOptions::new().max_graphs(size))?;
    for key in 0..size {
        cache.precapture(&rig.stream, &key, [1], |q, _| q.enqueue(op.clone()))?;
    }
    Ok(cache)
}

fn cache(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let op = chains(rig, 0)?.op(&rig.buffer(LEN as usize)?, LEN);
    let cache = meter.measure(|| full_cache(rig, size, &op))?;
    expect_count(cache.stats().graphs(), size)
}

/// One call looks at every key, so invalidating them all takes quadratic time. The calls here are as
/// many at both sizes, and find nothing, so that the driver's work on a drop does not hide the search.
fn invalidate(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let op = chains(rig, 0)?.op(&rig.buffer(LEN as usize)?, LEN);
    let mut cache = full_cache(rig, size, &op)?;
    let absent = (size..size + 100).map(|key| Ok(cache.invalidate(&key)));
    expect_count(meter.measure(|| absent.sum())?, 0)
}
