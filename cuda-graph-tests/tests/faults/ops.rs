//! Arguments, host ops and copies.

use cuda_graph::{
    Atomic, Context, Enqueue, In, InOut, Launch, Mapped, Op, OptimizeOptions, Out, Planes, Region,
    Result, Rows, Strided, Struct, Tiled, Tiling,
};
use cuda_graph_tests::cases;

use crate::sweep::sweep;
use crate::trial::Trial;

/// Makes a step's ops, which add this much to the total. Only the last of them touches that.
type Step<'a> = &'a dyn Fn(u32) -> Result<Vec<Op>>;

/// Runs the step eagerly, as an optimized graph, and once that is refreshed.
fn in_each_way(t: &Trial, step: Step<'_>) -> Result<()> {
    let enqueue = |q: &mut dyn Enqueue, amount| {
        let mut ops = step(amount)?.into_iter();
        ops.try_for_each(|op| q.enqueue(op).map(drop))
    };
    t.arm();
    t.adds(1, || enqueue(&mut t.stream.handle(), 1))?;
    let graph = t.attempt(|| t.capture(|q| enqueue(q, 2)))?;
    let graph = t.consume(graph, |it| it.optimize_with(OptimizeOptions::new()))?;
    let mut exec = t.consume(graph, |it| it.instantiate())?;
    t.launch(&exec, 2)?;
    t.attempt(|| exec.refresh(|q| enqueue(q, 3)))?;
    t.launch(&exec, 3)
}

/// Adds the last word of the scratch to the total.
fn collect(t: &Trial) -> Result<Op> {
    Ok(t.basic.sum(&t.total, &t.total, &t.scratch.slice(3..)?))
}

fn a_struct_with_mapped_memory_and_a_region_is_passed() {
    type Source = Struct<(Mapped<In<u32>>, u16)>;
    type Blend = Struct<(u8, Strided<InOut<u32>>, u32, Source, u32)>;
    sweep(|t| {
        let blend = t
            .ctx
            .load_module(kernels::ARGUMENTS)?
            .kernel::<(Blend,)>("blend")?;
        let (amounts, word) = (
            t.ctx.pinned_from(&[0, 1, 2, 3])?,
            Region::new(1, 0..1, 0..1),
        );
        in_each_way(t, &|amount| {
            let from = amounts.slice(amount as usize..)?;
            let fields = (0, (&t.total, &word), 1, (&from, 1), 1);
            // SAFETY: the kernel adds one word to another.
            Ok(vec![unsafe { blend.call(Launch::new(1, 1), (fields,)) }])
        })?;
        assert_eq!(t.attempt(|| Ok(amounts.lock()?[3]))?, 3);
        Ok(())
    });
}

fn an_atomic_sum_is_added_to() {
    sweep(|t| {
        let module = t.ctx.load_module(kernels::ARGUMENTS)?;
        let count = module.kernel::<(Atomic<u32>, u32, u32)>("count")?;
        // SAFETY: the kernel adds to one word atomically.
        let op = |amount| unsafe { count.call(Launch::new(1, 1), (&t.total, amount, 1)) };
        in_each_way(t, &|amount| Ok(vec![op(amount)]))
    });
}

fn tensor_maps_are_made_and_passed() {
    sweep(|t| {
        let module = t.ctx.load_module(kernels::ARGUMENTS)?;
        let scale =
            module.kernel::<(Tiled<In<u32>>, Tiled<Out<u32>>, u32)>("scale_tiles_by_hand")?;
        let (ones, tiling) = (t.ctx.buffer_from(&[1; 4])?, Tiling::new([4, 1], [32, 8]));
        in_each_way(t, &|amount| {
            let (from, to) = (ones.tensor_map(&tiling)?, t.scratch.tensor_map(&tiling)?);
            // SAFETY: the kernel reads one tensor, and writes the other.
            let op = unsafe { scale.call(Launch::new(1, 4), (&from, &to, amount - 1)) };
            Ok(vec![op, collect(t)?])
        })
    });
}

fn a_callback_fills_pinned_memory_and_a_box_of_it_is_copied() {
    sweep(|t| {
        let (ones, staged) = (t.ctx.pinned_from(&[1u32])?, t.ctx.pinned_zeroed::<u32>(8)?);
        let shape = Planes::new(2, Rows::new(2, 1)).heights(4, 2);
        in_each_way(t, &|amount| {
            let fill = Op::host_with(&ones, &staged, move |ones, it| it[5] = amount * ones[0]);
            Ok(vec![
                fill,
                Op::copy_3d(&staged, &t.scratch, shape),
                collect(t)?,
            ])
        })?;
        assert_eq!(t.attempt(|| Ok(staged.lock()?[5]))?, 3);
        Ok(())
    });
}

fn a_buffer_of_another_device_is_copied() {
    sweep(|t| {
        let far = Context::new(1)?.buffer_from(&[0, 0, 0, 7])?;
        let mut stream = t.stream.handle();
        t.arm();
        t.attempt(|| stream.enqueue(Op::copy_peer(&far, &t.scratch)))?;
        t.adds(7, || stream.enqueue(collect(t)?)).map(drop)
    });
}

cases![
    a_struct_with_mapped_memory_and_a_region_is_passed: HostDriver,
    an_atomic_sum_is_added_to: HostDriver,
    tensor_maps_are_made_and_passed: HostDriver + Capability(9, 0),
    a_callback_fills_pinned_memory_and_a_box_of_it_is_copied: HostDriver,
    a_buffer_of_another_device_is_copied: HostDriver + TwoDevices,
];
