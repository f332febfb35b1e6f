//! The driver's fills and copies as calls of our kernels, which can have programmatic edges and be
//! merged.

use std::sync::Arc;

use super::{Arg, Dynamic, Form, Kernel, Launch, Op, Value, Work};
use crate::resource::{Function, Span};

/// Each of a block's threads takes up to four words.
const BYTES_A_BLOCK: usize = 4096;

#[derive(Clone)]
pub(crate) struct Transfers {
    pub(super) memset: Kernel<Dynamic>,
    pub(super) copy: Kernel<Dynamic>,
}

impl Transfers {
    pub(crate) fn functions(&self) -> [&Arc<Function>; 2] {
        [self.memset.function(), self.copy.function()]
    }

    /// The call that does the work of `op`, if that is a fill, or a flat copy on the device.
    pub(crate) fn op_for(&self, op: &Op) -> Option<Op> {
        let memory = |span: &Span, writes: bool| {
            let (span, reads) = (span.clone(), !writes);
            Arg(Value::Memory {
                span,
                reads,
                writes,
            })
        };
        let (bytes, words) = (op.transfer_bytes()?, op.transfer_words()?);
        let (kernel, args) = match &op.work {
            Work::Fill(fill) => {
                let pattern = Arg::value(words[2] as u32);
                (
                    &self.memset,
                    [memory(&fill.to, true), Arg::value(words[1]), pattern],
                )
            }
            Work::Copy(copy) => {
                let (to, from) = (memory(&copy.to, true), memory(&copy.from, false));
                (&self.copy, [to, from, Arg::value(words[2])])
            }
            _ => return None,
        };
        let blocks = bytes.div_ceil(BYTES_A_BLOCK).min(1 << 16) as u32;
        let threads = bytes.min(1024).div_ceil(4).next_multiple_of(32) as u32;
        // SAFETY: with these launches, each kernel touches just the bytes that `op` does.
        let work = unsafe { kernel.call(Launch::new(blocks, threads), args.into()) }.work;
        Some(Op { work, ..op.clone() })
    }
}

impl Op {
    /// How many bytes it writes, if [`Transfers::op_for`] has a call for it.
    pub(crate) fn transfer_bytes(&self) -> Option<usize> {
        let on_device = Form::Copy {
            from_host: false,
            to_host: false,
            flat: true,
        };
        match &self.work {
            Work::Copy(copy) if self.form() == on_device => Some(copy.volume().plane.width),
            _ => self.fill_bytes(),
        }
    }

    /// The arguments of that call. This allocates nothing.
    pub(crate) fn transfer_words(&self) -> Option<[u64; 3]> {
        let bytes = self.transfer_bytes()? as u64;
        match &self.work {
            Work::Copy(copy) => Some([copy.to.address, copy.from.address, bytes]),
            Work::Fill(fill) => {
                let copies = match fill.element {
                    1 => 0x0101_0101,
                    2 => 0x0001_0001,
                    _ => 1,
                };
                Some([fill.to.address, bytes, (fill.value * copies).into()])
            }
            _ => None,
        }
    }
}
