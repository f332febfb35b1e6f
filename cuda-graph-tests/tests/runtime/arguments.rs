//! Kernels' arguments, typed and as run-time lists.

use cuda_graph::{Arg, Dynamic, In, InOut, Kernel, Launch, Nullable, Out, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::setup;

use crate::common::assert_gives;

fn one_thread() -> Launch {
    Launch::new(1, 1)
}

fn a_kernel_takes_24_arguments_of_mixed_sizes() -> Result<()> {
    #[rustfmt::skip]
    type Many = (
        Out<f64>,
        u8, u64, u16, u32, f64, i8, f32, i16, i64, i32,
        u8, u64, u16, u32, f64, i8, f32, i16, i64, i32,
        u8, u64, u16,
    );
    let (ctx, mut stream, basic) = setup()?;
    let (many, out) = (
        basic.module.kernel::<Many>("many_args")?,
        ctx.buffer_zeroed(1)?,
    );
    // Each is another power of two, so the sum shows any that went astray.
    #[rustfmt::skip]
    let args = (
        &out,
        1, 1 << 40, 1 << 8, 1 << 31, 0.5, -8, 0.125, -(1 << 11), -(1 << 43), -(1 << 20),
        2, 1 << 41, 1 << 9, 1 << 30, 0.25, -16, 0.0625, -(1 << 12), -(1 << 44), -(1 << 21),
        128, 1 << 42, 1 << 15,
    );
    let whole: i64 =
        131 - 24 + (3 << 8) + (1 << 15) - (3 << 11) - (3 << 20) + (3 << 30) + (7 << 40) - (3 << 43);
    // SAFETY: the kernel writes one element.
    let op = unsafe { many.call(one_thread(), args) };
    assert_gives(&mut stream, &[op], &out, &[whole as f64 + 0.9375])
}

fn a_kernel_takes_no_arguments() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (nothing, x) = (basic.module.kernel::<()>("no_args")?, ctx.buffer_zeroed(1)?);
    assert_eq!(nothing.name(), "no_args");
    // SAFETY: the kernel touches nothing.
    let op = unsafe { nothing.call(Launch::new([2, 3, 4], [4, 2]), ()) };
    assert_gives(&mut stream, &[op, basic.add(&x, 1)], &x, &[1])
}

fn a_struct_goes_by_value() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let affine = basic
        .module
        .kernel::<(InOut<u32>, [u32; 4])>("struct_arg")?;
    let x = ctx.buffer_from(&[1, 2, 3])?;
    // SAFETY: the words are the scale, the offset and a 64-bit count of 2.
    let op = unsafe { affine.call(one_thread(), (&x, [10, 5, 2, 0])) };
    assert_gives(&mut stream, &[op], &x, &[15, 25, 3])
}

fn a_nullable_pointer_is_null_or_a_buffer() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let add: Kernel<(InOut<u32>, Nullable<In<u32>>, u32)> = basic.module.kernel("add_optional")?;
    let (x, extra) = (ctx.buffer_zeroed(2)?, ctx.buffer_from(&[10, 20])?);
    // SAFETY: both buffers have two elements, and the kernel checks for null.
    let ops = [None, Some(&extra)].map(|extra| unsafe { add.call(one_thread(), (&x, extra, 2)) });
    assert_gives(&mut stream, &ops, &x, &[11, 21])
}

fn a_run_time_list_takes_reads_writes_nulls_values_and_bytes() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (x, extra) = (ctx.buffer_zeroed::<u32>(3)?, ctx.buffer_from(&[10u32, 20])?);
    let map = [2u32, 1, 3, 0].map(u32::to_le_bytes).concat();
    let calls = [
        (
            "add_optional",
            vec![Arg::write(&x), Arg::null(), Arg::value(3u32)],
        ),
        (
            "add_optional",
            vec![
                Arg::write(&x.slice(1..)?),
                Arg::read(&extra),
                Arg::value(2u32),
            ],
        ),
        ("struct_arg", vec![Arg::write(&x), Arg::bytes(&map)]),
    ];
    let mut ops = Vec::new();
    for (name, args) in calls {
        // SAFETY: each count is the length of its buffers.
        ops.push(unsafe {
            basic
                .module
                .kernel::<Dynamic>(name)?
                .call(one_thread(), args)
        });
    }
    assert_gives(&mut stream, &ops, &x, &[3, 23, 43])
}

fn shared_memory_above_48_kib_needs_no_opt_in() -> Result<()> {
    const WORDS: u32 = 15 << 10;
    let (ctx, mut stream, basic) = setup()?;
    let sum = basic
        .module
        .kernel::<(Out<u32>, In<u32>, u32)>("shared_sum")?;
    let (out, input) = (
        ctx.buffer_zeroed(1)?,
        ctx.buffer_from(&[3; WORDS as usize])?,
    );
    // SAFETY: the kernel reads `WORDS` elements, has room for them, and writes one.
    let op = unsafe {
        sum.call(
            Launch::new(1, 128).shared_memory(4 * WORDS),
            (&out, &input, WORDS),
        )
    };
    assert_gives(&mut stream, &[op], &out, &[3 * WORDS])
}

cases![
    a_kernel_takes_24_arguments_of_mixed_sizes,
    a_kernel_takes_no_arguments,
    a_struct_goes_by_value,
    a_nullable_pointer_is_null_or_a_buffer,
    a_run_time_list_takes_reads_writes_nulls_values_and_bytes,
    shared_memory_above_48_kib_needs_no_opt_in,
];
