//! Running a step again to change its exec.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use cuda_graph::{
    Condition, Enqueue, EnqueueExt, Error, ErrorKind, Foreign, GraphExec, Launch, Op, Result,
    Stream, Update, current_stream, sys,
};
use cuda_graph_tests::fixture::{assert_refused, capture, setup};
use cuda_graph_tests::{cases, host_driver, raw};

use crate::rig::{Decider, Trace, add_with, assert_rebuilt, assert_updated, launched, put, words};
use crate::updates::assert_always;
use crate::{optimized, options};

/// The step as a plain exec and as an optimized one.
fn execs(
    stream: &mut Stream,
    step: impl FnOnce(&mut dyn Enqueue) -> Result<()>,
) -> Result<[GraphExec; 2]> {
    let graph = capture(stream, |q| step(q))?;
    let optimized = graph.try_clone()?.optimize_with(options())?;
    Ok([graph.instantiate()?, optimized.instantiate()?])
}

fn all(q: &mut dyn Enqueue, ops: impl IntoIterator<Item = Op>) -> Result<()> {
    ops.into_iter().try_for_each(|op| q.enqueue(op).map(drop))
}

fn only_what_changed_is_set_and_queued_launches_keep_the_old() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (trace, [value]) = (Trace::new(&ctx, &k)?, words(&ctx));
    let ops = |first, second| {
        [
            trace.push(first),
            Op::upload(&[second], &value),
            trace.push(0),
            k.sum(&trace.word, &trace.word, &value),
        ]
    };
    for mut exec in execs(&mut stream, |q| all(q, ops(1, 2)))? {
        assert_eq!(exec.refresh(|q| all(q, ops(1, 2)))?, Update::Unchanged);
        exec.launch(&stream)?;
        assert_updated(exec.refresh(|q| all(q, ops(3, 2)))?, 1);
        exec.launch(&stream)?;
        assert_updated(exec.refresh(|q| all(q, ops(4, 5)))?, 2);
        assert_eq!(exec.refresh(|q| all(q, ops(4, 5)))?, Update::Unchanged);
        assert_eq!(trace.of(&exec, &stream)?, 123_245);
    }
    Ok(())
}

fn a_refresh_captures_nothing_and_sets_one_node_for_one_change() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let step = |q: &mut dyn Enqueue, by| {
        all(
            q,
            (0..50).map(|at| k.add(&x, if at == 20 { by } else { 1 })),
        )
    };
    let calls = || {
        [
            "cuStreamBeginCapture_v2",
            "cuGraphInstantiateWithParams",
            "cuGraphExecKernelNodeSetParams_v2",
        ]
        .map(|name| host_driver::call_count(Some(name)))
    };
    for mut exec in execs(&mut stream, |q| step(q, 1))? {
        let [captures, builds, sets] = calls();
        assert!(captures > 0 && builds > 0);
        exec.refresh(|q| step(q, 51))?;
        assert_eq!(calls(), [captures, builds, sets + 1]);
        assert_always(&exec, &stream, &x, 100)?;
    }
    Ok(())
}

fn another_shape_is_rebuilt_with_the_reason() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let (add, mul) = (|| k.add(&x, 1), || k.mul(&x, 10).label("scale"));
    let cooperative = add_with(&k, Launch::linear(1).cooperative(), &x, 5)?;
    for mut exec in execs(&mut stream, |q| all(q, [add()]))? {
        let id = exec.id();
        for (ops, reason, expected) in [
            (vec![add(), mul()], "\"scale\" is new", 10),
            (vec![cooperative.clone(), mul()], "launch attribute", 50),
            (vec![Op::fill(&x, 3), mul()], "(fill)", 30),
            (vec![Op::fill(&x, 4)], "\"scale\" is gone", 4),
        ] {
            assert_rebuilt(exec.refresh(|q| all(q, ops.clone()))?, reason);
            assert_eq!(exec.refresh(|q| all(q, ops))?, Update::Unchanged);
            assert_always(&exec, &stream, &x, expected)?;
        }
        assert_eq!(exec.id(), id);
    }
    Ok(())
}

fn independent_ops_that_come_to_overlap_are_ordered() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let cells = ctx.buffer_zeroed(4)?;
    let ops = |start: usize| {
        Ok::<_, Error>([
            k.slow_add(&cells.slice(..1)?, 1, 500),
            k.mul(&cells.slice(start..start + 2)?, 10),
        ])
    };
    let mut exec = optimized(&mut stream, ops(2)?)?.instantiate()?;
    assert_updated(exec.refresh(|q| all(q, ops(1)?))?, 1);
    assert_always(&exec, &stream, &cells, 1)?;
    assert_rebuilt(exec.refresh(|q| all(q, ops(0)?))?, "other edges");
    assert_always(&exec, &stream, &cells, 10)
}

