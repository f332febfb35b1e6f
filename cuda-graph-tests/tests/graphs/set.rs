//! Giving one node of an exec a new op.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use cuda_graph::{Arg, Dynamic, Enqueue, ErrorKind, Foreign, Graph, Launch, Op, Result, Rows};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Gate, assert_refused, capture, setup};

use crate::rig::{
    Trace, add_with, assert_rebuilt, assert_updated, exec_of, foreign_fill, launched, put, words,
};

fn a_kernel_takes_other_values_buffers_grids_and_functions() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (small, large) = (ctx.buffer_zeroed(1)?, ctx.buffer_zeroed(1000)?);
    let (mut exec, id) = exec_of(&ctx, k.add(&small, 1))?;
    assert_updated(exec.set(id, k.add(&small, 2))?, 1);
    assert_eq!(launched(&exec, &stream, &small)?, [2]);
    assert_updated(exec.set(id, k.add(&large, 3))?, 1);
    assert_eq!(launched(&exec, &stream, &large)?, [3; 1000]);
    assert_updated(exec.set(id, k.mul(&large, 5))?, 1);
    assert_eq!(launched(&exec, &stream, &large)?, [15; 1000]);
    assert_updated(exec.set(id, k.sum(&small, &large, &large))?, 1);
    assert_eq!(launched(&exec, &stream, &small)?, [30]);
    Ok(())
}

fn a_copy_takes_other_buffers_and_lengths() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let (from, to) = (ctx.buffer_from(&[1u32, 2, 3])?, ctx.buffer_zeroed(3)?);
    let (mut exec, id) = exec_of(&ctx, Op::copy(&from.slice(2..)?, &to.slice(..1)?))?;
    assert_eq!(launched(&exec, &stream, &to)?, [3, 0, 0]);
    assert_updated(
        exec.set(id, Op::copy(&from.slice(..2)?, &to.slice(1..)?))?,
        1,
    );
    assert_eq!(launched(&exec, &stream, &to)?, [3, 1, 2]);
    assert_rebuilt(
        exec.set(id, Op::copy(&from.slice(..0)?, &to.slice(..0)?))?,
        "empty",
    );
    assert_eq!(launched(&exec, &stream, &to)?, [3, 1, 2]);
    assert_rebuilt(exec.set(id, Op::copy(&from, &to))?, "empty");
    assert_eq!(launched(&exec, &stream, &to)?, [1, 2, 3]);
    Ok(())
}

fn copies_and_fills_move_between_pooled_unpooled_and_pinned_memory() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let (pooled, unpooled) = (ctx.buffer_from(&[1u32])?, ctx.buffer_unpooled(1)?);
    let (pinned, [out]) = (ctx.pinned_from(&[3u32])?, words(&ctx));
    put(&stream, &unpooled, 2)?;
    let (mut exec, id) = exec_of(&ctx, Op::copy(&pooled, &out))?;
    // Whether the driver takes another kind of device memory in place is its own affair.
    exec.set(id, Op::copy(&unpooled, &out))?;
    assert_eq!(launched(&exec, &stream, &out)?, [2]);
    assert_rebuilt(
        exec.set(id, Op::copy(&pinned, &out))?,
        "another type of node",
    );
    assert_eq!(launched(&exec, &stream, &out)?, [3]);
    assert_rebuilt(
        exec.set(id, Op::copy(&unpooled, &pinned))?,
        "another type of node",
    );
    exec.launch(&stream)?;
    assert_eq!(*pinned.lock()?, [2]);

    exec.set(id, Op::copy(&pooled, &unpooled))?;
    let _no_longer_used = pinned.lock()?;
    assert_eq!(launched(&exec, &stream, &unpooled)?, [1]);

    let (mut exec, id) = exec_of(&ctx, Op::fill(&pooled, 4))?;
    exec.set(id, Op::fill(&unpooled, 5))?;
    assert_eq!(launched(&exec, &stream, &unpooled)?, [5]);
    assert_eq!(stream.read(&pooled)?, [1]);
    Ok(())
}

