//! Temporaries share memory, and never show it in a result.

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{
    Buffer, Enqueue, EnqueueExt, ErrorKind, Foreign, Graph, GraphExec, Op, OptimizeOptions, Result,
    Stream, Update, sys,
};
use cuda_graph_tests::fixture::{Basic, assert_refused, capture, setup};
use cuda_graph_tests::{cases, raw};

const LEN: usize = 64;
const BYTES: usize = 4 * LEN;

/// Adds `by` to `total`, by way of a temporary of `len` elements.
fn add_through(
    q: &mut impl Enqueue,
    basic: &Basic,
    total: &Buffer<u32>,
    by: u32,
    len: usize,
) -> Result<()> {
    let staged = q.temporary::<u32>(len)?;
    q.enqueue(Op::fill(&staged, by))?;
    q.enqueue(basic.sum(total, total, &staged.slice(len - 1..)?))
        .map(drop)
}

/// Checks the memory of the graph, and what it makes of zeroed `totals` with each kind of plan.
#[track_caller]
fn assert_gives(
    stream: &mut Stream,
    graph: &Graph,
    bytes: usize,
    totals: &Buffer<u32>,
    expected: &[u32],
) -> Result<()> {
    let validation = graph.validate();
    assert!(
        validation.is_valid() && validation.warnings().is_empty(),
        "{validation}"
    );
    assert_eq!(graph.temporary_bytes(), bytes);
    let merging = OptimizeOptions::new()
        .merge_in_one_block(256)
        .merge_side_by_side(true);
    let clone = || graph.try_clone();
    for graph in [
        clone()?,
        clone()?.optimize()?,
        clone()?.optimize_with(merging)?,
    ] {
        stream.enqueue(Op::fill(totals, 0))?;
        graph.instantiate()?.launch(stream)?;
        assert_eq!(stream.read(totals)?, expected);
    }
    Ok(())
}

fn twenty_four_of_8_mib_take_8_mib_and_a_cache_counts_them() -> Result<()> {
    const MIB: usize = 1 << 20;
    let (ctx, stream, basic) = setup()?;
    let total = ctx.buffer_zeroed(1)?;
    let mut cache = GraphCache::new(&ctx, CacheOptions::new().optimize(OptimizeOptions::new()))?;
    for run in 1..=3 {
        cache.run(&stream, &(), 1, |q, _| {
            (1..=24).try_for_each(|by| add_through(q, &basic, &total, by, 2 * MIB))
        })?;
        assert_eq!(stream.read(&total)?, [300 * run]);
    }
    let stats = cache.stats();
    assert_eq!((stats.hits(), stats.temporary_bytes()), (1, 8 * MIB));
    assert!((8 * MIB..9 * MIB).contains(&stats.bytes()), "{stats:?}");
    Ok(())
}

fn one_that_is_alive_in_any_form_keeps_its_memory() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let total = ctx.buffer_zeroed(1)?;
    let graph = capture(&mut stream, |q| {
        let (sliced, in_op) = (q.temporary::<u32>(LEN)?, q.temporary::<u32>(LEN)?);
        q.enqueue(Op::fill(&sliced, 1))?;
        q.enqueue(Op::fill(&in_op, 10))?;
        let (slice, later) = (sliced.slice(..1)?, basic.sum(&total, &total, &in_op));
        drop((sliced, in_op));
        add_through(q, &basic, &total, 100, LEN)?;
        q.enqueue(later)?;
        q.enqueue(basic.sum(&total, &total, &slice))?;
        add_through(q, &basic, &total, 1000, LEN / 2)
    })?;
    assert_gives(&mut stream, &graph, 3 * BYTES, &total, &[1111])
}

fn branches_share_nothing_but_reuse_what_came_before() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let totals = ctx.buffer_zeroed(3)?;
    let graph = capture(&mut stream, |q| {
        add_through(q, &basic, &totals.slice(..1)?, 100, LEN)?;
        for _ in 0..2 {
            q.fork(|fork| {
                (0..3).try_for_each(|at| {
                    let total = totals.slice(at..=at)?;
                    fork.branch(|q| {
                        (1..4)
                            .try_for_each(|by| add_through(q, &basic, &total, by + at as u32, LEN))
                    })
                })
            })?;
        }
        Ok(())
    })?;
    assert_gives(&mut stream, &graph, 3 * BYTES, &totals, &[112, 18, 24])
}

