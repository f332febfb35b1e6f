//! Ops that keep their place against everything.

use cuda_graph::{
    EdgeCause, Enqueue, EnqueueExt, ErrorKind, Foreign, InOut, Launch, Op, OpId, Out, Result,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, setup};

use crate::rig::{chain, edges, foreign_fill, launched, words};
use crate::{optimized, options};

fn nothing_passes_a_barrier() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (cells, [x], event) = (ctx.buffer_zeroed(4)?, words(&ctx), ctx.event()?);
    let (with_callback, _) = chain(&mut stream, [Op::host(|| {})])?;
    type Barrier<'a> = &'a dyn Fn(&mut dyn Enqueue) -> Result<OpId>;
    let barriers: [(&str, Barrier<'_>); 7] = [
        ("kernel", &|q| q.enqueue(k.add(&x, 1).opaque())),
        ("host callback", &|q| q.enqueue(Op::host(|| {}))),
        ("event record", &|q| q.enqueue(Op::record(&event))),
        ("event wait", &|q| q.enqueue(Op::wait(&event))),
        ("child graph", &|q| q.enqueue(Op::child(&with_callback))),
        ("if", &|q| {
            q.if_then(&x, |q| q.enqueue(k.add(&x, 1).opaque()))
        }),
        ("library", &|q| {
            foreign_fill(q, Foreign::new("library").keep(x.clone()).opaque(), &x, 1)
        }),
    ];
    for (round, (name, barrier)) in (1..).zip(barriers) {
        let add = |at: usize| {
            cells
                .slice(at..=at)
                .map(|cell| k.add(&cell, 1).label(at.to_string()))
        };
        let graph = capture(&mut stream, |q| {
            q.enqueue(add(0)?)?;
            q.enqueue(add(1)?)?;
            barrier(q)?;
            q.enqueue(add(2)?)?;
            q.enqueue(add(3)?)
        })?;
        let graph = graph.optimize_with(options())?;
        assert_eq!(
            edges(&graph),
            format!("0>{name} 1>{name} {name}>2 {name}>3")
        );
        assert!(
            graph
                .edges()
                .iter()
                .all(|edge| edge.cause() == EdgeCause::Barrier && !edge.is_programmatic())
        );
        assert_eq!(
            launched(&graph.instantiate()?, &stream, &cells)?,
            [round; 4],
            "{name}"
        );
    }
    Ok(())
}

fn opaque_kernels_see_a_device_global_in_recorded_order() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (module, counts) = (ctx.load_module(kernels::GLOBALS)?, ctx.buffer_zeroed(6)?);
    let (set, count) = (
        module.kernel::<(u32,)>("set_counter")?,
        module.kernel::<(Out<u32>,)>("count_up")?,
    );
    // SAFETY: the kernels write one element, and the counter, for which they are opaque.
    let (reset, count) = unsafe {
        let one = Launch::new(1, 1);
        (set.call(one, (40,)).opaque(), move |out: &_| {
            count.call(one, (out,)).opaque()
        })
    };
    let counting = (0..6).map(|at| counts.slice(at..=at).map(|out| count(&out)));
    let exec = optimized(&mut stream, counting.collect::<Result<Vec<_>>>()?)?.instantiate()?;
    // Run eagerly, so it shows that the graph has the same counter and not a copy.
    stream.enqueue(reset)?;
    assert_eq!(launched(&exec, &stream, &counts)?, [41, 42, 43, 44, 45, 46]);
    Ok(())
}

fn foreign_work_with_ranges_is_ordered_by_them_alone() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x, other] = words(&ctx);
    let graph = capture(&mut stream, |q| {
        q.enqueue(k.slow_add(&x, 1, 1000).label("before"))?;
        q.enqueue(k.add(&other, 1))?;
        foreign_fill(q, Foreign::new("library").writes(&x), &x, 7)?;
        q.enqueue(k.mul(&x, 10).label("after"))
    })?;
    let graph = graph.optimize_with(options())?;
    assert_eq!(edges(&graph), "before>library library>after");
    assert_eq!(launched(&graph.instantiate()?, &stream, &x)?, [70]);
    Ok(())
}

fn work_recorded_in_place_is_refused_and_its_graph_still_runs() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let graph = capture(&mut stream, |q| {
        foreign_fill(q, Foreign::new("library").keep(x.clone()), &x, 7)?;
        q.enqueue(k.mul(&x, 10))
    })?;
    let rejected = graph.optimize().unwrap_err();
    assert_refused(
        Err::<(), _>(rejected.error().clone()),
        ErrorKind::Unsupported,
        &["library", "declare its ranges"],
    );
    assert_eq!(
        launched(&rejected.into_inner().instantiate()?, &stream, &x)?,
        [70]
    );
    Ok(())
}

/// The poll may be how the graph learns that the host has written what a later kernel reads.
fn no_load_goes_ahead_of_a_kernel_that_polls() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let [x] = words(&ctx);
    let text = |code| include_str!("add.ptx").replace("// KERNEL", code);
    let poll = "again: ld.volatile.u32 %old, [%x]; setp.eq.u32 %never, %old, 7; @%never bra again;";
    let reader = text("ld.u32 %by, [table];").replace("// MODULE", ".global .u32 table;");
    for (first, is_late) in [("", true), (poll, false)] {
        let mut ops = Vec::new();
        for text in [text(first), reader.clone()] {
            let module = ctx.load_module(text)?;
            let add = module.kernel::<(InOut<u32>, u32)>("atomic_add_u32")?;
            // SAFETY: one thread updates one element.
            ops.push(unsafe { add.call(Launch::new(1, 1), (&x, 1)) });
        }
        let (graph, _) = chain(&mut stream, ops)?;
        let graph = graph.optimize_with(options().late_wait(true))?;
        assert_eq!(graph.report().unwrap().late_waits(), usize::from(is_late));
    }
    Ok(())
}

cases![
    no_load_goes_ahead_of_a_kernel_that_polls: Capability(9, 0),
    nothing_passes_a_barrier,
    opaque_kernels_see_a_device_global_in_recorded_order,
    foreign_work_with_ranges_is_ordered_by_them_alone,
    work_recorded_in_place_is_refused_and_its_graph_still_runs,
];
