//! Branches and loops decide on the device.

use cuda_graph::{Buffer, Condition, Enqueue, EnqueueExt, Op, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::setup;

use crate::rig::{Trace, put, words};
use crate::ways::{all_ways, check_loop};

/// Runs `step` in every way, once for each value of a flag, and checks the trace.
fn check_traces(
    expected: &[(u32, u32)],
    step: impl Fn(&mut dyn Enqueue, &Buffer<u32>, &Trace) -> Result<()>,
) -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (trace, [flag]) = (Trace::new(&ctx, &k)?, words(&ctx));
    for way in all_ways(&stream, &|q| step(q, &flag, &trace))? {
        for &(value, digits) in expected {
            put(&stream, &flag, value)?;
            way.run()?;
            assert_eq!(trace.take(&stream)?, digits, "{way}, with {value}");
        }
    }
    Ok(())
}

fn if_runs_its_body_for_any_value_but_zero() -> Result<()> {
    check_traces(
        &[(1, 1234), (0, 14), (7, 1234), (u32::MAX, 1234)],
        |q, flag, trace| {
            q.enqueue(trace.push(1))?;
            q.if_then(flag, |q| {
                q.enqueue(trace.push(2))?;
                q.enqueue(trace.push(3))
            })?;
            q.enqueue(trace.push(4)).map(drop)
        },
    )
}

fn if_else_runs_exactly_one_side() -> Result<()> {
    check_traces(&[(1, 13), (0, 23), (2, 13)], |q, flag, trace| {
        q.if_else(
            flag,
            |q| q.enqueue(trace.push(1)),
            |q| q.enqueue(trace.push(2)),
        )?;
        q.enqueue(trace.push(3)).map(drop)
    })
}

fn a_body_that_changes_its_flag_does_not_run_the_other_side() -> Result<()> {
    check_traces(&[(1, 1), (0, 2)], |q, flag, trace| {
        let side = |q: &mut dyn Enqueue, flipped, digit| {
            q.enqueue(Op::fill(flag, flipped))?;
            q.enqueue(trace.push(digit))
        };
        q.if_else(flag, |q| side(q, 0, 1), |q| side(q, 1, 2))
            .map(drop)
    })
}

fn switch_runs_the_counted_case_or_none() -> Result<()> {
    check_traces(
        &[(0, 19), (2, 39), (1, 29), (3, 9), (u32::MAX, 9)],
        |q, flag, trace| {
            q.switch(flag, 3, |q, case| q.enqueue(trace.push(case + 1)))?;
            q.enqueue(trace.push(9)).map(drop)
        },
    )
}

fn empty_bodies_do_nothing() -> Result<()> {
    check_traces(&[(0, 124), (1, 134)], |q, flag, trace| {
        q.enqueue(trace.push(1))?;
        q.if_then(flag, |_| Ok(()))?;
        q.if_else(flag, |_| Ok(()), |q| q.enqueue(trace.push(2)))?;
        q.switch(flag, 2, |q, case| match case {
            0 => Ok(()),
            _ => q.enqueue(trace.push(3)).map(drop),
        })?;
        q.enqueue(trace.push(4)).map(drop)
    })
}

fn while_stops_at_its_condition_or_its_limit_and_tells_which() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let [count, flag] = words(&ctx);
    for (bound, max_turns, turns, hit) in [
        (5, 100, 5, false),
        (5, 5, 5, false),
        (5, 4, 4, true),
        (5, 0, 0, true),
        (0, 3, 0, false),
        (0, 0, 0, false),
    ] {
        let limit = ctx.loop_limit(max_turns)?;
        let step = |q: &mut dyn Enqueue| {
            q.enqueue(Op::fill(&count, 0))?;
            q.enqueue(k.less_than(&flag, &count, bound))?;
            q.while_loop(&flag, &limit, |q| {
                q.enqueue(k.add(&count, 1))?;
                q.enqueue(k.less_than(&flag, &count, bound))
            })
            .map(drop)
        };
        check_loop(&stream, &step, &count, &limit, (turns, hit))?;
    }
    Ok(())
}

