//! Tensor maps.

use cuda_graph::{
    Atomic, Buffer, Context, Enqueue, ErrorKind, FindingKind, Graph, In, InOut, Kernel, Launch, Op,
    OptimizeOptions, Out, Result, TensorMap, Tiled, Tiling,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::assert_refused;

use crate::rig::{Rig, all_options, assert_clean, assert_warns};

/// Neither side is a whole number of tiles, and each row has four words of padding.
const WIDTH: usize = 72;
const HEIGHT: usize = 20;
const PITCH: usize = 76;

type Scale = Kernel<(Tiled<In<u32>>, Tiled<Out<u32>>, u32)>;

fn image(ctx: &Context, first: u32) -> Result<(Buffer<u32>, TensorMap<u32>)> {
    let buffer = ctx.buffer_from(&Vec::from_iter((first..).take(HEIGHT * PITCH)))?;
    let map = buffer.tensor_map(&Tiling::new([WIDTH, HEIGHT], [32, 8]).pitches(&[PITCH]))?;
    Ok((buffer, map))
}

fn scale(kernel: &Scale, from: &TensorMap<u32>, to: &TensorMap<u32>, by: u32) -> Op {
    // SAFETY: each block copies one tile of 32 by 8, which the maps keep within their tensors.
    unsafe { kernel.call(Launch::new([3, 3], [32, 8]), (from, to, by)) }
}

/// What an image that began at 0 holds once `change` has been applied to all but its padding.
fn changed(change: impl Fn(u32) -> u32) -> Vec<u32> {
    let word = |at: usize| match at % PITCH < WIDTH {
        true => change(at as u32),
        false => at as u32,
    };
    Vec::from_iter((0..HEIGHT * PITCH).map(word))
}

fn a_kernel_copies_tiles_in_every_way() -> Result<()> {
    let rig = Rig::new()?;
    let kernel = rig.ctx.load_module(kernels::TMA)?.kernel("scale_tiles")?;
    let ((input, a), (_, b), (output, c)) = (
        image(&rig.ctx, 0)?,
        image(&rig.ctx, 9)?,
        image(&rig.ctx, 0)?,
    );
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(rig.basic.add(&input, 1))?;
        q.enqueue(scale(&kernel, &a, &b, 3))?;
        q.enqueue(scale(&kernel, &b, &c, 5)).map(drop)
    };
    rig.in_every_way(step, |runs| {
        let expected = changed(|at| ((at + runs) * 3 + 1) * 5 + 1);
        assert_eq!(rig.stream.read(&output)?, expected);
        Ok(())
    })
}

fn an_exec_takes_another_map_and_keeps_its_buffer() -> Result<()> {
    let rig = Rig::new()?;
    let kernel = rig.ctx.load_module(kernels::TMA)?.kernel("scale_tiles")?;
    let ((_, middle), (output, last)) = (image(&rig.ctx, 0)?, image(&rig.ctx, 0)?);
    let step = |q: &mut dyn Enqueue, first| {
        q.enqueue(scale(&kernel, &image(&rig.ctx, first)?.1, &middle, 2))?;
        q.enqueue(scale(&kernel, &middle, &last, 1)).map(drop)
    };
    for (mut exec, first) in rig.execs(|q| step(q, 0))?.into_iter().zip(100..) {
        exec.refresh(|q| step(q, first))?;
        let _other = image(&rig.ctx, 7)?;
        exec.launch(&rig.stream)?;
        assert_eq!(
            rig.stream.read(&output)?,
            changed(|at| (at + first) * 2 + 2)
        );
    }
    Ok(())
}

/// This runs nothing, so the host driver can check it too.
fn bulk_copies_are_ordered_by_their_maps_and_never_merged() -> Result<()> {
    let rig = Rig::new()?;
    let kernel = rig.ctx.load_module(kernels::TMA)?.kernel("scale_tiles")?;
    let [(_, a), (written, b), (_, c), (_, d)] = [0; 4].map(|it| image(&rig.ctx, it).unwrap());
    let graph = rig.capture(|q| {
        for (from, to) in [(&a, &b), (&a, &c), (&b, &d)] {
            q.enqueue(scale(&kernel, from, to, 1))?;
        }
        Ok(())
    })?;
    for options in all_options() {
        let graph = graph.try_clone()?.optimize_with(options.lanes(2))?;
        assert_clean(&graph);
        let report = graph.report().unwrap();
        assert_eq!(
            (report.depth_after(), report.merged_ops()),
            (2, 0),
            "{report}"
        );
    }

    let mut graph = Graph::new(&rig.ctx);
    graph.add(scale(&kernel, &a, &b, 1), &[])?;
    graph.add(Op::fill(&written.slice(WIDTH..PITCH)?, 0), &[])?;
    assert_clean(&graph);
    graph.add(Op::fill(&written.slice(PITCH..=PITCH)?, 0), &[])?;
    let races = Vec::from_iter(graph.validate().errors().iter().map(|it| it.bytes()));
    assert_eq!(races, [Some(4 * PITCH..4 * PITCH + 4)]);
    Ok(())
}

