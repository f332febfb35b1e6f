//! Branches that the user has put side by side, with `fork` or with events.

use cuda_graph::{
    Buffer, Context, EarlyTrigger, Enqueue, EnqueueExt, ErrorKind, Event, FullEdgeReason, Graph,
    InOut, Launch, Op, OpId, OptimizeOptions, Result, Stream, Update,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Basic, Gate, assert_refused, capture, driver_nodes, setup};

use crate::programmatic::in_the_driver;
use crate::rig::{Trace, chain, edges, launched, words};

fn forked(
    stream: &mut Stream,
    branches: impl IntoIterator<Item = Vec<Op>>,
) -> Result<(Graph, Vec<OpId>)> {
    let mut ids = Vec::new();
    let graph = capture(stream, |q| {
        q.fork(|fork| {
            branches.into_iter().try_for_each(|ops| {
                fork.branch(|q| {
                    ops.into_iter()
                        .try_for_each(|op| q.enqueue(op).map(|id| ids.push(id)))
                })
            })
        })
    })?;
    Ok((graph, ids))
}

fn width(graph: &Graph) -> usize {
    graph.report().unwrap().width_after()
}

fn atomic_adds(k: &Basic, total: &Buffer<u32>) -> Result<[Vec<Op>; 4]> {
    let add = k.module.kernel::<(InOut<u32>, u32)>("atomic_add_u32")?;
    // SAFETY: the kernel adds to one element, atomically.
    let op = |by| unsafe { add.call(Launch::new(1, 1), (total, by)) };
    Ok([1, 10, 100, 1000].map(|by| vec![op(by).label(format!("add {by}"))]))
}

fn conflicting_branches_run_in_a_row_and_the_report_has_the_cure() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [total] = words(&ctx);
    let (graph, ids) = forked(&mut stream, atomic_adds(&k, &total)?)?;
    let graph = graph.optimize()?;
    let report = graph.report().unwrap();
    assert_eq!((report.width_before(), report.width_after()), (4, 1));
    assert_eq!(report.fork_conflicts().next(), Some([ids[0], ids[1]]));
    for words in [
        r#""add 1" and "add 10""#,
        "its own slice",
        "`OptimizeOptions::trust_forks`",
    ] {
        assert!(report.to_string().contains(words), "{report}");
    }
    assert_eq!(launched(&graph.instantiate()?, &stream, &total)?, [1111]);
    Ok(())
}

fn trusted_branches_stay_unordered() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [total] = words(&ctx);
    let (graph, ids) = forked(&mut stream, atomic_adds(&k, &total)?)?;
    assert!(!graph.validate().is_valid());
    let graph = graph.optimize_with(OptimizeOptions::new().trust_forks(true))?;
    assert_eq!((width(&graph), graph.edges().len()), (4, 0));
    assert_eq!(graph.report().unwrap().fork_conflicts().count(), 0);
    assert!(graph.validate().is_valid(), "{}", graph.validate());
    let mut exec = graph.instantiate()?;
    assert_eq!(launched(&exec, &stream, &total)?, [1111]);
    exec.set(ids[0], atomic_adds(&k, &total)?[1][0].clone())?;
    assert_eq!(exec.report().unwrap().width_after(), 4);
    assert_eq!(launched(&exec, &stream, &total)?, [2231]);
    Ok(())
}

fn trust_keeps_the_order_within_and_around_branches() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x, y, sum] = words(&ctx);
    let graph = capture(&mut stream, |q| {
        q.enqueue(k.slow_add(&x, 1, 300))?;
        q.fork(|fork| {
            [&x, &y].into_iter().try_for_each(|word| {
                fork.branch(|q| {
                    q.enqueue(k.slow_add(word, 2, 300))?;
                    q.enqueue(k.mul(word, 10)).map(drop)
                })
            })
        })?;
        q.enqueue(k.sum(&sum, &x, &y))
    })?;
    let exec = graph
        .optimize_with(OptimizeOptions::new().trust_forks(true))?
        .instantiate()?;
    assert_eq!(launched(&exec, &stream, &sum)?, [50]);
    Ok(())
}

