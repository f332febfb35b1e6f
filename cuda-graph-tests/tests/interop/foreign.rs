//! How foreign work is recorded, refreshed and kept alive.

use cuda_graph::{
    Enqueue, EnqueueExt, ErrorKind, FindingKind, Foreign, Graph, Op, Result, Scope, Update,
};
use cuda_graph_tests::fixture::{Gate, assert_refused, capture, without_leaks};

use crate::library::{Rig, Witness, rig, run, undeclared, writing};

/// Takes `x` to `(2 x + by) 3`, with `work` in the middle.
fn sandwich(it: &Rig, q: &mut impl Enqueue, work: Foreign, by: u32) -> Result<()> {
    q.enqueue(it.basic.mul(&it.x, 2))?;
    it.library.add(q, work, &it.x, by)?;
    q.enqueue(it.basic.mul(&it.x, 3)).map(drop)
}

fn work_keeps_its_place_among_our_ops_eagerly_and_captured() -> Result<()> {
    without_leaks(|| {
        let (it, mut stream) = rig()?;
        for work in [|_: &_| undeclared(), |_: &_| undeclared().opaque(), writing] {
            stream.enqueue(Op::fill(&it.x, 1))?;
            sandwich(&it, &mut stream, work(&it.x), 5)?;
            let graph = capture(&mut stream, |q| sandwich(&it, q, work(&it.x), 1))?;
            assert_eq!(stream.read(&it.x)?, [21]);
            assert_eq!(run(graph, &stream, &it.x)?, 129);
        }
        Ok(())
    })
}

fn a_graph_with_work_in_place_says_why_it_cannot_be_copied_and_still_runs() -> Result<()> {
    let (it, mut stream) = rig()?;
    let graph = capture(&mut stream, |q| sandwich(&it, q, undeclared(), 5))?;
    let validation = graph.validate();
    assert_eq!((validation.is_valid(), validation.op_count()), (true, 3));
    assert_eq!(
        validation.warnings()[0].kind(),
        FindingKind::UncheckedForeignWork
    );
    let words = ["\"undeclared\"", "in place"];
    assert_refused(graph.try_clone(), ErrorKind::Unsupported, &words);
    assert_refused(
        stream.enqueue(Op::child(&graph)),
        ErrorKind::Unsupported,
        &words,
    );
    let rejected = graph.optimize().unwrap_err();
    assert_refused(
        Err::<(), _>(rejected.error().clone()),
        ErrorKind::Unsupported,
        &words,
    );
    assert_eq!(run(rejected.into_inner(), &stream, &it.x)?, 21);
    Ok(())
}

fn a_launch_on_the_raw_handle_is_noticed() -> Result<()> {
    let (it, mut stream) = rig()?;
    let graph = capture(&mut stream, |q| {
        q.enqueue(it.basic.mul(&it.x, 2))?;
        // SAFETY: the rig outlives the launch.
        unsafe { it.library.launch(q.as_raw(), (it.x.as_raw(), 1), 5) }.unwrap();
        q.enqueue(it.basic.mul(&it.x, 3))
    })?;
    assert_refused(graph.try_clone(), ErrorKind::Unsupported, &["in place"]);
    assert_eq!(run(graph, &stream, &it.x)?, 21);
    Ok(())
}

fn work_in_place_stays_in_its_branch() -> Result<()> {
    let (it, mut stream) = rig()?;
    let y = it.ctx.buffer_from(&[10])?;
    let graph = capture(&mut stream, |q| {
        q.fork(|fork| {
            fork.branch(|q| sandwich(&it, q, undeclared(), 5))?;
            fork.branch(|q| it.library.add(q, undeclared(), &y, 100))
        })?;
        q.enqueue(it.basic.sum(&it.x, &it.x, &y))
    })?;
    assert_eq!(run(graph, &stream, &it.x)?, 131);
    Ok(())
}

fn the_optimizer_moves_declared_work_unless_it_is_opaque() -> Result<()> {
    let (it, mut stream) = rig()?;
    let y = it.ctx.buffer_from(&[0])?;
    for (opaque, width) in [(false, 2), (true, 1)] {
        stream.enqueue(Op::fill(&it.x, 1))?;
        stream.enqueue(Op::fill(&y, 0))?;
        let graph = capture(&mut stream, |q| {
            sandwich(&it, q, writing(&it.x), 5)?;
            let work = if opaque {
                writing(&y).opaque()
            } else {
                writing(&y)
            };
            it.library.add(q, work, &y, 4)?;
            q.enqueue(it.basic.sum(&it.x, &it.x, &y))
        })?
        .optimize()?;
        assert_eq!(graph.report().unwrap().width_after(), width);
        assert_eq!(run(graph, &stream, &it.x)?, 25);
    }
    Ok(())
}

