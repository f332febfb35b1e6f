//! Loops and branches that the device decides, with no return to the host.

use cuda_graph::{
    CaptureMode, Condition, Context, Enqueue, EnqueueExt, In, InOut, Launch, Module, Op, Out,
    Result,
};

fn main() -> Result<()> {
    let ctx = Context::new(0)?;
    let mut stream = ctx.stream()?;
    let basic = ctx.load_module(kernels::BASIC)?;
    let mul = basic.kernel::<(InOut<u32>, u32, u32)>("mul_u32")?;
    let less_than = basic.kernel::<(Out<u32>, In<u32>, u32)>("less_than")?;
    // This one calls `cudaGraphSetConditional` itself.
    let decide = ctx
        .load_module(kernels::CONDITIONAL)?
        .kernel::<(Condition, In<u32>, u32)>("set_condition_from")?;

    let word = || ctx.buffer_zeroed::<u32>(1);
    let (x, mode, go_on, verdict) = (word()?, word()?, word()?, word()?);
    let (one, fell_short, limit) = (Launch::new(1, 1), Condition::new(0), ctx.loop_limit(8)?);

    // x = 1; while x < 100 { x *= 2 + mode }; verdict = if x < 100 { 0 } else { 1 }
    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    capture.enqueue(Op::fill(&x, 1))?;
    capture.enqueue(Op::fill(&go_on, 1))?;
    capture.while_loop(&go_on, &limit, |q| {
        q.switch(&mode, 2, |q, case| {
            // SAFETY: the kernel updates the one element of `x`.
            q.enqueue(unsafe { mul.call(one, (&x, 2 + case, 1)) })
        })?;
        // SAFETY: the kernel touches the one element of each buffer.
        q.enqueue(unsafe { less_than.call(one, (&go_on, &x, 100)) })
    })?;
    // SAFETY: the kernel reads the one element of `x`.
    capture.enqueue(unsafe { decide.call(one, (fell_short, &x, 100)) })?;
    capture.if_else(
        &fell_short,
        |q| q.enqueue(Op::fill(&verdict, 0)),
        |q| q.enqueue(Op::fill(&verdict, 1)),
    )?;
    let exec = capture.end()?.instantiate()?;

    // Mode 2 has no case, so only the limit ends its loop.
    for (chosen, value, turns, hit) in [(0, 128, 7, false), (1, 243, 5, false), (2, 1, 8, true)] {
        stream.enqueue(Op::fill(&mode, chosen))?;
        exec.launch(&stream)?;
        assert_eq!(stream.read(&x)?, [value]);
        assert_eq!(stream.read(&verdict)?, [u32::from(!hit)]);
        assert_eq!(
            (limit.turns(&stream)?, limit.was_hit(&stream)?),
            (turns, hit)
        );
    }
    two_steps_a_turn(&ctx, &basic)
}

/// A body is recorded once, so swapping two buffers on the host would not reach the next turn. A turn
/// takes one step in each direction instead.
fn two_steps_a_turn(ctx: &Context, basic: &Module) -> Result<()> {
    let sum = basic.kernel::<(Out<u32>, In<u32>, In<u32>, u32)>("sum_u32")?;
    let (mut stream, always) = (ctx.stream()?, ctx.buffer_from(&[1u32])?);
    let (now, next) = (ctx.buffer_from(&[1u32])?, ctx.buffer_zeroed(1)?);
    // SAFETY: the kernel touches the one element of each buffer.
    let double = |from, to| unsafe { sum.call(Launch::new(1, 1), (to, from, from, 1)) };
    stream.while_loop(&always, &ctx.loop_limit(5)?, |q| {
        q.enqueue(double(&now, &next))?;
        q.enqueue(double(&next, &now))
    })?;
    assert_eq!(stream.read(&now)?, [1 << 10]);
    Ok(())
}
