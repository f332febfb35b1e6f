//! Whether lanes pay, as far as the sizes of the launches can tell.
//!
//! The figures are those of an H100. Each errs towards leaving the work as it was recorded.

use super::Merge;
use crate::op::{Form, Op};
use crate::order::{Dag, Touch};
use crate::raw::Device;

/// What a lane adds to a launch, on the host and in the edges that join it, in ns.
const LANE: u64 = 1500;

const KERNEL_START: u64 = 800;
const STAGE: u64 = 150;
const COPY_START: u64 = 2000;
/// For a library's call, a loop or a child graph, whose work is not known.
const UNKNOWN_WORK: u64 = 4000;

/// Bytes a ns.
const DEVICE_RATE: u64 = 2500;
const MULTIPROCESSOR_RATE: u64 = 80;
const BUS_RATE: u64 = 50;

/// A kernel may be given far more than it touches, such as a whole KV cache.
const BYTES_A_THREAD: u64 = 256;

/// How long an op takes, in ns.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    alone: u64,
    /// The part of that for which it needs the whole device, and which no lane can hide.
    shared: u64,
    /// What a kernel reads and writes.
    bytes: u64,
}

impl Estimate {
    pub(super) fn of(op: &Op, merge: Option<&Merge>, touches: &[Touch], device: &Device) -> Self {
        let sizes = touches.iter().map(Touch::bytes);
        let declared = sizes.fold(0, u64::saturating_add).min(1 << 40);
        let launch = |blocks: u64, threads: u64, stages: u32| {
            let busy = blocks.min(device.multiprocessors.into());
            let bytes = declared.min(threads.saturating_mul(BYTES_A_THREAD));
            (
                KERNEL_START + STAGE * u64::from(stages - 1),
                bytes,
                busy * MULTIPROCESSOR_RATE,
            )
        };
        let (start, bytes, rate) = match (op.form(), op.kernel()) {
            _ if merge.is_some() => {
                merge.map_or((0, 0, 0), |it| launch(it.blocks, it.threads, it.stages))
            }
            (Form::Kernel, Some(call)) => {
                let geometry = &call.launch.geometry;
                launch(
                    geometry.blocks(),
                    geometry.blocks().saturating_mul(geometry.threads()),
                    1,
                )
            }
            (Form::Fill, _) => (KERNEL_START, declared, DEVICE_RATE),
            (
                Form::Copy {
                    from_host, to_host, ..
                },
                _,
            ) if from_host || to_host => (COPY_START, declared / 2, BUS_RATE),
            (Form::Copy { .. }, _) => (COPY_START, declared, DEVICE_RATE),
            (Form::Nested | Form::Foreign, _) => (UNKNOWN_WORK, 0, DEVICE_RATE),
            _ => (0, 0, DEVICE_RATE),
        };
        Self {
            alone: start + bytes / rate.clamp(1, DEVICE_RATE),
            shared: bytes / DEVICE_RATE,
            bytes: op.kernel().map_or(0, |_| bytes),
        }
    }

    /// Whether the op's data fits the L2 cache alone, but not beside that of other lanes.
    pub(super) fn needs_the_cache(&self, device: &Device) -> bool {
        (device.l2_bytes / 16..2 * device.l2_bytes).contains(&self.bytes)
    }

    /// Whether much of the op's data, which is `own`, is among `earlier`.
    pub(super) fn reuses(&self, own: &[Touch], earlier: &[Touch]) -> bool {
        let common = |a: &Touch, b: &Touch| a.end.min(b.end).saturating_sub(a.start.max(b.start));
        let each = own
            .iter()
            .filter_map(|a| earlier.iter().map(|b| common(a, b)).max());
        each.fold(0, u64::saturating_add) >= self.bytes / 4
    }
}

/// Whether these ops are faster by the edges of `dag` than one after another.
pub(super) fn lanes_pay(estimates: &[Estimate], dag: &Dag) -> bool {
    let mut ends: Vec<u64> = Vec::with_capacity(estimates.len());
    for (op, estimate) in estimates.iter().enumerate() {
        let start = dag.preds(op).iter().map(|&pred| ends[pred as usize]).max();
        ends.push(start.unwrap_or(0) + estimate.alone);
    }
    let in_a_row: u64 = estimates.iter().map(|it| it.alone).sum();
    let unhidden: u64 = estimates.iter().map(|it| it.shared).sum();
    let side_by_side = ends.into_iter().fold(unhidden, u64::max);
    in_a_row >= side_by_side + LANE * dag.width() as u64
}