fn pinned_memory_that_is_set_in_is_guarded() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let (old, new, [out]) = (
        ctx.pinned_from(&[1u32])?,
        ctx.pinned_from(&[2u32])?,
        words(&ctx),
    );
    let (mut exec, id) = exec_of(&ctx, Op::copy(&old, &out))?;
    assert_updated(exec.set(id, Op::copy(&new, &out))?, 1);
    let guard = new.lock()?;
    assert_refused(exec.launch(&stream), ErrorKind::Busy, &["PinnedGuard"]);
    drop(guard);
    assert_eq!(launched(&exec, &stream, &out)?, [2]);
    Ok(())
}

fn a_refused_set_leaves_the_old_pinned_memory_guarded() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (old, new) = (ctx.pinned_from(&[1u32])?, ctx.pinned_from(&[2u32])?);
    let ([out], mut copy) = (words(&ctx), None);
    let graph = capture(&mut stream, |q| {
        foreign_fill(q, Foreign::new("in place").keep(out.clone()), &out, 7)?;
        q.enqueue(Op::copy(&old, &out)).map(|id| copy = Some(id))
    })?;
    let mut exec = graph.instantiate()?;
    // A copy the other way takes a rebuild, which the work that was recorded in place rules out.
    let refused = exec.set(copy.unwrap(), Op::copy(&out, &new));
    assert_refused(refused, ErrorKind::UpdateRefused, &["in place"]);
    let guard = old.lock()?;
    assert_refused(exec.launch(&stream), ErrorKind::Busy, &["PinnedGuard"]);
    drop(guard);
    let guard = new.lock()?;
    assert_eq!((launched(&exec, &stream, &out)?[0], guard[0]), (1, 2));
    Ok(())
}

fn a_2d_copy_is_set_by_a_rebuild() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let (from, to) = (ctx.buffer_from(&[1u32, 2, 3, 4])?, ctx.buffer_zeroed(2)?);
    let column = Rows::new(2, 1).pitches(2, 1);
    let (mut exec, id) = exec_of(&ctx, Op::copy_2d(&from, &to, column))?;
    assert_eq!(launched(&exec, &stream, &to)?, [1, 3]);
    assert_rebuilt(
        exec.set(id, Op::copy_2d(&from.slice(1..)?, &to, column))?,
        "2-D",
    );
    assert_eq!(launched(&exec, &stream, &to)?, [2, 4]);
    Ok(())
}

fn a_fill_takes_other_values_lengths_and_element_sizes() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let data = ctx.buffer_zeroed::<u32>(4)?;
    let (mut exec, id) = exec_of(&ctx, Op::fill(&data.slice(..2)?, 0x0102))?;
    assert_updated(exec.set(id, Op::fill(&data.slice(2..)?, 0x0304))?, 1);
    assert_eq!(launched(&exec, &stream, &data)?, [0, 0, 0x0304, 0x0304]);
    exec.set(id, Op::fill(&data, 5))?;
    assert_eq!(launched(&exec, &stream, &data)?, [5; 4]);
    exec.set(id, Op::fill(&data.cast::<u8>()?, 1))?;
    assert_eq!(launched(&exec, &stream, &data)?, [0x0101_0101; 4]);
    exec.set(id, Op::fill(&data.cast::<[u32; 2]>()?, [6, 7]))?;
    assert_eq!(launched(&exec, &stream, &data)?, [6, 7, 6, 7]);
    Ok(())
}

fn queued_launches_keep_the_old_upload_and_the_old_buffer() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (old, new, [value, total]) = (
        ctx.buffer_from(&[100u32])?,
        ctx.buffer_from(&[2000u32])?,
        words(&ctx),
    );
    let mut graph = Graph::new(&ctx);
    let upload = graph.add(Op::upload(&[1], &value), &[])?;
    let first = graph.add(k.sum(&total, &total, &value), &[upload])?;
    let second = graph.add(k.sum(&total, &total, &old), &[first])?;
    let mut exec = graph.instantiate()?;
    let [late] = words(&ctx);
    (&stream).enqueue(k.slow_add(&late, 1, 20_000))?;
    exec.launch(&stream)?;
    assert_updated(exec.set(upload, Op::upload(&[20], &value))?, 1);
    assert_updated(exec.set(second, k.sum(&total, &total, &new))?, 1);
    drop(old);
    let _in_its_place = ctx.buffer_from(&[7u32])?;
    assert_eq!(launched(&exec, &stream, &total)?, [2121]);
    Ok(())
}

