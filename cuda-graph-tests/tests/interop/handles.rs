//! Which raw stream a library is given, since it may keep a workspace for each.

use std::cell::RefCell;
use std::collections::HashMap;

use cuda_graph::{
    Buffer, Context, Enqueue, EnqueueExt, Foreign, ForeignOutput, Graph, Op, OpId, Result, sys,
};
use cuda_graph_tests::fixture::{capture, setup};
use cuda_graph_tests::{cases, host_driver, raw};

const LEN: usize = 1 << 16;

/// Copies by way of a workspace that it makes for each new stream.
struct Library(Context, RefCell<HashMap<usize, Buffer<u32>>>);

impl Library {
    /// Gives the handle, and the op.
    fn copy(
        &self,
        q: &mut impl Enqueue,
        opaque: bool,
        [from, to]: &[Buffer<u32>; 2],
    ) -> Result<(usize, OpId)> {
        let work = Foreign::new("copy").keep([from.clone(), to.clone()]);
        // SAFETY: all three buffers have `LEN` elements, and the library outlives each test's launches.
        let output = unsafe {
            q.foreign(if opaque { work.opaque() } else { work }, |stream| {
                let mut all = self.1.borrow_mut();
                let workspace = all
                    .entry(stream.addr())
                    .or_insert_with(|| self.0.buffer_zeroed(LEN).unwrap());
                raw::check(sys::cuMemcpyDtoDAsync_v2(
                    workspace.as_raw(),
                    from.as_raw(),
                    4 * LEN,
                    stream,
                ));
                raw::check(sys::cuMemcpyDtoDAsync_v2(
                    to.as_raw(),
                    workspace.as_raw(),
                    4 * LEN,
                    stream,
                ));
                Ok(stream.expose_provenance())
            })
        }?;
        Ok((*output, ForeignOutput::id(&output)))
    }
}

fn pair(ctx: &Context, value: u32) -> Result<[Buffer<u32>; 2]> {
    Ok([ctx.buffer_from(&vec![value; LEN])?, ctx.buffer_zeroed(LEN)?])
}

fn joined_streams_get_different_handles_and_every_replay_is_right() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (library, pairs) = (
        Library(ctx.clone(), RefCell::default()),
        [pair(&ctx, 1)?, pair(&ctx, 2)?],
    );
    let (side, event) = (ctx.stream()?, ctx.event()?);
    for (opaque, joins) in [(false, true), (false, false), (true, true)] {
        let mut side = &side;
        let graph = capture(&mut stream, |q| {
            q.enqueue(Op::record(&event))?;
            side.enqueue(Op::wait(&event))?;
            let handles = [
                library.copy(q, opaque, &pairs[0])?.0,
                library.copy(&mut side, opaque, &pairs[1])?.0,
            ];
            assert_ne!(handles[0], handles[1]);
            if joins {
                side.enqueue(Op::record(&event))?;
                q.enqueue(Op::wait(&event))?;
            }
            Ok(())
        })?;
        let exec = graph.instantiate()?;
        for replay in 0..40 {
            if host_driver::is_present() {
                host_driver::seed(replay);
            }
            exec.launch(&stream)?;
            for (value, [_, to]) in (1..).zip(&pairs) {
                assert!(stream.read(to)? == [value; LEN], "replay {replay}");
            }
        }
    }
    Ok(())
}

fn calls_in_a_row_share_a_handle_and_so_do_later_forks_and_captures() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (library, pair) = (Library(ctx.clone(), RefCell::default()), pair(&ctx, 1)?);
    for opaque in [false, true, false, true] {
        capture(&mut stream, |q| {
            (0..5).try_for_each(|_| {
                library.copy(q, opaque, &pair)?;
                q.fork(|fork| {
                    (0..3)
                        .try_for_each(|_| fork.branch(|q| library.copy(q, opaque, &pair).map(drop)))
                })
            })
        })?;
    }
    // One for each branch, and the capturing stream's own.
    assert_eq!(library.1.borrow().len(), 4);
    Ok(())
}

fn graphs_of_different_streams_have_different_handles_also_once_refreshed() -> Result<()> {
    let ctx = Context::new(0)?;
    let (library, pair) = (Library(ctx.clone(), RefCell::default()), pair(&ctx, 1)?);
    for opaque in [false, true] {
        let (mut execs, mut handles) = (Vec::new(), [Vec::new(), Vec::new()]);
        for (mut stream, own) in [ctx.stream()?, ctx.stream()?].into_iter().zip(&mut handles) {
            let graph = capture(&mut stream, |q| {
                library.copy(q, opaque, &pair).map(|it| own.push(it.0))
            })?;
            let mut exec = graph.instantiate()?;
            exec.refresh(|q| library.copy(q, opaque, &pair).map(|it| own.push(it.0)))?;
            execs.push((exec, stream));
        }
        assert!(
            handles[0].iter().all(|it| !handles[1].contains(it)),
            "{handles:?}"
        );
    }
    Ok(())
}

fn steps_recorded_side_by_side_have_different_handles() -> Result<()> {
    let ctx = Context::new(0)?;
    let (library, pair) = (Library(ctx.clone(), RefCell::default()), pair(&ctx, 1)?);
    let mut graph = Graph::new(&ctx);
    let mut record = |after: &[OpId]| graph.record(after, |q| library.copy(q, true, &pair));
    let (first, beside) = (record(&[])?, record(&[])?);
    assert_ne!(first.0, beside.0);
    assert_eq!(record(&[beside.1])?.0, beside.0);
    Ok(())
}

