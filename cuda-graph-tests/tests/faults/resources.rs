//! Contexts, memory, modules, streams and eager work.

use std::time::Duration;

use cuda_graph::{Buffer, Context, Enqueue, InOut, Kernel, Launch, Op, Result, Stream};
use cuda_graph_tests::cases;

use crate::pieces::{self, Piece};
use crate::sweep::{sweep, sweep_each};
use crate::trial::Trial;

fn a_context_opens_and_closes_with_work_queued() {
    sweep(|t| {
        t.arm();
        assert_eq!(t.attempt(Context::device_count)?, 2);
        let ctx = t.attempt(|| Context::new(1))?;
        assert_eq!(t.attempt(|| Context::new(1))?, ctx);
        // SAFETY: the owner keeps the context alive.
        let adopt = || unsafe { Context::from_raw(ctx.as_raw(), ctx.clone()) };
        assert_eq!(t.attempt(adopt)?, ctx);
        assert_eq!(t.attempt(|| ctx.free_memory())?, ctx.total_memory());
        assert_eq!(t.attempt(|| ctx.graph_memory())?.used(), 0);
        assert_eq!(t.attempt(|| ctx.slot(|| ctx.priorities()))?.end(), &0);
        let mut stream = t.attempt(|| ctx.stream())?;
        let _module = t.attempt(|| ctx.load_module(kernels::CONDITIONAL))?;
        let pinned = t.attempt(|| ctx.pinned_zeroed::<u32>(1))?;
        let plain = t.attempt(|| ctx.buffer_unpooled(1))?;
        t.attempt(|| stream.enqueue(Op::copy(&plain, &pinned)))?;
        t.attempt(|| stream.enqueue(Op::copy(&ctx.buffer_from(&[1])?, &pinned)))?;
        Ok(())
    });
}

fn buffers_of_each_kind_hold_their_contents() {
    sweep(|t| {
        t.arm();
        let read = |buffer: Buffer<u32>| t.attempt(|| t.stream.read(&buffer));
        // The second round meets the memory of the first.
        for _ in 0..2 {
            assert_eq!(read(t.attempt(|| t.ctx.buffer_from(&[1, 2]))?)?, [1, 2]);
            assert_eq!(read(t.attempt(|| t.ctx.buffer_zeroed(2))?)?, [0, 0]);
            assert_eq!(read(t.attempt(|| t.ctx.buffer_unpooled(2))?)?, [0, 0]);
        }
        // SAFETY: the owner keeps the word alive.
        let adopt =
            || unsafe { Buffer::from_raw(&t.ctx, t.scratch.as_raw(), 1, t.scratch.clone()) };
        assert_eq!(read(t.attempt(adopt)?)?, [0]);
        t.attempt(|| t.ctx.trim_memory())
    });
}

fn a_pinned_lock_still_waits_for_the_device() {
    sweep(|t| {
        t.arm();
        let pinned = t.attempt(|| t.ctx.pinned_from(&[1, 2, 3, 4]))?;
        run(t, Op::copy(&pinned, &t.scratch))?;
        t.attempt(|| pinned.lock())?.fill(0);
        let exec = t.attempt(|| t.capture(|q| q.enqueue(Op::copy(&t.scratch, &pinned))))?;
        t.launch(&t.consume(exec, |graph| graph.instantiate())?, 0)?;
        assert_eq!(*t.attempt(|| pinned.lock())?, [1, 2, 3, 4]);
        assert_eq!(*t.attempt(|| pinned.try_lock())?, [1, 2, 3, 4]);
        drop(pinned);
        t.attempt(|| t.ctx.trim_memory())
    });
}

fn modules_load_run_and_unload() {
    type Add = (InOut<u32>, u32, u32);
    sweep(|t| {
        t.arm();
        let module = t.attempt(|| t.ctx.load_module(kernels::BASIC))?;
        let ours = t.attempt(|| module.kernel::<Add>("add_u32"))?;
        // SAFETY: the owner keeps the function alive.
        let adopted = t.attempt(|| unsafe {
            Kernel::<Add>::from_raw(&t.ctx, ours.as_raw(), None, ours.clone())
        })?;
        drop(module);
        for kernel in [ours, adopted] {
            // SAFETY: the kernel updates the one word.
            let op = unsafe { kernel.call(Launch::linear(1), (&t.total, 3, 1)) };
            t.adds(3, || (&t.stream).enqueue(op.clone()))?;
        }
        t.attempt(|| t.stream.synchronize())
    });
}

fn streams_of_each_kind_hand_work_over_by_events() {
    sweep(|t| {
        let owner = t.ctx.stream()?.handle();
        t.arm();
        let urgent = t.attempt(|| t.ctx.stream_with_priority(-1))?;
        assert_eq!(t.attempt(|| urgent.priority())?, -1);
        let per_thread = t.attempt(|| t.ctx.per_thread_stream())?;
        // SAFETY: the owner keeps the stream alive.
        let adopted =
            t.attempt(|| unsafe { Stream::from_raw(&t.ctx, owner.as_raw(), owner.clone()) })?;
        let (start, end) = (
            t.attempt(|| t.ctx.timing_event())?,
            t.attempt(|| t.ctx.timing_event())?,
        );
        run(t, Op::record(&start))?;
        run(t, Op::record(&end))?;
        for mut stream in [&*urgent, &*per_thread, &*adopted] {
            t.attempt(|| stream.enqueue(Op::wait(&end)))?;
            t.attempt(|| stream.enqueue(t.basic.add(&t.scratch, 1)))?;
            t.attempt(|| stream.enqueue(Op::record(&end)))?;
        }
        t.attempt(|| end.synchronize())?;
        assert!(t.attempt(|| end.is_complete())? && t.attempt(|| urgent.is_idle())?);
        assert!(t.attempt(|| end.elapsed_since(&start))? > Duration::ZERO);
        assert_eq!(t.attempt(|| t.stream.read(&t.scratch))?, [3; 4]);
        Ok(())
    });
}

fn eager_work_of_each_kind_runs_once_or_not_at_all() {
    sweep_each(&pieces::all_but(Piece::OwnCondition), |t, piece| {
        t.arm();
        t.adds(2, || piece.enqueue(t, &mut &t.stream, 2))
    });
}

fn a_long_queue_is_released_on_the_way() {
    sweep(|t| {
        // Each 256th submission looks for finished work.
        (0..510).try_for_each(|_| t.adds(1, || (&t.stream).enqueue(t.add(1))).map(drop))?;
        t.arm();
        (0..4).try_for_each(|_| t.adds(1, || Piece::Copy.enqueue(t, &mut &t.stream, 1)))
    });
}

fn run(t: &Trial, op: Op) -> Result<()> {
    t.attempt(|| (&t.stream).enqueue(op.clone())).map(drop)
}

cases![
    a_context_opens_and_closes_with_work_queued: HostDriver,
    buffers_of_each_kind_hold_their_contents: HostDriver,
    a_pinned_lock_still_waits_for_the_device: HostDriver,
    modules_load_run_and_unload: HostDriver,
    streams_of_each_kind_hand_work_over_by_events: HostDriver,
    eager_work_of_each_kind_runs_once_or_not_at_all: HostDriver,
    a_long_queue_is_released_on_the_way: HostDriver,
];
