//! Specialized kernels and late waits, and each change to an exec that has them.

use cuda_graph::{ErrorKind, GraphExec, Launch, Op, Result, sys};
use cuda_graph_tests::fixture::assert_refused;
use cuda_graph_tests::{cases, host_driver};

use crate::bench::{Bench, enqueue_all, setting_nodes, specialized, waiting_late};
use crate::counting::usage;
use crate::rig::{assert_rebuilt, assert_updated};

/// `n` decides this kernel's loops.
fn loops(b: &Bench, buffers: [usize; 2], n: u32) -> Op {
    b.op_with("loops", buffers, Launch::new(2, 64), n)
}

fn three(b: &Bench) -> [Op; 3] {
    [
        loops(b, [0, 1], 128),
        loops(b, [1, 2], 100),
        b.k.add(&b.x[2], 5),
    ]
}

fn which(exec: &GraphExec) -> Vec<bool> {
    exec.nodes().iter().map(|it| it.is_specialized()).collect()
}

fn values_that_are_not_baked_and_buffers_keep_the_specialized_kernel() -> Result<()> {
    let (b, all) = (Bench::new()?, [true; 3]);
    let mut ops = three(&b);
    let (mut exec, ids) = b.exec(&ops, specialized())?;
    assert_eq!(exec.report().unwrap().specialized_ops(), 3);
    for (at, new) in [(2, b.k.add(&b.x[2], 6)), (0, loops(&b, [3, 1], 128))] {
        ops[at] = new;
        setting_nodes(1, || {
            assert_updated(exec.set(ids[at], ops[at].clone())?, 1);
            b.check(&exec, &ops)
        })?;
        assert_eq!(which(&exec), all);
    }
    Ok(())
}

fn a_baked_value_grid_or_kernel_that_changes_switches_to_the_general_kernel() -> Result<()> {
    let b = Bench::new()?;
    for new in [
        loops(&b, [1, 2], 99),
        b.op_with("loops", [1, 2], Launch::new(4, 32), 100),
        b.op("calls", 1, 2),
    ] {
        for way in 0..3 {
            let mut ops = three(&b);
            let (mut exec, ids) = b.exec(&ops, specialized())?;
            ops[1] = new.clone();
            match way {
                0 => assert_updated(exec.set(ids[1], new.clone())?, 1),
                1 => assert_updated(exec.refresh(|q| enqueue_all(q, &ops))?, 1),
                _ => exec.update(&b.graph(&ops)?.0)?,
            }
            assert_eq!(which(&exec), [true, false, true]);
            b.check(&exec, &ops)?;
            b.check(&exec.try_clone()?, &ops)?;
            assert_updated(exec.set(ids[1], three(&b)[1].clone())?, 1);
            b.check(&exec, &three(&b))?;
        }
    }
    Ok(())
}

fn a_launch_after_a_baked_value_was_set_allocates_and_compiles_nothing() -> Result<()> {
    let b = Bench::new()?;
    let mut ops = three(&b);
    let (mut exec, ids) = b.exec(&ops, specialized())?;
    let loads = || host_driver::is_present().then(|| host_driver::live(Some("module")));
    let modules = loads();
    for n in 95..105 {
        ops[1] = loops(&b, [1, 2], n);
        exec.set(ids[1], ops[1].clone())?;
        let before = usage().allocations;
        exec.launch(&b.stream)?;
        assert_eq!((usage().allocations, loads()), (before, modules));
    }
    b.check(&exec, &ops)
}

fn a_specialized_kernel_can_be_disabled() -> Result<()> {
    let b = Bench::new()?;
    let ops = three(&b);
    for options in [specialized(), specialized().programmatic(false)] {
        let (mut exec, ids) = b.exec(&ops, options)?;
        exec.set_enabled(ids[1], false)?;
        b.check(&exec, &[ops[0].clone(), ops[2].clone()])?;
        assert_updated(exec.set_enabled(ids[1], true)?, 1);
        assert_eq!(which(&exec), [true; 3]);
        b.check(&exec, &ops)?;
    }
    Ok(())
}

fn a_new_buffer_that_a_late_wait_relies_on_rebuilds() -> Result<()> {
    let b = Bench::new()?;
    // The second may load buffer 2 before it waits, since nothing writes that.
    let old = [b.op("places", 0, 1), b.op("calls", 2, 1)];
    let why = "loads before its wait";
    // The writer can change as well as the reader.
    for (at, new) in [(0, b.op("places", 0, 2)), (1, b.op("calls", 1, 3))] {
        for options in [waiting_late(), waiting_late().specialize(true)] {
            let (mut exec, ids) = b.exec(&old, options)?;
            assert_eq!(exec.report().unwrap().late_waits(), 1);
            let mut ops = old.clone();
            ops[at] = new.clone();
            let refused = exec.update(&b.graph(&ops)?.0);
            assert_refused(refused, ErrorKind::UpdateRefused, &[why]);
            assert_rebuilt(exec.set(ids[at], new.clone())?, why);
            b.check(&exec, &ops)?;
        }
    }
    Ok(())
}

fn a_new_buffer_that_nothing_writes_keeps_the_late_wait() -> Result<()> {
    let b = Bench::new()?;
    let mut ops = [b.op("places", 0, 1), b.op("calls", 2, 1)];
    let (mut exec, ids) = b.exec(&ops, waiting_late())?;
    ops[1] = b.op("calls", 3, 1);
    assert_updated(exec.set(ids[1], ops[1].clone())?, 1);
    assert_eq!(exec.report().unwrap().late_waits(), 1);
    b.check(&exec, &ops)
}

fn a_specialized_kernel_that_does_not_compile_falls_back_with_its_log() -> Result<()> {
    let b = Bench::new()?;
    let ops = three(&b);
    let (graph, _) = b.graph(&ops)?;
    host_driver::fail_call("cuModuleLoadDataEx", sys::CUresult::CUDA_ERROR_INVALID_PTX);
    let graph = graph.optimize_with(specialized().programmatic(false))?;
    let (report, exec) = (graph.report().unwrap(), graph.instantiate()?);
    assert_eq!(which(&exec), [false, true, true]);
    for words in ["`awkward_loops` is not specialized", "INVALID_PTX"] {
        assert!(report.to_string().contains(words), "{report}");
    }
    b.check(&exec, &ops)
}

cases![
    values_that_are_not_baked_and_buffers_keep_the_specialized_kernel,
    a_baked_value_grid_or_kernel_that_changes_switches_to_the_general_kernel,
    a_launch_after_a_baked_value_was_set_allocates_and_compiles_nothing,
    a_specialized_kernel_can_be_disabled,
    a_new_buffer_that_a_late_wait_relies_on_rebuilds: Capability(9, 0),
    a_new_buffer_that_nothing_writes_keeps_the_late_wait: Capability(9, 0),
    a_specialized_kernel_that_does_not_compile_falls_back_with_its_log: HostDriver,
];
