//! Pinned memory as a kernel's argument.

use cuda_graph::{
    Enqueue, EnqueueExt, ErrorKind, Graph, In, InOut, Kernel, Launch, Mapped, Op, PinnedBuffer,
    Result, Struct,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Gate, assert_refused};

use crate::rig::Rig;

fn add(rig: &Rig, to: &PinnedBuffer<u32>, by: u32) -> Result<Op> {
    let kernel: Kernel<(Mapped<InOut<u32>>, u32, u32)> = rig.basic.module.kernel("add_u32")?;
    // SAFETY: the kernel updates the elements of `to`.
    Ok(unsafe { kernel.call(Launch::linear(to.len()), (to, by, to.len() as u32)) })
}

fn a_kernel_reads_and_writes_the_host_s_memory_in_every_way() -> Result<()> {
    type Blend = Struct<(
        u8,
        Mapped<InOut<u32>>,
        u32,
        Struct<(Mapped<In<u32>>, u16)>,
        u32,
    )>;
    let rig = Rig::new()?;
    let blend = rig.module.kernel::<(Blend,)>("blend")?;
    let (input, output) = (rig.ctx.pinned_from(&[1; 9])?, rig.ctx.pinned_zeroed(9)?);
    let step = |q: &mut dyn Enqueue| {
        // SAFETY: the kernel reads nine elements of one, and updates nine of the other.
        q.enqueue(unsafe { blend.call(Launch::linear(9), ((1, &output, 1, (&input, 1), 9),)) })?;
        q.enqueue(add(&rig, &output, 100)?).map(drop)
    };
    rig.in_every_way(step, |runs| {
        assert_eq!(*output.lock()?, [runs * (runs + 1) + 100 * runs; 9]);
        input.lock()?.fill(runs + 1);
        Ok(())
    })
}

fn the_guard_and_the_kernel_keep_each_other_out() -> Result<()> {
    let mut rig = Rig::new()?;
    let (pinned, flag) = (rig.ctx.pinned_zeroed(2)?, rig.ctx.buffer_from(&[1u32])?);
    let op = add(&rig, &pinned, 1)?;
    let mut inner = Graph::new(&rig.ctx);
    inner.add(op.clone(), &[])?;
    let mut execs = rig.execs(|q| q.enqueue(op.clone()).map(drop))?;
    let child = rig.capture(|q| q.enqueue(Op::child(&inner)).map(drop))?;
    let body = rig.capture(|q| q.if_then(&flag, |q| q.enqueue(op.clone())).map(drop))?;
    execs.extend([child.instantiate()?, body.instantiate()?]);

    for way in 0..=execs.len() {
        let run = |rig: &mut Rig| match execs.get(way) {
            Some(exec) => exec.launch(&rig.stream),
            None => rig.stream.enqueue(op.clone()).map(drop),
        };
        // A first launch may wait for the device.
        run(&mut rig)?;
        let guard = pinned.lock()?;
        assert_refused(run(&mut rig), ErrorKind::Busy, &["PinnedGuard"]);
        drop(guard);
        let gate = Gate::shut(&mut rig.stream)?;
        run(&mut rig)?;
        assert_refused(pinned.try_lock(), ErrorKind::Busy, &["queued work"]);
        drop(gate);
        assert_eq!(*pinned.lock()?, [2 * (way as u32 + 1); 2]);
    }
    Ok(())
}

fn an_exec_answers_to_the_lock_of_the_memory_that_it_has_now() -> Result<()> {
    let rig = Rig::new()?;
    let (old, new) = (rig.ctx.pinned_zeroed(1)?, rig.ctx.pinned_zeroed(1)?);
    let step = |q: &mut dyn Enqueue, to, by| q.enqueue(add(&rig, to, by)?).map(drop);
    for (change, by) in (0..5).zip(2..) {
        let mut exec = rig.capture(|q| step(q, &old, 1))?.instantiate()?;
        let id = exec.nodes()[0].id();
        match change {
            0 => _ = exec.set(id, add(&rig, &new, by)?)?,
            1 => exec.update(&rig.capture(|q| step(q, &new, by))?)?,
            _ => _ = exec.refresh(|q| step(q, &new, if change == 2 { by } else { 0 }))?,
        }
        // New values alone take shorter ways.
        match change {
            3 => _ = exec.set(id, add(&rig, &new, by)?)?,
            4 => _ = exec.refresh(|q| step(q, &new, by))?,
            _ => {}
        }
        for exec in [exec.try_clone()?, exec] {
            let mut guard = new.lock()?;
            guard[0] = 0;
            assert_refused(exec.launch(&rig.stream), ErrorKind::Busy, &["locked"]);
            drop(guard);
            let untouched = old.lock()?;
            exec.launch(&rig.stream)?;
            assert_eq!((untouched[0], new.lock()?[0]), (0, by));
        }
    }
    Ok(())
}

cases![
    a_kernel_reads_and_writes_the_host_s_memory_in_every_way,
    the_guard_and_the_kernel_keep_each_other_out,
    an_exec_answers_to_the_lock_of_the_memory_that_it_has_now,
];