fn a_host_callback_is_replaced_and_the_queued_one_still_runs() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let total = Arc::new(AtomicU32::new(0));
    let adding = |by| {
        let total = Arc::clone(&total);
        Op::host(move || _ = total.fetch_add(by, Ordering::SeqCst))
    };
    let (mut exec, id) = exec_of(&ctx, adding(1))?;
    exec.launch(&stream)?;
    assert_updated(exec.set(id, adding(10))?, 1);
    exec.launch(&stream)?;
    stream.synchronize()?;
    assert_eq!(total.load(Ordering::SeqCst), 11);
    Ok(())
}

fn a_record_takes_another_event() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let (old, new) = (ctx.event()?, ctx.event()?);
    let (mut exec, id) = exec_of(&ctx, Op::record(&old))?;
    assert_updated(exec.set(id, Op::record(&new))?, 1);
    exec.launch(&stream)?;
    stream.synchronize()?;
    let gate = Gate::shut(&stream)?;
    exec.launch(&stream)?;
    assert_eq!((old.is_complete()?, new.is_complete()?), (true, false));
    drop(gate);
    new.synchronize()
}

fn a_wait_takes_another_event() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (mut producer, old, new, [x, out]) =
        (ctx.stream()?, ctx.event()?, ctx.event()?, words(&ctx));
    let mut graph = Graph::new(&ctx);
    let wait = graph.add(Op::wait(&old), &[])?;
    graph.add(Op::copy(&x, &out), &[wait])?;
    let mut exec = graph.instantiate()?;
    assert_updated(exec.set(wait, Op::wait(&new))?, 1);
    producer.enqueue(k.slow_add(&x, 7, 20_000))?;
    producer.enqueue(Op::record(&new))?;
    assert_eq!(launched(&exec, &stream, &out)?, [7]);
    Ok(())
}

fn a_child_is_replaced_in_place_or_by_a_rebuild() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let trace = Trace::new(&ctx, &k)?;
    let mut child = |digits: &[u32]| {
        let graph = capture(&mut stream, |q| {
            digits
                .iter()
                .try_for_each(|&digit| q.enqueue(trace.push(digit)).map(drop))
        });
        graph.map(|graph| Op::child(&graph))
    };
    let (first, alike, longer) = (child(&[1, 2])?, child(&[1, 3])?, child(&[4, 5, 6])?);
    let (mut exec, id) = exec_of(&ctx, first)?;
    assert_updated(exec.set(id, alike)?, 1);
    assert_eq!(trace.of(&exec, &stream)?, 13);
    assert_rebuilt(exec.set(id, longer)?, "2 ops became 3");
    assert_eq!(trace.of(&exec, &stream)?, 456);
    Ok(())
}

fn a_refused_change_leaves_the_exec_as_it_was() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let [x] = words(&ctx);
    let (_, stranger) = exec_of(&ctx, k.add(&x, 100))?;
    let eager = (&stream).enqueue(Op::empty())?;
    let mut graph = Graph::new(&ctx);
    let add = graph.add(k.add(&x, 1).label("count"), &[])?;
    let empty = graph.add(Op::empty().label("meet"), &[add])?;
    let mut exec = graph.instantiate()?;
    let (invalid, refused) = (ErrorKind::InvalidInput, ErrorKind::UpdateRefused);
    for id in [stranger, eager] {
        assert_refused(exec.set(id, k.add(&x, 100)), invalid, &["not of this exec"]);
        assert_refused(exec.set_enabled(id, false), invalid, &["not of this exec"]);
    }
    assert_refused(
        exec.set(add, Op::fill(&x, 9)),
        refused,
        &["count", "kernel", "fill"],
    );
    assert_refused(
        exec.set(add, add_with(&k, Launch::new(1, 2048), &x, 9)?),
        invalid,
        &["2048"],
    );
    assert_refused(
        exec.set_enabled(empty, false),
        refused,
        &["meet", "only kernels"],
    );
    assert_eq!(launched(&exec, &stream, &x)?, [1]);
    Ok(())
}

