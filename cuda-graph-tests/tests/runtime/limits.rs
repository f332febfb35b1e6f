//! What is just within each stated limit works on a small stack, and what is past it is refused.

use std::{panic, thread};

use cuda_graph::ErrorKind::InvalidInput;
use cuda_graph::{
    Buffer, Condition, Context, Enqueue, EnqueueExt, Graph, LoopLimit, Op, OpId, Result, Scope,
    Stream, Update,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, setup};

const MAX_DEPTH: usize = 256;
const MAX_OPS: usize = 1 << 24;
const MAX_CASES: u32 = 1 << 16;
const TOO_DEEP: &[&str] = &["nested 257 deep", "limit is 256", "side by side"];

fn on_a_small_stack(test: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let thread = thread::Builder::new().stack_size(2 << 20).spawn(test);
    let outcome = thread.expect("a thread can be started").join();
    outcome.unwrap_or_else(|cause| panic::resume_unwind(cause))
}

/// One level of control flow, whose body runs once.
pub enum Nesting {
    If(Buffer<u32>),
    Switch(Buffer<u32>),
    While(Buffer<u32>, LoopLimit),
}

impl Nesting {
    pub fn mixed(ctx: &Context, depth: usize) -> Result<Vec<Self>> {
        let (zero, one) = (ctx.buffer_zeroed(1)?, ctx.buffer_from(&[1])?);
        let level = |at| match at % 3 {
            0 => Ok(Self::If(one.clone())),
            1 => Ok(Self::Switch(zero.clone())),
            _ => Ok(Self::While(one.clone(), ctx.loop_limit(1)?)),
        };
        (0..depth).map(level).collect()
    }
}

/// Enqueues `op` inside all of `levels`, and gives its id.
pub fn nest(q: &mut impl Enqueue, levels: &[Nesting], op: &Op) -> Result<OpId> {
    let Some((level, rest)) = levels.split_first() else {
        return q.enqueue(op.clone());
    };
    let mut innermost = None;
    let mut body = |q: &mut Scope<'_>| nest(q, rest, op).map(|id| innermost = Some(id));
    let outer = match level {
        Nesting::If(flag) => q.if_then(flag, body),
        Nesting::Switch(case) => q.switch(case, 1, |q, _| body(q)),
        Nesting::While(flag, limit) => q.while_loop(flag, limit, body),
    };
    outer.map(|outer| innermost.unwrap_or(outer))
}

/// A graph with `op` inside `depth` children.
pub fn children(ctx: &Context, depth: usize, op: Op) -> Result<Graph> {
    let holding = |op| {
        let mut graph = Graph::new(ctx);
        graph.add(op, &[]).map(|_| graph)
    };
    (0..depth).try_fold(holding(op)?, |inner, _| holding(Op::child(&inner)))
}

/// Does all that can be done with the graph of `step`, which adds its argument to `x`.
fn exercise(
    stream: &mut Stream,
    x: &Buffer<u32>,
    step: impl Fn(&mut dyn Enqueue, u32) -> Result<()>,
) -> Result<()> {
    step(stream, 1)?;
    for is_optimized in [false, true] {
        let mut graph = capture(stream, |q| step(q, 10))?;
        if is_optimized {
            graph = graph.optimize()?;
        }
        assert_eq!(graph.validate().errors(), []);
        assert!(graph.nodes().len() > MAX_DEPTH);
        assert_eq!(graph.to_dot().matches("subgraph").count(), MAX_DEPTH);
        assert!(format!("{graph:?}").contains("add_u32"));
        assert!(format!("{graph:#?}").contains("add_u32"));
        let mut exec = graph.try_clone()?.instantiate()?;
        exec.launch(stream)?;
        let update = exec.refresh(|q| step(q, 100))?;
        assert!(
            matches!(update, Update::Updated { nodes: 1, .. }),
            "{update}"
        );
        exec.launch(stream)?;
        exec.update(&capture(stream, |q| step(q, 1000))?)?;
        exec.launch(stream)?;
        let update = exec.refresh(|q| step(q, 0).and_then(|()| q.enqueue(Op::empty())))?;
        assert!(matches!(update, Update::Rebuilt { .. }), "{update}");
    }
    assert_eq!(stream.read(x)?, [2221]);
    Ok(())
}

