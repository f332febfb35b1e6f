//! One call does the same work beside ten times as many of its kind.

use std::collections::BTreeSet;

use cuda_graph::{
    Buffer, Condition, Context, Enqueue, EnqueueExt, ErrorKind, Foreign, Graph, Op, OpKind,
    OptimizeOptions, Result, Rows, Update,
};
use cuda_graph_tests::fixture::{Gate, assert_refused, capture, setup};
use cuda_graph_tests::{cases, host_driver};

use crate::counting::{ALLOCATED, usage};
use crate::limits::{Nesting, children, nest};

fn allocated_in<T>(body: impl FnOnce() -> T) -> (T, usize) {
    let before = ALLOCATED.get();
    (body(), ALLOCATED.get() - before)
}

/// `bytes_for` tells what some work of a size allocates. A table that doubles can be half empty.
#[track_caller]
fn assert_near_linear(size: usize, bytes_for: impl Fn(usize) -> Result<usize>) -> Result<()> {
    let (small, large) = (bytes_for(size)?, bytes_for(10 * size)?);
    assert!(large <= 20 * small, "{small} bytes became {large}");
    Ok(())
}

/// Points each of `count` copies at other pinned memory, and gives the allocations for each.
fn set_pinned_copies(count: usize) -> Result<u64> {
    let ctx = Context::new(0)?;
    let (stream, to, mut graph) = (ctx.stream()?, ctx.buffer_zeroed(count)?, Graph::new(&ctx));
    let mut copies = Vec::new();
    for index in 0..count {
        let (old, new) = (ctx.pinned_zeroed(1)?, ctx.pinned_from(&[index])?);
        let place = to.slice(index..=index)?;
        copies.push((graph.add(Op::copy(&old, &place), &[])?, old, new, place));
    }
    let mut exec = graph.instantiate()?;
    let before = usage().allocations;
    for (id, _, new, place) in &copies {
        let update = exec.set(*id, Op::copy(new, place))?;
        assert!(matches!(update, Update::Updated { .. }), "{update}");
    }
    let allocations = usage().allocations - before;

    let _old: Vec<_> = copies.iter().map(|it| it.1.lock()).collect::<Result<_>>()?;
    for (_, _, new, _) in copies.iter().step_by(count / 10) {
        let _guard = new.lock()?;
        assert_refused(exec.launch(&stream), ErrorKind::Busy, &["locked"]);
    }
    exec.launch(&stream)?;
    assert_eq!(stream.read(&to)?, Vec::from_iter(0..count));
    Ok(allocations / count as u64)
}

fn setting_a_pinned_copy_allocates_no_more_among_ten_times_as_many() -> Result<()> {
    assert_eq!(set_pinned_copies(1000)?, set_pinned_copies(100)?);
    Ok(())
}

fn pinned_memory_guards_an_exec_until_its_last_copy_is_replaced() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let (old, new) = (ctx.pinned_from(&[1u32])?, ctx.pinned_from(&[2u32])?);
    let (to, mut graph) = (ctx.buffer_zeroed(2)?, Graph::new(&ctx));
    let places = [to.slice(..1)?, to.slice(1..)?];
    let first = graph.add(Op::copy(&old, &places[0]), &[])?;
    let second = graph.add(Op::copy(&old, &places[1]), &[])?;
    let (mut exec, _guard) = (graph.instantiate()?, old.lock()?);
    exec.set(first, Op::copy(&new, &places[0]))?;
    assert_refused(exec.launch(&stream), ErrorKind::Busy, &["locked"]);
    exec.set(second, Op::copy(&new, &places[1]))?;
    exec.launch(&stream)?;
    assert_eq!(stream.read(&to)?, [2, 2]);
    Ok(())
}

fn making_a_stream_calls_the_driver_no_more_among_ten_times_as_many() -> Result<()> {
    let calls_for_each = |count: u32| -> Result<u64> {
        let (ctx, reader, basic) = setup()?;
        let (x, mut streams) = (ctx.buffer_zeroed(count as usize)?, Vec::new());
        let before = host_driver::call_count(None);
        for index in 0..count as usize {
            let mut stream = ctx.stream()?;
            stream.enqueue(basic.add(&x.slice(index..=index)?, 1))?;
            streams.push(stream);
        }
        let calls = host_driver::call_count(None) - before;
        streams.iter().try_for_each(|it| reader.follow(it))?;
        assert_eq!(reader.read(&x)?.iter().sum::<u32>(), count);
        Ok(calls / u64::from(count))
    };
    assert!(calls_for_each(1000)? <= calls_for_each(100)? + 1);
    Ok(())
}

