//! Lifting, which must hand back a graph that still runs.

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{Enqueue, EnqueueExt, Foreign, InOut, Lift, Result, sys};
use cuda_graph_tests::cases;
use cuda_graph_tests::raw::{self, param};

use crate::sweep::sweep;
use crate::trial::Trial;

/// Adds 3 to the total, by way of a temporary and with each kind of node.
fn step(t: &Trial, q: &mut dyn Enqueue) -> Result<()> {
    let add = t.basic.module.kernel::<(InOut<u32>, u32, u32)>("add_u32")?;
    let sum = t.basic.module.kernel::<cuda_graph::Dynamic>("sum_u32")?;
    let (total, scratch, kernels) = (
        t.total.as_raw(),
        t.scratch.as_raw(),
        [add.as_raw(), sum.as_raw()],
    );
    // SAFETY: the kernels get their arguments, all work is on one word, and the trial keeps both buffers.
    unsafe {
        q.foreign(Foreign::new("step").keep((add, sum)), |on| {
            let temporary = raw::output(|it| sys::cuMemAllocAsync(it, 4, on));
            raw::check(sys::cuMemsetD32Async(temporary, 1, 1, on));
            raw::check(raw::launch(
                kernels[0],
                1,
                1,
                on,
                &[param(&temporary), param(&2u32), param(&1u32)],
            ));
            raw::check(raw::launch(
                kernels[1],
                1,
                1,
                on,
                &[
                    param(&scratch),
                    param(&total),
                    param(&temporary),
                    param(&1u32),
                ],
            ));
            raw::check(sys::cuMemcpyDtoDAsync_v2(total, scratch, 4, on));
            raw::check(sys::cuMemFreeAsync(temporary, on));
            Ok(())
        })
    }
    .map(drop)
}

fn lifting_hands_the_graph_back_whichever_call_fails() {
    sweep(|t| {
        let graph = t.capture(|q| step(t, q))?;
        let known = Lift::new().ptx(kernels::BASIC).tables(|_, _| false);
        t.arm();
        // SAFETY: that is the kernels' PTX, and the trial keeps their memory.
        let graph = t.consume(graph, |graph| unsafe { graph.lift(&known) })?;
        t.launch(&t.consume(graph, |graph| graph.instantiate())?, 3)
    });
}

fn a_failure_in_the_guard_keeps_the_entry() {
    sweep(|t| {
        let mut cache = GraphCache::new(&t.ctx, CacheOptions::new().warm_ups(0))?;
        // SAFETY: as above.
        unsafe { cache.lift(Lift::new().ptx(kernels::BASIC)) };
        cache.prepare(&t.stream, &0, 1, |q, _| step(t, q))?;
        t.arm();
        t.adds(3, || cache.launch(&t.stream, &0, 1).map(drop))
    });
}

cases![
    lifting_hands_the_graph_back_whichever_call_fails: HostDriver,
    a_failure_in_the_guard_keeps_the_entry: HostDriver,
];
