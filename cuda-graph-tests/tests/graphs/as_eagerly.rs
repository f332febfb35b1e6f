//! Where a recording could silently differ from the same calls made eagerly.

use std::cell::RefCell;
use std::sync::mpsc;
use std::thread;

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{
    Buffer, Enqueue, EnqueueExt, ErrorKind, FindingKind, Foreign, Graph, Op, ReplayCheck, Result,
    Rows, Scope,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Basic, assert_refused, capture, setup};

use crate::rig::{foreign_fill, launched, words};

fn an_op_for_a_joined_stream_is_refused_while_a_body_is_open() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let ([no, x, y], side, event) = (words(&ctx), ctx.stream()?, ctx.event()?);
    let mut side = &side;
    let graph = capture(&mut stream, |q| {
        q.enqueue(Op::record(&event))?;
        side.enqueue(Op::wait(&event))?;
        q.if_then(&no, |q| {
            assert_refused(
                side.enqueue(k.add(&y, 1)),
                ErrorKind::InvalidInput,
                &["conditional", "before the branch"],
            );
            q.enqueue(k.add(&x, 1))
        })?;
        side.enqueue(k.add(&y, 2))
    })?;
    assert_eq!(
        (
            launched(&graph.instantiate()?, &stream, &x)?,
            stream.read(&y)?
        ),
        (vec![0], vec![2])
    );
    Ok(())
}

fn a_false_branch_does_not_run_from_a_thread_locals_destructor() -> Result<()> {
    struct AtExit(Option<Box<dyn FnOnce()>>);
    impl Drop for AtExit {
        fn drop(&mut self) {
            self.0.take().into_iter().for_each(|last| last());
        }
    }
    thread_local!(static AT_EXIT: RefCell<AtExit> = const { RefCell::new(AtExit(None)) });

    let (ctx, stream, k) = setup()?;
    let ([no, x], (done, outcome)) = (words(&ctx), mpsc::channel());
    let (handle, add) = (stream.handle(), k.add(&x, 1));
    let branch = move || {
        (&handle)
            .if_then(&no, |_| (&handle).enqueue(add.clone()))
            .map(drop)
    };
    let thread = thread::spawn(move || {
        // Made first, it is dropped after whatever the crate's own use makes.
        let last = branch.clone();
        AT_EXIT.with(|it| it.borrow_mut().0 = Some(Box::new(move || done.send(last()).unwrap())));
        branch()
    });
    thread.join().unwrap().and(outcome.recv().unwrap())?;
    assert_eq!(stream.read(&x)?, [0]);
    Ok(())
}

/// Adds 3 to `total`, in a loop whose counter is made at each call.
fn inner_loop(q: &mut impl Enqueue, k: &Basic, total: &Buffer<u32>, filled: bool) -> Result<()> {
    let ctx = q.context().clone();
    let (counter, [go_on]) = (ctx.buffer_from(&[0])?.label("counter"), words(&ctx));
    if filled {
        q.enqueue(Op::fill(&counter, 0))?;
    }
    q.enqueue(k.less_than(&go_on, &counter, 3))?;
    let turns = q.while_loop(&go_on, &ctx.loop_limit(10)?, |q| {
        q.enqueue(k.add(total, 1))?;
        q.enqueue(k.add(&counter, 1))?;
        q.enqueue(k.less_than(&go_on, &counter, 3))
    });
    turns.map(drop)
}

fn a_counter_made_in_an_outer_loop_is_warned_of_until_an_op_sets_it() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (yes, [total]) = (ctx.buffer_from(&[1u32])?, words(&ctx));
    let mut nested = |filled| -> Result<Graph> {
        capture(&mut stream, |q| {
            q.while_loop(&yes, &ctx.loop_limit(4)?, |q| {
                inner_loop(q, &k, &total, filled)
            })
        })
    };
    let validation = nested(false)?.validate();
    let [warning] = validation.warnings() else {
        panic!("{validation}")
    };
    assert_eq!(warning.kind(), FindingKind::BufferMadeWhileRecording);
    for words in [
        r#"buffer "counter""#,
        "keeps its value between runs",
        "`Op::fill`",
    ] {
        assert!(warning.to_string().contains(words), "{warning}");
    }
    let cured = nested(true)?;
    assert_eq!(cured.validate().warnings(), []);
    assert_eq!(launched(&cured.instantiate()?, &stream, &total)?, [12]);
    Ok(())
}