fn one_that_is_handed_to_another_branch_waits_for_its_memory() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let totals = ctx.buffer_zeroed(2)?;
    let (left, right) = (totals.slice(..1)?, totals.slice(1..)?);
    let hand_over = |mut q: &mut dyn Enqueue| {
        (&mut q).fork(|fork| {
            let handed = fork.branch(|q| {
                add_through(q, &basic, &left, 1, LEN)?;
                q.temporary::<u32>(LEN)
            })?;
            fork.branch(|q| {
                q.enqueue(Op::fill(&handed, 2))?;
                q.enqueue(basic.sum(&right, &right, &handed))
            })
        })
    };
    let graph = capture(&mut stream, |q| hand_over(q))?;
    assert_gives(&mut stream, &graph, BYTES, &totals, &[1, 2])?;

    let flag = ctx.buffer_from(&[1])?;
    let in_body = stream.if_then(&flag, |q| hand_over(q));
    assert_refused(
        in_body,
        ErrorKind::InvalidInput,
        &["take that before the fork"],
    );
    stream.if_then(&flag, |q| {
        let early = q.temporary::<u32>(LEN)?;
        q.fork(|fork| {
            fork.branch(|q| add_through(q, &basic, &left, 1, LEN))?;
            fork.branch(|q| {
                q.enqueue(Op::fill(&early, 2))?;
                q.enqueue(basic.sum(&right, &right, &early))
            })
        })
    })?;
    assert_eq!(stream.read(&totals)?, [2, 4]);
    Ok(())
}

fn streams_that_have_joined_share_nothing() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (totals, event, mut side) = (ctx.buffer_zeroed(2)?, ctx.internal_event()?, ctx.stream()?);
    let (left, right) = (totals.slice(..1)?, totals.slice(1..)?);
    let graph = capture(&mut stream, |q| {
        q.enqueue(Op::record(&event))?;
        side.enqueue(Op::wait(&event))?;
        for by in 1..4 {
            add_through(q, &basic, &left, by, LEN)?;
            add_through(&mut side, &basic, &right, 10 * by, LEN)?;
        }
        let handed = q.temporary::<u32>(LEN)?;
        side.enqueue(Op::fill(&handed, 100))?;
        side.enqueue(basic.sum(&right, &right, &handed))
    })?;
    assert_gives(&mut stream, &graph, 2 * BYTES, &totals, &[6, 160])
}

fn a_loop_keeps_what_its_next_turn_reads() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (total, go, limit) = (
        ctx.buffer_zeroed(1)?,
        ctx.buffer_from(&[1])?,
        ctx.loop_limit(3)?,
    );
    let graph = capture(&mut stream, |q| {
        let outer = q.temporary::<u32>(LEN)?;
        q.enqueue(Op::fill(&outer, 1))?;
        q.while_loop(&go, &limit, |q| {
            q.enqueue(basic.sum(&total, &total, &outer))?;
            drop(outer);
            add_through(q, &basic, &total, 10, LEN)?;
            add_through(q, &basic, &total, 100, LEN)
        })?;
        add_through(q, &basic, &total, 1000, LEN)
    })?;
    assert_gives(&mut stream, &graph, 2 * BYTES, &total, &[1333])
}

fn a_refresh_finds_the_same_memory_unless_the_user_has_kept_it() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let total = ctx.buffer_zeroed(1)?;
    let step = |mut q: &mut dyn Enqueue, by| {
        add_through(&mut q, &basic, &total, 1, LEN)?;
        add_through(&mut q, &basic, &total, 10, 2 * LEN)?;
        let last = (&mut q).temporary::<u32>(LEN)?;
        q.enqueue(Op::fill(&last, by)).map(|_| last)
    };
    let mut exec = capture(&mut stream, |q| step(q, 5))?
        .optimize()?
        .instantiate()?;
    assert_eq!(exec.refresh(|q| step(q, 5))?, Update::Unchanged);
    let mut kept = None;
    exec.refresh(|q| step(q, 6).map(|last| kept = Some(last)))?;
    exec.launch(&stream)?;
    exec.refresh(|q| step(q, 7))?;
    exec.launch(&stream)?;
    assert_eq!(stream.read(&kept.unwrap())?, [6; LEN]);
    assert_eq!(stream.read(&total)?, [22]);
    Ok(())
}

