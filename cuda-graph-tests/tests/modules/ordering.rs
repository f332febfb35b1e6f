//! Kernels that use a variable are ordered with the ops on its buffer.

use cuda_graph::{
    FindingKind, FullEdgeReason, Op, OptimizeOptions, Result, UnmergedReason, Update,
};
use cuda_graph_tests::cases;

use crate::rig::{Rig, binary, has_nvcc, plans};

/// The module with a statement that the driver takes and the optimizer cannot read. Its kernels
/// are then as unknown as a cubin's, which the host driver cannot load.
fn unreadable() -> String {
    format!("{}\n.global .u32 cell<2>;\n", kernels::MODULES)
}

/// Writes constants in each way, between kernels that read them. Run twice, it leaves [`TWICE`].
fn rewriting_constants(r: &Rig) -> Result<Vec<Op>> {
    let (params, taps) = (r.global("params"), r.global("taps"));
    let add_taps = || r.op("add_taps", Some(2), Some(4));
    Ok(vec![
        Op::upload(&[2, 1], &params),
        r.apply_params(0),
        Op::fill(&params, 3),
        r.apply_params(1),
        r.apply_params(0),
        Op::copy(&r.x[0], &params.slice(1..)?),
        r.apply_params(1),
        add_taps(),
        r.basic.add(&taps, 1),
        add_taps(),
    ])
}

const TWICE: [u32; 3] = [78, 357, 57];

fn every_plan_sees_the_constants_that_its_graph_writes() -> Result<()> {
    for options in plans() {
        let r = Rig::new()?;
        let (graph, _) = r.chain(rewriting_constants(&r)?)?;
        assert!(graph.validate().is_valid());
        let exec = graph.optimize_with(options)?.instantiate()?;
        exec.launch(&r.stream)?;
        exec.launch(&r.stream)?;
        assert_eq!(r.words(), TWICE, "{options}");
    }
    Ok(())
}

fn every_plan_orders_ops_on_a_device_variable() -> Result<()> {
    for options in plans() {
        let r = Rig::new()?;
        let (total, table) = (r.global("total"), r.global("table"));
        let ops = [
            Op::fill(&total, 100),
            r.op("add_to_total", None, Some(5)),
            Op::copy(&total, &r.x[0]),
            r.op("add_from_table", Some(1), Some(3)),
            r.op("count", None, Some(2)),
            Op::copy(&total, &table.slice(3..)?),
            r.op("add_from_table", Some(2), Some(3)),
        ];
        let exec = r.chain(ops)?.0.optimize_with(options)?.instantiate()?;
        exec.launch(&r.stream)?;
        assert_eq!(r.words(), [105, 41, 108], "{options}");
    }
    Ok(())
}

fn an_op_that_writes_a_constant_runs_as_in_a_plain_graph() -> Result<()> {
    let r = Rig::new()?;
    let params = r.global("params");
    for write in [Op::fill(&params, 3), r.basic.add(&params, 1)] {
        let ops = [r.apply_params(0), write, r.apply_params(0)];
        let ops = || ops.iter().cloned().chain([r.apply_params(0)]);
        let report = r.chain(ops())?.0.optimize()?.report().unwrap();
        assert_eq!(report.programmatic_edges(), 1, "{report}");
        let full = Vec::from_iter(report.full_edges());
        assert_eq!(full, [(FullEdgeReason::WritesConstant, 2)]);
        let options = OptimizeOptions::new().merge_in_one_block(1024);
        let report = r.chain(ops())?.0.optimize_with(options)?.report().unwrap();
        assert_eq!(report.merged_ops(), 2, "{report}");
        let mut apart = report.unmerged_ops();
        assert!(apart.any(|it| it == (UnmergedReason::WritesConstant, 1)));
    }
    Ok(())
}

fn a_fork_that_races_on_a_variable_is_found_and_put_in_order() -> Result<()> {
    for image in [kernels::MODULES.to_owned(), unreadable()] {
        let r = Rig::of(image)?;
        let graph = r.fork([r.apply_params(0), Op::fill(&r.global("params"), 5)])?;
        let validation = graph.validate();
        let [race] = validation.errors() else {
            panic!("{validation}");
        };
        assert_eq!((race.kind(), race.bytes()), (FindingKind::Race, Some(0..8)));
        assert!(race.to_string().contains("\"params\""), "{race}");
        graph.optimize()?.instantiate()?.launch(&r.stream)?;
        assert_eq!(r.words()[0], 3);
        assert!(
            r.fork([0, 1].map(|at| r.apply_params(at)))?
                .validate()
                .is_valid()
        );
        let reading = Op::copy(&r.global("total"), &r.x[0]);
        let adding = r.op("add_to_total", None, Some(1));
        assert!(!r.fork([adding, reading])?.validate().is_valid());
    }
    Ok(())
}

