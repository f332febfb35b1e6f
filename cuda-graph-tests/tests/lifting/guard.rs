//! The guard against freed memory.

use cuda_graph::ErrorKind::{InvalidGraph, MemoryFreed};
use cuda_graph::{Enqueue, Graph, Op, Writes};
use cuda_graph_tests::fixture::assert_refused;
use cuda_graph_tests::{cases, host_driver};

use crate::framework::{Argument, Framework, Outcome, lift, vouched, with_ptx};

fn a_weight_that_is_dropped_and_whose_address_is_reused() -> Outcome {
    let it = Framework::new()?;
    let (x, weight, out) = (it.tensor(&[2])?, it.tensor(&[3])?, it.tensor(&[0])?);
    let graph = lift(
        it.record(|| it.store(&it.product(&x, &weight)?, &out))?,
        &vouched(),
    )?;
    let exec = graph.try_clone()?.optimize()?.instantiate()?;
    exec.launch(&it.stream)?;
    assert_eq!(it.read(&out)?, [13]);

    drop(weight);
    let words = ["kernel `closed_product`", "freed", "capture the step again"];
    assert_refused(exec.launch(&it.stream), MemoryFreed, &words);
    it.stream.synchronize()?;
    let _usurper = it.tensor(&[100])?;
    assert_refused(exec.check_memory(), MemoryFreed, &words);
    assert_refused(exec.try_clone()?.launch(&it.stream), MemoryFreed, &words);
    assert_refused(graph.profile(&it.stream, 1), MemoryFreed, &words);
    assert_refused(
        (&*it.stream).enqueue(Op::child(&graph)),
        MemoryFreed,
        &words,
    );
    let mut parent = Graph::new(&it.ctx);
    parent.add(Op::child(&graph), &[])?;
    assert_refused(
        parent.instantiate()?.launch(&it.stream),
        MemoryFreed,
        &words,
    );
    assert_refused(graph.tune(&it.stream), MemoryFreed, &words);
    assert_eq!(it.read(&out)?, [13]);
    Ok(())
}

fn memory_that_is_gone_before_lifting_is_refused() -> Outcome {
    let it = Framework::new()?;
    let x = it.tensor(&[2])?;
    let graph = it.record(|| it.stir(&x, 0, 1))?;
    drop(x);
    assert_refused(
        lift(graph, &with_ptx()),
        InvalidGraph,
        &["argument 1 of kernel `stir`", "has been freed"],
    );
    Ok(())
}

fn a_pageable_pointer_is_not_taken_for_freed_memory() -> Outcome {
    let (it, on_host) = (Framework::new()?, [0u32]);
    let address = Argument::Wide(on_host.as_ptr().addr() as u64);
    let graph =
        it.record(|| it.launch("stir", 1, &[address, Argument::Word(1), Argument::Word(1)]))?;
    let words = ["argument 1 of kernel `stir`", "pageable", "pinned"];
    assert_refused(lift(graph, &with_ptx()), InvalidGraph, &words);
    Ok(())
}

fn a_temporary_that_is_used_after_its_free_is_refused() -> Outcome {
    let it = Framework::new()?;
    let graph = it.record(|| {
        let gone = it.pointer(&it.empty(1)?);
        it.launch("stir", 1, &[gone, Argument::Word(1), Argument::Word(1)])
    })?;
    assert_refused(
        lift(graph, &with_ptx()),
        MemoryFreed,
        &["argument 1", "not live"],
    );
    Ok(())
}

fn a_vouched_kernels_memory_that_is_gone_before_lifting_is_named() -> Outcome {
    let it = Framework::new()?;
    let x = it.tensor(&[2])?;
    let graph = it.record(|| it.advance(&x).map(drop))?;
    drop(x);
    it.stream.synchronize()?;
    let listed = with_ptx().vouch("*", Writes::Arguments(vec![1, 2]));
    let rejected = lift(graph, &listed).expect_err("a listed argument is a pointer");
    let words = ["argument 1 of kernel `closed_advance`", "freed"];
    assert_refused(Err::<(), _>(rejected.error().clone()), InvalidGraph, &words);

    let graph = lift(rejected.into_inner(), &with_ptx().vouch("*", Writes::All))?;
    let [warning] = graph.lift_report().unwrap().warnings() else {
        panic!("{:?}", graph.lift_report());
    };
    assert!(words.iter().all(|it| warning.contains(it)), "{warning}");
    Ok(())
}

fn a_launch_asks_once_for_each_allocation_or_not_at_all() -> Outcome {
    let it = Framework::new()?;
    let (x, out) = (it.tensor(&[2])?, it.tensor(&[0])?);
    for (on, queries) in [(true, 2), (false, 0)] {
        let graph = it.record(|| it.store(&it.combine(&x, &it.affine(&x, 1)?)?, &out))?;
        let exec = lift(graph, &with_ptx().guard(on))?.instantiate()?;
        let before = host_driver::call_count(Some("cuPointerGetAttribute"));
        exec.launch(&it.stream)?;
        assert_eq!(
            host_driver::call_count(Some("cuPointerGetAttribute")) - before,
            queries
        );
        assert_eq!(it.read(&out)?, [9]);
    }
    Ok(())
}

cases![
    a_weight_that_is_dropped_and_whose_address_is_reused,
    memory_that_is_gone_before_lifting_is_refused: NotUnderSanitizer,
    a_pageable_pointer_is_not_taken_for_freed_memory: NotUnderSanitizer,
    a_temporary_that_is_used_after_its_free_is_refused: NotUnderSanitizer,
    a_vouched_kernels_memory_that_is_gone_before_lifting_is_named: NotUnderSanitizer,
    a_launch_asks_once_for_each_allocation_or_not_at_all: HostDriver,
];