fn a_size_that_cannot_be_had_leaves_the_capture_whole() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let total = ctx.buffer_zeroed(1)?;
    let graph = capture(&mut stream, |q| {
        assert_refused(
            q.temporary::<u32>(usize::MAX),
            ErrorKind::InvalidInput,
            &["temporary", "overflow"],
        );
        assert_refused(
            q.temporary::<u8>(1 << 50),
            ErrorKind::OutOfMemory,
            &["temporary"],
        );
        assert!(q.temporary::<u32>(0)?.is_empty());
        add_through(q, &basic, &total, 4, LEN)
    })?;
    assert_gives(&mut stream, &graph, BYTES, &total, &[4])
}

fn a_clone_that_is_refreshed_takes_memory_of_its_own() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let step = |mut q: &mut dyn Enqueue, address: &mut u64| {
        let staged = (&mut q).temporary::<u32>(LEN)?;
        *address = staged.as_raw();
        q.enqueue(Op::fill(&staged, 1)).map(drop)
    };
    let refreshed = |exec: &mut GraphExec| {
        let mut address = 0;
        exec.refresh(|q| step(q, &mut address)).map(|_| address)
    };
    for way in 0..3 {
        let mut first = 0;
        let graph = capture(&mut stream, |q| step(q, &mut first))?;
        let (_other, mut exec) = match way {
            0 => (graph.try_clone()?.instantiate()?, graph.instantiate()?),
            1 => {
                let mut parent = Graph::new(&ctx);
                parent.add(Op::child(&graph), &[])?;
                (parent.instantiate()?, graph.instantiate()?)
            }
            _ => {
                let exec = graph.instantiate()?;
                (exec.try_clone()?, exec)
            }
        };
        let own = refreshed(&mut exec)?;
        assert_ne!(own, first, "way {way}");
        assert_eq!(refreshed(&mut exec)?, own, "way {way}");
    }
    Ok(())
}

fn a_small_one_leaves_large_memory_for_a_large_one() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let total = ctx.buffer_zeroed(1)?;
    let graph = capture(&mut stream, |q| {
        add_through(q, &basic, &total, 1, 100 * LEN)?;
        let small = q.temporary::<u32>(LEN)?;
        q.enqueue(Op::fill(&small, 10))?;
        add_through(q, &basic, &total, 100, 100 * LEN)?;
        q.enqueue(basic.sum(&total, &total, &small))
    })?;
    assert_gives(&mut stream, &graph, 101 * BYTES, &total, &[111])
}

fn a_refresh_skips_keyed_foreign_work_on_one() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (total, mut calls) = (ctx.buffer_zeroed(1)?, 0);
    let mut step = |mut q: &mut dyn Enqueue| {
        let staged = (&mut q).temporary::<u32>(1)?;
        // SAFETY: the work writes the one element.
        unsafe {
            (&mut q).foreign(Foreign::new("fill").writes(&staged).key(7), |raw| {
                calls += 1;
                raw::check(sys::cuMemsetD32Async(staged.as_raw(), 7, 1, raw));
                Ok(())
            })
        }?;
        q.enqueue(basic.sum(&total, &total, &staged)).map(drop)
    };
    let mut exec = capture(&mut stream, |q| step(q))?.instantiate()?;
    assert_eq!(exec.refresh(|q| step(q))?, Update::Unchanged);
    exec.launch(&stream)?;
    assert_eq!((stream.read(&total)?, calls), (vec![7], 1));
    Ok(())
}

cases![
    a_clone_that_is_refreshed_takes_memory_of_its_own,
    a_small_one_leaves_large_memory_for_a_large_one,
    a_refresh_skips_keyed_foreign_work_on_one,
    twenty_four_of_8_mib_take_8_mib_and_a_cache_counts_them,
    one_that_is_alive_in_any_form_keeps_its_memory,
    branches_share_nothing_but_reuse_what_came_before,
    one_that_is_handed_to_another_branch_waits_for_its_memory,
    streams_that_have_joined_share_nothing,
    a_loop_keeps_what_its_next_turn_reads,
    a_refresh_finds_the_same_memory_unless_the_user_has_kept_it,
    a_size_that_cannot_be_had_leaves_the_capture_whole,
];
