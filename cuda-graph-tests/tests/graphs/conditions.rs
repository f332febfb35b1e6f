//! Conditions that the user's own kernels set.

use cuda_graph::{Condition, Enqueue, EnqueueExt, Error, ErrorKind, Graph, Op, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, setup};

use crate::rig::{Decider, Trace, put, words};
use crate::ways::{all_ways, check_loop, graph_ways};

fn a_users_kernel_decides_a_branch() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (trace, decider, [x]) = (Trace::new(&ctx, &k)?, Decider::load(&ctx)?, words(&ctx));
    let (is_small, case) = (Condition::new(0), Condition::new(0));
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(decider.less_than(is_small, &x, 5))?;
        q.if_else(
            &is_small,
            |q| q.enqueue(trace.push(1)),
            |q| q.enqueue(trace.push(2)),
        )?;
        q.enqueue(decider.less_than(case, &x, 10))?;
        q.switch(&case, 2, |q, case| q.enqueue(trace.push(case + 3)))
            .map(drop)
    };
    for way in graph_ways(&stream, &step)? {
        for (value, digits) in [(4, 14), (5, 24), (10, 23)] {
            put(&stream, &x, value)?;
            way.run()?;
            assert_eq!(trace.take(&stream)?, digits, "{way}, with {value}");
        }
    }
    Ok(())
}

fn a_users_kernel_ends_a_loop_unless_the_limit_does_first() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (decider, [count]) = (Decider::load(&ctx)?, words(&ctx));
    for (initial, max_turns, turns, hit) in [
        (1, 9, 4, false),
        (1, 3, 3, true),
        (1, 0, 0, true),
        (0, 9, 0, false),
    ] {
        let (again, limit) = (Condition::new(initial), ctx.loop_limit(max_turns)?);
        let step = |q: &mut dyn Enqueue| {
            q.while_loop(&again, &limit, |q| {
                q.enqueue(k.add(&count, 1))?;
                q.enqueue(decider.less_than(again, &count, 4))
            })
            .map(drop)
        };
        check_loop(&stream, &step, &count, &limit, (turns, hit))?;
    }
    Ok(())
}

fn a_kernel_in_an_inner_body_breaks_out_of_a_loop() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (trace, decider, [count]) = (Trace::new(&ctx, &k)?, Decider::load(&ctx)?, words(&ctx));
    let (again, is_early, limit) = (Condition::new(1), Condition::new(0), ctx.loop_limit(8)?);
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(Op::fill(&count, 0))?;
        q.while_loop(&again, &limit, |q| {
            q.enqueue(k.add(&count, 1))?;
            q.enqueue(decider.less_than(is_early, &count, 3))?;
            q.if_else(
                &is_early,
                |q| q.enqueue(trace.push(1)),
                |q| q.enqueue(decider.less_than(again, &count, 0)),
            )?;
            q.enqueue(trace.push(2))
        })
        .map(drop)
    };
    for way in all_ways(&stream, &step)? {
        way.run()?;
        assert_eq!(trace.take(&stream)?, 12122, "{way}");
    }
    Ok(())
}

fn a_child_with_conditionals_stands_twice_in_a_graph_and_in_a_body() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (trace, decider, [x]) = (Trace::new(&ctx, &k)?, Decider::load(&ctx)?, words(&ctx));
    let (is_small, limit) = (Condition::new(0), ctx.loop_limit(2)?);
    let child = capture(&mut stream, |q| {
        q.enqueue(decider.less_than(is_small, &x, 1))?;
        q.if_else(
            &is_small,
            |q| q.enqueue(trace.push(1)),
            |q| q.enqueue(trace.push(2)),
        )?;
        q.enqueue(k.add(&x, 1))
    })?;
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(Op::fill(&x, 0))?;
        q.enqueue(Op::child(&child))?;
        q.enqueue(Op::child(&child))?;
        q.enqueue(Op::fill(&x, 0))?;
        q.while_loop(&Condition::new(1), &limit, |q| q.enqueue(Op::child(&child)))
            .map(drop)
    };
    for way in all_ways(&stream, &step)? {
        way.run()?;
        assert_eq!(trace.take(&stream)?, 1212, "{way}");
    }
    Ok(())
}

fn a_condition_is_refused_where_it_cannot_work() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (decider, [x], condition) = (Decider::load(&ctx)?, words(&ctx), Condition::new(1));
    let eager = stream.enqueue(decider.less_than(condition, &x, 1));
    assert_refused(eager, ErrorKind::InvalidInput, &["only inside one graph"]);

    let mut graph = Graph::new(&ctx);
    graph.record(&[], |q| {
        q.if_then(&condition, |q| q.enqueue(k.add(&x, 1)))?;
        let again = q.if_then(&condition, |q| q.enqueue(k.add(&x, 10)));
        assert_refused(again, ErrorKind::InvalidInput, &["already decides"]);
        Ok(())
    })?;
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [1]);
    Ok(())
}

fn the_condition_of_a_body_that_failed_can_be_used_again() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (trace, inner) = (Trace::new(&ctx, &k)?, Condition::new(1));
    let graph = capture(&mut stream, |q| {
        let failed = q.if_then(&Condition::new(1), |q| {
            q.if_then(&inner, |q| q.enqueue(trace.push(1)))?;
            Err::<(), _>(Error::other("given up"))
        });
        assert_refused(failed, ErrorKind::Other, &["given up"]);
        q.if_then(&inner, |q| q.enqueue(trace.push(2)))
    })?;
    assert_eq!(trace.of(&graph.instantiate()?, &stream)?, 2);
    Ok(())
}

fn a_condition_is_not_used_again_by_a_later_recording() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let ([x], condition, mut graph) = (words(&ctx), Condition::new(1), Graph::new(&ctx));
    graph.record(&[], |q| {
        q.if_then(&condition, |q| q.enqueue(Op::fill(&x, 1)))
    })?;
    let again = graph.record(&[], |q| q.if_then(&condition, |q| q.enqueue(Op::empty())));
    assert_refused(again, ErrorKind::InvalidInput, &["already decides"]);
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [1]);
    Ok(())
}

cases![
    a_users_kernel_decides_a_branch,
    a_users_kernel_ends_a_loop_unless_the_limit_does_first,
    a_kernel_in_an_inner_body_breaks_out_of_a_loop,
    a_child_with_conditionals_stands_twice_in_a_graph_and_in_a_body,
    a_condition_is_refused_where_it_cannot_work,
    the_condition_of_a_body_that_failed_can_be_used_again,
    a_condition_is_not_used_again_by_a_later_recording,
];
