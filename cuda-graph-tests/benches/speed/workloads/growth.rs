//! Each operation that takes a count, at a usual size and at ten times that.

use std::time::{Duration, Instant};

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{
    Buffer, CaptureMode, Condition, Enqueue, EnqueueExt, Graph, Op, OpId, OpKind, Result, Rows,
    Scope, Update,
};

use crate::results::{Results, Target::AtMost};
use crate::rig::Rig;
use crate::steps::Step;
use crate::steps::bumps::{Bumps, LEN};
use crate::{Outcome, heap};

/// Sets up for a size, and passes just the work in question to the meter.
type Work = fn(&Rig, usize, &mut Meter) -> Outcome;

/// Each with its usual size. A table that doubles is 8 or 16 times as large at ten times the size,
/// however linear the work is. These sizes lie where it is 8.
const ALL: &[(&str, usize, Work)] = &[
    ("capture ops", 700, capture),
    ("`add` ops", 700, add),
    ("`record` conditions", 700, conditions),
    ("record and await events", 700, events),
    ("two forks' branches", 350, forks),
    ("`switch` cases", 80, cases),
    ("nest children", 20, children),
    ("nest bodies", 20, bodies),
    ("`optimize` ops", 700, optimize),
    ("`optimize` two forks' branches", 350, optimize_forks),
    ("`optimize` rows of 2-D copies", 32_768, columns),
    ("list and print ops", 700, inspect),
    ("`set` kernels", 700, set_kernels),
    ("`set` pinned copies", 500, set_pinned),
    ("`set_enabled` kernels", 700, disable),
    ("`refresh` ops", 700, refresh),
    ("`refresh` nested bodies", 20, refresh_bodies),
    ("`update` ops", 700, update),
    ("make streams", 80, streams),
    ("make buffers", 700, buffers),
    ("cache graphs", 80, cache),
];

/// The least time and memory of the runs so far.
struct Meter {
    /// Counting slows the allocator, so a run measures one or the other.
    counts_bytes: bool,
    time: Duration,
    bytes: isize,
}

impl Meter {
    fn measure<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.counts_bytes {
            let (outcome, usage) = heap::watch(work);
            self.bytes = self.bytes.min(usage.peak);
            return outcome;
        }
        let start = Instant::now();
        let outcome = work();
        self.time = self.time.min(start.elapsed());
        outcome
    }
}

pub fn growth(rig: &Rig, results: &mut Results) -> Outcome {
    /// A peak below this is a passing allocation or two, whose ratio means nothing.
    const FEW_BYTES: isize = 4096;
    for &(name, usual, work) in ALL {
        let usual = rig.size(usual, 4);
        let mut meters = [usual, 10 * usual].map(|size| {
            let (time, bytes) = (Duration::MAX, isize::MAX);
            (
                size,
                Meter {
                    counts_bytes: false,
                    time,
                    bytes,
                },
            )
        });
        // The sizes take turns, so that drift is the same for both. The last round counts bytes.
        for round in (0..=rig.size(5, 1)).rev() {
            for (size, meter) in &mut meters {
                meter.counts_bytes = round == 0;
                work(rig, *size, meter).map_err(|error| format!("{name}: {error}"))?;
                // Or the next run would be the one to free what this has dropped.
                rig.stream.synchronize()?;
            }
        }
        if rig.is_timing() {
            let [(_, small), (_, large)] = meters;
            let time = large.time.div_duration_f64(small.time);
            let bytes = large.bytes as f64 / small.bytes.max(FEW_BYTES) as f64;
            let micros = results.micros(small.time.as_secs_f64() * 1e6);
            let quantity = format!("{name}: time, against {micros} µs for {usual}");
            results.judge("growth", &quantity, time, AtMost(15.0));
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

/// `size` kernels, in four chains.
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
    expect_count(graph.nodes().len(), size)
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
    expect_count(graph.edges().len(), size - 1)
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
    expect_count(graph.nodes().len(), size)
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
    expect_count(meter.measure(views)?.0.len(), size)
}

fn set_kernels(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let (bumps, mut graph) = (chains(rig, size)?, Graph::new(&rig.ctx));
    let ids = graph.record(&[], |q| bump(q, &bumps, LEN))?;
    let (mut exec, other) = (graph.instantiate()?, rig.buffer(LEN as usize)?);
    let set = |&id: &OpId| exec.set(id, bumps.op(&other, LEN)).map(nodes_set);
    expect_count(meter.measure(|| ids.iter().map(set).sum())?, size)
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
    expect_count(meter.measure(|| ids.iter().map(disable).sum())?, size)
}

fn refresh(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let bumps = chains(rig, size)?;
    let mut exec = recorded(rig, |q| bump(q, &bumps, LEN))?.instantiate()?;
    let update = meter.measure(|| exec.refresh(|q| bump(q, &bumps, 1)))?;
    expect_count(nodes_set(update), size)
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
    expect_count(nodes_set(update), size)
}

fn streams(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let made: Vec<_> = meter.measure(|| (0..size).map(|_| rig.ctx.stream()).collect())?;
    expect_count(made.len(), size)
}

fn buffers(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let made: Vec<Buffer<u32>> = meter.measure(|| (0..size).map(|_| rig.buffer(64)).collect())?;
    expect_count(made.len(), size)
}

fn cache(rig: &Rig, size: usize, meter: &mut Meter) -> Outcome {
    let (bumps, x) = (chains(rig, 0)?, rig.buffer(LEN as usize)?);
    let mut cache = GraphCache::new(&rig.ctx, CacheOptions::new().max_graphs(size))?;
    meter.measure(|| {
        (0..size).try_for_each(|key| {
            cache.precapture(&rig.stream, &key, [1], |q, _| q.enqueue(bumps.op(&x, LEN)))
        })
    })?;
    rig.stream.synchronize()?;
    expect_count(cache.stats().graphs(), size)
}
