//! The calls of the kernels in `kernels.ptx`.

use std::time::Duration;

use crate::error::Result;
use crate::op::{Arg, Dynamic, Kernel, Launch, Op, Value};
use crate::resource::{Buffer, Context, Span};

pub(super) struct Kernels {
    digest: Kernel<Dynamic>,
    pause: Kernel<Dynamic>,
}

impl Kernels {
    pub(super) fn of(context: &Context) -> Result<&Self> {
        context.slot(|| {
            let mut text = String::from(include_str!("kernels.ptx"));
            if context.device().capability.0 < 7 {
                text = text.replace("sm_70", "sm_50").replace("nanosleep", "//");
            }
            let module = context.load_module(text)?;
            Ok(Self {
                digest: module.kernel("cuda_graph_digest")?,
                pause: module.kernel("cuda_graph_pause")?,
            })
        })
    }

    /// Adds a hash of `data`, which is on the device, to element `index` of `sums`.
    pub(super) fn digest(&self, data: &Span, sums: &Buffer<u64>, index: usize) -> Result<Op> {
        const THREADS: u32 = 256;
        const ELEMENTS_A_BLOCK: usize = 4096;
        let words = data.address.is_multiple_of(4) && data.bytes.is_multiple_of(4);
        let count = if words { data.bytes / 4 } else { data.bytes };
        let args = vec![
            Arg::write(&sums.slice(index..=index)?),
            Arg(Value::Memory {
                span: data.clone(),
                reads: true,
                writes: false,
            }),
            Arg::value(count as u64),
            Arg::value(u32::from(words)),
        ];
        let blocks = count.div_ceil(ELEMENTS_A_BLOCK).min(1024) as u32;
        // SAFETY: with any launch, the kernel reads the bytes of `data` and updates the one sum.
        Ok(unsafe { self.digest.call(Launch::new(blocks, THREADS), args) })
    }

    /// Keeps the stream busy for `length`.
    pub(super) fn pause(&self, length: Duration) -> Op {
        let args = vec![Arg::value(length.as_nanos() as u64)];
        // SAFETY: the kernel touches no memory.
        unsafe { self.pause.call(Launch::new(1, 1), args) }
    }
}
