//! Small fills, which run as kernels so that a chain of programmatic edges goes on.

use cuda_graph::{FullEdgeReason, Op, OpKind, Pod, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::setup;

use crate::programmatic::in_the_driver;
use crate::rig::{chain, launched, words};
use crate::{optimized, options};

fn a_chain_goes_on_through_a_small_fill() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let sum = ctx.buffer_zeroed::<u32>(2)?;
    let ops = [k.slow_add(&sum, 1, 500), Op::fill(&sum, 0), k.add(&sum, 7)];
    let (graph, ids) = chain(&mut stream, ops)?;
    let graph = graph.optimize_with(options())?;
    assert_eq!(
        (in_the_driver(&graph)?, graph.nodes()[1].kind()),
        (2, OpKind::Fill)
    );
    let mut exec = graph.instantiate()?;
    assert_eq!(launched(&exec, &stream, &sum)?, [7, 7]);
    exec.set(ids[1], Op::fill(&sum, 30))?;
    assert_eq!(launched(&exec, &stream, &sum)?, [37, 37]);
    exec.set(ids[1], Op::fill(&sum.slice(..1)?, 1))?;
    assert_eq!(launched(&exec, &stream, &sum)?, [8, 44]);
    exec.set_enabled(ids[1], false)?;
    assert_eq!(launched(&exec, &stream, &sum)?, [16, 51]);
    Ok(())
}

fn check_slices<T: Pod + PartialEq + std::fmt::Debug>(value: T) -> Result<()> {
    const LEN: usize = 70_000;
    let (ctx, mut stream, k) = setup()?;
    let [word] = words(&ctx);
    for start in [0, 1, 3, 6, 16] {
        for len in [1, 2, 5, 16, 33, 4099, 66_001] {
            let all = ctx.buffer_zeroed::<T>(LEN)?;
            let ops = [
                k.add(&word, 1),
                Op::fill(&all.slice(start..start + len)?, value),
            ];
            let graph = chain(&mut stream, ops)?
                .0
                .optimize_with(options().lanes(1))?;
            assert_eq!(in_the_driver(&graph)?, 1);
            graph.instantiate()?.launch(&stream)?;
            let mut expected = vec![T::zeroed(); LEN];
            expected[start..start + len].fill(value);
            assert!(
                stream.read(&all)? == expected,
                "{len} of {value:?} from {start}"
            );
        }
    }
    Ok(())
}

fn it_writes_exactly_its_slice_at_any_alignment() -> Result<()> {
    check_slices(0xa5u8)?;
    check_slices(0x1234u16)?;
    check_slices(0x0102_0304u32)?;
    check_slices(0x0102_0304_0506_0708u64)?;
    check_slices([7u8; 3])
}

fn a_large_fill_and_one_with_no_kernel_beside_it_stay_fills() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (large, [x]) = (ctx.buffer_zeroed::<u32>(1 << 20)?, words(&ctx));
    for ops in [
        [Op::fill(&large, 1), k.add(&large, 1)],
        [Op::fill(&x, 1), Op::fill(&x, 2)],
    ] {
        let report = optimized(&mut stream, ops)?.report().unwrap();
        assert_eq!(
            Vec::from_iter(report.full_edges()),
            [(FullEdgeReason::NotKernel, 1)]
        );
    }
    Ok(())
}

cases![
    a_chain_goes_on_through_a_small_fill: Capability(9, 0),
    it_writes_exactly_its_slice_at_any_alignment: Capability(9, 0),
    a_large_fill_and_one_with_no_kernel_beside_it_stay_fills: Capability(9, 0),
];