fn an_op_may_repeat_its_dependencies_but_not_gain_one() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let ([x, y, z], mut graph) = (words(&ctx), Graph::new(&ctx));
    let first = graph.add(basic.add(&x, 1), &[])?;
    let unrelated = graph.add(basic.add(&y, 1), &[])?;
    let last = graph.add(basic.add(&z, 1), &[first])?;
    let mut exec = graph.instantiate()?;
    assert_updated(exec.set(last, basic.add(&z, 2).after(first))?, 1);
    let refused = exec.set(last, basic.add(&z, 3).after(unrelated));
    assert_refused(refused, ErrorKind::UpdateRefused, &["asks to follow"]);
    assert_eq!(launched(&exec, &stream, &z)?, [2]);
    Ok(())
}

fn a_value_of_another_size_is_refused_however_alike_the_call_is() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let ([x], add) = (words(&ctx), basic.module.kernel::<Dynamic>("add_u32")?);
    // SAFETY: the kernel updates the one element of x.
    let call = |by| unsafe {
        add.call(
            Launch::linear(1),
            vec![Arg::write(&x), by, Arg::value(1u32)],
        )
    };
    let (mut exec, id) = exec_of(&ctx, call(Arg::value(1u32)))?;
    let refusal = ["takes 4 bytes, but 8"];
    assert_refused(
        exec.set(id, call(Arg::value(1u64))),
        ErrorKind::InvalidInput,
        &refusal,
    );
    let refreshed = exec.refresh(|q| q.enqueue(call(Arg::value(1u64))).map(drop));
    assert_refused(refreshed, ErrorKind::InvalidInput, &refusal);
    assert_eq!(launched(&exec, &stream, &x)?, [1]);
    Ok(())
}

fn new_values_reach_every_way_of_launching() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let (mut exec, id) = exec_of(&ctx, k.add(&x, 1))?;
    for by in 2..=5 {
        exec.set(id, k.add(&x, by))?;
    }
    assert_eq!(launched(&exec, &stream, &x)?, [5]);
    exec.set(id, k.add(&x, 10))?;
    assert_eq!(launched(&exec.try_clone()?, &stream, &x)?, [15]);
    exec.update(&capture(&mut stream, |q| q.enqueue(k.add(&x, 100)))?)?;
    assert_eq!(launched(&exec, &stream, &x)?, [115]);
    exec.set(id, k.add(&x, 1000))?;
    let raw = exec.as_raw()?;
    for total in [1115, 11115] {
        // SAFETY: the exec and the buffer outlive the read.
        cuda_graph_tests::raw::check(unsafe {
            cuda_graph::sys::cuGraphLaunch(raw, stream.as_raw())
        });
        assert_eq!(stream.read(&x)?, [total]);
        exec.set(id, k.add(&x, 10_000))?;
    }
    Ok(())
}

fn a_queued_launch_keeps_an_upload_that_an_equal_one_has_replaced() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let [x, y] = words(&ctx);
    let (mut exec, id) = exec_of(&ctx, Op::upload(&[7], &x))?;
    let gate = Gate::shut(&stream)?;
    exec.launch(&stream)?;
    exec.set(id, Op::upload(&[7], &x))?;
    stream.enqueue(Op::upload(&[99], &y))?;
    drop(gate);
    assert_eq!(stream.read(&x)?, [7]);
    Ok(())
}

cases![
    a_queued_launch_keeps_an_upload_that_an_equal_one_has_replaced,
    a_kernel_takes_other_values_buffers_grids_and_functions,
    a_copy_takes_other_buffers_and_lengths,
    copies_and_fills_move_between_pooled_unpooled_and_pinned_memory,
    pinned_memory_that_is_set_in_is_guarded,
    a_refused_set_leaves_the_old_pinned_memory_guarded,
    a_2d_copy_is_set_by_a_rebuild,
    a_fill_takes_other_values_lengths_and_element_sizes,
    queued_launches_keep_the_old_upload_and_the_old_buffer,
    a_host_callback_is_replaced_and_the_queued_one_still_runs,
    a_record_takes_another_event: NotUnderSanitizer,
    a_wait_takes_another_event,
    a_child_is_replaced_in_place_or_by_a_rebuild,
    a_refused_change_leaves_the_exec_as_it_was,
    an_op_may_repeat_its_dependencies_but_not_gain_one,
    a_value_of_another_size_is_refused_however_alike_the_call_is,
    new_values_reach_every_way_of_launching,
];
