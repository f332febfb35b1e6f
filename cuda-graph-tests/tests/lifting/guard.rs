//! The guard against freed memory.

use cuda_graph::{Enqueue, ErrorKind::MemoryFreed, Graph, Op};
use cuda_graph_tests::fixture::assert_refused;
use cuda_graph_tests::{cases, host_driver};

use crate::framework::{Framework, Outcome, lift, vouched, with_ptx};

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
        MemoryFreed,
        &["argument 1 of kernel `stir`"],
    );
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
    a_launch_asks_once_for_each_allocation_or_not_at_all: HostDriver,
];
