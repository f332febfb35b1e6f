//! Execs, lazy and not, shared among threads and streams.

use std::sync::Barrier;
use std::thread;

use cuda_graph::{Context, Enqueue, ErrorKind, Graph, LazyExec, Op, Result, Stream};
use cuda_graph_tests::fixture::{Gate, assert_refused, capture, setup};
use cuda_graph_tests::{cases, host_driver};

use crate::common::{LONG, chain, elsewhere, exec_of};

const THREADS: usize = 8;

/// Runs `body` on all threads at once, each with a stream that is waited for afterwards.
fn race<R: Send>(ctx: &Context, body: impl Fn(&Stream) -> R + Sync) -> [R; THREADS] {
    let (start, streams) = (
        Barrier::new(THREADS),
        [(); THREADS].map(|()| ctx.stream().unwrap()),
    );
    let run = |stream| {
        start.wait();
        let outcome = body(stream);
        stream.synchronize().unwrap();
        outcome
    };
    thread::scope(|scope| {
        let threads = streams
            .each_ref()
            .map(|stream| scope.spawn(move || run(stream)));
        threads.map(|thread| thread.join().unwrap())
    })
}

fn one_exec_never_overlaps_itself_across_threads_and_streams() -> Result<()> {
    let (ctx, shared, basic) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let exec = exec_of(&ctx, [basic.slow_add(&x, 1, 20)])?;
    let launches =
        |own: &Stream| (0..25).try_for_each(|_| exec.launch(own).and(exec.launch(&shared)));
    race(&ctx, launches).into_iter().collect::<Result<()>>()?;
    assert_eq!(shared.read(&x)?, [50 * THREADS as u32]);
    Ok(())
}

fn each_state_may_be_reached_on_another_thread() -> Result<()> {
    let (ctx, mut stream, basic) = elsewhere(setup)?;
    let x = elsewhere(|| ctx.buffer_from(&[1]))?;
    let graph = elsewhere(|| capture(&mut stream, |q| q.enqueue(basic.add(&x, 1))))?;
    let exec = elsewhere(|| graph.instantiate())?;
    elsewhere(|| exec.launch(&stream))?;
    elsewhere(|| drop((exec, basic, ctx)));
    assert_eq!(elsewhere(|| stream.read(&x))?, [2]);
    Ok(())
}

fn an_exec_is_ready_unless_a_launch_is_queued() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let exec = exec_of(&ctx, [basic.add(&x, 1)])?;
    assert!(exec.is_ready()?);
    exec.launch(&stream)?;
    stream.synchronize()?;
    assert!(exec.is_ready()?);

    let gate = Gate::shut(&stream)?;
    exec.launch(&stream)?;
    assert!(!exec.is_ready()? && !elsewhere(|| exec.is_ready())?);
    drop(gate);
    while !exec.is_ready()? {
        thread::yield_now();
    }
    assert_eq!(ctx.stream()?.read(&x)?, [2]);
    Ok(())
}

fn a_second_exec_is_independent_of_the_first() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (other, x, y) = (ctx.stream()?, ctx.buffer_zeroed(1)?, ctx.buffer_zeroed(1)?);
    let mut graph = Graph::new(&ctx);
    let id = graph.add(basic.slow_add(&x, 1, LONG), &[])?;
    let first = graph.instantiate()?;
    let mut second = first.try_clone()?;
    assert_ne!(second.as_raw()?, first.as_raw()?);
    second.launch(&stream)?;
    second.set(id, basic.add(&y, 10))?;
    first.launch(&stream)?;
    drop(first);
    second.launch(&other)?;
    assert_eq!((stream.read(&x)?[0], other.read(&y)?[0]), (2, 10));
    Ok(())
}

fn a_second_exec_runs_while_the_first_is_held_up() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (other, x) = (ctx.stream()?, ctx.buffer_zeroed(1)?);
    let first = exec_of(&ctx, [basic.add(&x, 1)])?;
    let second = first.try_clone()?;
    let gate = Gate::shut(&stream)?;
    first.launch(&stream)?;
    second.launch(&other)?;
    assert_eq!(other.read(&x)?, [1]);
    drop(gate);
    assert_eq!(stream.read(&x)?, [2]);
    Ok(())
}

