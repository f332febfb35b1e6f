//! Kernels with `.nc` loads, which go through a cache that the hardware does not keep coherent.

use cuda_graph::{
    Buffer, Context, EarlyTrigger, FullEdgeReason, In, InOut, Launch, Op, Out, Result,
};
use cuda_graph_tests::fixture::setup;
use cuda_graph_tests::{cases, host_driver, under_sanitizer};

use crate::programmatic::in_the_driver;
use crate::rig::{chain, words};
use crate::{optimized, options};

/// Each round writes new values late, and then counts in `wrong` the reads of older ones.
fn rounds(ctx: &Context, count: u32, blocks: u32, wrong: &Buffer<u32>) -> Result<Vec<Op>> {
    assert!(kernels::STALE.contains("ld.global.nc"));
    let (module, x) = (ctx.load_module(kernels::STALE)?, ctx.buffer_zeroed(32)?);
    let write = module.kernel::<(Out<u32>, u32)>("write_late")?;
    let read = module.kernel::<(In<u32>, InOut<u32>, u32)>("count_wrong")?;
    let launch = Launch::new(blocks, 32);
    // SAFETY: with blocks of 32 threads, the kernels touch 32 elements of `x` and one of `wrong`.
    let round = |value| unsafe {
        [
            write.call(launch, (&x, value)),
            read.call(launch, (&x, wrong, value)),
        ]
    };
    Ok((1..=count).flat_map(round).collect())
}

fn no_trigger_lets_a_kernel_read_a_stale_line() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let launches = if host_driver::is_present() || under_sanitizer() {
        1
    } else {
        50
    };
    for trigger in [
        EarlyTrigger::Auto,
        EarlyTrigger::Never,
        EarlyTrigger::BeforeWait,
        EarlyTrigger::AfterWait,
    ] {
        for blocks in [2, 32, 132, 528] {
            let [wrong] = words(&ctx);
            let (graph, _) = chain(&mut stream, rounds(&ctx, 20, blocks, &wrong)?)?;
            let graph = graph.optimize_with(options().early_trigger(trigger))?;
            let mut full = graph.report().unwrap().full_edges().collect::<Vec<_>>();
            full.retain(|it| it.0 != FullEdgeReason::UncheckedDevice);
            assert_eq!(full, []);
            let exec = graph.instantiate()?;
            (0..launches).try_for_each(|_| exec.launch(&stream))?;
            assert_eq!(stream.read(&wrong)?, [0], "{trigger:?}, {blocks} blocks");
        }
    }
    Ok(())
}

fn a_device_whose_machine_code_is_not_checked_keeps_the_full_edge() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let [wrong] = words(&ctx);
    let graph = optimized(&mut stream, rounds(&ctx, 2, 1, &wrong)?)?;
    let full = Vec::from_iter(graph.report().unwrap().full_edges());
    assert_eq!(
        (full, in_the_driver(&graph)?),
        (vec![(FullEdgeReason::UncheckedDevice, 2)], 1)
    );
    Ok(())
}

cases![
    no_trigger_lets_a_kernel_read_a_stale_line: Capability(9, 0),
    a_device_whose_machine_code_is_not_checked_keeps_the_full_edge: HostDriver + Env("HOST_DRIVER_CAPABILITY", "110"),
];
