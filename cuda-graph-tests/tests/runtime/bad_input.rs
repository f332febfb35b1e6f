//! Bad input is refused with its cause, and everything goes on working.

use std::ops::Bound;

use cuda_graph::{
    Arg, Buffer, CaptureMode, Context, Dynamic, Enqueue, ErrorKind::InvalidInput, Graph, InOut,
    Launch, Op, Result,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Basic, assert_refused, setup, without_leaks};

/// Checks that a stream, a capture, a graph and an exec each refuse the ops that `bad` makes for a
/// buffer of four, with these words, and then do their other work.
fn refused_everywhere(
    bad: impl FnOnce(&Basic, &Buffer<u32>) -> Result<Vec<(Op, &'static str)>>,
) -> Result<()> {
    without_leaks(|| {
        let (ctx, mut stream, basic) = setup()?;
        let x = ctx.buffer_from(&[1, 2, 3, 4])?.label("x");
        let ops = bad(&basic, &x)?;
        let all_refused = |take: &mut dyn FnMut(Op) -> Result<()>| {
            for (op, cause) in &ops {
                assert_refused(
                    take(op.clone().label("bad op")),
                    InvalidInput,
                    &["\"bad op\"", cause],
                );
            }
        };
        all_refused(&mut |op| stream.enqueue(op).map(drop));

        let mut capture = stream.begin_capture(CaptureMode::Global)?;
        let id = capture.enqueue(basic.add(&x, 1))?;
        all_refused(&mut |op| capture.enqueue(op).map(drop));
        capture.enqueue(basic.mul(&x, 10))?;
        let mut graph = capture.end()?;
        all_refused(&mut |op| graph.add(op, &[]).map(drop));
        assert_eq!(graph.validate().op_count(), 2);

        let mut exec = graph.instantiate()?;
        all_refused(&mut |op| exec.set(id, op).map(drop));
        exec.launch(&stream)?;
        assert_eq!(stream.read(&x)?, [20, 30, 40, 50]);
        Ok(())
    })
}

fn an_impossible_launch_is_refused() -> Result<()> {
    refused_everywhere(|basic, x| {
        let bounded = basic.module.kernel::<(InOut<u32>, u32)>("bounded")?;
        let launches = [
            (Launch::new(0, 1), "grid of [0, 1, 1]"),
            (Launch::new([1, 1 << 16], 1), "grid of [1, 65536, 1]"),
            (Launch::new(u32::MAX, 1), "grid of [4294967295, 1, 1]"),
            (Launch::new(1, [4, 0]), "block of [4, 0, 1]"),
            (Launch::new(1, 2048), "block of 2048 threads"),
            (Launch::new(1, 65), "`bounded` allows 64"),
            (Launch::new(1, [u32::MAX; 3]), "`bounded` allows 64"),
            (
                Launch::new(1, 1).shared_memory(1 << 20),
                "1048576 bytes of shared memory",
            ),
            (
                Launch::new(1, 1).shared_memory(u32::MAX),
                "bytes of shared memory",
            ),
        ];
        // SAFETY: the kernel would update the four elements.
        Ok(launches
            .map(|(launch, cause)| (unsafe { bounded.call(launch, (x, 4)) }, cause))
            .into())
    })
}

fn a_run_time_list_of_the_wrong_count_or_size_is_refused() -> Result<()> {
    refused_everywhere(|basic, x| {
        let add = basic.module.kernel::<Dynamic>("add_u32")?;
        let (pointer, word) = (|| Arg::write(x), || Arg::value(4u32));
        let lists = [
            (vec![], "takes 3 arguments, but 0 were given"),
            (
                vec![pointer(), word(), word(), word()],
                "takes 3 arguments, but 4 were given",
            ),
            (
                vec![word(), word(), word()],
                "argument 1 of `add_u32` takes 8 bytes, but 4",
            ),
            (
                vec![pointer(), Arg::bytes(&[]), word()],
                "argument 2 of `add_u32` takes 4 bytes, but 0",
            ),
            (
                vec![pointer(), word(), Arg::bytes(&[0; 260])],
                "takes 4 bytes, but 260",
            ),
        ];
        // SAFETY: none of these can run.
        Ok(lists
            .map(|(args, cause)| (unsafe { add.call(Launch::linear(4), args) }, cause))
            .into())
    })
}

fn an_unequal_or_overlapping_copy_is_refused() -> Result<()> {
    refused_everywhere(|_, x| {
        let ctx = Context::new(0)?;
        let (short, host) = (ctx.buffer_zeroed(3)?, ctx.pinned_zeroed(5)?);
        Ok(vec![
            (
                Op::copy(x, &short),
                "source has 4 elements, but the destination has 3",
            ),
            (
                Op::copy(&host, x),
                "source has 5 elements, but the destination has 4",
            ),
            (Op::copy(&x.slice(..0)?, &short), "source has 0 elements"),
            (
                Op::upload(&[1, 2], x),
                "source has 2 elements, but the destination has 4",
            ),
            (Op::copy(x, x), "overlap in buffer \"x\""),
            (Op::copy(&x.slice(..2)?, &x.slice(1..3)?), "overlap"),
            (Op::copy(&x.slice(1..)?, &x.slice(..3)?), "overlap"),
            (
                Op::copy(&host, &ctx.pinned_zeroed(5)?),
                "both sides are pinned",
            ),
        ])
    })
}

fn a_wrong_signature_or_name_is_refused() -> Result<()> {
    let module = Basic::load(&Context::new(0)?)?.module;
    let short = module.kernel::<(InOut<u32>, u32)>("add_u32");
    assert_refused(
        short,
        InvalidInput,
        &["`add_u32` takes 3 arguments, but 2 were given"],
    );
    let wide = module.kernel::<(InOut<u32>, u32, usize)>("add_u32");
    assert_refused(
        wide,
        InvalidInput,
        &["argument 3", "takes 4 bytes, but 8 were given"],
    );
    let unknown = module.kernel::<()>("add_u33");
    assert_refused(unknown, InvalidInput, &["\"add_u33\"", "no such kernel"]);
    assert_refused(module.kernel::<()>("no_args\0x"), InvalidInput, &["NUL"]);
    assert_eq!(module.kernel::<()>("no_args")?.name(), "no_args");
    Ok(())
}

fn a_slice_out_of_range_is_refused() -> Result<()> {
    let ctx = Context::new(0)?;
    let (x, host) = (
        ctx.buffer_zeroed::<u32>(4)?.label("x"),
        ctx.pinned_zeroed::<u32>(4)?,
    );
    for range in [
        (Bound::Unbounded, Bound::Excluded(5)),
        (Bound::Included(5), Bound::Unbounded),
        (Bound::Included(3), Bound::Excluded(2)),
        (Bound::Included(0), Bound::Included(usize::MAX)),
        (Bound::Excluded(usize::MAX), Bound::Unbounded),
    ] {
        assert_refused(
            x.slice(range),
            InvalidInput,
            &["\"x\"", "out of range for 4 elements"],
        );
        assert_refused(
            host.slice(range),
            InvalidInput,
            &["out of range for 4 elements"],
        );
    }
    assert_refused(
        x.slice(1..3)?.slice(..3),
        InvalidInput,
        &["0..3", "2 elements"],
    );
    assert_refused(x.slice(1..3)?.cast::<u64>(), InvalidInput, &["alignment 8"]);
    assert_refused(x.slice(..3)?.cast::<u64>(), InvalidInput, &["12 bytes"]);
    Ok(())
}

fn a_size_that_overflows_is_refused() -> Result<()> {
    let ctx = Context::new(0)?;
    for len in [usize::MAX, usize::MAX / 8 + 2, usize::MAX / 16 + 1] {
        assert_refused(ctx.buffer_zeroed::<u64>(len), InvalidInput, &["overflow"]);
        assert_refused(ctx.buffer_unpooled::<u64>(len), InvalidInput, &["overflow"]);
        assert_refused(ctx.pinned_zeroed::<u64>(len), InvalidInput, &["overflow"]);
    }
    Ok(())
}

fn an_id_of_another_graph_is_refused() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (x, mut graph, mut other) = (ctx.buffer_zeroed(1)?, Graph::new(&ctx), Graph::new(&ctx));
    graph.add(basic.add(&x, 1), &[])?;
    let strangers = [
        other.add(basic.add(&x, 1), &[])?,
        stream.enqueue(Op::empty())?,
    ];
    for id in strangers {
        assert_refused(
            graph.add(basic.add(&x, 10), &[id]),
            InvalidInput,
            &["graph"],
        );
        assert_refused(
            graph.add(basic.add(&x, 10).after(id), &[]),
            InvalidInput,
            &["graph"],
        );
    }
    let mut exec = graph.instantiate()?;
    for id in strangers {
        assert_refused(
            exec.set(id, basic.add(&x, 10)),
            InvalidInput,
            &["not of this exec"],
        );
        assert_refused(
            exec.set_enabled(id, false),
            InvalidInput,
            &["not of this exec"],
        );
    }
    exec.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [1]);
    Ok(())
}

cases![
    an_impossible_launch_is_refused,
    a_run_time_list_of_the_wrong_count_or_size_is_refused,
    an_unequal_or_overlapping_copy_is_refused,
    a_wrong_signature_or_name_is_refused,
    a_slice_out_of_range_is_refused,
    a_size_that_overflows_is_refused,
    an_id_of_another_graph_is_refused,
];