fn extending_a_graph_by_a_condition_allocates_no_more_among_ten_times_as_many() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    assert_near_linear(100, |count| {
        let (x, mut graph) = (ctx.buffer_zeroed(1)?, Graph::new(&ctx));
        let conditions = Vec::from_iter((0..count).map(|at| Condition::new(at as u32 % 2)));
        let (mut last, add) = (None, basic.add(&x, 1));
        let mut branch_on = |condition: &Condition| {
            let id = graph.record(last.as_slice(), |q| {
                q.if_then(condition, |q| q.enqueue(add.clone()))
            });
            id.map(|id| last = Some(id))
        };
        let (recorded, bytes) = allocated_in(|| conditions.iter().try_for_each(&mut branch_on));
        recorded?;
        let again = branch_on(&conditions[count / 2]);
        assert_refused(again, ErrorKind::InvalidInput, &["already decides"]);
        graph.instantiate()?.launch(&stream)?;
        assert_eq!(stream.read(&x)?, [count as u32 / 2]);
        Ok(bytes)
    })
}

fn recording_an_event_allocates_no_more_among_ten_times_as_many() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let mut bytes = Vec::new();
    for count in [100, 1000] {
        let events: Vec<_> = (0..count).map(|_| ctx.event()).collect::<Result<_>>()?;
        let (graph, allocated) = allocated_in(|| {
            capture(&mut stream, |q| {
                let ops = events.iter().map(Op::record);
                let mut ops = ops.chain(events.iter().map(Op::wait));
                ops.try_for_each(|op| q.enqueue(op).map(drop))
            })
        });
        // Each wait has found its own record, and has become an edge from it.
        let graph = graph?;
        let (nodes, edges) = (graph.nodes(), graph.edges());
        for (record, wait) in nodes.iter().zip(&nodes[count..]) {
            let pair = (record.id(), wait.id());
            assert_eq!(wait.kind(), OpKind::Empty);
            assert!(edges.iter().any(|it| (it.source(), it.target()) == pair));
        }
        bytes.push(allocated);
    }
    assert!(bytes[1] <= 20 * bytes[0], "{bytes:?}");
    Ok(())
}

/// A fork that fills each cell of `first`, and then one that copies them to `second`, backwards.
fn two_forks(q: &mut impl Enqueue, [first, second]: &[Buffer<u32>; 2], from: u32) -> Result<()> {
    let width = first.len();
    let mut fork = |op: &dyn Fn(usize) -> Result<Op>| {
        q.fork(|fork| (0..width).try_for_each(|at| fork.branch(|q| q.enqueue(op(at)?).map(drop))))
    };
    fork(&|at| Ok(Op::fill(&first.slice(at..=at)?, from + at as u32)))?;
    fork(&|at| {
        let opposite = width - 1 - at;
        let to = second.slice(opposite..=opposite)?;
        Ok(Op::copy(&first.slice(at..=at)?, &to))
    })
}

fn two_wide_forks_meet_in_one_op_and_narrow_ones_directly() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    for (width, joins, edges) in [(64, 0, 64 * 64), (65, 1, 2 * 65), (1000, 1, 2 * 1000)] {
        let cells = [ctx.buffer_zeroed(width)?, ctx.buffer_zeroed(width)?];
        let graph = capture(&mut stream, |q| two_forks(q, &cells, 0))?;
        assert_eq!(graph.nodes().len(), 2 * width + joins);
        assert_eq!(graph.edges().len(), edges);
        assert_eq!(graph.validate().errors(), []);
        let graph = graph.optimize()?;
        assert!(graph.edges().len() <= edges);

        let mut exec = graph.instantiate()?;
        let update = exec.refresh(|q| two_forks(q, &cells, 7))?;
        assert!(matches!(update, Update::Updated { .. }), "{update}");
        exec.launch(&stream)?;
        let expected = Vec::from_iter((7..7 + width as u32).rev());
        assert_eq!(stream.read(&cells[1])?, expected);
    }
    Ok(())
}

fn refreshing_a_body_allocates_no_more_at_ten_times_the_depth() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    assert_near_linear(20, |depth| {
        let (x, mut graph) = (ctx.buffer_zeroed(1)?, Graph::new(&ctx));
        let levels = Nesting::mixed(&ctx, depth)?;
        graph.record(&[], |q| nest(q, &levels, &basic.add(&x, 1)))?;
        let mut exec = graph.instantiate()?;
        let (update, bytes) =
            allocated_in(|| exec.refresh(|q| nest(q, &levels, &basic.add(&x, 5))));
        assert!(matches!(update?, Update::Updated { nodes: 1, .. }));
        exec.launch(&stream)?;
        assert_eq!(stream.read(&x)?, [5]);
        Ok(bytes)
    })
}