fn a_map_describes_its_tiling_and_keeps_its_buffer() -> Result<()> {
    type Load = (Tiled<In<u32>>, u32, u32, Out<u32>);
    let rig = Rig::new()?;
    let kernel: Kernel<Load> = rig.module.kernel("load_tile_by_hand")?;
    let tiling = Tiling::new([6, 3], [4, 2]).pitches(&[8]);
    let map = rig.ctx.buffer_from(&Vec::from_iter(0..28u32))?.slice(4..)?;
    let map = map.tensor_map(&tiling.swizzle(64).l2_promotion(256))?;
    let out = rig.ctx.buffer_zeroed(9)?;
    // SAFETY: the kernel reads the tensor, and writes a tile and one more word.
    let op = unsafe { kernel.call(Launch::linear(8), (&map, 4, 1, &out)) };
    let graph = rig.capture(|q| q.enqueue(op).map(drop))?;
    let exec = graph
        .optimize_with(OptimizeOptions::new().specialize(true))?
        .instantiate()?;
    drop(map);
    exec.launch(&rig.stream)?;
    // The last is the promotion, the swizzle, the type and the rank.
    assert_eq!(
        rig.stream.read(&out)?,
        [16, 17, 0, 0, 24, 25, 0, 0, 0x03_02_02_02]
    );
    Ok(())
}

fn a_tiling_that_breaks_a_rule_is_refused() -> Result<()> {
    let buffer = Context::new(0)?.buffer_zeroed::<f32>(64)?;
    let good = || Tiling::new([16, 4], [16, 2]);
    for (tiling, problem) in [
        (Tiling::new([], []), "1 to 5"),
        (Tiling::new([4; 6], [4; 6]), "1 to 5"),
        (Tiling::new([16, 0], [4, 1]), "from 1 to 2^32"),
        (Tiling::new([16, 4], [4, 257]), "from 1 to 256"),
        (Tiling::new([16, 4], [3, 1]), "multiple of 16 bytes"),
        (Tiling::new([15, 4], [4, 1]), "pad the rows"),
        (Tiling::new([1 << 32; 5], [4; 5]), "below 2^40"),
        (
            Tiling::new([16, 5], [4, 1]),
            "needs 80 elements, but the slice has 64",
        ),
        (good().pitches(&[20]), "needs 76 elements"),
        (Tiling::new([65], [4]), "needs 68 elements"),
        (good().pitches(&[16, 64]), "each dimension after the first"),
        (good().swizzle(32), "first side of 64 bytes"),
        (good().swizzle(96), "32, 64 or 128"),
        (good().l2_promotion(32), "64, 128 or 256"),
    ] {
        assert_refused(
            buffer.tensor_map(&tiling),
            ErrorKind::InvalidInput,
            &[problem],
        );
    }
    let row = Tiling::new([4], [4]);
    let (shifted, wide) = (buffer.slice(1..)?, buffer.cast::<[f32; 4]>()?);
    assert_refused(
        shifted.tensor_map(&row),
        ErrorKind::InvalidInput,
        &["does not start"],
    );
    assert_refused(
        wide.tensor_map(&row),
        ErrorKind::InvalidInput,
        &["cast the buffer"],
    );
    for tiling in [
        row,
        good().swizzle(64),
        Tiling::new([4, 2, 2, 2, 2], [4, 1, 1, 2, 2]),
    ] {
        buffer.tensor_map(&tiling)?;
    }
    Ok(())
}

fn an_old_device_has_no_tensor_maps() -> Result<()> {
    let buffer = Context::new(0)?.buffer_zeroed::<f32>(4)?;
    let map = buffer.tensor_map(&Tiling::new([4], [4]));
    assert_refused(map, ErrorKind::Unsupported, &["9.0", "8.6"]);
    Ok(())
}

