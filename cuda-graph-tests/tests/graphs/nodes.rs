//! Host callbacks, events and 2-D copies.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use cuda_graph::{Enqueue, ErrorKind, Graph, Op, Result, Rows};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, setup};

use crate::rig::{chain, launched, put, words};
use crate::ways::all_ways;

fn a_callback_runs_between_the_ops_around_it() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let ([x], mailbox) = (words(&ctx), ctx.pinned_zeroed::<u32>(1)?);
    let (address, (tell, told)) = (mailbox.as_raw().expose_provenance(), mpsc::channel());
    let callback = Op::host(move || {
        let word = std::ptr::with_exposed_provenance_mut::<u32>(address);
        // SAFETY: the copies around the callback keep the memory, and do not run meanwhile.
        unsafe { tell.send(word.replace(*word * 10)).unwrap() }
    });
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(k.slow_add(&x, 1, 2000))?;
        q.enqueue(Op::copy(&x, &mailbox))?;
        q.enqueue(callback.clone())?;
        q.enqueue(Op::copy(&mailbox, &x)).map(drop)
    };
    for way in all_ways(&stream, &step)? {
        put(&stream, &x, 0)?;
        way.run()?;
        way.run()?;
        assert_eq!(stream.read(&x)?, [110], "{way}");
        assert_eq!(Vec::from_iter(told.try_iter()), [1, 11], "{way}");
    }
    Ok(())
}

fn the_next_wait_reports_a_callbacks_panic_once() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let ([x], armed) = (words(&ctx), Arc::new(AtomicBool::new(false)));
    let fuse = Arc::clone(&armed);
    let callback = Op::host(move || {
        if fuse.swap(false, Ordering::SeqCst) {
            std::panic::resume_unwind(Box::new("out of paper"));
        }
    });
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(callback.clone().label("printer"))?;
        q.enqueue(k.add(&x, 1)).map(drop)
    };
    for way in all_ways(&stream, &step)? {
        put(&stream, &x, 0)?;
        armed.store(true, Ordering::SeqCst);
        way.run()?;
        assert_refused(
            stream.synchronize(),
            ErrorKind::CallbackPanicked,
            &["printer", "out of paper"],
        );
        way.run()?;
        assert_eq!(stream.read(&x)?, [2], "{way}");
    }
    Ok(())
}

fn events_fork_and_join_graphs_on_two_streams() -> Result<()> {
    let (ctx, mut main, k) = setup()?;
    let (side, forked, joined) = (ctx.stream()?, ctx.event()?, ctx.event()?);
    let [x, left, right, out] = words(&ctx);
    let head = [
        k.slow_add(&x, 1, 2000),
        Op::record(&forked),
        k.sum(&left, &x, &x),
    ];
    let branch = [
        Op::wait(&forked),
        Op::copy(&x, &right),
        k.slow_add(&right, 100, 2000),
        Op::record(&joined),
    ];
    let tail = [Op::wait(&joined), k.sum(&out, &left, &right)];
    let head = chain(&mut main, head)?.0.instantiate()?;
    let branch = chain(&mut main, branch)?.0.instantiate()?;
    let tail = chain(&mut main, tail)?.0.instantiate()?;
    for round in 1..=4 {
        head.launch(&main)?;
        branch.launch(&side)?;
        assert_eq!(launched(&tail, &main, &out)?, [100 + 3 * round]);
    }
    Ok(())
}

fn a_graph_waits_for_the_latest_record_and_records_for_others() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (mut producer, mut consumer) = (ctx.stream()?, ctx.stream()?);
    let (filled, done, [x]) = (ctx.event()?, ctx.event()?, words(&ctx));
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(Op::wait(&filled))?;
        q.enqueue(k.mul(&x, 10))?;
        q.enqueue(k.slow_add(&x, 2, 1000))?;
        q.enqueue(Op::record(&done)).map(drop)
    };
    for way in all_ways(&stream, &step)? {
        put(&producer, &x, 0)?;
        for expected in [12, 132] {
            producer.enqueue(k.slow_add(&x, 1, 2000))?;
            producer.enqueue(Op::record(&filled))?;
            way.run()?;
            consumer.enqueue(Op::wait(&done))?;
            assert_eq!(consumer.read(&x)?, [expected], "{way}");
        }
    }
    Ok(())
}

