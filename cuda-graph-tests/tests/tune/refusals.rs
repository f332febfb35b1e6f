//! What is refused, with the graph handed back and nothing run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use cuda_graph::ErrorKind::{
    Busy, Capturing, InvalidGraph, InvalidInput, OutOfMemory, Unsupported,
};
use cuda_graph::{
    Buffer, CaptureMode, Enqueue, Graph, InOut, Launch, Mapped, Op, OptimizeOptions, Result,
    TuneOptions,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, setup};

use crate::{chain, ptx};

const CURE: &str = "`TuneOptions::repeat_side_effects`";

fn a_callback_is_repeated_only_with_leave() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (x, calls) = (ctx.buffer_zeroed(1)?, Arc::new(AtomicU32::new(0)));
    let counter = Arc::clone(&calls);
    let log = Op::host(move || _ = counter.fetch_add(1, SeqCst)).label("log");
    let rejected = chain(&mut stream, [k.add(&x, 1), log])?
        .tune(&stream)
        .unwrap_err();
    assert_refused::<(), _>(
        Err(rejected.error().clone()),
        Unsupported,
        &["\"log\"", CURE],
    );
    assert_eq!(calls.load(SeqCst), 0);

    let options = TuneOptions::new().repeat_side_effects(true);
    rejected.into_inner().tune_with(&stream, options)?;
    assert!(calls.load(SeqCst) > 1);
    assert_eq!(stream.read(&x)?, [0]);
    Ok(())
}

fn opaque_work_and_printf_are_refused_at_any_depth() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let child = chain(&mut stream, [k.add(&x, 1).opaque()])?;
    let freely = TuneOptions::new().run_freely(true);
    let outcome = chain(&mut stream, [Op::child(&child)])?.tune_with(&stream, freely);
    assert_refused(outcome, Unsupported, &["`add_u32` is opaque", CURE]);

    let text = ptx(
        ".extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);",
        "{ .param .b64 a; .param .b64 b; .param .b32 r; st.param.b64 [a], %x; st.param.b64 [b], 0; \
         call.uni (r), vprintf, (a, b); }",
    );
    let print = ctx.load_module(text)?.kernel::<(InOut<u32>,)>("k")?;
    // SAFETY: the kernel prints the empty string in `x`.
    let print = unsafe { print.call(Launch::new(1, 1), (&x,)) };
    let outcome = chain(&mut stream, [print])?.tune(&stream);
    assert_refused(outcome, Unsupported, &["kernel `k` calls `printf`", CURE]);
    Ok(())
}

fn a_kernel_that_polls_is_run_only_with_leave() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let flag = ctx.buffer_zeroed::<u32>(1)?;
    let graph = |look: &str| {
        let body = format!("again:\n{look}\nsetp.eq.u32 %p, %v, 0;\n@%p bra again;");
        let kernel = ctx
            .load_module(ptx("", &body))?
            .kernel::<(InOut<u32>,)>("k")?;
        // SAFETY: the kernel touches one word.
        let op = unsafe { kernel.call(Launch::new(1, 1), (&flag,)) };
        chain(&mut ctx.stream()?, [op.label("wait")])
    };
    let waits = graph("ld.volatile.global.u32 %v, [%x];")?;
    let others = TuneOptions::new()
        .repeat_side_effects(true)
        .run_freely(true);
    let outcome = waits.try_clone()?.tune_with(&stream, others);
    let words = ["\"wait\" may wait", "`TuneOptions::allow_polling`"];
    assert_refused(outcome, Unsupported, &words);

    // This loop ends by its own doing, as one that takes a lock does.
    graph("atom.global.cas.b32 %v, [%x], 0, 1;")?.tune(&stream)?;
    assert_eq!(stream.read(&flag)?, [0]);
    stream.enqueue(Op::fill(&flag, 1))?;
    let tuned = waits.tune_with(&stream, TuneOptions::new().allow_polling(true))?;
    assert!(tuned.tune_report().is_some());
    Ok(())
}

fn a_copy_that_does_not_fit_is_refused() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let x = ctx.buffer_zeroed::<u32>(1)?;
    let nothing = ctx.load_module(ptx("", ""))?.kernel::<(InOut<u32>,)>("k")?;
    // SAFETY: the kernel touches no memory, and the graph is refused before any is copied.
    let op = unsafe {
        let huge = Buffer::<u32>::from_raw(&ctx, x.as_raw(), 1 << 38, x.clone())?;
        nothing.call(Launch::new(1, 1), (&huge,))
    };
    let outcome = chain(&mut stream, [op])?.tune(&stream);
    assert_refused(
        outcome,
        OutOfMemory,
        &["a copy of all", "`TuneOptions::run_freely`"],
    );
    Ok(())
}

fn bad_input_changes_nothing() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (x, seen) = (ctx.buffer_zeroed(1)?, ctx.pinned_zeroed(1)?);
    let graph = chain(&mut stream, [k.add(&x, 1), Op::copy(&x, &seen)])?;
    assert_refused(
        Graph::new(&ctx).tune(&stream),
        InvalidGraph,
        &["cannot tune"],
    );

    let no_lanes = TuneOptions::new().base(OptimizeOptions::new().lanes(0));
    let outcome = graph.try_clone()?.tune_with(&stream, no_lanes);
    assert_refused(outcome, InvalidInput, &["0 lanes"]);

    let guard = seen.lock()?;
    assert_refused(graph.try_clone()?.tune(&stream), Busy, &["`PinnedGuard`"]);
    drop(guard);

    let handle = stream.handle();
    let capture = handle.begin_capture(CaptureMode::Global)?;
    assert_refused(graph.tune(&handle), Capturing, &["cannot tune"]);
    assert_eq!(
        (capture.end()?.nodes().len(), stream.read(&x)?),
        (0, vec![0])
    );
    Ok(())
}

fn a_lock_in_memory_of_the_host_counts_as_polling() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let body =
        "again:\natom.global.cas.b32 %v, [%x], 1, 2;\nsetp.eq.u32 %p, %v, 0;\n@%p bra again;";
    let module = ctx.load_module(ptx("", body))?;
    let (kernel, flag) = (
        module.kernel::<(Mapped<InOut<u32>>,)>("k")?,
        ctx.pinned_zeroed(1)?,
    );
    // SAFETY: the kernel touches one word.
    let op = unsafe { kernel.call(Launch::new(1, 1), (&flag,)) };
    let outcome = chain(&mut stream, [op])?.tune(&stream);
    assert_refused(outcome, Unsupported, &["`TuneOptions::allow_polling`"]);
    Ok(())
}

cases![
    a_lock_in_memory_of_the_host_counts_as_polling,
    a_callback_is_repeated_only_with_leave,
    opaque_work_and_printf_are_refused_at_any_depth,
    a_kernel_that_polls_is_run_only_with_leave,
    a_copy_that_does_not_fit_is_refused: HostDriver,
    bad_input_changes_nothing,
];