fn racing_first_launches_share_one_instantiation() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let lazy = LazyExec::new(chain(&ctx, [basic.slow_add(&x, 1, 100)])?);
    assert!(!lazy.is_instantiated());
    let handles = race(&ctx, |own| {
        lazy.launch(own).unwrap();
        lazy.exec().unwrap().as_raw().unwrap().addr()
    });
    assert!(lazy.is_instantiated());
    assert_eq!(handles, [handles[0]; THREADS]);
    assert_eq!(stream.read(&x)?, [THREADS as u32]);
    Ok(())
}

fn the_driver_instantiates_a_lazy_exec_exactly_once() -> Result<()> {
    let ctx = Context::new(0)?;
    for _ in 0..20 {
        let lazy = LazyExec::new(chain(&ctx, [Op::empty()])?);
        let calls = race(&ctx, |own| {
            lazy.launch(own).unwrap();
            let names = [
                "cuGraphInstantiateWithFlags",
                "cuGraphInstantiateWithParams",
            ];
            names.map(|name| host_driver::call_count(Some(name)))
        });
        assert_eq!(calls.as_flattened().iter().sum::<u64>(), 1);
    }
    Ok(())
}

fn a_failed_lazy_instantiation_is_reported_to_every_launch() -> Result<()> {
    let ctx = Context::new(0)?;
    let lazy = LazyExec::new(Graph::new(&ctx));
    for outcome in race(&ctx, |own| [lazy.launch(own), lazy.launch(own)]).concat() {
        assert_refused(
            outcome,
            ErrorKind::InvalidGraph,
            &["instantiate", "no operations"],
        );
    }
    assert!(!lazy.is_instantiated());
    Ok(())
}

fn a_capture_that_races_with_launches_records_none_of_them() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (handle, x) = (stream.handle(), ctx.buffer_zeroed(1)?);
    let exec = exec_of(&ctx, [basic.add(&x, 1)])?;
    let accepted = thread::scope(|scope| -> Result<usize> {
        let intruder = scope.spawn(|| {
            let attempts = (0..300).flat_map(|_| {
                [
                    exec.launch(&handle),
                    (&handle).enqueue(basic.add(&x, 1)).map(drop),
                ]
            });
            let refusals: Vec<_> = attempts.filter_map(Result::err).collect();
            assert!(
                refusals.iter().all(|it| it.kind() == ErrorKind::Capturing),
                "{refusals:?}"
            );
            600 - refusals.len()
        });
        while !intruder.is_finished() {
            let graph = capture(&mut stream, |q| q.enqueue(Op::empty()))?;
            assert_eq!(graph.validate().op_count(), 1);
        }
        Ok(intruder.join().unwrap())
    })?;
    assert_eq!(stream.read(&x)?, [accepted as u32]);
    Ok(())
}

fn a_watched_exec_is_ready_while_later_work_is_held_up() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (x, behind) = (ctx.buffer_zeroed(1)?, ctx.event()?);
    let exec = exec_of(&ctx, [basic.add(&x, 1)])?;
    assert!(exec.is_ready()?);
    exec.launch(&stream)?;
    stream.enqueue(Op::record(&behind))?;
    let _gate = Gate::shut(&stream)?;
    behind.synchronize()?;
    assert!(exec.is_ready()?);
    Ok(())
}

cases![
    one_exec_never_overlaps_itself_across_threads_and_streams,
    each_state_may_be_reached_on_another_thread,
    an_exec_is_ready_unless_a_launch_is_queued,
    a_second_exec_is_independent_of_the_first,
    // A GPU may put two streams on one hardware queue.
    a_second_exec_runs_while_the_first_is_held_up: HostDriver,
    racing_first_launches_share_one_instantiation,
    the_driver_instantiates_a_lazy_exec_exactly_once: HostDriver,
    a_failed_lazy_instantiation_is_reported_to_every_launch,
    a_capture_that_races_with_launches_records_none_of_them,
    a_watched_exec_is_ready_while_later_work_is_held_up,
];
