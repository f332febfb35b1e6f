//! The crate's own kernels are there before their first use, when a load would wait for the device.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use cuda_graph::{Enqueue, EnqueueExt, Kernel, Launch, Op, PinnedBuffer, Result};
use cuda_graph_tests::fixture::{capture, setup};
use cuda_graph_tests::{cases, host_driver};

use crate::common::assert_no_stall;

const WAIT_FOR_HOST: &str = "
.version 7.8
.target sm_70
.address_size 64

.visible .entry wait_for_host(.param .u64 p_flag)
{
    .reg .pred %unset;
    .reg .b32 %value;
    .reg .b64 %flag;

    ld.param.u64 %flag, [p_flag];
$again:
    ld.volatile.u32 %value, [%flag];
    setp.eq.u32 %unset, %value, 0;
    @%unset bra $again;
    ret;
}
";

/// Lets the kernel end when it is dropped.
struct Flag(PinnedBuffer<u32>);

impl Drop for Flag {
    fn drop(&mut self) {
        // SAFETY: the word is alive and aligned, and only the kernel reads it.
        unsafe { AtomicU32::from_ptr(self.0.as_raw()) }.store(1, SeqCst);
    }
}

fn the_first_wide_fill_and_branch_wait_for_no_running_kernel() -> Result<()> {
    let (ctx, mut waiting, basic) = setup()?;
    let (mut stream, word) = (ctx.stream()?, ctx.pinned_zeroed::<u32>(1)?);
    let (wide, x) = (ctx.buffer_zeroed::<u64>(2)?, ctx.buffer_from(&[1u32])?);
    let kernel: Kernel<(u64,)> = ctx.load_module(WAIT_FOR_HOST)?.kernel("wait_for_host")?;
    let op = match host_driver::is_present() {
        // There every kernel stays queued until something waits for it.
        true => basic.add(&ctx.buffer_zeroed(1)?, 1),
        // SAFETY: the kernel reads one word, which outlives the wait below.
        false => unsafe { kernel.call(Launch::new(1, 1), (word.as_raw() as u64,)) },
    };
    let flag = Flag(word.clone());
    waiting.enqueue(op)?;
    let outcome = assert_no_stall(flag, "a first use", || {
        stream.enqueue(Op::fill(&wide, 1 << 40 | 7))?;
        stream.if_then(&x, |q| q.enqueue(basic.add(&x, 2)))?;
        let branch = capture(&mut stream, |q| {
            q.if_then(&x, |q| q.enqueue(basic.add(&x, 4)))
        })?;
        drop(branch.instantiate()?);
        assert!(!waiting.is_idle()?);
        Ok(())
    });
    waiting.synchronize().and(outcome)?;
    assert_eq!(stream.read(&wide)?, [1 << 40 | 7; 2]);
    assert_eq!(stream.read(&x)?, [3]);
    Ok(())
}

fn a_device_too_old_for_those_kernels_does_all_else() -> Result<()> {
    let ctx = cuda_graph::Context::new(0)?;
    let (mut stream, x) = (ctx.stream()?, ctx.buffer_zeroed(1)?);
    stream.enqueue(Op::fill(&x, 5u32))?;
    assert!(stream.if_then(&x, |q| q.enqueue(Op::fill(&x, 6))).is_err());
    assert_eq!(stream.read(&x)?, [5]);
    Ok(())
}

cases![
    the_first_wide_fill_and_branch_wait_for_no_running_kernel: Isolated + NotUnderSanitizer,
    a_device_too_old_for_those_kernels_does_all_else:
        HostDriver + Env("HOST_DRIVER_CAPABILITY", "61"),
];
