//! Memory that a kernel reaches without declaring it: module variables, and addresses in values.

use cuda_graph::{Buffer, Enqueue, FindingKind, Launch, Op, Out, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Basic, setup};

use crate::rig::{assert_rebuilt, chain, edges, launched, words};
use crate::updates::assert_always;
use crate::{optimized, options};

/// `x[0] *= 10`, with the address in a struct. The caller keeps `x` alive.
fn hidden_mul(k: &Basic, x: &Buffer<u32>) -> Result<Op> {
    let kernel = k.module.kernel::<([u64; 1], u32, u32)>("mul_u32")?;
    assert!(!x.is_empty());
    // SAFETY: the kernel updates one element of `x`, which outlives each test's launches.
    Ok(unsafe { kernel.call(Launch::new(1, 1), ([x.as_raw()], 10, 1)) }.label("hidden"))
}

fn kernels_that_share_a_module_variable_stay_in_order() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (module, [out, other]) = (ctx.load_module(kernels::GLOBALS)?, words(&ctx));
    let (set, count) = (
        module.kernel::<(u32,)>("set_counter")?,
        module.kernel::<(Out<u32>,)>("count_up")?,
    );
    // SAFETY: the kernels touch their module's counter, and one element.
    let ops = unsafe {
        [
            set.call(Launch::new(1, 1), (41,)).label("set"),
            k.add(&other, 1),
            count.call(Launch::new(1, 1), (&out,)).label("count"),
        ]
    };
    let graph = optimized(&mut stream, ops)?;
    assert_eq!(edges(&graph), "set>count");
    assert_always(&graph.instantiate()?, &stream, &out, 42)
}

fn an_address_in_a_struct_gets_a_warning_and_keeps_its_order() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (x, [other]) = (ctx.buffer_zeroed(8)?.label("state"), words(&ctx));
    for x in [x.clone(), x.slice(5..)?] {
        let ops = [
            k.slow_add(&x, 1, 500).label("add"),
            k.add(&other, 1),
            hidden_mul(&k, &x)?,
        ];
        let (graph, ids) = chain(&mut stream, ops)?;
        let validation = graph.validate();
        let [warning] = validation.warnings() else {
            panic!("{validation}")
        };
        assert_eq!(
            (warning.kind(), warning.ops()),
            (FindingKind::UndeclaredBuffer, &ids[2..])
        );
        assert!(
            validation.is_valid() && warning.to_string().contains(r#"buffer "state""#),
            "{warning}"
        );
        let graph = graph.optimize_with(options())?;
        assert_eq!(edges(&graph), "add>hidden");
        assert_always(&graph.instantiate()?, &stream, &x, 10)?;
    }
    Ok(())
}

fn declaring_the_buffer_ends_the_warning_and_frees_its_other_slices() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let both = ctx.buffer_zeroed(2)?;
    let [x, y] = [both.slice(..1)?, both.slice(1..)?];
    let graph = optimized(&mut stream, [k.add(&x, 1), hidden_mul(&k, &y)?.writes(&y)])?;
    assert_eq!(
        (graph.validate().warnings(), edges(&graph).as_str()),
        (&[][..], "")
    );
    Ok(())
}

fn an_address_that_comes_with_an_update_gets_its_order() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x, y] = words(&ctx);
    let first = k.slow_add(&x, 1, 500);
    for by_refresh in [false, true] {
        let (graph, ids) = chain(&mut stream, [first.clone(), hidden_mul(&k, &y)?])?;
        assert_eq!(
            graph.try_clone()?.optimize_with(options())?.edges().len(),
            0
        );
        let mut exec = graph.optimize_with(options())?.instantiate()?;
        let second = hidden_mul(&k, &x)?;
        let update = match by_refresh {
            true => exec.refresh(|q| q.enqueue(first.clone()).and_then(|_| q.enqueue(second)))?,
            false => exec.set(ids[1], second)?,
        };
        assert_rebuilt(update, "other edges");
        assert_always(&exec, &stream, &x, 10)?;
        assert_eq!(launched(&exec, &stream, &y)?, [0]);
    }
    Ok(())
}

cases![
    kernels_that_share_a_module_variable_stay_in_order,
    an_address_in_a_struct_gets_a_warning_and_keeps_its_order,
    declaring_the_buffer_ends_the_warning_and_frees_its_other_slices,
    an_address_that_comes_with_an_update_gets_its_order,
];