fn nesting_a_child_allocates_no_more_at_ten_times_the_depth() -> Result<()> {
    let ctx = Context::new(0)?;
    assert_near_linear(20, |depth| {
        let (graph, bytes) = allocated_in(|| children(&ctx, depth, Op::empty()));
        assert_eq!(graph?.nodes().len(), depth + 1);
        Ok(bytes)
    })
}

fn columns_of_any_height_cost_the_same_and_race_only_where_they_meet() -> Result<()> {
    const COLUMNS: usize = 10;
    let ctx = Context::new(0)?;
    let bytes_for = |rows: usize| -> Result<usize> {
        let (from, to) = (
            ctx.buffer_zeroed::<u8>(rows)?,
            ctx.buffer_zeroed(rows * COLUMNS)?,
        );
        let (shape, mut graph) = (Rows::new(rows, 1).pitches(1, COLUMNS), Graph::new(&ctx));
        for column in 0..COLUMNS {
            graph.add(Op::copy_2d(&from, &to.slice(column..)?, shape), &[])?;
        }
        let (optimized, bytes) = allocated_in(|| {
            assert_eq!(graph.validate().errors(), []);
            graph.try_clone().and_then(|it| Ok(it.optimize()?))
        });
        assert_eq!(optimized?.edges(), []);

        let cell = rows / 2 * COLUMNS + 3;
        let fill = graph.add(Op::fill(&to.slice(cell..=cell)?, 1), &[])?;
        let found = graph.validate();
        assert_eq!(found.errors().len(), 1, "{found}");
        assert_eq!(found.errors()[0].ops(), [graph.nodes()[3].id(), fill]);
        assert_eq!(found.errors()[0].bytes(), Some(cell..cell + 1));
        Ok(bytes)
    };
    let (low, high) = (bytes_for(32_768)?, bytes_for(327_680)?);
    assert!(high <= low && low < 1 << 20, "{low} bytes became {high}");
    Ok(())
}

fn making_a_stream_calls_the_driver_no_more_among_ten_times_as_many_busy_ones() -> Result<()> {
    let calls_for_each = |count: usize| -> Result<u64> {
        let (ctx, mut first, basic) = setup()?;
        let (x, opened, mut streams) = (ctx.buffer_zeroed(count)?, ctx.event()?, Vec::new());
        let gate = Gate::shut(&first)?;
        first.enqueue(Op::record(&opened))?;
        let before = host_driver::call_count(None);
        for index in 0..count {
            let mut stream = ctx.stream()?;
            stream.enqueue(Op::wait(&opened))?;
            stream.enqueue(basic.add(&x.slice(index..=index)?, 1))?;
            streams.push(stream);
        }
        let calls = host_driver::call_count(None) - before;
        drop(gate);
        streams.iter().try_for_each(|it| first.follow(it))?;
        assert_eq!(first.read(&x)?, vec![1; count]);
        Ok(calls / count as u64)
    };
    let (few, many) = (calls_for_each(50)?, calls_for_each(500)?);
    assert!(2 * many <= 3 * few, "{few} calls became {many}");
    Ok(())
}

fn two_wide_forks_by_events_have_few_edges_for_each_stream() -> Result<()> {
    const WIDTH: usize = 300;
    let (ctx, mut stream, _) = setup()?;
    let sides: Vec<_> = (0..WIDTH).map(|_| ctx.stream()).collect::<Result<_>>()?;
    for make in [Context::event, Context::internal_event] {
        let (first, second) = (ctx.buffer_zeroed(WIDTH)?, ctx.buffer_zeroed(WIDTH)?);
        let (forked, joined) = (make(&ctx)?, make(&ctx)?);
        let graph = capture(&mut stream, |q| {
            let mut fork = |op: &dyn Fn(usize) -> Result<Op>| {
                q.enqueue(Op::record(&forked))?;
                (0..).zip(&sides).try_for_each(|(at, mut side)| {
                    for op in [Op::wait(&forked), op(at)?, Op::record(&joined)] {
                        side.enqueue(op)?;
                    }
                    q.enqueue(Op::wait(&joined)).map(drop)
                })
            };
            fork(&|at| Ok(Op::fill(&first.slice(at..=at)?, at as u32)))?;
            fork(&|at| {
                let opposite = WIDTH - 1 - at;
                let from = first.slice(opposite..=opposite)?;
                Ok(Op::copy(&from, &second.slice(at..=at)?))
            })
        })?;
        assert_eq!(graph.validate().errors(), []);
        let recorded = graph.edges().len();
        let graph = graph.optimize()?;
        let edges = [recorded, graph.edges().len()];
        assert!(edges.iter().all(|&it| it <= 12 * WIDTH), "{edges:?}");
        graph.instantiate()?.launch(&stream)?;
        let expected = Vec::from_iter((0..WIDTH as u32).rev());
        assert_eq!(stream.read(&second)?, expected);
    }
    Ok(())
}

