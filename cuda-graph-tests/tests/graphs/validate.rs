//! What `validate` finds.

use cuda_graph::{
    Buffer, Condition, Enqueue, EnqueueExt, ErrorKind, Finding, FindingKind, Foreign, Graph,
    InstantiateOptions, Op, OpId, Result, sys,
};
use cuda_graph_tests::fixture::{assert_refused, capture, setup};
use cuda_graph_tests::{cases, host_driver, raw};

use crate::rig::{Decider, chain, foreign_fill, launched, words};

fn kinds(findings: &[Finding]) -> Vec<FindingKind> {
    findings.iter().map(Finding::kind).collect()
}

fn a_graph_with_no_ops_is_invalid() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    for graph in [Graph::new(&ctx), capture(&mut stream, |_| Ok(()))?] {
        let found = graph.validate();
        assert_eq!(
            (kinds(found.errors()), found.op_count()),
            (vec![FindingKind::Empty], 0)
        );
        assert_refused(
            graph.instantiate(),
            ErrorKind::InvalidGraph,
            &["no operations"],
        );
    }
    Ok(())
}

fn a_refusal_has_the_drivers_reason() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let (graph, _) = chain(&mut stream, [k.add(&x, 1)])?;
    host_driver::fail_call(
        "cuGraphInstantiateWithParams",
        sys::CUresult::CUDA_ERROR_NOT_SUPPORTED,
    );
    let found = graph.validate();
    assert_eq!(kinds(found.errors()), [FindingKind::Refused]);
    assert!(
        found.to_string().contains("CUDA_ERROR_NOT_SUPPORTED"),
        "{found}"
    );
    assert_eq!(graph.validate().to_string(), "valid, with 1 operation");
    Ok(())
}

fn branches_that_share_scratch_are_named_with_the_bytes() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (scratch, out) = (
        ctx.buffer_zeroed(8)?.label("scratch"),
        ctx.buffer_zeroed(4)?,
    );
    let graph = capture(&mut stream, |q| {
        q.fork(|fork| {
            fork.branch(|q| q.enqueue(Op::copy(&scratch.slice(2..6)?, &out).label("keys")))?;
            fork.branch(|q| q.enqueue(k.add(&scratch.slice(5..)?, 1).label("values")))
        })
    })?;
    let found = graph.validate();
    assert_eq!(
        found.to_string(),
        "invalid, with 2 operations\n\
         error: \"keys\" reads and \"values\" writes bytes 20..24 of buffer \"scratch\", and nothing orders them"
    );
    let (race, nodes) = (&found.errors()[0], graph.nodes());
    assert_eq!(
        (race.kind(), race.bytes()),
        (FindingKind::Race, Some(20..24))
    );
    assert_eq!(race.ops(), [nodes[0].id(), nodes[1].id()]);
    Ok(())
}

