//! A product and a sum that the assembler would fuse, if a rewrite let it.
//!
//! The interpreter never fuses, so there only the reports show that such a rewrite is not made.

use cuda_graph::{Buffer, Enqueue, In, Launch, Op, Out, Result};
use cuda_graph_tests::fixture::setup;
use cuda_graph_tests::{cases, host_driver};
use fastrand::Rng;

use crate::bench::{enqueue_all, in_one_block, merged, side_by_side, specialized, waiting_late};
use crate::rig::chain;

const LEN: usize = 512;
const A: f32 = 1.234_567_9;

fn every_plan_keeps_the_bits_of_a_product_and_a_conditional_sum() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let module = ctx.load_module(include_str!("bias.ptx"))?;
    let kernel = module.kernel::<(Out<f32>, In<f32>, In<f32>, f32, u32)>("scale_and_bias")?;
    let (inputs, outputs) = (ctx.buffer_zeroed(2 * LEN)?, ctx.buffer_zeroed(3 * LEN)?);
    let part = |all: &Buffer<f32>, at: usize| all.slice(at * LEN..(at + 1) * LEN).unwrap();
    let ([x, b], y) = (
        [0, 1].map(|at| part(&inputs, at)),
        [0, 1, 2].map(|at| part(&outputs, at)),
    );
    // SAFETY: each thread touches one element of each buffer.
    let op = |to, from, bias| unsafe { kernel.call(Launch::new(2, 256), (to, from, &b, A, bias)) };
    let ops = [op(&y[0], &x, 1), op(&y[1], &x, 0), op(&y[2], &y[0], 1)];

    let (graph, _) = chain(&mut stream, ops.clone())?;
    let mut execs = vec![graph.try_clone()?.tune(&stream)?.instantiate()?];
    let late = waiting_late().specialize(true);
    for options in [in_one_block(), side_by_side(), specialized(), late] {
        execs.push(graph.try_clone()?.optimize_with(options)?.instantiate()?);
    }
    assert_eq!(
        [1, 2].map(|at| merged(execs[at].report())),
        [[3, 1], [2, 1]]
    );

    let (mut rng, mut telling) = (Rng::with_seed(1), 0);
    for _ in 0..if host_driver::is_present() { 10 } else { 200 } {
        let values = Vec::from_iter((0..2 * LEN).map(|_| rng.f32() * 4.0 - 2.0));
        let pairs = values.iter().zip(&values[LEN..]);
        telling += pairs
            .filter(|&(x, b)| A.mul_add(*x, *b) != A * x + b)
            .count();
        stream.enqueue(Op::upload(&values, &inputs))?;
        enqueue_all(&mut stream, &ops)?;
        let expected = stream.read(&outputs.cast::<u32>()?)?;
        for exec in &execs {
            stream.enqueue(Op::fill(&outputs, 0.0))?;
            exec.launch(&stream)?;
            let found = stream.read(&outputs.cast::<u32>()?)?;
            assert!(found == expected, "{:?}", exec.report());
        }
    }
    assert!(telling > 500, "only {telling} inputs would show fusing");

    // The flag is baked only if other roundings are allowed, and then a new one loses the copy.
    for any_rounding in [false, true] {
        let (graph, ids) = chain(&mut stream, [ops[0].clone()])?;
        let options = specialized().any_rounding(any_rounding);
        let mut exec = graph.optimize_with(options)?.instantiate()?;
        let before = exec.nodes()[0].is_specialized();
        exec.set(ids[0], op(&y[0], &x, 0))?;
        assert_eq!(before && !exec.nodes()[0].is_specialized(), any_rounding);
    }
    Ok(())
}

cases![every_plan_keeps_the_bits_of_a_product_and_a_conditional_sum];