fn a_store_through_a_map_that_is_taken_as_read_is_found_and_ordered() -> Result<()> {
    type AllRead = (Tiled<In<u32>>, Tiled<In<u32>>, u32);
    let rig = Rig::new()?;
    let kernel: Kernel<AllRead> = rig.ctx.load_module(kernels::TMA)?.kernel("scale_tiles")?;
    let [(_, a), (written, b), (copy, _)] = [0; 3].map(|it| image(&rig.ctx, it).unwrap());
    let graph = rig.capture(|q| {
        // SAFETY: the graph is never launched.
        q.enqueue(unsafe { kernel.call(Launch::new([3, 3], [32, 8]), (&a, &b, 1)) })?;
        q.enqueue(Op::copy(&written, &copy)).map(drop)
    })?;
    assert_warns(&graph, &[FindingKind::UndeclaredWrite; 2]);
    let graph = graph.optimize_with(OptimizeOptions::new().lanes(2))?;
    assert_eq!(graph.report().unwrap().depth_after(), 2);
    Ok(())
}

fn a_map_does_not_account_for_a_pointer_that_the_kernel_follows() -> Result<()> {
    let ptx = ".version 8.0\n.target sm_90\n.address_size 64
        .visible .entry k(.param .align 64 .b8 map[128], .param .u64 table) {
        .reg .b64 %x, %map; .reg .b32 %v;
        mov.u32 %v, 0; mov.b64 %map, map; cvta.param.u64 %map, %map;
        cp.async.bulk.prefetch.tensor.2d.L2.global.tile [%map, {%v, %v}];
        ld.param.u64 %x, [table]; ld.u64 %x, [%x]; st.u32 [%x], %v; ret;
    }";
    let rig = Rig::new()?;
    let kernel: Kernel<(Tiled<In<u32>>, InOut<u32>)> = rig.ctx.load_module(ptx)?.kernel("k")?;
    let (table, map) = (rig.ctx.buffer_zeroed(2)?, image(&rig.ctx, 0)?.1);
    // SAFETY: the graph is never launched.
    let op = unsafe { kernel.call(Launch::new(1, 1), (&map, &table)) };
    assert_warns(
        &rig.capture(|q| q.enqueue(op).map(drop))?,
        &[FindingKind::UndeclaredPointer],
    );
    Ok(())
}

fn only_a_reduction_passes_for_atomic() -> Result<()> {
    let rig = Rig::new()?;
    let (_, map) = image(&rig.ctx, 0)?;
    for (copy, warnings) in [
        ("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add", 0),
        ("cp.async.bulk.tensor.2d.global.shared::cta", 1),
    ] {
        let ptx = format!(
            ".version 8.0\n.target sm_90\n.address_size 64
            .visible .entry k(.param .align 64 .b8 map[128]) {{
            .shared .align 128 .b8 tile[1024]; .reg .b64 %map; .reg .b32 %v;
            mov.u32 %v, 0; mov.b64 %map, map; cvta.param.u64 %map, %map;
            {copy}.tile.bulk_group [%map, {{%v, %v}}], [tile]; ret;
        }}"
        );
        let kernel: Kernel<(Tiled<Atomic<u32>>,)> = rig.ctx.load_module(ptx)?.kernel("k")?;
        // SAFETY: the graph is never launched.
        let op = unsafe { kernel.call(Launch::new(1, 1), (&map,)) };
        assert_warns(
            &rig.capture(|q| q.enqueue(op).map(drop))?,
            &vec![FindingKind::UndeclaredWrite; warnings],
        );
    }
    Ok(())
}

cases![
    only_a_reduction_passes_for_atomic: Capability(9, 0),
    a_store_through_a_map_that_is_taken_as_read_is_found_and_ordered: Capability(9, 0),
    a_map_does_not_account_for_a_pointer_that_the_kernel_follows: Capability(9, 0),
    a_kernel_copies_tiles_in_every_way: Gpu + Capability(9, 0),
    an_exec_takes_another_map_and_keeps_its_buffer: Gpu + Capability(9, 0),
    bulk_copies_are_ordered_by_their_maps_and_never_merged: Capability(9, 0),
    a_map_describes_its_tiling_and_keeps_its_buffer: HostDriver + Capability(9, 0),
    a_tiling_that_breaks_a_rule_is_refused: Capability(9, 0),
    an_old_device_has_no_tensor_maps: HostDriver + Env("HOST_DRIVER_CAPABILITY", "86"),
];
