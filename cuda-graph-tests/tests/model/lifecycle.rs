//! Programs that make, use and drop everything in any order agree with the model, and leak nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cuda_graph::{ErrorKind, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::assert_refused;

use crate::loaded::Kernels;
use crate::runner::{FEATURES, Log, run_programs, time_limit};
use crate::step::leaves;
use crate::updates;
use crate::world::World;

fn programs_of_every_call_agree_with_the_model() -> Result<()> {
    let expected = [
        "launches",
        "reads",
        "aborts",
        "locks",
        "busy launches",
        "optimized",
        "recorded in place",
        "mapped memory",
        "host slices",
    ];
    run_programs(
        program,
        &[&expected[..], &FEATURES, &updates::OUTCOMES.concat()].concat(),
    )
}

fn program(kernels: &Kernels, seed: u64, log: &Log) -> Result<()> {
    let mut world = World::new(kernels, seed, log)?;
    world
        .device
        .take_tally(&mut world.model, &mut world.stream)?;
    allocate(&mut world)?;
    allocate(&mut world)?;
    for _ in 0..world.random.rng.usize(8..32) {
        act(&mut world)?;
        world.check_if_stepwise()?;
    }
    for at in 0..world.execs.len() {
        world.launch(at)?;
    }
    // What is dropped here may still be queued.
    log.note("drop all graphs and execs, and check all that is held", &[]);
    let World {
        mut model,
        device,
        stream,
        other_stream,
        graphs,
        execs,
        ..
    } = world;
    drop((graphs, execs));
    for (span, pinned) in &device.pinned {
        model.assert_holds(*span, &pinned.lock()?);
    }
    for (span, buffer) in &device.buffers {
        model.assert_holds(*span, &stream.read(buffer)?);
    }
    stream.synchronize()?;
    other_stream.synchronize()?;
    assert_eq!(
        device.host_sum.load(Ordering::SeqCst),
        model.host_sum,
        "the callbacks' sum"
    );
    drop((stream, other_stream));
    drop(kernels.ctx.buffer_zeroed::<u32>(0)?);
    assert_eq!(
        Arc::strong_count(&device.host_sum),
        1,
        "a callback was never dropped"
    );
    Ok(())
}

fn act(world: &mut World<'_>) -> Result<()> {
    let exec = world.any(world.execs.len());
    match (world.random.rng.u32(..28), exec) {
        (0..3, _) => allocate(world),
        (3, _) => slice(world),
        (4 | 5, _) => enqueue(world),
        (6, _) => abort(world),
        (7, _) => read(world),
        (8, _) => lock(world),
        (9 | 10, _) => world.change_streams(),
        (11..14, _) => drop_something(world),
        (14, _) => clone_graph(world),
        (15, _) => record(world),
        (16, Some(at)) => clone_exec(world, at),
        (17..20, Some(at)) => world.launch(at),
        (20..27, Some(at)) => updates::update(world, at),
        _ => instantiate(world),
    }
}

fn allocate(world: &mut World<'_>) -> Result<()> {
    // With few sizes, an address that is freed too early soon has a new owner.
    let len = world.random.pick(&[16, 16, 64, 300]);
    let (ctx, kind) = (world.device.ctx(), world.random.rng.u32(..32));
    let words = if kind < 4 {
        vec![0; len]
    } else {
        world.random.words(len)
    };
    let span = world.model.allocate(words.clone(), kind >= 24);
    world.log.note(format!("allocate {span:?}"), &[]);
    match kind {
        0 => world.device.buffers.push((span, ctx.buffer_unpooled(len)?)),
        1..4 => world.device.buffers.push((span, ctx.buffer_zeroed(len)?)),
        4..24 => world.device.buffers.push((span, ctx.buffer_from(&words)?)),
        _ => world.device.pinned.push((span, ctx.pinned_from(&words)?)),
    }
    Ok(())
}

fn slice(world: &mut World<'_>) -> Result<()> {
    let pinned = world.random.one_in(4);
    let span = world.random.span(&world.device.held(), pinned);
    world.log.note(format!("slice {span:?}"), &[]);
    let device = &mut world.device;
    match span.pinned {
        true => device.pinned.push((span, device.pinned(span)?)),
        false => device.buffers.push((span, device.buffer(span)?)),
    }
    Ok(())
}

fn enqueue(world: &mut World<'_>) -> Result<()> {
    let mut steps = world.new_steps();
    world.log.note("enqueue", &steps);
    world.model.run(&steps);
    world.device.enqueue(&mut world.stream, &mut steps)
}

fn abort(world: &mut World<'_>) -> Result<()> {
    let (mut steps, mode) = (world.new_steps(), world.random.capture_mode());
    world.log.note(
        format!("capture in {mode:?} mode, drop something, and abort"),
        &steps,
    );
    world.log.count("aborts");
    let handle = world.stream.handle();
    let mut capture = handle.begin_capture(mode)?;
    world.device.enqueue(&mut capture, &mut steps)?;
    drop_something(world)?;
    capture.abort();
    Ok(())
}