fn a_fork_keeps_its_width_unless_lanes_are_set() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    for count in [12, 32, 100] {
        let cells = ctx.buffer_zeroed(count)?;
        let branches = (0..count).map(|at| vec![k.add(&cells.slice(at..=at).unwrap(), 1); 4]);
        let (graph, _) = forked(&mut stream, branches)?;
        let narrow = graph
            .try_clone()?
            .optimize_with(OptimizeOptions::new().lanes(8))?;
        let wide = graph.optimize()?;
        assert_eq!((width(&wide), width(&narrow)), (count, 8));
        assert_eq!(wide.edges().len(), 3 * count);
        narrow.instantiate()?.launch(&stream)?;
        assert_eq!(
            launched(&wide.instantiate()?, &stream, &cells)?,
            vec![8; count]
        );
    }
    Ok(())
}

fn a_wide_fork_keeps_full_edges_unless_a_trigger_is_chosen() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let cells = ctx.buffer_zeroed(32)?;
    let branches = (0..32).map(|at| vec![k.add(&cells.slice(at..=at).unwrap(), 1); 2]);
    let (graph, _) = forked(&mut stream, branches)?;
    let chosen = OptimizeOptions::new().early_trigger(EarlyTrigger::Never);
    assert_eq!(
        in_the_driver(&graph.try_clone()?.optimize_with(chosen)?)?,
        32
    );
    let report = graph.optimize()?.report().unwrap();
    assert_eq!(
        Vec::from_iter(report.full_edges()),
        [(FullEdgeReason::MightLose, 32)]
    );
    Ok(())
}

fn a_few_quick_ops_stay_in_a_row_and_many_get_lanes() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let cells = ctx.buffer_zeroed(64)?;
    let adds = |count| (0..count).map(|at| k.add(&cells.slice(at..=at).unwrap(), 1));
    let few = chain(&mut stream, adds(2))?.0.optimize()?;
    let report = few.report().unwrap().to_string();
    assert!(
        width(&few) == 1 && report.contains("`OptimizeOptions::lanes`"),
        "{report}"
    );
    assert_eq!(width(&chain(&mut stream, adds(64))?.0.optimize()?), 8);
    Ok(())
}

/// Six kernels: one, then two on each of two streams, then one. They leave 63 in the result.
fn two_streams(
    ctx: &Context,
    k: &Basic,
    stream: &mut Stream,
    [forked, joined]: &[Event; 2],
) -> Result<(Graph, Buffer<u32>)> {
    let ([x, y, z, out], side) = (words(ctx), ctx.stream()?);
    let mut side = &side;
    let graph = capture(stream, |q| {
        q.enqueue(k.slow_add(&x, 1, 300))?;
        q.enqueue(Op::record(forked))?;
        side.enqueue(Op::wait(forked))?;
        side.enqueue(k.sum(&y, &x, &x))?;
        side.enqueue(k.slow_add(&y, 1, 300))?;
        side.enqueue(Op::record(joined))?;
        q.enqueue(k.sum(&z, &x, &x))?;
        q.enqueue(k.mul(&z, 30))?;
        q.enqueue(Op::wait(joined))?;
        q.enqueue(k.sum(&out, &y, &z))
    })?;
    Ok((graph, out))
}

fn kernels_gain_across_events_which_the_host_still_sees() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let events = [ctx.event()?, ctx.event()?];
    let (graph, out) = two_streams(&ctx, &k, &mut stream, &events)?;
    let graph = graph.optimize()?;
    assert_eq!(
        (
            graph.report().unwrap().programmatic_edges(),
            in_the_driver(&graph)?
        ),
        (6, 6)
    );
    assert_eq!(driver_nodes(&graph)?.len(), 8);
    let exec = graph.instantiate()?;
    exec.upload(&stream)?;
    let gate = Gate::shut(&stream)?;
    exec.launch(&stream)?;
    assert!(!events[0].is_complete()? && !events[1].is_complete()?);
    drop(gate);
    events[1].synchronize()?;
    assert_eq!(stream.read(&out)?, [63]);
    Ok(())
}

fn internal_events_only_order() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let events = [ctx.internal_event()?, ctx.internal_event()?];
    let (graph, out) = two_streams(&ctx, &k, &mut stream, &events)?;
    assert_eq!((graph.nodes().len(), driver_nodes(&graph)?.len()), (6, 6));
    assert_eq!(launched(&graph.instantiate()?, &stream, &out)?, [63]);

    let (graph, out) = two_streams(&ctx, &k, &mut stream, &events)?;
    let graph = graph.optimize()?;
    assert_eq!(
        (driver_nodes(&graph)?.len(), in_the_driver(&graph)?),
        (6, 6)
    );
    assert_eq!(launched(&graph.instantiate()?, &stream, &out)?, [63]);
    Ok(())
}