fn events_inside_a_graph_time_the_work_between_them() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (start, end, [x]) = (ctx.timing_event()?, ctx.timing_event()?, words(&ctx));
    let ops = [
        Op::record(&start),
        k.slow_add(&x, 1, 10_000),
        Op::record(&end),
    ];
    chain(&mut stream, ops)?.0.instantiate()?.launch(&stream)?;
    let time = end.elapsed_since(&start)?;
    assert!(time > Duration::from_millis(1), "{time:?}");
    Ok(())
}

fn a_2d_copy_moves_its_rows_and_leaves_the_gaps() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let values: Vec<u32> = (1..=12).collect();
    let (from, from_host) = (ctx.buffer_from(&values)?, ctx.pinned_from(&values)?);
    let (to, to_host) = (ctx.buffer_zeroed(8)?, ctx.pinned_zeroed::<u32>(8)?);
    // The last row ends where its buffer does, short of a whole pitch.
    let rows = Rows::new(3, 2).pitches(4, 3);
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(Op::fill(&to, 0))?;
        q.enqueue(Op::copy_2d(&from.slice(2..)?, &to, rows))?;
        q.enqueue(Op::copy_2d(
            &from_host,
            &to.slice(2..)?,
            Rows::new(2, 1).pitches(5, 3),
        ))?;
        q.enqueue(Op::copy_2d(&from.slice(1..)?, &to_host, rows))?;
        q.enqueue(Op::copy_2d(&from, &to, Rows::new(0, 2)))
            .map(drop)
    };
    for way in all_ways(&stream, &step)? {
        to_host.lock()?.fill(0);
        put(&stream, &to, 99)?;
        way.run()?;
        assert_eq!(stream.read(&to)?, [3, 4, 1, 7, 8, 6, 11, 12], "{way}");
        assert_eq!(*to_host.lock()?, [2, 3, 0, 6, 7, 0, 10, 11], "{way}");
    }
    Ok(())
}

fn columns_of_one_matrix_neither_overlap_nor_race() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let matrix = ctx.buffer_from(&[1u32, 0, 0, 2, 0, 0])?;
    let mut graph = Graph::new(&ctx);
    for column in [1, 2] {
        graph.add(
            Op::copy_2d(
                &matrix,
                &matrix.slice(column..)?,
                Rows::new(2, 1).pitches(3, 3),
            ),
            &[],
        )?;
    }
    assert_eq!(graph.validate().errors(), []);
    assert_eq!(
        launched(&graph.instantiate()?, &stream, &matrix)?,
        [1, 1, 1, 2, 2, 2]
    );
    Ok(())
}

fn rows_that_do_not_fit_are_refused_and_the_capture_goes_on() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (from, to) = (ctx.buffer_from(&[1u32, 2, 3, 4])?, ctx.buffer_zeroed(4)?);
    let graph = capture(&mut stream, |q| {
        for (to, rows, problem) in [
            (&to, Rows::new(2, 2).pitches(1, 2), "pitch of 1"),
            (&to, Rows::new(2, 2).pitches(2, 3), "need 5 elements"),
            (&to, Rows::new(usize::MAX, usize::MAX), "the source has 4"),
            (&from.slice(1..)?, Rows::new(1, 2), "overlap"),
        ] {
            assert_refused(
                q.enqueue(Op::copy_2d(&from, to, rows)),
                ErrorKind::InvalidInput,
                &[problem],
            );
        }
        // One row never steps by its pitch, so any pitch will do.
        q.enqueue(Op::copy_2d(
            &from,
            &to,
            Rows::new(1, 3).pitches(usize::MAX, 1 << 40),
        ))
    })?;
    assert_eq!(launched(&graph.instantiate()?, &stream, &to)?, [1, 2, 3, 0]);
    Ok(())
}

cases![
    a_callback_runs_between_the_ops_around_it,
    the_next_wait_reports_a_callbacks_panic_once,
    events_fork_and_join_graphs_on_two_streams,
    a_graph_waits_for_the_latest_record_and_records_for_others,
    events_inside_a_graph_time_the_work_between_them: Gpu,
    a_2d_copy_moves_its_rows_and_leaves_the_gaps,
    columns_of_one_matrix_neither_overlap_nor_race,
    rows_that_do_not_fit_are_refused_and_the_capture_goes_on,
];