fn built_graphs_share_their_handles() -> Result<()> {
    let ctx = Context::new(0)?;
    let (library, pair) = (Library(ctx.clone(), RefCell::default()), pair(&ctx, 1)?);
    let mut graphs = [(); 5].map(|()| Graph::new(&ctx));
    graphs
        .iter_mut()
        .try_for_each(|graph| graph.record(&[], |q| library.copy(q, true, &pair).map(drop)))?;
    assert_eq!(library.1.borrow().len(), 1);
    Ok(())
}

fn a_joined_stream_never_gets_the_capturing_streams_handle() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (library, pair) = (Library(ctx.clone(), RefCell::default()), pair(&ctx, 1)?);
    let (own, mut side, event) = (stream.as_raw().addr(), ctx.stream()?, ctx.event()?);
    let graph = capture(&mut stream, |q| {
        q.enqueue(Op::record(&event))?;
        side.enqueue(Op::wait(&event))?;
        library
            .copy(&mut side, false, &pair)
            .map(|it| assert_ne!(it.0, own))
    });
    graph.map(drop)
}

fn a_keyed_call_that_moves_to_another_branch_is_made_again() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (x, handles) = (ctx.buffer_zeroed::<u32>(1)?, RefCell::new(Vec::new()));
    let call = |mut q: &mut dyn Enqueue| {
        // SAFETY: the work writes the one element of `x`, which is kept.
        unsafe {
            (&mut q).foreign(
                Foreign::new("fill").opaque().key(1).keep(x.clone()),
                |stream| {
                    handles.borrow_mut().push(stream.addr());
                    raw::check(sys::cuMemsetD32Async(x.as_raw(), 1, 1, stream));
                    Ok(())
                },
            )
        }
        .map(drop)
    };
    let mut exec = capture(&mut stream, |q| call(q).and(call(q)))?.instantiate()?;
    exec.refresh(|q| q.fork(|fork| (0..2).try_for_each(|_| fork.branch(|q| call(q)))))?;
    let handles = handles.take();
    assert!(
        matches!(handles[..], [first, second, moved] if first == second && moved != first),
        "{handles:?}"
    );
    Ok(())
}

fn a_call_in_a_body_that_failed_leads_no_later_call_to_its_handle() -> Result<()> {
    let ctx = Context::new(0)?;
    let (library, pair) = (Library(ctx.clone(), RefCell::default()), pair(&ctx, 1)?);
    let (flag, mut graph) = (ctx.buffer_zeroed::<u32>(1)?, Graph::new(&ctx));
    let first = graph.record(&[], |q| library.copy(q, true, &pair))?;
    let failed = graph.record(&[first.1], |q| {
        q.if_then(&flag, |q| {
            library
                .copy(q, true, &pair)
                .and_then(|_| q.enqueue(Op::host(|| {})))
        })
    });
    assert!(failed.is_err());
    let beside = graph.add(Op::empty(), &[])?;
    assert_ne!(
        graph.record(&[beside], |q| library.copy(q, true, &pair))?.0,
        first.0
    );
    Ok(())
}

fn a_call_in_place_has_the_priority_of_its_stream_also_along_one_branch() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (library, pair) = (Library(ctx.clone(), RefCell::default()), pair(&ctx, 1)?);
    let (event, wanted) = (ctx.internal_event()?, [0, *ctx.priorities()?.start(), 0]);
    let sides = wanted.map(|priority| ctx.stream_with_priority(priority));
    let mut handles = Vec::new();
    let graph = capture(&mut stream, |q| {
        q.enqueue(Op::record(&event))?;
        for side in sides {
            let mut side = side?;
            side.enqueue(Op::wait(&event))?;
            handles.push(library.copy(&mut side, false, &pair)?.0);
            side.enqueue(Op::record(&event))?;
        }
        Ok(())
    })?;
    let priority_of = |&handle: &usize| {
        let handle = std::ptr::with_exposed_provenance_mut(handle);
        // SAFETY: the stream belongs to `stream`, which is alive, and the driver only reads it.
        raw::output(|priority| unsafe { sys::cuStreamGetPriority(handle, priority) })
    };
    let found: Vec<i32> = ctx.with_current(|| handles.iter().map(priority_of).collect())?;
    assert_eq!((found, handles[0]), (wanted.to_vec(), handles[2]));
    graph.instantiate()?.launch(&stream)?;
    assert!(stream.read(&pair[1])? == [1; LEN]);
    Ok(())
}

cases![
    a_call_in_place_has_the_priority_of_its_stream_also_along_one_branch,
    built_graphs_share_their_handles,
    a_joined_stream_never_gets_the_capturing_streams_handle,
    a_keyed_call_that_moves_to_another_branch_is_made_again,
    a_call_in_a_body_that_failed_leads_no_later_call_to_its_handle,
    joined_streams_get_different_handles_and_every_replay_is_right,
    calls_in_a_row_share_a_handle_and_so_do_later_forks_and_captures,
    graphs_of_different_streams_have_different_handles_also_once_refreshed,
    steps_recorded_side_by_side_have_different_handles,
];
