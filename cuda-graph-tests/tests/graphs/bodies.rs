//! What the body of a conditional holds, what it refuses, and how it fails.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cuda_graph::{
    Enqueue, EnqueueExt, Error, ErrorKind, Foreign, GraphCapture, Op, Result, Rows, current_stream,
    sys, with_current_stream,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, setup, without_leaks};

use crate::rig::{Trace, foreign_fill, launched, put, words};
use crate::ways::all_ways;

fn a_body_holds_copies_fills_uploads_and_forks() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (flag, data, out) = (
        ctx.buffer_from(&[1u32])?,
        ctx.buffer_zeroed(4)?,
        ctx.buffer_zeroed(2)?,
    );
    let (left, right, pinned) = (
        data.slice(..2)?,
        data.slice(2..)?,
        ctx.pinned_zeroed::<u32>(4)?,
    );
    let step = |q: &mut dyn Enqueue| {
        q.if_then(&flag, |q| {
            q.fork(|fork| {
                fork.branch(|q| q.enqueue(Op::fill(&left, 5)))?;
                fork.branch(|q| q.enqueue(Op::upload(&[6, 7], &right)))
            })?;
            q.enqueue(Op::empty())?;
            q.enqueue(k.add(&data, 10))?;
            q.enqueue(Op::copy_2d(&data, &out, Rows::new(2, 1).pitches(3, 1)))?;
            q.enqueue(Op::copy(&data, &pinned))
        })
        .map(drop)
    };
    for way in all_ways(&stream, &step)? {
        put(&stream, &data, 0)?;
        put(&stream, &out, 0)?;
        pinned.lock()?.fill(0);
        way.run()?;
        assert_eq!(stream.read(&out)?, [15, 17], "{way}");
        assert_eq!(*pinned.lock()?, [15, 15, 16, 17], "{way}");
    }
    Ok(())
}

fn a_body_holds_foreign_work() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (flag, [x, total], limit) = (ctx.buffer_from(&[1u32])?, words(&ctx), ctx.loop_limit(3)?);
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(Op::fill(&total, 0))?;
        q.while_loop(&flag, &limit, |q| {
            foreign_fill(q, Foreign::new("seven").writes(&x), &x, 7)?;
            q.enqueue(k.sum(&total, &total, &x))?;
            q.enqueue(Op::fill(&x, 0))
        })
        .map(drop)
    };
    for way in all_ways(&stream, &step)? {
        way.run()?;
        assert_eq!(stream.read(&total)?, [21], "{way}");
    }
    Ok(())
}

fn the_current_stream_records_into_the_body() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (trace, [flag]) = (Trace::new(&ctx, &k)?, words(&ctx));
    let deep = |digit| current_stream()?.enqueue(trace.push(digit));
    for way in all_ways(&stream, &|q| {
        q.if_else(&flag, |_| deep(1), |_| deep(2)).map(drop)
    })? {
        way.run()?;
        assert_eq!(trace.take(&stream)?, 2, "{way}");
    }
    Ok(())
}

fn a_body_refuses_callbacks_and_events_when_they_are_added() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (flag, [x], event) = (ctx.buffer_from(&[1u32])?, words(&ctx), ctx.event()?);
    let with_callback = capture(&mut stream, |q| q.enqueue(Op::host(|| {})))?;
    let unfit = [
        (Op::host(|| {}), "host callback"),
        (Op::record(&event), "event record"),
        (Op::wait(&event), "event wait"),
        (Op::child(&with_callback), "host callback"),
    ];
    let graph = capture(&mut stream, |q| {
        q.if_then(&flag, |q| {
            for (op, what) in unfit {
                let refused = q.enqueue(op.label("misfit"));
                assert_refused(refused, ErrorKind::InvalidInput, &["misfit", "body", what]);
            }
            q.enqueue(k.add(&x, 1))
        })
    })?;
    assert_eq!(launched(&graph.instantiate()?, &stream, &x)?, [1]);
    Ok(())
}

fn bad_control_flow_is_refused_and_the_capture_goes_on() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (flag, [x], limit) = (ctx.buffer_from(&[1u32])?, words(&ctx), ctx.loop_limit(2)?);
    let (pair, invalid) = (ctx.buffer_zeroed::<u32>(2)?, ErrorKind::InvalidInput);
    let graph = capture(&mut stream, |q| {
        let outside = q.enqueue(k.add(&x, 1))?;
        assert_refused(q.if_then(&pair, |_| Ok(())), invalid, &["2 elements"]);
        assert_refused(q.switch(&flag, 0, |_, _| Ok(())), invalid, &["no cases"]);
        let shared = q.while_loop(&flag, &limit, |q| q.while_loop(&flag, &limit, |_| Ok(())));
        assert_refused(shared, invalid, &["same `LoopLimit`"]);
        let across = q.if_then(&flag, |q| q.enqueue(k.add(&x, 100).after(outside)));
        assert_refused(across, invalid, &["another graph or body"]);
        q.enqueue(k.mul(&x, 5))
    })?;
    assert_eq!(graph.nodes().len(), 2);
    assert_eq!(launched(&graph.instantiate()?, &stream, &x)?, [5]);
    Ok(())
}