fn forks_and_requested_edges_are_part_of_the_shape() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x, y] = words(&ctx);
    let step = |q: &mut dyn Enqueue, by, ordered: bool| {
        q.fork(|fork| {
            let first = fork.branch(|q| q.enqueue(k.add(&y, 1)))?;
            let second = k.add(&x, by).label("second");
            fork.branch(|q| q.enqueue(if ordered { second.after(first) } else { second }))
        })?;
        all(q, [k.mul(&x, 10)])
    };
    for mut exec in execs(&mut stream, |q| step(q, 1, false))? {
        assert_updated(exec.refresh(|q| step(q, 2, false))?, 1);
        assert_rebuilt(
            exec.refresh(|q| step(q, 2, true))?,
            "dependencies of \"second\"",
        );
        assert_updated(exec.refresh(|q| step(q, 3, true))?, 1);
        assert_always(&exec, &stream, &x, 30)?;
    }
    Ok(())
}

fn a_refresh_reaches_into_bodies() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (decider, again, [x]) = (Decider::load(&ctx)?, Condition::new(1), words(&ctx));
    let (always, long, short) = (
        ctx.buffer_from(&[1u32])?,
        ctx.loop_limit(50)?,
        ctx.loop_limit(2)?,
    );
    let step = |q: &mut dyn Enqueue, by, bound, limit| {
        q.while_loop(&again, limit, |q| {
            q.if_then(&always, |_| current_stream()?.enqueue(k.add(&x, by)))?;
            q.enqueue(decider.less_than(again, &x, bound))
        })
        .map(drop)
    };
    for mut exec in execs(&mut stream, |q| step(q, 1, 5, &long))? {
        assert_eq!(exec.refresh(|q| step(q, 1, 5, &long))?, Update::Unchanged);
        assert_updated(exec.refresh(|q| step(q, 3, 10, &long))?, 2);
        assert_always(&exec, &stream, &x, 12)?;
        // The limit is an argument of the kernels before the loop and at the end of its body.
        assert_updated(exec.refresh(|q| step(q, 3, 10, &short))?, 2);
        assert_always(&exec, &stream, &x, 6)?;
    }
    Ok(())
}

fn foreign_work_is_captured_again_unless_its_key_is_unchanged() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let ([x], calls) = (words(&ctx), Cell::new(0));
    let step = |q: &mut dyn Enqueue, value: u32| {
        // SAFETY: the call writes the one element of `x`, and the key is all else that it depends on.
        unsafe {
            q.foreign(
                Foreign::new("library").writes(&x).key(value.into()),
                |stream| {
                    calls.set(calls.get() + 1);
                    raw::check(sys::cuMemsetD32Async(x.as_raw(), value, 1, stream));
                    Ok(())
                },
            )
        }?;
        all(q, [k.mul(&x, 10)])
    };
    for mut exec in execs(&mut stream, |q| step(q, 1))? {
        calls.set(0);
        assert_eq!(
            (exec.refresh(|q| step(q, 1))?, calls.get()),
            (Update::Unchanged, 0)
        );
        assert_updated(exec.refresh(|q| step(q, 2))?, 1);
        assert_eq!((launched(&exec, &stream, &x)?[0], calls.get()), (20, 1));
    }
    Ok(())
}

fn a_step_that_fails_leaves_the_exec_as_it_was() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let too_wide = add_with(&k, Launch::new(1, 2048), &x, 1)?;
    for mut exec in execs(&mut stream, |q| all(q, [k.add(&x, 1), k.mul(&x, 10)]))? {
        let refused = exec.refresh(|q| all(q, [k.add(&x, 2), too_wide.clone()]));
        assert_refused(refused, ErrorKind::InvalidInput, &["2048"]);
        assert_refused(
            exec.refresh(|_| Ok(())),
            ErrorKind::InvalidGraph,
            &["no operations"],
        );
        let panicked = catch_unwind(AssertUnwindSafe(|| {
            exec.refresh::<()>(|q| {
                all(q, [k.add(&x, 3)]).and_then(|()| resume_unwind(Box::new(())))
            })
        }));
        assert!(panicked.is_err());
        assert_always(&exec, &stream, &x, 10)?;
        assert_updated(exec.refresh(|q| all(q, [k.add(&x, 4), k.mul(&x, 10)]))?, 1);
        assert_always(&exec, &stream, &x, 40)?;
    }
    Ok(())
}

