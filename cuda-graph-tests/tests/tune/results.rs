//! The comparison of the plans' results.

use cuda_graph::{InOut, Kernel, Launch, Op, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::setup;

use crate::{chain, ptx};

/// A kernel adopted with the PTX of another stands in for a wrong rewrite.
fn a_plan_with_other_results_is_dropped_and_named() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let adding = |by| {
        let body = format!("ld.global.u32 %v, [%x]; add.u32 %v, %v, {by}; st.global.u32 [%x], %v;");
        ptx("", &body)
    };
    let real = ctx.load_module(adding(1))?.kernel::<(InOut<u32>,)>("k")?;
    let x = ctx.buffer_zeroed::<u32>(3)?.label("x");
    let cell = x.slice(1..2)?;
    // SAFETY: the owner keeps the function, and both kernels update one element.
    let add = unsafe {
        Kernel::<(InOut<u32>,)>::from_raw(&ctx, real.as_raw(), Some(&adding(2)), real.clone())?
            .call(Launch::new(1, 1), (&cell,))
    };
    let graph = chain(&mut stream, [k.add(&cell, 10), add])?.tune(&stream)?;
    let report = graph.tune_report().unwrap();
    let dropped = &report.plans()[1];
    assert_eq!(
        (dropped.time(), dropped.difference()),
        (None, Some(r#"bytes 4..8 of buffer "x""#))
    );
    assert!(report.to_string().contains("dropped"));
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [0, 11, 0]);
    Ok(())
}

fn what_differs_between_plain_runs_is_left_out() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let body = "mov.u32 %v, %clock; st.global.u32 [%x], %v;";
    let stamp = ctx
        .load_module(ptx("", body))?
        .kernel::<(InOut<u32>,)>("k")?;
    let (time, x) = (ctx.buffer_zeroed(1)?, ctx.buffer_zeroed(5)?);
    // SAFETY: the kernel writes one element.
    let stamp = unsafe { stamp.call(Launch::new(1, 1), (&time,)) };
    let graph = chain(&mut stream, [stamp, k.add(&x, 1), k.add(&x, 1)])?.tune(&stream)?;
    let report = graph.tune_report().unwrap();
    assert_eq!(report.compared_bytes(), 20);
    assert!(report.plans().iter().all(|it| it.time().is_some()));
    Ok(())
}

fn what_follows_from_atomics_is_left_out() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let add = k.module.kernel::<(InOut<u32>, u32)>("atomic_add_u32")?;
    let [sum, before, after] = [(); 3].map(|()| ctx.buffer_zeroed::<u32>(1).unwrap());
    let ops = [
        Op::copy(&sum, &before),
        // SAFETY: the kernel adds to one element.
        unsafe { add.call(Launch::new(1, 1), (&sum, 1)) },
        Op::copy(&sum, &after),
    ];
    let graph = chain(&mut stream, ops)?.tune(&stream)?;
    assert_eq!(graph.tune_report().unwrap().compared_bytes(), 4);
    Ok(())
}

cases![
    a_plan_with_other_results_is_dropped_and_named: Capability(9, 0),
    what_differs_between_plain_runs_is_left_out,
    what_follows_from_atomics_is_left_out,
];