fn record(world: &mut World<'_>) -> Result<()> {
    let (steps, captured) = (world.new_steps(), !world.random.one_in(3));
    let graph = world.graph_of(steps, captured)?;
    world
        .log
        .note(format!("-> graph {}", world.graphs.len()), &[]);
    world.graphs.push(graph);
    Ok(())
}

fn instantiate(world: &mut World<'_>) -> Result<()> {
    if world.graphs.is_empty() {
        record(world)?;
    }
    let at = world.random.rng.usize(..world.graphs.len());
    let known = world.graphs.remove(at);
    let options = world
        .random
        .rng
        .bool()
        .then(|| world.random.optimize_options());
    let exec = world.execs.len();
    world.log.note(
        format!("turn graph {at} into exec {exec}, optimized with {options:?}"),
        &[],
    );
    let (about, graph) = (known.with(()), known.value);
    let graph = match options.map(|options| (options, about.in_place)) {
        None => graph,
        Some((options, false)) => {
            world.log.count("optimized");
            graph.optimize_with(options)?
        }
        Some((options, true)) => {
            world.log.count("recorded in place");
            let rejected = graph
                .optimize_with(options)
                .expect_err("work was recorded in place");
            assert_eq!(rejected.error().kind(), ErrorKind::Unsupported);
            rejected.into_inner()
        }
    };
    world.execs.push(about.with(graph.instantiate()?));
    world.launch(exec)
}

fn clone_graph(world: &mut World<'_>) -> Result<()> {
    let Some(at) = world.any(world.graphs.len()) else {
        return record(world);
    };
    world.log.note(format!("clone graph {at}"), &[]);
    let known = &world.graphs[at];
    match known.value.try_clone() {
        outcome if known.in_place => assert_refused(outcome, ErrorKind::Unsupported, &["in place"]),
        outcome => world.graphs.push(known.with(outcome?)),
    }
    Ok(())
}

fn clone_exec(world: &mut World<'_>, at: usize) -> Result<()> {
    world.log.note(format!("clone exec {at}"), &[]);
    let known = &world.execs[at];
    match known.value.try_clone() {
        outcome if known.in_place => assert_refused(outcome, ErrorKind::Unsupported, &["in place"]),
        outcome => world.execs.push(known.with(outcome?)),
    }
    Ok(())
}

fn read(world: &mut World<'_>) -> Result<()> {
    let span = world.random.span(&world.device.held(), false);
    world.log.note(format!("read {span:?}"), &[]);
    world.log.count("reads");
    let found = world.stream.read(&world.device.buffer(span)?)?;
    world.model.assert_holds(span, &found);
    let host_sum = world.device.host_sum.load(Ordering::SeqCst);
    assert_eq!(host_sum, world.model.host_sum, "the callbacks' sum");
    world
        .device
        .recorded
        .is_complete()
        .map(|done| assert!(done, "the event is behind its stream"))
}

/// Checks and rewrites pinned memory, with no wait but the lock's own.
fn lock(world: &mut World<'_>) -> Result<()> {
    let span = world.random.span(&world.device.held(), true);
    if !span.pinned {
        return allocate(world);
    }
    world.log.note(
        format!("lock {span:?}, and launch all execs that use it"),
        &[],
    );
    world.log.count("locks");
    let pinned = world.device.pinned(span)?;
    let mut guard = pinned.lock()?;
    world.model.assert_holds(span, &guard);
    guard.copy_from_slice(&world.random.words(span.len));
    world.model.words(span).copy_from_slice(&guard);
    for exec in &mut world.execs {
        let mut used = leaves(&mut exec.steps)
            .into_iter()
            .flat_map(|leaf| leaf.work.spans());
        if used.any(|used| used.memory == span.memory) {
            assert_refused(
                exec.value.launch(&world.stream),
                ErrorKind::Busy,
                &["locked"],
            );
            world.log.count("busy launches");
        }
    }
    Ok(())
}

fn drop_something(world: &mut World<'_>) -> Result<()> {
    let (graph, exec) = (world.any(world.graphs.len()), world.any(world.execs.len()));
    let (ctx, log) = (world.device.ctx(), world.log);
    match (world.random.rng.u32(..8), graph, exec) {
        (0, Some(at), _) => {
            log.note(format!("drop graph {at}"), &[]);
            world.graphs.remove(at);
        }
        (1, _, Some(at)) => {
            log.note(format!("drop exec {at}"), &[]);
            world.execs.remove(at);
        }
        (2, _, Some(at)) => {
            log.note(format!("dispose of exec {at}"), &[]);
            world.execs.remove(at).value.dispose()?;
        }
        (3, ..) => {
            log.note("replace the other stream", &[]);
            world.other_stream = ctx.stream()?;
        }
        (4, ..) => {
            log.note("replace the events", &[]);
            (world.device.recorded, world.device.awaited) = (ctx.event()?, ctx.event()?);
        }
        _ => world.drop_memory(),
    }
    Ok(())
}

cases![programs_of_every_call_agree_with_the_model: Timeout(time_limit())];