fn constants_and_outputs_may_be_made_during_a_recording() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let graph = capture(&mut stream, |q| {
        let both = ctx.buffer_from(&[7, 0])?;
        let (constant, output) = (both.slice(..1)?, both.slice(1..)?);
        q.enqueue(k.sum(&output, &constant, &constant))?;
        q.enqueue(k.add(&output, 1))?;
        let product = ctx.buffer_zeroed(1)?;
        foreign_fill(q, Foreign::new("gemm").writes(&product), &product, 2)?;
        q.enqueue(k.add(&product, 1))
    })?;
    assert_eq!(graph.validate().warnings(), []);
    Ok(())
}

fn the_gaps_of_a_2d_copy_keep_their_values() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let from = ctx.buffer_zeroed(2)?;
    let graph = capture(&mut stream, |q| {
        let out = ctx.buffer_zeroed(4)?;
        q.enqueue(Op::copy_2d(&from, &out, Rows::new(2, 1).pitches(1, 3)))?;
        q.enqueue(k.add(&out, 1))
    })?;
    assert_eq!(
        graph.validate().warnings()[0].kind(),
        FindingKind::BufferMadeWhileRecording
    );
    Ok(())
}

fn a_cache_replays_a_step_that_makes_its_counter() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let ([total], mut cache) = (words(&ctx), GraphCache::new(&ctx, CacheOptions::new())?);
    for _ in 0..4 {
        cache.run(&stream, &(), 1, |q, _| inner_loop(q, &k, &total, false))?;
    }
    assert_eq!(stream.read(&total)?, [12]);
    assert_eq!(cache.stats().hits(), 2);
    Ok(())
}

fn a_cache_keeps_a_step_that_makes_its_state_only_once() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (mut state, mut cache) = (None, GraphCache::new(&ctx, CacheOptions::new())?);
    for _ in 0..4 {
        cache.run(&stream, &(), 1, |q, _| {
            let [state] = state.get_or_insert_with(|| words(&ctx));
            q.enqueue(k.add(state, 1))
        })?;
    }
    assert_eq!(
        (cache.stats().hits(), stream.read(&state.unwrap()[0])?),
        (2, vec![4])
    );
    Ok(())
}

fn a_replay_check_names_such_a_buffer_only_if_the_rounds_differ() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let [total, unwatched] = words(&ctx);
    let check = || ReplayCheck::new(&stream).watch(&total);
    let report = check().run(2, |q: &mut Scope<'_>, _| inner_loop(q, &k, &total, false))?;
    assert!(
        report.difference().is_some() && report.to_string().contains("counter"),
        "{report}"
    );
    assert!(
        check()
            .run(2, |q: &mut Scope<'_>, _| inner_loop(
                q, &k, &unwatched, false
            ))?
            .is_clean()
    );
    Ok(())
}

cases![
    an_op_for_a_joined_stream_is_refused_while_a_body_is_open,
    a_false_branch_does_not_run_from_a_thread_locals_destructor,
    a_counter_made_in_an_outer_loop_is_warned_of_until_an_op_sets_it,
    constants_and_outputs_may_be_made_during_a_recording,
    the_gaps_of_a_2d_copy_keep_their_values,
    a_cache_replays_a_step_that_makes_its_counter,
    a_cache_keeps_a_step_that_makes_its_state_only_once,
    a_replay_check_names_such_a_buffer_only_if_the_rounds_differ,
];