fn a_node_that_the_driver_refuses_midway_is_rebuilt() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x, y] = words(&ctx);
    let ops = |value| [Op::fill(&y, value), k.add(&x, value), k.sum(&x, &x, &y)];
    for mut exec in execs(&mut stream, |q| all(q, ops(1)))? {
        host_driver::fail_call(
            "cuGraphExecKernelNodeSetParams_v2",
            sys::CUresult::CUDA_ERROR_INVALID_VALUE,
        );
        assert_rebuilt(
            exec.refresh(|q| all(q, ops(2)))?,
            "CUDA_ERROR_INVALID_VALUE",
        );
        assert_always(&exec, &stream, &x, 4)?;
    }
    Ok(())
}

fn a_refresh_undoes_a_set_and_leaves_a_disabled_op_off() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let mut ids = Vec::new();
    let mut step = |q: &mut dyn Enqueue| {
        ids = vec![q.enqueue(k.add(&x, 1))?, q.enqueue(k.mul(&x, 10))?];
        Ok(())
    };
    let [_, mut exec] = execs(&mut stream, &mut step)?;
    exec.refresh(|q| step(q))?;
    exec.set(ids[0], k.add(&x, 2))?;
    exec.set_enabled(ids[1], false)?;
    put(&stream, &x, 0)?;
    assert_eq!(launched(&exec, &stream, &x)?, [2]);
    assert_updated(exec.refresh(|q| all(q, [k.add(&x, 1), k.mul(&x, 10)]))?, 1);
    assert_always(&exec, &stream, &x, 1)
}

fn a_dependency_on_an_op_that_has_not_come_yet_is_refused() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let ([x, y], mut graph) = (words(&ctx), cuda_graph::Graph::new(&ctx));
    let first = graph.add(Op::fill(&x, 1), &[])?;
    let _clone = graph.try_clone()?;
    graph.add(Op::fill(&y, 1), &[first])?;
    let mut exec = graph.instantiate()?;
    let refused = exec.refresh(|q| q.enqueue(Op::fill(&y, 2).after(first)).map(drop));
    assert_refused(refused, ErrorKind::InvalidInput, &["does not come before"]);
    assert_eq!(launched(&exec, &stream, &y)?, [1]);
    Ok(())
}

fn work_in_place_that_ignores_the_refreshs_stream_is_refused() -> Result<()> {
    let ctx = cuda_graph::Context::new(0)?;
    let (stream, [x]) = (ctx.per_thread_stream()?, words(&ctx));
    let step = |q: &mut dyn Enqueue, value| {
        // SAFETY: the work keeps x, which has one element.
        let output = unsafe {
            q.foreign(Foreign::new("framework").keep(x.clone()), |_| {
                raw::check(sys::cuMemsetD32Async(
                    x.as_raw(),
                    value,
                    1,
                    sys::CU_STREAM_PER_THREAD,
                ));
                Ok(())
            })
        };
        output.map(drop)
    };
    let handle = stream.handle();
    let mut recording = handle.begin_capture(cuda_graph::CaptureMode::ThreadLocal)?;
    step(&mut recording, 1)?;
    let mut exec = recording.end()?.instantiate()?;
    let refused = exec.refresh(|q| step(q, 2));
    assert_refused(
        refused,
        ErrorKind::UpdateRefused,
        &["framework", "recorded nothing"],
    );
    exec.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [1]);
    Ok(())
}

cases![
    only_what_changed_is_set_and_queued_launches_keep_the_old,
    a_refresh_captures_nothing_and_sets_one_node_for_one_change: HostDriver,
    another_shape_is_rebuilt_with_the_reason,
    independent_ops_that_come_to_overlap_are_ordered,
    forks_and_requested_edges_are_part_of_the_shape,
    a_refresh_reaches_into_bodies,
    foreign_work_is_captured_again_unless_its_key_is_unchanged,
    a_step_that_fails_leaves_the_exec_as_it_was,
    a_node_that_the_driver_refuses_midway_is_rebuilt: HostDriver,
    a_refresh_undoes_a_set_and_leaves_a_disabled_op_off,
    a_dependency_on_an_op_that_has_not_come_yet_is_refused,
    work_in_place_that_ignores_the_refreshs_stream_is_refused,
];