fn bodies_nested_to_the_limit_work() -> Result<()> {
    on_a_small_stack(|| {
        let (ctx, mut stream, basic) = setup()?;
        let (x, levels) = (ctx.buffer_zeroed(1)?, Nesting::mixed(&ctx, MAX_DEPTH)?);
        exercise(&mut stream, &x, |mut q, by| {
            nest(&mut q, &levels, &basic.add(&x, by)).map(drop)
        })
    })
}

/// Of all levels, a loop takes the most stack.
fn loops_nested_to_the_limit_work() -> Result<()> {
    on_a_small_stack(|| {
        let (ctx, mut stream, basic) = setup()?;
        let (x, one) = (ctx.buffer_zeroed(1)?, ctx.buffer_from(&[1])?);
        let level = |_| Ok(Nesting::While(one.clone(), ctx.loop_limit(1)?));
        let levels: Vec<_> = (0..MAX_DEPTH).map(level).collect::<Result<_>>()?;
        exercise(&mut stream, &x, |mut q, by| {
            nest(&mut q, &levels, &basic.add(&x, by)).map(drop)
        })
    })
}

fn children_nested_to_the_limit_work() -> Result<()> {
    on_a_small_stack(|| {
        let (ctx, mut stream, basic) = setup()?;
        let x = ctx.buffer_zeroed(1)?;
        exercise(&mut stream, &x, |mut q, by| {
            let inner = children(&ctx, MAX_DEPTH - 1, basic.add(&x, by))?;
            Enqueue::enqueue(&mut q, Op::child(&inner)).map(drop)
        })
    })
}

fn nesting_past_the_limit_is_refused_and_the_rest_goes_on() -> Result<()> {
    on_a_small_stack(|| {
        let (ctx, mut stream, basic) = setup()?;
        let (x, levels) = (ctx.buffer_zeroed(1)?, Nesting::mixed(&ctx, 1000)?);
        let add = basic.add(&x, 1);
        assert_refused(children(&ctx, 2000, add.clone()), InvalidInput, TOO_DEEP);
        assert_refused(nest(&mut stream, &levels, &add), InvalidInput, TOO_DEEP);

        // Bodies and children count together.
        let child = |depth: usize| children(&ctx, depth - 1, add.clone()).map(|it| Op::child(&it));
        let mut place = None;
        let graph = capture(&mut stream, |q| {
            assert_refused(nest(q, &levels, &add), InvalidInput, TOO_DEEP);
            let too_deep = nest(q, &levels[..2], &child(MAX_DEPTH - 1)?);
            assert_refused(too_deep, InvalidInput, TOO_DEEP);
            nest(q, &levels[..2], &child(1)?).map(|id| place = Some(id))
        })?;
        let (mut exec, place) = (graph.instantiate()?, place.expect("it was recorded"));
        assert_refused(
            exec.set(place, child(MAX_DEPTH - 1)?),
            InvalidInput,
            TOO_DEEP,
        );
        assert_refused(
            exec.refresh(|q| nest(q, &levels, &add)),
            InvalidInput,
            TOO_DEEP,
        );
        exec.launch(&stream)?;
        exec.set(place, child(MAX_DEPTH - 2)?)?;
        exec.launch(&stream)?;
        assert_eq!(stream.read(&x)?, [2]);
        Ok(())
    })
}

