//! Where a kernel's PTX says more than its op: the warnings, and the stricter plans.

use cuda_graph::{
    EnqueueExt, FindingKind, Graph, In, Launch, Op, OptimizeOptions, Result, UnmergedReason,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::capture;

use crate::bench::{
    ADD, Bench, enqueue_all, in_one_block, merged, ptx, side_by_side, waiting_late,
};
use crate::rig::edges;

fn warnings(graph: &Graph) -> Vec<FindingKind> {
    let validation = graph.validate();
    assert!(validation.is_valid(), "{validation}");
    validation.warnings().iter().map(|it| it.kind()).collect()
}

fn lanes() -> OptimizeOptions {
    OptimizeOptions::new().lanes(4)
}

/// Adds to the first word of buffer 0, which it takes as read.
fn fibber(b: &Bench) -> Result<Op> {
    let module = b.ctx.load_module(ptx("", ADD))?;
    let kernel = module.kernel::<(In<u32>, u32)>("k")?;
    // SAFETY: the signature is false on purpose, and the optimizer sees through it.
    Ok(unsafe { kernel.call(Launch::new(1, 1), (&b.x[0], 5)) }.label("fib"))
}

/// Adds to the first word of buffer 0, whose address it loads from a table.
fn follower(b: &Bench) -> Result<Op> {
    let body = format!("ld.global.u64 %y, [%x];\n{}", ADD.replace("%x", "%y"));
    let module = b.ctx.load_module(ptx("", &body))?;
    let kernel = module.kernel::<(In<u64>, u32)>("k")?;
    let table = b.ctx.buffer_from(&[b.x[0].as_raw()])?;
    // SAFETY: the bench keeps the buffer, and the optimizer keeps the op in its place.
    Ok(unsafe { kernel.call(Launch::new(1, 1), (&table, 5)) }.label("follow"))
}

fn true_signatures_get_no_warning() -> Result<()> {
    let b = Bench::new()?;
    let names = ["places", "block_sum", "calls", "variables", "loops"];
    let (graph, _) = b.graph(&names.map(|name| b.op(name, 0, 1)))?;
    assert_eq!(warnings(&graph), []);
    Ok(())
}

fn a_write_through_a_read_only_argument_is_warned_of_and_ordered() -> Result<()> {
    let b = Bench::new()?;
    let ops = [fibber(&b)?, b.op("places", 0, 1).label("read")];
    let (graph, ids) = b.graph(&ops)?;
    assert_eq!(warnings(&graph), [FindingKind::UndeclaredWrite]);
    let warning = graph.validate().warnings()[0].clone();
    assert_eq!(warning.ops(), &ids[..1]);
    assert!(warning.to_string().contains("argument 1"), "{warning}");
    assert!(!warning.kind().affects_replay());
    assert_eq!(edges(&graph.optimize_with(lanes())?), "fib>read");
    assert_eq!(merged(b.exec(&ops, in_one_block())?.0.report()), [2, 1]);
    b.exec(&ops, waiting_late())?;

    let declared = b.graph(&[fibber(&b)?.writes(&b.x[0])])?.0;
    assert_eq!(warnings(&declared), []);
    Ok(())
}

fn such_a_write_orders_the_branches_of_a_fork_unless_one_may_wait_for_it() -> Result<()> {
    let b = Bench::new()?;
    let fork = |ops: [Op; 2]| -> Result<Graph> {
        let graph = capture(&mut b.ctx.stream()?, |q| {
            q.fork(|fork| {
                ops.chunks(1)
                    .try_for_each(|op| fork.branch(|q| enqueue_all(q, op)))
            })
        })?;
        assert_eq!(warnings(&graph), [FindingKind::UndeclaredWrite]);
        Ok(graph.optimize()?)
    };
    let ops = [fibber(&b)?, b.op("places", 0, 1).label("read")];
    let graph = fork(ops.clone())?;
    assert_eq!(edges(&graph), "fib>read");
    b.check(&graph.instantiate()?, &ops)?;

    let poll = "again:\nld.volatile.global.u32 %v, [%x];\nsetp.eq.u32 %p, %v, %n;\n@%p bra again;";
    let module = b.ctx.load_module(ptx("", poll))?;
    let kernel = module.kernel::<(In<u32>, u32)>("k")?;
    // SAFETY: the kernel reads one word.
    let waiter = unsafe { kernel.call(Launch::new(1, 1), (&b.x[0], 0)) };
    assert_eq!(edges(&fork([waiter, fibber(&b)?])?), "");
    Ok(())
}

fn two_such_writers_do_not_go_side_by_side() -> Result<()> {
    let b = Bench::new()?;
    let op = fibber(&b)?;
    let (exec, _) = b.exec(&[op.clone(), op], side_by_side())?;
    assert_eq!((merged(exec.report()), exec.edges().len()), ([0, 0], 1));
    Ok(())
}

fn a_kernel_that_follows_a_pointer_is_warned_of_and_keeps_its_place() -> Result<()> {
    let b = Bench::new()?;
    let ops = [
        b.k.mul(&b.x[0], 3).label("before"),
        follower(&b)?,
        b.op("places", 0, 1).label("after"),
    ];
    let (graph, _) = b.graph(&ops)?;
    assert_eq!(warnings(&graph), [FindingKind::UndeclaredPointer]);
    let graph = graph.optimize_with(lanes())?;
    assert_eq!(edges(&graph), "before>follow follow>after");
    let (exec, _) = b.exec(&ops, in_one_block().merge_side_by_side(true))?;
    let reason = exec.nodes()[1].unmerged_because();
    assert_eq!(reason, Some(UnmergedReason::Opaque));
    // Nothing else writes what the second reads, so only the pointer keeps its loads back.
    b.exec(&ops[1..], waiting_late()).map(drop)
}

fn declaring_what_the_pointer_reaches_frees_the_op() -> Result<()> {
    let b = Bench::new()?;
    let ops = [
        follower(&b)?.writes(&b.x[0]),
        b.op("places", 2, 3).label("other"),
        b.op("places", 0, 1).label("after"),
    ];
    let (graph, _) = b.graph(&ops)?;
    assert_eq!(warnings(&graph), []);
    assert_eq!(edges(&graph.optimize_with(lanes())?), "follow>after");
    b.exec(&ops, waiting_late())?;
    b.exec(&[b.k.mul(&b.x[0], 3), ops[0].clone()], waiting_late())?;
    Ok(())
}

cases![
    true_signatures_get_no_warning,
    a_write_through_a_read_only_argument_is_warned_of_and_ordered,
    such_a_write_orders_the_branches_of_a_fork_unless_one_may_wait_for_it,
    two_such_writers_do_not_go_side_by_side,
    a_kernel_that_follows_a_pointer_is_warned_of_and_keeps_its_place,
    declaring_what_the_pointer_reaches_frees_the_op,
];