fn the_race_check_sees_a_shared_workspace() -> Result<()> {
    let (it, mut stream) = rig()?;
    let y = it.ctx.buffer_from(&[0])?;
    let workspace = it.ctx.buffer_zeroed::<u8>(64)?.label("workspace");
    let graph = capture(&mut stream, |q| {
        q.fork(|fork| {
            for (label, x) in [("left", &it.x), ("right", &y)] {
                let work = Foreign::new(label).writes(x).writes(&workspace);
                fork.branch(|q| it.library.add(q, work, x, 1))?;
            }
            Ok(())
        })
    })?;
    assert_eq!(
        Vec::from_iter(graph.validate().errors().iter().map(ToString::to_string)),
        [
            r#""left" writes and "right" writes bytes 0..64 of buffer "workspace", and nothing orders them"#
        ]
    );
    Ok(())
}

fn work_in_a_loop_runs_each_turn_and_takes_a_refresh() -> Result<()> {
    let (it, mut stream) = rig()?;
    let (flag, limit) = (it.ctx.buffer_from(&[1])?, it.ctx.loop_limit(50)?);
    let step = |q: &mut dyn Enqueue, by: u32| {
        q.enqueue(Op::fill(&it.x, 0))?;
        q.enqueue(Op::fill(&flag, 1))?;
        q.while_loop(&flag, &limit, |q| {
            it.library.add(q, undeclared().key(by.into()), &it.x, by)?;
            q.enqueue(it.basic.less_than(&flag, &it.x, 20))
        })?;
        Ok(())
    };
    let mut exec = capture(&mut stream, |q| step(q, 3))?
        .optimize()?
        .instantiate()?;
    assert_eq!(exec.refresh(|q| step(q, 3))?, Update::Unchanged);
    exec.launch(&stream)?;
    assert_eq!((stream.read(&it.x)?[0], limit.turns(&stream)?), (21, 7));
    exec.refresh(|q| step(q, 11))?;
    exec.launch(&stream)?;
    assert_eq!((stream.read(&it.x)?[0], limit.turns(&stream)?), (22, 2));
    assert_eq!(it.library.calls.get(), 2);
    Ok(())
}

fn work_joins_a_graph_that_is_built_by_hand_and_its_copies() -> Result<()> {
    let (it, mut stream) = rig()?;
    let mut graph = Graph::new(&it.ctx);
    let first = graph.add(it.basic.mul(&it.x, 2), &[])?;
    let added = graph.record(&[first], |q| it.library.add(q, undeclared(), &it.x, 5))?;
    graph.add(it.basic.mul(&it.x, 3), &[added])?;
    let parent = capture(&mut stream, |q| q.enqueue(Op::child(&graph)))?;
    assert_eq!(run(graph, &stream, &it.x)?, 21);
    assert_eq!(run(parent, &stream, &it.x)?, 141);
    assert_eq!(it.library.calls.get(), 1);
    Ok(())
}

fn a_refresh_calls_the_closure_unless_key_and_ranges_are_the_same() -> Result<()> {
    let (it, mut stream) = rig()?;
    let y = it.ctx.buffer_from(&[0])?;
    let add = |q: &mut Scope<'_>, x, key: Option<u64>, by| {
        let work = key.into_iter().fold(writing(x), Foreign::key);
        it.library.add(q, work, x, by).map(drop)
    };
    let first = writing(&it.x).key(1);
    let mut exec = capture(&mut stream, |q| it.library.add(q, first, &it.x, 10))?.instantiate()?;
    for (x, key, by, update, calls, value) in [
        (&it.x, Some(1), 10, "unchanged", 1, 11),
        (&it.x, Some(2), 20, "updated 1 node", 2, 31),
        (&y, Some(2), 20, "updated 1 node", 3, 20),
        (&y, None, 1, "updated 1 node", 4, 21),
        (&y, None, 2, "updated 1 node", 5, 23),
    ] {
        assert_eq!(exec.refresh(|q| add(q, x, key, by))?.to_string(), update);
        exec.launch(&stream)?;
        assert_eq!((it.library.calls.get(), stream.read(x)?[0]), (calls, value));
    }
    Ok(())
}

