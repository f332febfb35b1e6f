//! Work that is never waited for leaves host and device memory level.

use std::fs;

use cuda_graph::{Context, Enqueue, Graph, Op, Result, Update};
use cuda_graph_tests::fixture::setup;
use cuda_graph_tests::{Need, Needs, cases, host_driver};

use crate::counting::usage;

const MILLION: u32 = 1_000_000;
const MIB: isize = 1 << 20;

/// What is measured, and how far it may rise. Queues fill and drain, so the level is not exact.
const GAUGES: [(&str, isize); 3] = [
    ("heap", 2 * MIB),
    ("resident", 16 * MIB),
    ("device", 64 * MIB),
];

/// The bytes of this thread's heap, of resident memory and of device memory.
pub fn read_gauges(ctx: &Context) -> Result<[isize; 3]> {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let resident_kib: isize = resident
        .unwrap()
        .trim_end_matches("kB")
        .trim()
        .parse()
        .unwrap();
    let device = match host_driver::is_present() {
        true => host_driver::live_bytes() as usize,
        false => ctx.total_memory() - ctx.free_memory()?,
    };
    Ok([usage().bytes, resident_kib << 10, device as isize])
}

/// Calls `step` with each number below `steps`, and compares memory after each tenth of them with
/// that after the first.
fn assert_level(ctx: &Context, steps: u32, mut step: impl FnMut(u32) -> Result<()>) -> Result<()> {
    let (mut warm, mut rise) = (None, [0; 3]);
    for tenth in 0..10 {
        (tenth * steps / 10..(tenth + 1) * steps / 10).try_for_each(&mut step)?;
        let now = read_gauges(ctx)?;
        let warm = warm.get_or_insert(now);
        rise = [0, 1, 2].map(|gauge| rise[gauge].max(now[gauge] - warm[gauge]));
    }
    for ((name, allowed), rise) in GAUGES.into_iter().zip(rise) {
        print!("({name} +{} KiB) ", rise >> 10);
        assert!(rise <= allowed, "{name} memory rose by {rise} bytes");
    }
    Ok(())
}

fn memory_stays_level_over_a_million_launches() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (x, mut graph) = (ctx.buffer_zeroed(1)?, Graph::new(&ctx));
    graph.add(basic.add(&x, 1), &[])?;
    let exec = graph.instantiate()?;
    exec.launch(&stream)?;
    assert_level(&ctx, MILLION, |_| {
        let before = usage().allocations;
        exec.launch(&stream)?;
        assert_eq!(usage().allocations, before);
        Ok(())
    })?;
    assert_eq!(stream.read(&x)?, [MILLION + 1]);
    Ok(())
}

fn memory_stays_level_over_launches_that_write_pinned_memory() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (x, host, mut graph) = (
        ctx.buffer_zeroed(1)?,
        ctx.pinned_zeroed(1)?,
        Graph::new(&ctx),
    );
    let add = graph.add(basic.add(&x, 1), &[])?;
    graph.add(Op::copy(&x, &host), &[add])?;
    let exec = graph.instantiate()?;
    assert_level(&ctx, MILLION / 10, |_| exec.launch(&stream))?;
    assert_eq!(*host.lock()?, [MILLION / 10]);
    Ok(())
}

fn memory_stays_level_over_eager_ops() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    assert_level(&ctx, MILLION / 5, |_| {
        stream.enqueue(basic.add(&x, 1)).map(drop)
    })?;
    assert_eq!(stream.read(&x)?, [MILLION / 5]);
    Ok(())
}

fn memory_stays_level_over_a_million_updates() -> Result<()> {
    // Launches come often at first, and stop half way: nothing then follows the updates.
    let launches_after = |step: u32| step < MILLION / 2 && step.is_multiple_of(100);
    let (ctx, stream, basic) = setup()?;
    let (x, mut graph) = (ctx.buffer_zeroed(1)?, Graph::new(&ctx));
    let id = graph.add(basic.add(&x, u32::MAX), &[])?;
    let mut exec = graph.instantiate()?;
    assert_level(&ctx, MILLION, |step| {
        let update = match step % 8 {
            0 => exec.refresh(|q| q.enqueue(basic.add(&x, step)).map(drop))?,
            _ => exec.set(id, basic.add(&x, step))?,
        };
        assert!(
            matches!(update, Update::Updated { nodes: 1, .. }),
            "{update}"
        );
        if launches_after(step) {
            exec.launch(&stream)?;
        }
        Ok(())
    })?;
    exec.launch(&stream)?;
    let launched: u32 = (0..MILLION).filter(|&step| launches_after(step)).sum();
    assert_eq!(stream.read(&x)?, [launched + MILLION - 1]);
    Ok(())
}

fn memory_stays_level_over_updates_that_each_bring_a_new_buffer() -> Result<()> {
    // Keeping every buffer would take 400 MiB.
    const STEPS: u32 = 50_000;
    let (ctx, stream, basic) = setup()?;
    let (total, mut graph) = (ctx.buffer_zeroed(1)?, Graph::new(&ctx));
    let id = graph.add(basic.add(&total, 0), &[])?;
    let mut exec = graph.instantiate()?;
    assert_level(&ctx, STEPS, |step| {
        exec.set(
            id,
            basic.sum(&total, &total, &ctx.buffer_from(&[step; 2048])?),
        )?;
        exec.launch(&stream)
    })?;
    assert_eq!(stream.read(&total)?, [(0..STEPS).sum::<u32>()]);
    Ok(())
}

/// A sanitizer would take hours, and its own memory grows.
fn long() -> Needs {
    Need::NotUnderSanitizer + Need::Timeout(600)
}

cases![
    memory_stays_level_over_a_million_launches: long(),
    memory_stays_level_over_launches_that_write_pinned_memory: long(),
    memory_stays_level_over_eager_ops: long(),
    memory_stays_level_over_a_million_updates: long(),
    memory_stays_level_over_updates_that_each_bring_a_new_buffer: long(),
];
