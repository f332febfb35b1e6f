//! The bound on finished work that is held, whatever the mix of streams and threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use cuda_graph::{Context, Enqueue, Op, Result, StreamHandle};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Gate, setup, without_leaks};

use crate::common::{Watch, exec_of};

/// The submissions between two looks, and the most that a look leaves held on one stream.
const INTERVAL: usize = 256;

/// Serves requests that each have a stream with a workspace in its slot.
fn assert_one_workspace_lives(ctx: &Context) -> Result<()> {
    let token = Arc::new(());
    for request in 0..200 {
        let mut stream = ctx.stream()?;
        let make = || Ok((ctx.buffer_zeroed::<u32>(8 << 20)?, Arc::clone(&token)));
        let first = stream.slot(make)?.0.slice(..1)?;
        assert_eq!(Arc::strong_count(&token) - 1, 1, "at request {request}");
        stream.enqueue(Op::fill(&first, request))?;
        assert_eq!(stream.read(&first)?, [request]);
    }
    Ok(())
}

fn workspaces_go_while_another_stream_is_never_waited_for() -> Result<()> {
    let (ctx, unwaited, basic) = setup()?;
    let exec = exec_of(&ctx, [basic.add(&ctx.buffer_zeroed(1)?, 1)])?;
    exec.launch(&unwaited)?;
    assert_one_workspace_lives(&ctx)
}

fn workspaces_go_while_another_stream_is_busy() -> Result<()> {
    let (ctx, busy, _) = setup()?;
    let _gate = Gate::shut(&busy)?;
    assert_one_workspace_lives(&ctx)
}

/// Asserts that a buffer which a loader has finished with is gone after `steps` calls of `step`.
fn assert_comes_back(steps: usize, step: impl Fn(&StreamHandle) -> Result<()>) -> Result<()> {
    let (ctx, mut loader, basic) = setup()?;
    let (other, loaded, (weights, watch)) = (ctx.stream()?, ctx.event()?, Watch::new(&ctx, &[0])?);
    loader.enqueue(basic.add(&weights, 1))?;
    loader.enqueue(Op::record(&loaded))?;
    drop(weights);
    loaded.synchronize()?;
    (0..steps).try_for_each(|_| step(&other))?;
    assert!(!watch.is_alive());
    Ok(())
}

fn a_loaders_buffer_comes_back_in_a_loop_of_launches_and_waits() -> Result<()> {
    let ctx = Context::new(0)?;
    let exec = exec_of(&ctx, [Op::fill(&ctx.buffer_zeroed(1)?, 1u32)])?;
    assert_comes_back(2, |stream| {
        exec.launch(stream)?;
        stream.synchronize()
    })
}

fn a_loaders_buffer_comes_back_when_every_other_launch_is_refused() -> Result<()> {
    let ctx = Context::new(0)?;
    let (x, host) = (ctx.buffer_zeroed(1)?, ctx.pinned_zeroed::<u32>(1)?);
    let plain = exec_of(&ctx, [Op::fill(&x, 1)])?;
    let (refused, _guard) = (exec_of(&ctx, [Op::copy(&x, &host)])?, host.lock()?);
    assert_comes_back(INTERVAL, |stream| {
        plain.launch(stream)?;
        assert!(refused.launch(stream).is_err());
        Ok(())
    })
}

#[derive(Default)]
struct Counts {
    ran: AtomicUsize,
    dropped: AtomicUsize,
}

struct Counted(Arc<Counts>);

impl Counted {
    fn op(self) -> Op {
        Op::host(move || self.run())
    }

    fn run(&self) {
        self.0.ran.fetch_add(1, SeqCst);
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dropped.fetch_add(1, SeqCst);
    }
}

/// Host ops are far slower to run than to enqueue, so the driver's queue stays full.
fn assert_a_full_queue_keeps_the_bound(threads: usize) -> Result<()> {
    // One look has then ended for certain, even if another thread takes them.
    const ROUND: usize = 2 * INTERVAL + 1;
    // Another thread may be in the middle of dropping a batch.
    const MOST_HELD: usize = INTERVAL + 40;
    let (rounds, counts) = (24 / threads, Arc::new(Counts::default()));
    let stream = Context::new(0)?.stream()?;
    let feed = || -> Result<()> {
        for _ in 0..rounds {
            let finished = counts.ran.load(SeqCst);
            for _ in 0..ROUND {
                (&stream).enqueue(Counted(Arc::clone(&counts)).op())?;
            }
            let held = finished.saturating_sub(counts.dropped.load(SeqCst));
            assert!(held <= MOST_HELD, "{held} finished ops are still held");
        }
        Ok(())
    };
    thread::scope(|scope| {
        let feeders: Vec<_> = (0..threads).map(|_| scope.spawn(feed)).collect();
        feeders.into_iter().try_for_each(|it| it.join().unwrap())
    })?;
    stream.synchronize()?;
    assert_eq!(counts.ran.load(SeqCst), 24 * ROUND);
    assert_eq!(counts.dropped.load(SeqCst), 24 * ROUND);
    Ok(())
}

fn a_queue_that_one_thread_keeps_full_holds_few_finished_ops() -> Result<()> {
    assert_a_full_queue_keeps_the_bound(1)
}

fn a_queue_that_two_threads_keep_full_holds_few_finished_ops() -> Result<()> {
    assert_a_full_queue_keeps_the_bound(2)
}

/// The cycle that `docs/safety.md` names, and both ways out of it.
fn a_callback_that_holds_the_context_goes_at_the_next_wait_on_it() -> Result<()> {
    for drop_all_first in [false, true] {
        without_leaks(|| {
            let (ctx, token) = (Context::new(0)?, Arc::new(()));
            let (mut stream, ran) = (ctx.stream()?, ctx.event()?);
            let held = (ctx.clone(), Arc::clone(&token));
            stream.enqueue(Op::host(move || {
                assert_eq!(held.0.ordinal(), 0, "{held:?}")
            }))?;
            stream.enqueue(Op::record(&ran))?;
            if drop_all_first {
                drop((stream, ctx));
                ran.synchronize()?;
                Context::new(0)?.stream()?.synchronize()?;
            } else {
                stream.synchronize()?;
            }
            assert_eq!(Arc::strong_count(&token), 1);
            Ok(())
        })?;
    }
    Ok(())
}

cases![
    workspaces_go_while_another_stream_is_never_waited_for,
    // A GPU may put two streams on one hardware queue.
    workspaces_go_while_another_stream_is_busy: HostDriver,
    a_loaders_buffer_comes_back_in_a_loop_of_launches_and_waits,
    a_loaders_buffer_comes_back_when_every_other_launch_is_refused,
    a_queue_that_one_thread_keeps_full_holds_few_finished_ops: NotUnderSanitizer,
    a_queue_that_two_threads_keep_full_holds_few_finished_ops: NotUnderSanitizer,
    a_callback_that_holds_the_context_goes_at_the_next_wait_on_it,
];
