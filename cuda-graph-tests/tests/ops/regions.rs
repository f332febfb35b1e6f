//! Kernels that touch only rectangles of a buffer.

use std::ops::Range;

use cuda_graph::{
    Buffer, Enqueue, EnqueueExt, ErrorKind, FindingKind, Graph, InOut, Kernel, Launch, Op,
    OptimizeOptions, Out, Region, Result, Strided,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::assert_refused;

use crate::rig::{Rig, assert_clean};

const SIDE: usize = 6;

type Stir<A = InOut<u32>> = Kernel<(Strided<A>, u32, u32, u32, u32, u32)>;
type Rectangle = [Range<usize>; 2];

const FRAME: [Rectangle; 4] = [[0..1, 0..6], [5..6, 0..6], [1..5, 0..1], [1..5, 5..6]];

fn stir(kernel: &Stir, grid: &Buffer<u32>, [rows, columns]: Rectangle, by: u32) -> Op {
    let sizes = [
        rows.start * SIDE + columns.start,
        SIDE,
        rows.len(),
        columns.len(),
    ];
    let [first, pitch, height, width] = sizes.map(|it| it as u32);
    let region = Region::new(SIDE, rows, columns);
    let args = ((grid, &region), first, pitch, height, width, by);
    // SAFETY: the kernel updates the region, and the op is refused if that leaves the buffer.
    unsafe { kernel.call(Launch::new(1, 32), args) }
}

fn stir_on_host(grid: &mut [u32], [rows, columns]: Rectangle, by: u32) {
    for row in rows {
        let words = grid[row * SIDE..][columns.clone()].iter_mut();
        words.for_each(|word| *word = word.wrapping_mul(3).wrapping_add(by));
    }
}

fn the_sides_of_a_grid_run_in_a_fork_and_before_what_crosses_them() -> Result<()> {
    let rig = Rig::new()?;
    let kernel = rig.module.kernel("stir_rectangle")?;
    let (grid, mut expected) = (rig.ctx.buffer_zeroed(36)?, [0; 36]);
    let step = |q: &mut dyn Enqueue| {
        q.fork(|fork| {
            let mut sides = FRAME.into_iter().zip(1..);
            sides.try_for_each(|(side, by)| {
                fork.branch(|q| q.enqueue(stir(&kernel, &grid, side, by)).map(drop))
            })
        })?;
        q.enqueue(stir(&kernel, &grid, [0..6, 2..3], 5))?;
        q.enqueue(stir(&kernel, &grid, [2..3, 0..6], 6)).map(drop)
    };
    rig.in_every_way(step, |_| {
        let all = FRAME.into_iter().chain([[0..6, 2..3], [2..3, 0..6]]);
        (all.zip(1..)).for_each(|(part, by)| stir_on_host(&mut expected, part, by));
        assert_eq!(rig.stream.read(&grid)?, expected);
        Ok(())
    })
}

fn only_regions_that_meet_race_or_are_ordered() -> Result<()> {
    let rig = Rig::new()?;
    let kernel = rig.module.kernel("stir_rectangle")?;
    let grid = rig.ctx.buffer_zeroed(36)?;
    let column = |at: usize| stir(&kernel, &grid, [0..6, at..at + 1], 1);
    let mut graph = Graph::new(&rig.ctx);
    graph.add(column(0), &[])?;
    graph.add(column(5), &[])?;
    assert_clean(&graph);
    graph.add(stir(&kernel, &grid, [3..4, 4..6], 1), &[])?;
    let found = graph.validate();
    let races = Vec::from_iter(found.errors().iter().map(|it| it.bytes()));
    assert_eq!(races, [Some(4 * 23..4 * 24)]);

    let step = |q: &mut dyn Enqueue, second| {
        q.enqueue(column(0))?;
        q.enqueue(column(second)).map(drop)
    };
    let graph = rig.capture(|q| step(q, 1))?;
    let mut exec = graph
        .optimize_with(OptimizeOptions::new().lanes(2))?
        .instantiate()?;
    assert_eq!(exec.report().unwrap().depth_after(), 1);
    exec.refresh(|q| step(q, 0))?;
    assert_eq!(exec.report().unwrap().depth_after(), 2);
    exec.launch(&rig.stream)?;
    assert_eq!(rig.stream.read(&grid)?[30..], [4, 0, 0, 0, 0, 0]);
    Ok(())
}

fn a_write_of_a_region_does_not_renew_its_whole_buffer() -> Result<()> {
    let rig = Rig::new()?;
    let kernel: Stir<Out<u32>> = rig.module.kernel("stir_rectangle")?;
    let graph = rig.capture(|q| {
        let (grid, region) = (rig.ctx.buffer_zeroed(36)?, Region::new(6, 0..6, 0..1));
        // SAFETY: it never runs.
        q.enqueue(unsafe { kernel.call(Launch::new(1, 1), ((&grid, &region), 0, 6, 6, 1, 1)) })?;
        q.enqueue(rig.basic.add(&grid, 1)).map(drop)
    })?;
    let kinds = Vec::from_iter(graph.validate().warnings().iter().map(|it| it.kind()));
    assert_eq!(kinds, [FindingKind::BufferMadeWhileRecording]);
    Ok(())
}

fn a_region_that_leaves_its_buffer_is_refused() -> Result<()> {
    let mut rig = Rig::new()?;
    let kernel: Stir = rig.module.kernel("stir_rectangle")?;
    let grid = rig.ctx.buffer_zeroed(35)?.label("grid");
    let mut graph = Graph::new(&rig.ctx);
    let id = graph.add(stir(&kernel, &grid, [0..6, 0..5], 1), &[])?;
    let mut exec = graph.instantiate()?;
    let (huge, good) = (usize::MAX, Region::new(6, 0..1, 0..1));
    for (region, problem) in [
        (
            good.clone().and(5..6, 5..6),
            "need 36 elements, but the slice of buffer \"grid\" has 35",
        ),
        (Region::new(huge, 0..huge, 0..huge), "has 35"),
        (good.clone().and(0..1, 0..7), "pitch of 6"),
        (good.and(Range { start: 2, end: 1 }, 0..1), "ascend"),
    ] {
        // SAFETY: it never runs.
        let op = unsafe { kernel.call(Launch::new(1, 32), ((&grid, &region), 0, 6, 1, 1, 1)) };
        assert_refused(
            exec.set(id, op.clone()),
            ErrorKind::InvalidInput,
            &[problem],
        );
        assert_refused(rig.stream.enqueue(op), ErrorKind::InvalidInput, &[problem]);
    }
    rig.stream.enqueue(stir(&kernel, &grid, [9..9, 0..6], 7))?;
    exec.launch(&rig.stream)?;
    assert_eq!(rig.stream.read(&grid)?.iter().sum::<u32>(), 30);
    Ok(())
}

cases![
    the_sides_of_a_grid_run_in_a_fork_and_before_what_crosses_them,
    only_regions_that_meet_race_or_are_ordered,
    a_write_of_a_region_does_not_renew_its_whole_buffer,
    a_region_that_leaves_its_buffer_is_refused,
];