fn a_loop_with_an_empty_body_ends_at_its_limit() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let (flag, limit) = (ctx.buffer_from(&[1u32])?, ctx.loop_limit(6)?);
    for way in all_ways(&stream, &|q| {
        q.while_loop(&flag, &limit, |_| Ok(())).map(drop)
    })? {
        way.run()?;
        assert_eq!(
            (limit.turns(&stream)?, limit.was_hit(&stream)?),
            (6, true),
            "{way}"
        );
    }
    Ok(())
}

fn loops_and_branches_nest() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (trace, [row, is_early]) = (Trace::new(&ctx, &k)?, words(&ctx));
    let (always, rows, columns) = (
        ctx.buffer_from(&[1u32])?,
        ctx.loop_limit(3)?,
        ctx.loop_limit(2)?,
    );
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(Op::fill(&row, 0))?;
        q.while_loop(&always, &rows, |q| {
            q.enqueue(k.less_than(&is_early, &row, 2))?;
            q.if_else(
                &is_early,
                |q| {
                    q.while_loop(&always, &columns, |q| {
                        q.switch(&row, 2, |q, case| q.enqueue(trace.push(case + 1)))
                    })
                },
                |q| q.enqueue(trace.push(7)),
            )?;
            q.enqueue(trace.push(0))?;
            q.enqueue(k.add(&row, 1))
        })
        .map(drop)
    };
    for way in all_ways(&stream, &step)? {
        way.run()?;
        assert_eq!(trace.take(&stream)?, 11_022_070, "{way}");
    }
    Ok(())
}

fn a_condition_that_no_kernel_sets_has_its_initial_value() -> Result<()> {
    check_traces(&[(0, 15), (0, 15)], |q, _, trace| {
        q.if_then(&Condition::new(1), |q| q.enqueue(trace.push(1)))?;
        q.if_then(&Condition::new(0), |q| q.enqueue(trace.push(2)))?;
        q.switch(&Condition::new(2), 3, |q, case| {
            q.enqueue(trace.push(case + 3))
        })
        .map(drop)
    })
}

fn a_body_may_enqueue_through_the_stream_that_runs_it() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (never, always) = (ctx.buffer_zeroed::<u32>(1)?, ctx.buffer_from(&[1u32])?);
    let (x, limit, mut handle) = (
        ctx.buffer_zeroed::<u32>(1)?,
        ctx.loop_limit(5)?,
        stream.handle(),
    );
    (&stream).if_then(&never, |_| handle.enqueue(k.add(&x, 100)))?;
    (&stream).while_loop(&always, &limit, |_| (&stream).enqueue(k.add(&x, 1)))?;
    let (exec, _) = crate::rig::exec_of(&ctx, k.add(&x, 1000))?;
    (&stream).if_then(&always, |_| {
        for outcome in [
            exec.launch(&stream),
            stream.synchronize(),
            stream.read(&x).map(drop),
        ] {
            assert_eq!(
                outcome.unwrap_err().kind(),
                cuda_graph::ErrorKind::Capturing
            );
        }
        Ok(())
    })?;
    handle.enqueue(k.add(&x, 10))?;
    assert_eq!(stream.read(&x)?, [15]);
    Ok(())
}

cases![
    if_runs_its_body_for_any_value_but_zero,
    if_else_runs_exactly_one_side,
    a_body_that_changes_its_flag_does_not_run_the_other_side,
    switch_runs_the_counted_case_or_none,
    empty_bodies_do_nothing,
    while_stops_at_its_condition_or_its_limit_and_tells_which,
    a_loop_with_an_empty_body_ends_at_its_limit,
    loops_and_branches_nest,
    a_condition_that_no_kernel_sets_has_its_initial_value,
    a_body_may_enqueue_through_the_stream_that_runs_it,
];