fn a_graph_that_keeps_doubling_is_refused_at_the_limit() -> Result<()> {
    on_a_small_stack(|| {
        let ctx = Context::new(0)?;
        let too_large = ["limit is 16777216", "split it"];
        // As a child, a graph of 2^n - 2 ops counts 2^n - 1.
        let (mut graph, mut ops) = (Graph::new(&ctx), 0);
        while ops < MAX_OPS - 2 {
            let child = Op::child(&graph);
            (graph, ops) = (Graph::new(&ctx), 2 * (ops + 1));
            graph.add(child.clone(), &[])?;
            graph.add(child, &[])?;
        }
        let nearly_all = Op::child(&graph);
        graph.add(Op::empty(), &[])?;
        graph.record(&[], |q| q.enqueue(Op::empty()))?;
        assert_refused(graph.add(Op::empty(), &[]), InvalidInput, &too_large);
        let recorded = graph.record(&[], |q| q.enqueue(Op::empty()));
        assert_refused(recorded, InvalidInput, &too_large);

        let (stream, x, mut small) = (ctx.stream()?, ctx.buffer_zeroed(1)?, Graph::new(&ctx));
        let place = small.add(Op::child(&children(&ctx, 0, Op::fill(&x, 7u32))?), &[])?;
        small.add(Op::empty(), &[])?;
        small.add(Op::empty(), &[])?;
        let mut exec = small.instantiate()?;
        assert_refused(exec.set(place, nearly_all), InvalidInput, &too_large);
        exec.launch(&stream)?;
        assert_eq!(stream.read(&x)?, [7]);
        Ok(())
    })
}

fn a_switch_takes_cases_up_to_the_limit() -> Result<()> {
    on_a_small_stack(|| {
        let (ctx, stream, _) = setup()?;
        let (x, mut graph) = (ctx.buffer_zeroed(1)?, Graph::new(&ctx));
        let last = Condition::new(MAX_CASES - 1);
        let switch = |q: &mut Scope<'_>, cases, plus| {
            q.switch(&last, cases, |q, case| match case == MAX_CASES - 1 {
                true => q.enqueue(Op::fill(&x, case + plus)).map(drop),
                false => Ok(()),
            })
        };
        for cases in [MAX_CASES + 1, u32::MAX] {
            let refused = graph.record(&[], |q| switch(q, cases, 0));
            assert_refused(
                refused,
                InvalidInput,
                &["limit is 65536", "inside a switch"],
            );
        }
        graph.record(&[], |q| switch(q, MAX_CASES, 0))?;
        let graph = graph.optimize()?;
        assert_eq!(graph.validate().errors(), []);
        assert!(graph.to_dot().contains("case 65535"));
        let mut exec = graph.instantiate()?;
        exec.refresh(|q| switch(q, MAX_CASES, 1))?;
        exec.launch(&stream)?;
        assert_eq!(stream.read(&x)?, [MAX_CASES]);
        Ok(())
    })
}

fn a_child_cannot_bring_the_limit_of_a_loop_around_it() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (x, one) = (ctx.buffer_zeroed(1)?, ctx.buffer_from(&[1])?);
    let (outer, inner) = (ctx.loop_limit(3)?, ctx.loop_limit(2)?);
    let mut looping = |limit| {
        let body = |q: &mut Scope<'_>| q.enqueue(basic.add(&x, 1));
        capture(&mut stream, |q| q.while_loop(&one, limit, body)).map(|it| Op::child(&it))
    };
    let (own, shared) = (looping(&inner)?, looping(&outer)?);
    let levels = [
        Nesting::While(one.clone(), outer.clone()),
        Nesting::If(one.clone()),
    ];
    let mut graph = Graph::new(&ctx);
    let place = graph.record(&[], |q| nest(q, &levels, &own))?;
    let mut exec = graph.instantiate()?;

    let words = ["same `LoopLimit`", "its own"];
    assert_refused(exec.set(place, shared.clone()), InvalidInput, &words);
    assert_refused(
        exec.refresh(|q| nest(q, &levels, &shared)),
        InvalidInput,
        &words,
    );
    // So no graph can be made to update the exec from.
    let graph = capture(&mut stream, |q| nest(q, &levels, &shared));
    assert_refused(graph, InvalidInput, &words);
    exec.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [6]);
    Ok(())
}

cases![
    bodies_nested_to_the_limit_work,
    loops_nested_to_the_limit_work,
    children_nested_to_the_limit_work,
    nesting_past_the_limit_is_refused_and_the_rest_goes_on,
    a_graph_that_keeps_doubling_is_refused_at_the_limit,
    a_switch_takes_cases_up_to_the_limit: HostDriver,
    a_child_cannot_bring_the_limit_of_a_loop_around_it,
];