fn a_body_that_fails_leaves_nothing_in_the_capture() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (flag, trace) = (ctx.buffer_from(&[1u32])?, Trace::new(&ctx, &k)?);
    let mut last = None;
    let graph = capture(&mut stream, |q| {
        q.enqueue(trace.push(1))?;
        let failed = q.if_else(&flag, |q| q.enqueue(trace.push(2)), |_| give_up());
        assert_refused(failed, ErrorKind::Other, &["gave up"]);
        let panicked = catch_unwind(AssertUnwindSafe(|| {
            q.if_then(&flag, |q| {
                q.enqueue(trace.push(3)).and_then(|_| panic_quietly())
            })
        }));
        assert!(panicked.is_err());
        last = Some(q.enqueue(trace.push(4))?);
        Ok(())
    })?;
    let mut exec = graph.instantiate()?;
    assert_eq!(trace.of(&exec, &stream)?, 14);
    exec.set(last.unwrap(), trace.push(5))?;
    assert_eq!(trace.of(&exec, &stream)?, 15);
    Ok(())
}

fn give_up() -> Result<()> {
    Err(Error::other("gave up"))
}

fn panic_quietly() -> Result<()> {
    std::panic::resume_unwind(Box::new("on purpose"))
}

fn an_error_or_a_panic_in_a_branch_or_a_body_leaves_all_as_it_was() -> Result<()> {
    without_leaks(|| {
        let (ctx, mut stream, k) = setup()?;
        let (flag, trace, limit) = (
            ctx.buffer_from(&[1u32])?,
            Trace::new(&ctx, &k)?,
            ctx.loop_limit(2)?,
        );
        let before = ctx.stream()?;
        for (fail, panics) in [
            (give_up as fn() -> Result<()>, false),
            (panic_quietly, true),
        ] {
            let half = |q: &mut dyn Enqueue| q.enqueue(trace.push(9)).and_then(|_| fail());
            type Place<'a> = &'a dyn Fn(&mut GraphCapture<'_>) -> Result<()>;
            let places: [Place<'_>; 3] = [
                &|q| q.fork(|fork| fork.branch(|q| half(q))),
                &|q| q.while_loop(&flag, &limit, |q| half(q)).map(drop),
                &|q| {
                    q.fork(|fork| {
                        fork.branch(|q| q.if_then(&flag, |q| q.if_then(&flag, |q| half(q))))
                    })
                    .map(drop)
                },
            ];
            for place in places {
                with_current_stream(&before, || {
                    let outcome =
                        catch_unwind(AssertUnwindSafe(|| capture(&mut stream, place).is_err()));
                    assert_eq!(outcome.ok(), (!panics).then_some(true));
                    assert_eq!(current_stream().ok(), Some(before.handle()));
                });
                assert!(!stream.is_capturing());
                let next = capture(&mut stream, |q| q.enqueue(trace.push(1)))?;
                assert_eq!(trace.of(&next.instantiate()?, &stream)?, 1);
            }
        }
        Ok(())
    })
}

fn a_capture_that_breaks_while_a_body_is_recorded_is_an_error() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (flag, [x]) = (ctx.buffer_from(&[1u32])?, words(&ctx));
    let inside = capture(&mut stream, |q| {
        q.if_then(&flag, |q| {
            // SAFETY: a wait launches nothing.
            unsafe {
                q.foreign(Foreign::new("impatient"), |raw| {
                    let _ = sys::cuStreamSynchronize(raw);
                    Ok(())
                })
            }
        })
    });
    assert_refused(inside, ErrorKind::CaptureBroken, &["impatient"]);

    let around = capture(&mut stream, |q| {
        let raw = q.as_raw();
        q.if_then(&flag, |q| {
            // SAFETY: the stream is alive.
            let _ = unsafe { sys::cuStreamSynchronize(raw) };
            q.enqueue(k.add(&x, 100))
        })
    });
    assert_refused(around, ErrorKind::CaptureBroken, &[]);

    let next = capture(&mut stream, |q| {
        q.if_then(&flag, |q| q.enqueue(k.add(&x, 1)))
    })?;
    assert_eq!(launched(&next.instantiate()?, &stream, &x)?, [1]);
    Ok(())
}

cases![
    a_body_holds_copies_fills_uploads_and_forks,
    a_body_holds_foreign_work,
    the_current_stream_records_into_the_body,
    a_body_refuses_callbacks_and_events_when_they_are_added,
    bad_control_flow_is_refused_and_the_capture_goes_on,
    a_body_that_fails_leaves_nothing_in_the_capture,
    an_error_or_a_panic_in_a_branch_or_a_body_leaves_all_as_it_was,
    a_capture_that_breaks_while_a_body_is_recorded_is_an_error: Isolated + NotUnderSanitizer,
];
