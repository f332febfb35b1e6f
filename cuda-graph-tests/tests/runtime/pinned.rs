//! Pinned memory's guard keeps the host and the device apart.

use std::mem;

use cuda_graph::{Buffer, Context, Enqueue, ErrorKind::Busy, Graph, Op, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Gate, assert_refused, capture, setup};

use crate::common::{LONG, chain, elsewhere, exec_of, unwind};

fn each_step_sees_its_own_input() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (input, delay) = (ctx.pinned_zeroed(1)?, ctx.buffer_zeroed(1)?);
    let (staged, digits) = (ctx.buffer_zeroed(1)?, ctx.buffer_zeroed(1)?);
    let step = [
        basic.slow_add(&delay, 1, LONG),
        Op::copy(&input, &staged),
        basic.mul(&digits, 10),
        basic.sum(&digits, &digits, &staged),
    ];
    let exec = exec_of(&ctx, step.clone())?;
    for digit in 1..=3 {
        input.lock()?[0] = digit;
        step.iter()
            .try_for_each(|op| stream.enqueue(op.clone()).map(drop))?;
    }
    for digit in 4..=6 {
        input.lock()?[0] = digit;
        exec.launch(&stream)?;
    }
    assert_eq!(stream.read(&digits)?, [123_456]);
    Ok(())
}

fn the_guard_waits_for_writes_on_every_stream() -> Result<()> {
    let (ctx, mut first, basic) = setup()?;
    let (second, host) = (ctx.stream()?, ctx.pinned_zeroed(2)?);
    let (x, y) = (ctx.buffer_zeroed(1)?, ctx.buffer_zeroed(1)?);
    first.enqueue(basic.slow_add(&x, 1, 2 * LONG))?;
    first.enqueue(Op::copy(&x, &host.slice(..1)?))?;
    exec_of(
        &ctx,
        [basic.slow_add(&y, 2, LONG), Op::copy(&y, &host.slice(1..)?)],
    )?
    .launch(&second)?;
    drop((first, second));
    assert_eq!(
        elsewhere(|| host.lock().map(|guard| guard.to_vec()))?,
        [1, 2]
    );
    Ok(())
}

fn work_on_locked_memory_is_refused_in_both_directions() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (host, x) = (
        ctx.pinned_from(&[1, 2])?.label("io"),
        ctx.buffer_from(&[7])?,
    );
    let part = host.slice(1..)?;
    let mut guard = host.lock()?;
    for copy in [Op::copy(&part, &x), Op::copy(&x, &part)] {
        let graph = chain(&ctx, [basic.add(&x, 1), copy.clone()])?;
        let child = Op::child(&graph);
        let execs = [
            exec_of(&ctx, [child.clone()])?,
            graph.optimize()?.instantiate()?,
        ];
        let words = ["\"io\"", "PinnedGuard"];
        for op in [copy, child] {
            assert_refused(stream.enqueue(op), Busy, &words);
        }
        for exec in &execs {
            assert_refused(exec.launch(&stream), Busy, &words);
            assert_refused(
                elsewhere(|| exec.try_clone()?.launch(&stream)),
                Busy,
                &words,
            );
        }
    }
    assert_eq!((stream.read(&x)?[0], guard[1]), (7, 2));
    guard[1] = 3;
    drop(guard);
    stream.enqueue(Op::copy(&part, &x))?;
    assert_eq!(stream.read(&x)?, [3]);
    Ok(())
}

fn locked_memory_can_be_recorded_and_is_read_at_each_launch() -> Result<()> {
    let ctx = Context::new(0)?;
    let (mut stream, host, x) = (
        ctx.stream()?,
        ctx.pinned_zeroed::<u32>(1)?,
        ctx.buffer_zeroed(1)?,
    );
    let guard = host.lock()?;
    let exec = capture(&mut stream, |q| q.enqueue(Op::copy(&host, &x)))?.instantiate()?;
    drop(guard);
    for value in [4, 5] {
        host.lock()?[0] = value;
        exec.launch(&stream)?;
        assert_eq!(stream.read(&x)?, [value]);
    }
    Ok(())
}