fn work_behind_an_event_follows_all_before_it_though_they_share_nothing() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let ([a, b], side) = (words(&ctx), ctx.stream()?);
    for event in [ctx.event()?, ctx.internal_event()?] {
        let step = |q: &mut dyn Enqueue| {
            let mut side = &side;
            (0..6).try_for_each(|_| q.enqueue(k.add(&a, 1)).map(drop))?;
            q.enqueue(Op::record(&event))?;
            side.enqueue(Op::wait(&event))?;
            (0..6).try_for_each(|_| side.enqueue(k.add(&b, 1)).map(drop))
        };
        let options = OptimizeOptions::new().lanes(4);
        let graph = capture(&mut stream, |q| step(q))?.optimize_with(options)?;
        assert_eq!(graph.report().unwrap().depth_after(), 12);
        assert_eq!(
            graph.instantiate()?.refresh(|q| step(q))?,
            Update::Unchanged
        );

        // The same ops in a row are two chains, until a refresh brings the event.
        let ops = [vec![k.add(&a, 1); 6], vec![k.add(&b, 1); 6]].concat();
        let mut exec = chain(&mut stream, ops)?
            .0
            .optimize_with(options)?
            .instantiate()?;
        assert_eq!(exec.report().unwrap().depth_after(), 6);
        exec.refresh(|q| step(q))?;
        assert_eq!(exec.report().unwrap().depth_after(), 12);
    }
    Ok(())
}

fn edges_that_are_added_to_a_record_or_needed_by_a_wait_stay() -> Result<()> {
    let (ctx, _, k) = setup()?;
    let ([x, y], event, mut graph) = (words(&ctx), ctx.event()?, Graph::new(&ctx));
    let first = graph.add(k.add(&x, 1).label("first"), &[])?;
    let record = graph.add(Op::record(&event).label("record"), &[first])?;
    let join = graph.add(Op::empty().label("join"), &[record])?;
    graph.add(k.add(&y, 1).label("last"), &[join])?;
    assert_eq!(
        edges(&graph.try_clone()?.optimize()?),
        "first>record record>join join>last"
    );
    graph.add(Op::wait(&event).label("wait"), &[])?;
    assert!(edges(&graph.optimize()?).ends_with(">wait"));
    Ok(())
}

fn an_internal_event_orders_eager_work_too() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (trace, mut side, event) = (Trace::new(&ctx, &k)?, ctx.stream()?, ctx.internal_event()?);
    stream.enqueue(k.slow_add(&trace.word, 1, 2000))?;
    stream.enqueue(Op::record(&event))?;
    side.enqueue(Op::wait(&event))?;
    side.enqueue(trace.push(2))?;
    assert_eq!(trace.take(&side)?, 12);
    Ok(())
}

fn an_internal_event_takes_no_ranges() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (event, [x]) = (ctx.internal_event()?, words(&ctx));
    let recorded = capture(&mut stream, |q| q.enqueue(Op::record(&event).reads(&x)));
    assert_refused(
        recorded,
        ErrorKind::InvalidInput,
        &["internal event", "`Op::empty`"],
    );
    Ok(())
}

cases![
    conflicting_branches_run_in_a_row_and_the_report_has_the_cure,
    trusted_branches_stay_unordered,
    trust_keeps_the_order_within_and_around_branches,
    a_fork_keeps_its_width_unless_lanes_are_set,
    a_wide_fork_keeps_full_edges_unless_a_trigger_is_chosen: Capability(9, 0),
    a_few_quick_ops_stay_in_a_row_and_many_get_lanes,
    kernels_gain_across_events_which_the_host_still_sees: Capability(9, 0),
    internal_events_only_order: Capability(9, 0),
    work_behind_an_event_follows_all_before_it_though_they_share_nothing,
    edges_that_are_added_to_a_record_or_needed_by_a_wait_stay,
    an_internal_event_orders_eager_work_too,
    an_internal_event_takes_no_ranges,
];