fn a_race_is_found_through_any_way_of_touching() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let ([x, y], limit) = (words(&ctx), ctx.loop_limit(1)?);
    let (decider, condition, pinned) = (
        Decider::load(&ctx)?,
        Condition::new(0),
        ctx.pinned_zeroed(1)?,
    );
    let (child, _) = chain(&mut stream, [k.add(&x, 1)])?;
    // SAFETY: `x` owns the memory.
    let alias = unsafe { Buffer::<u32>::from_raw(&ctx, x.as_raw(), 1, x.clone()) }?;
    type Branch<'a> = &'a dyn Fn(&mut dyn Enqueue) -> Result<OpId>;
    let write_x: Branch<'_> = &|q| q.enqueue(Op::fill(&x, 1));
    let pairs: [(&str, Branch<'_>, Branch<'_>); 9] = [
        ("a child", write_x, &|q| q.enqueue(Op::child(&child))),
        ("a body", write_x, &|q| {
            q.if_then(&y, |q| q.enqueue(k.add(&x, 1)))
        }),
        ("a flag", write_x, &|q| q.if_then(&x, |_| Ok(()))),
        ("a declared range", write_x, &|q| {
            q.enqueue(k.add(&y, 1).reads(&x))
        }),
        ("an alias", write_x, &|q| q.enqueue(k.add(&alias, 1))),
        ("foreign work", write_x, &|q| {
            foreign_fill(q, Foreign::new("library").writes(&x), &x, 1)
        }),
        (
            "pinned memory",
            &|q| q.enqueue(Op::copy(&x, &pinned)),
            &|q| q.enqueue(Op::copy(&pinned, &y)),
        ),
        ("a limit", &|q| q.while_loop(&x, &limit, |_| Ok(())), &|q| {
            q.while_loop(&y, &limit, |_| Ok(()))
        }),
        (
            "a condition",
            &|q| q.enqueue(decider.less_than(condition, &x, 1)),
            &|q| q.if_then(&condition, |_| Ok(())),
        ),
    ];
    for (what, first, second) in pairs {
        let fork = |q: &mut dyn Enqueue| {
            q.fork(|fork| {
                fork.branch(|q| first(q))
                    .and_then(|_| fork.branch(|q| second(q)))
            })
        };
        let at_top = capture(&mut stream, |q| fork(q))?;
        let in_body = capture(&mut stream, |q| q.if_then(&y, |q| fork(q)))?;
        for graph in [at_top, in_body] {
            assert_eq!(
                kinds(graph.validate().errors()),
                [FindingKind::Race],
                "{what}"
            );
        }
        let ordered = capture(&mut stream, |q| first(q).and_then(|_| second(q)))?;
        assert_eq!(ordered.validate().errors(), [], "{what}");
    }
    Ok(())
}

fn the_sides_of_a_branch_do_not_race_with_each_other() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [flag, x] = words(&ctx);
    let graph = capture(&mut stream, |q| {
        q.if_else(
            &flag,
            |q| q.enqueue(k.add(&x, 1)),
            |q| q.enqueue(k.add(&x, 2)),
        )
    })?;
    assert_eq!(graph.validate().to_string(), "valid, with 3 operations");
    assert_eq!(launched(&graph.instantiate()?, &stream, &x)?, [2]);
    Ok(())
}

fn foreign_work_that_cannot_be_checked_gives_a_warning() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let [x] = words(&ctx);
    let graph = capture(&mut stream, |q| {
        foreign_fill(q, Foreign::new("declared").writes(&x), &x, 1)?;
        foreign_fill(q, Foreign::new("secret").keep(x.clone()), &x, 2)?;
        // SAFETY: it launches nothing.
        unsafe { q.foreign(Foreign::new("elsewhere").writes(&x), |_| Ok(())) }
    })?;
    let found = graph.validate();
    assert!(found.is_valid(), "{found}");
    assert_eq!(
        kinds(found.warnings()),
        [
            FindingKind::UncheckedForeignWork,
            FindingKind::NothingRecorded
        ]
    );
    for (warning, label) in found.warnings().iter().zip(["secret", "elsewhere"]) {
        assert!(warning.to_string().contains(label), "{warning}");
    }
    Ok(())
}

fn an_allocation_that_is_never_freed_is_an_error_without_auto_free() -> Result<()> {
    let (_ctx, mut stream, _) = setup()?;
    let graph = capture(&mut stream, |q| {
        // SAFETY: the stream is capturing, and nothing uses the memory.
        unsafe {
            q.foreign(Foreign::new("hoarder"), |stream| {
                Ok(raw::output(|address| {
                    sys::cuMemAllocAsync(address, 4096, stream)
                }))
            })
        }
    })?;
    let found = graph.validate();
    assert_eq!(kinds(found.errors()), [FindingKind::UnfreedAllocation]);
    assert!(found.to_string().contains("4096 bytes"), "{found}");
    assert_eq!(
        graph
            .validate_with(InstantiateOptions::new().auto_free(true))
            .errors(),
        []
    );
    Ok(())
}

cases![
    a_graph_with_no_ops_is_invalid,
    a_refusal_has_the_drivers_reason: HostDriver,
    branches_that_share_scratch_are_named_with_the_bytes,
    a_race_is_found_through_any_way_of_touching,
    the_sides_of_a_branch_do_not_race_with_each_other,
    foreign_work_that_cannot_be_checked_gives_a_warning,
    an_allocation_that_is_never_freed_is_an_error_without_auto_free,
];