fn a_refresh_follows_a_library_that_launches_more_kernels() -> Result<()> {
    let (it, mut stream) = rig()?;
    let step = |q: &mut dyn Enqueue, kernels: u32| {
        let word = (it.x.as_raw(), 1);
        // SAFETY: the launches write `x`, and the rig outlives them.
        unsafe {
            q.foreign(writing(&it.x), |raw| {
                (0..kernels).try_for_each(|_| it.library.launch(raw, word, 10))
            })
        }
        .map(drop)
    };
    let mut exec = capture(&mut stream, |q| step(q, 1))?.instantiate()?;
    for (kernels, value) in [(3, 31), (0, 31), (2, 51)] {
        let update = exec.refresh(|q| step(q, kernels))?;
        assert!(matches!(update, Update::Rebuilt { .. }), "{update}");
        exec.launch(&stream)?;
        assert_eq!(stream.read(&it.x)?, [value]);
    }
    Ok(())
}

fn a_refresh_captures_work_in_place_again() -> Result<()> {
    let (it, mut stream) = rig()?;
    let mut exec = capture(&mut stream, |q| sandwich(&it, q, undeclared(), 5))?.instantiate()?;
    let update = exec.refresh(|q| sandwich(&it, q, undeclared(), 8))?;
    assert!(matches!(update, Update::Updated { .. }), "{update}");
    exec.launch(&stream)?;
    assert_eq!(stream.read(&it.x)?, [30]);
    Ok(())
}

fn kept_values_and_results_last_until_the_last_launch_has_finished() -> Result<()> {
    let (it, mut stream) = rig()?;
    for (captured, work) in [
        (false, undeclared()),
        (true, undeclared()),
        (true, writing(&it.x)),
    ] {
        let ((kept, first), (result, second)) = (Witness::new(), Witness::new());
        let step = |q: &mut dyn Enqueue| {
            let word = (it.x.as_raw(), 1);
            // SAFETY: the launch writes `x`, and the rig outlives it.
            unsafe {
                q.foreign(work.keep(kept), |raw| {
                    it.library.launch(raw, word, 1).map(|()| result)
                })
            }
            .map(drop)
        };
        // A kernel's first launch may wait for the device.
        stream.enqueue(it.basic.add(&it.x, 0))?;
        let gate = if captured {
            let exec = capture(&mut stream, |q| step(q))?.instantiate()?;
            let gate = Gate::shut(&stream)?;
            exec.launch(&stream).map(|()| gate)?
        } else {
            let gate = Gate::shut(&stream)?;
            step(&mut stream).map(|()| gate)?
        };
        assert!(!stream.is_idle()? && first.is_alive() && second.is_alive());
        drop(gate);
        stream.synchronize()?;
        assert!(!first.is_alive() && !second.is_alive());
    }
    assert_eq!(stream.read(&it.x)?, [4]);
    Ok(())
}

fn a_refresh_lets_go_of_what_the_old_work_kept() -> Result<()> {
    let (it, mut stream) = rig()?;
    let (kept, witness) = Witness::new();
    let work = writing(&it.x).keep(kept);
    let mut exec = capture(&mut stream, |q| it.library.add(q, work, &it.x, 1))?.instantiate()?;
    exec.launch(&stream)?;
    exec.refresh(|q| it.library.add(q, writing(&it.x), &it.x, 10).map(drop))?;
    exec.launch(&stream)?;
    assert_eq!(stream.read(&it.x)?, [12]);
    assert!(!witness.is_alive());
    Ok(())
}

cuda_graph_tests::cases![
    work_keeps_its_place_among_our_ops_eagerly_and_captured,
    a_graph_with_work_in_place_says_why_it_cannot_be_copied_and_still_runs,
    a_launch_on_the_raw_handle_is_noticed,
    work_in_place_stays_in_its_branch,
    the_optimizer_moves_declared_work_unless_it_is_opaque,
    the_race_check_sees_a_shared_workspace,
    work_in_a_loop_runs_each_turn_and_takes_a_refresh,
    work_joins_a_graph_that_is_built_by_hand_and_its_copies,
    a_refresh_calls_the_closure_unless_key_and_ranges_are_the_same,
    a_refresh_follows_a_library_that_launches_more_kernels,
    a_refresh_captures_work_in_place_again,
    kept_values_and_results_last_until_the_last_launch_has_finished: NotUnderSanitizer,
    a_refresh_lets_go_of_what_the_old_work_kept,
];