fn kernels_in_a_fork_race_only_where_one_stores_to_a_variable() -> Result<()> {
    let r = Rig::new()?;
    let both = |name| r.fork([1, 2].map(|by| r.op(name, None, Some(by))));
    // A program that never asks for the variable is judged by what it declares.
    assert!(both("add_to_total")?.validate().is_valid());
    let _ = ["total", "table", "params"].map(|name| r.global(name));
    let validation = both("add_to_total")?.validate();
    assert!(validation.errors()[0].to_string().contains("\"total\""));
    let reading = Op::copy(&r.global("total"), &r.x[0]);
    let graph = r.fork([r.op("count", None, Some(1)), reading])?;
    assert_eq!(graph.validate().errors()[0].kind(), FindingKind::Race);
    for graph in [
        both("count")?,
        r.fork([0, 1].map(|at| r.op("add_from_table", Some(at), Some(1))))?,
        r.fork([r.apply_params(0), Op::fill(&r.global("taps"), 0)])?,
    ] {
        assert!(graph.validate().is_valid(), "{}", graph.validate());
    }
    Ok(())
}

fn check_that_updates_are_ordered(image: &[u8]) -> Result<()> {
    for options in plans() {
        let r = Rig::of(image)?;
        let (spare, other) = (r.ctx.buffer_zeroed::<u32>(2)?, r.ctx.buffer_zeroed(2)?);
        let ops = |to| [Op::fill(to, 4), r.apply_params(0), r.apply_params(1)];
        let (graph, ids) = r.chain(ops(&spare))?;
        let mut exec = graph.optimize_with(options)?.instantiate()?;
        let mut clone = exec.try_clone()?;
        // The exec now remembers where its ops reach, from before the variable was asked for.
        exec.set(ids[0], Op::fill(&other, 4))?;
        let params = r.global("params");
        let update = exec.set(ids[0], Op::fill(&params, 5))?;
        assert!(matches!(update, Update::Rebuilt { .. }) || options != plans()[0]);
        exec.launch(&r.stream)?;
        assert_eq!(r.words(), [10, 10, 1], "{options}");
        clone.update_or_rebuild(r.chain(ops(&params))?.0)?;
        clone.launch(&r.stream)?;
        assert_eq!(r.words(), [44, 44, 1], "{options}");
    }
    Ok(())
}

fn an_update_that_moves_an_op_onto_a_variable_is_ordered() -> Result<()> {
    check_that_updates_are_ordered(kernels::MODULES.as_bytes())?;
    check_that_updates_are_ordered(unreadable().as_bytes())
}

fn check_that_tuning_restores(image: &[u8]) -> Result<()> {
    let r = Rig::of(image)?;
    let total = r.global("total");
    let mut ops = rewriting_constants(&r)?;
    ops.push(r.op("add_to_total", None, Some(5)));
    let exec = r.chain(ops)?.0.tune(&r.stream)?.instantiate()?;
    assert_eq!(r.stream.read(&r.global("taps"))?, [1, 2, 3, 4]);
    assert_eq!(r.stream.read(&r.global("params"))?, [2, 1]);
    exec.launch(&r.stream)?;
    exec.launch(&r.stream)?;
    assert_eq!((r.words(), r.stream.read(&total)?), (TWICE, vec![10]));
    Ok(())
}

fn tuning_puts_variables_back() -> Result<()> {
    check_that_tuning_restores(kernels::MODULES.as_bytes())
}

fn each_kernel_of_a_cubin_is_taken_to_use_its_variables() -> Result<()> {
    let cubin = binary("cubin");
    check_that_updates_are_ordered(&cubin)?;
    check_that_tuning_restores(&cubin)
}

fn a_kernel_that_follows_a_pointer_is_still_seen_to_store_to_a_variable() -> Result<()> {
    let follow = ".visible .entry follow(.param .u64 x) {
        .reg .b64 %x; .reg .b32 %v;
        ld.param.u64 %x, [x]; ld.u64 %x, [%x]; ld.u32 %v, [%x]; st.global.u32 [total], %v; ret;
    }";
    let r = Rig::of(format!("{}\n{follow}", kernels::MODULES))?;
    let reading = Op::copy(&r.global("total"), &r.x[0]);
    let graph = r.fork([r.op("follow", Some(1), None), reading])?;
    assert_eq!(graph.validate().errors()[0].kind(), FindingKind::Race);
    Ok(())
}

cases![
    a_kernel_that_follows_a_pointer_is_still_seen_to_store_to_a_variable,
    every_plan_sees_the_constants_that_its_graph_writes,
    every_plan_orders_ops_on_a_device_variable,
    an_op_that_writes_a_constant_runs_as_in_a_plain_graph: Capability(9, 0),
    a_fork_that_races_on_a_variable_is_found_and_put_in_order,
    kernels_in_a_fork_race_only_where_one_stores_to_a_variable,
    an_update_that_moves_an_op_onto_a_variable_is_ordered,
    tuning_puts_variables_back,
    each_kernel_of_a_cubin_is_taken_to_use_its_variables: Gpu + When("nvcc", has_nvcc),
];
