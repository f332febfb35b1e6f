//! Atomic accumulation.

use cuda_graph::{
    Atomic, Buffer, Enqueue, EnqueueExt, FindingKind, Graph, Kernel, Launch, Op, OptimizeOptions,
    Result,
};
use cuda_graph_tests::cases;

use crate::rig::{Rig, all_options, assert_clean, assert_warns};

fn count(kernel: &Kernel<(Atomic<u32>, u32, u32)>, counters: &Buffer<u32>, by: u32) -> Op {
    let len = counters.len();
    // SAFETY: the kernel adds to each counter atomically.
    unsafe { kernel.call(Launch::linear(len), (counters, by, len as u32)) }
}

fn in_a_fork(q: &mut dyn Enqueue, ops: impl IntoIterator<Item = Op>) -> Result<()> {
    let mut ops = ops.into_iter();
    q.fork(|fork| ops.try_for_each(|op| fork.branch(|q| q.enqueue(op)).map(drop)))
}

fn branches_add_to_one_buffer_and_stay_side_by_side() -> Result<()> {
    let rig = Rig::new()?;
    let kernel = rig.module.kernel("count")?;
    let [counters, copy] = [(); 2].map(|()| rig.ctx.buffer_zeroed(50).unwrap());
    let step = |q: &mut dyn Enqueue| {
        in_a_fork(q, [1, 10, 100].map(|by| count(&kernel, &counters, by)))?;
        q.enqueue(Op::copy(&counters, &copy)).map(drop)
    };
    rig.in_every_way(step, |runs| {
        assert_eq!(rig.stream.read(&copy)?, [111 * runs; 50]);
        Ok(())
    })?;
    let report = rig.capture(step)?.optimize()?.report().unwrap();
    assert_eq!(
        (report.width_after(), report.fork_conflicts().count()),
        (3, 0)
    );
    Ok(())
}

fn an_atomic_races_with_a_read_and_with_a_write() -> Result<()> {
    let rig = Rig::new()?;
    let kernel = rig.module.kernel("count")?;
    let [counters, other] = [(); 2].map(|()| rig.ctx.buffer_zeroed(4).unwrap());
    // Many ops are checked in another way than a few.
    for adders in [2, 200] {
        for rival in [Op::copy(&counters, &other), Op::fill(&counters, 0)] {
            let mut graph = Graph::new(&rig.ctx);
            let mut add = || graph.add(count(&kernel, &counters, 1), &[]);
            let ids = Result::<Vec<_>>::from_iter((0..adders).map(|_| add()))?;
            assert_clean(&graph);
            let late = graph.add(rival, &ids[1..])?;
            let found = graph.validate();
            let races = Vec::from_iter(found.errors().iter().map(|it| (it.kind(), it.ops())));
            assert_eq!(races, [(FindingKind::Race, &[ids[0], late][..])]);
        }
    }
    Ok(())
}

fn a_branch_that_stops_being_atomic_is_ordered() -> Result<()> {
    let rig = Rig::new()?;
    let (kernel, counters) = (rig.module.kernel("count")?, rig.ctx.buffer_zeroed(4)?);
    let graph = rig.capture(|q| in_a_fork(q, [1, 2].map(|by| count(&kernel, &counters, by))))?;
    let options = OptimizeOptions::new().programmatic(false);
    let mut exec = graph.optimize_with(options)?.instantiate()?;
    assert_eq!(exec.report().unwrap().depth_after(), 1);
    exec.set(exec.nodes()[1].id(), rig.basic.mul(&counters, 7))?;
    assert_eq!(exec.report().unwrap().depth_after(), 2);
    exec.launch(&rig.stream)?;
    assert_eq!(rig.stream.read(&counters)?, [7; 4]);
    Ok(())
}

fn a_sum_of_floats_keeps_its_recorded_order() -> Result<()> {
    const TERMS: [f32; 4] = [1e8, 1.0, -1e8, 0.25];
    let rig = Rig::new()?;
    let kernel = rig.module.kernel::<(Atomic<f32>, f32)>("add_term")?;
    let sum = rig.ctx.buffer_zeroed(1)?;
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(Op::fill(&sum, 0.0))?;
        for term in TERMS {
            // SAFETY: the kernel adds to one element atomically.
            q.enqueue(unsafe { kernel.call(Launch::new(1, 1), (&sum, term)) })?;
        }
        Ok(())
    };
    rig.in_every_way(step, |_| {
        assert_eq!(rig.stream.read(&sum)?, [0.25]);
        Ok(())
    })?;
    let graph = rig.capture(step)?.optimize_with(all_options()[1])?;
    assert_eq!(graph.report().unwrap().depth_after(), 5);
    Ok(())
}

fn a_plain_store_through_an_atomic_argument_is_found_and_ordered() -> Result<()> {
    let rig = Rig::new()?;
    let (kernel, x) = (
        rig.basic.module.kernel("add_u32")?,
        rig.ctx.buffer_zeroed(4)?,
    );
    let graph = rig.capture(|q| in_a_fork(q, [1, 2].map(|by| count(&kernel, &x, by))))?;
    assert_warns(&graph, &[FindingKind::UndeclaredWrite; 2]);
    let graph = graph.optimize()?;
    assert_eq!(graph.report().unwrap().depth_after(), 2);
    graph.instantiate()?.launch(&rig.stream)?;
    assert_eq!(rig.stream.read(&x)?, [3; 4]);
    Ok(())
}

cases![
    a_plain_store_through_an_atomic_argument_is_found_and_ordered,
    branches_add_to_one_buffer_and_stay_side_by_side,
    an_atomic_races_with_a_read_and_with_a_write,
    a_branch_that_stops_being_atomic_is_ordered,
    a_sum_of_floats_keeps_its_recorded_order,
];