fn a_second_wide_fork_of_foreign_calls_gets_the_same_handles_at_the_same_cost() -> Result<()> {
    let ctx = Context::new(0)?;
    assert_near_linear(100, |width| {
        Graph::new(&ctx).record(&[], |q| {
            let mut fork = || {
                let mut handles = BTreeSet::new();
                let mut call = |q: &mut cuda_graph::Scope<'_>| {
                    let work = Foreign::new("nothing").opaque();
                    // SAFETY: the closure launches nothing.
                    unsafe { q.foreign(work, |raw| Ok(handles.insert(raw.addr()))) }.map(drop)
                };
                q.fork(|fork| (0..width).try_for_each(|_| fork.branch(&mut call)))
                    .map(|()| handles)
            };
            let first = fork()?;
            let (second, bytes) = allocated_in(fork);
            assert_eq!((first.len(), second?), (width, first));
            Ok(bytes)
        })
    })
}

fn a_step_follows_many_ops_by_way_of_one() -> Result<()> {
    const WIDTH: usize = 200;
    let (ctx, stream, _) = setup()?;
    let (first, second) = (ctx.buffer_zeroed(WIDTH)?, ctx.buffer_zeroed(WIDTH)?);
    let mut graph = Graph::new(&ctx);
    let fill = |at| graph.add(Op::fill(&first.slice(at..=at)?, at), &[]);
    let fills: Vec<_> = (0..WIDTH).map(fill).collect::<Result<_>>()?;
    graph.record(&fills, |q| {
        (0..WIDTH).try_for_each(|at| {
            let copy = Op::copy(&first.slice(at..=at)?, &second.slice(at..=at)?);
            q.enqueue(copy).map(drop)
        })
    })?;
    assert_eq!(graph.edges().len(), 3 * WIDTH - 1);
    graph.optimize()?.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&second)?, Vec::from_iter(0..WIDTH));
    Ok(())
}

fn moving_an_op_of_an_optimized_exec_allocates_no_more_among_ten_times_as_many() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    assert_near_linear(100, |count| {
        let (old, new) = (ctx.buffer_zeroed(4)?, ctx.buffer_zeroed(4)?);
        let add = |cells: &Buffer<u32>, at: usize| {
            cells.slice(at % 4..=at % 4).map(|it| basic.add(&it, 1))
        };
        let mut graph = Graph::new(&ctx);
        let ids: Vec<_> = graph.record(&[], |q| {
            (0..count).map(|at| q.enqueue(add(&old, at)?)).collect()
        })?;
        let graph = graph.optimize_with(OptimizeOptions::new().lanes(4))?;
        let mut exec = graph.instantiate()?;
        let set = |(at, &id)| {
            let update = exec.set(id, add(&new, at)?);
            update.map(|it| assert!(matches!(it, Update::Updated { .. }), "{it}"))
        };
        let (outcome, bytes) = allocated_in(|| ids.iter().enumerate().try_for_each(set));
        outcome?;
        // Another lane has come to use this cell.
        let update = exec.set(ids[0], add(&new, 1)?)?;
        exec.launch(&stream)?;
        let each = count as u32 / 4;
        assert!(matches!(update, Update::Rebuilt { .. }), "{update}");
        assert_eq!(stream.read(&new)?, [each - 1, each + 1, each, each]);
        Ok(bytes)
    })
}

cases![
    making_a_stream_calls_the_driver_no_more_among_ten_times_as_many_busy_ones: HostDriver,
    two_wide_forks_by_events_have_few_edges_for_each_stream,
    a_second_wide_fork_of_foreign_calls_gets_the_same_handles_at_the_same_cost,
    a_step_follows_many_ops_by_way_of_one,
    moving_an_op_of_an_optimized_exec_allocates_no_more_among_ten_times_as_many,
    extending_a_graph_by_a_condition_allocates_no_more_among_ten_times_as_many,
    recording_an_event_allocates_no_more_among_ten_times_as_many,
    two_wide_forks_meet_in_one_op_and_narrow_ones_directly,
    refreshing_a_body_allocates_no_more_at_ten_times_the_depth,
    nesting_a_child_allocates_no_more_at_ten_times_the_depth,
    columns_of_any_height_cost_the_same_and_race_only_where_they_meet,
    setting_a_pinned_copy_allocates_no_more_among_ten_times_as_many,
    pinned_memory_guards_an_exec_until_its_last_copy_is_replaced,
    making_a_stream_calls_the_driver_no_more_among_ten_times_as_many: HostDriver,
];