fn the_lock_follows_an_update_to_other_memory() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (old, new, x) = (
        ctx.pinned_zeroed(1)?,
        ctx.pinned_zeroed(1)?,
        ctx.buffer_zeroed(1)?,
    );
    let mut graph = Graph::new(&ctx);
    let add = graph.add(basic.slow_add(&x, 1, LONG), &[])?;
    let copy = graph.add(Op::copy(&x, &old), &[add])?;
    let mut exec = graph.instantiate()?;
    exec.launch(&stream)?;
    exec.set(copy, Op::copy(&x, &new))?;
    let (old_guard, new_guard) = (old.lock()?, new.lock()?);
    assert_refused(exec.launch(&stream), Busy, &["PinnedGuard"]);
    drop(new_guard);
    exec.launch(&stream)?;
    assert_eq!((old_guard[0], new.lock()?[0]), (1, 2));
    Ok(())
}

fn try_lock_refuses_where_lock_would_wait() -> Result<()> {
    let ctx = Context::new(0)?;
    let (mut stream, host, x) = (
        ctx.stream()?,
        ctx.pinned_zeroed(1)?,
        ctx.buffer_from(&[9u32])?,
    );
    let gate = Gate::shut(&stream)?;
    stream.enqueue(Op::copy(&x, &host))?;
    for _ in 0..2 {
        assert_refused(host.try_lock(), Busy, &["queued work"]);
    }
    drop(gate);
    stream.synchronize()?;
    assert_eq!(*host.try_lock()?, [9]);
    Ok(())
}

fn the_guard_does_not_wait_for_later_work() -> Result<()> {
    let ctx = Context::new(0)?;
    let (mut stream, host) = (ctx.stream()?, ctx.pinned_zeroed(1)?);
    stream.enqueue(Op::copy(&ctx.buffer_from(&[9u32])?, &host))?;
    let _gate = Gate::shut(&stream)?;
    assert_eq!(*host.lock()?, [9]);
    Ok(())
}

fn a_live_or_forgotten_guard_refuses_every_other_use() -> Result<()> {
    let ctx = Context::new(0)?;
    let (mut stream, host, x) = (
        ctx.stream()?,
        ctx.pinned_from(&[1u32])?,
        ctx.buffer_zeroed(1)?,
    );
    let all_refused = |stream: &mut cuda_graph::Stream| {
        assert_refused(host.lock(), Busy, &["another `PinnedGuard`"]);
        assert_refused(host.clone().try_lock(), Busy, &["another `PinnedGuard`"]);
        assert_refused(stream.enqueue(Op::copy(&host, &x)), Busy, &["PinnedGuard"]);
    };
    let guard = host.lock()?;
    all_refused(&mut stream);
    mem::forget(guard);
    all_refused(&mut stream);
    assert_eq!(stream.read(&x)?, [0]);
    Ok(())
}

fn a_destructor_that_panics_in_an_update_leaves_the_memory_guarded() -> Result<()> {
    struct Bomb(#[expect(dead_code, reason = "it owns the memory")] Buffer<u32>);
    impl Drop for Bomb {
        fn drop(&mut self) {
            unwind();
        }
    }
    let ctx = Context::new(0)?;
    let (stream, owner) = (ctx.stream()?, ctx.buffer_from(&[1u32])?);
    // SAFETY: the owner is the allocation itself.
    let source = unsafe { Buffer::<u32>::from_raw(&ctx, owner.as_raw(), 1, Bomb(owner)) }?;
    let (old, new) = (ctx.pinned_zeroed(1)?, ctx.pinned_zeroed(1)?);
    let mut graph = Graph::new(&ctx);
    let id = graph.add(Op::copy(&source, &old), &[])?;
    let mut exec = graph.instantiate()?;
    drop(source);
    exec.set(id, Op::copy(&ctx.buffer_from(&[2u32])?, &new))?;
    let guard = new.lock()?;
    assert_refused(exec.launch(&stream), Busy, &[]);
    drop(guard);
    exec.launch(&stream)?;
    assert_eq!(*new.lock()?, [2]);
    Ok(())
}

cases![
    each_step_sees_its_own_input,
    the_guard_waits_for_writes_on_every_stream,
    work_on_locked_memory_is_refused_in_both_directions,
    locked_memory_can_be_recorded_and_is_read_at_each_launch,
    the_lock_follows_an_update_to_other_memory,
    try_lock_refuses_where_lock_would_wait,
    the_guard_does_not_wait_for_later_work,
    a_live_or_forgotten_guard_refuses_every_other_use,
    a_destructor_that_panics_in_an_update_leaves_the_memory_guarded,
];
