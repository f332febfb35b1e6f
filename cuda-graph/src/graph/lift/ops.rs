//! Turns one step into an op.

use std::sync::{Arc, Mutex};

use cuda_graph_sys::CUDA_MEMSET_NODE_PARAMS;

use super::allocations::Allocation;
use super::uses::{Pointer, Use, extent};
use crate::error::Result;
use crate::op::{
    Arg, Captured, Fill, ForeignWork, KernelCall, Launch, Op, OpKind, Rows, Value, Work,
};
use crate::raw::{Command, KernelNode, NodeWork, RawGraph};
use crate::resource::{Context, Function, Span};

pub(super) struct Maker<'a> {
    pub(super) context: &'a Context,
    pub(super) allocations: &'a [Allocation],
    pub(super) homes: &'a [Option<Span>],
}

impl Maker<'_> {
    /// `None` for a step that only orders others.
    pub(super) fn op(&self, work: &NodeWork, found: &Use) -> Result<Option<Op>> {
        let op = match (work, &found.function, &found.pointers[..]) {
            (NodeWork::Kernel(node), Some(function), _) => self.kernel(node, function, found)?,
            (NodeWork::Copy(copy), _, [from, to]) => {
                let (width, count) = (copy.width, copy.rows);
                let rows = Rows::new(count, width).pitches(copy.from.pitch, copy.to.pitch);
                let from = self.span(from, extent(width, count, copy.from.pitch));
                let to = self.span(to, extent(width, count, copy.to.pitch));
                Op::copy_spans(from, to, 1, (count > 1).then_some(rows))
            }
            (NodeWork::Fill(fill), _, [to]) => self.fill(fill, to)?,
            _ => return Ok(None),
        };
        Ok(Some(op))
    }

    fn home(&self, allocation: usize) -> &Span {
        let home = self.homes[allocation].as_ref();
        home.expect("what a step points into has a place")
    }

    /// Up to `bytes` from where `pointer` now points.
    fn span(&self, pointer: &Pointer, bytes: usize) -> Span {
        let home = self.home(pointer.allocation);
        let offset = pointer.address - self.allocations[pointer.allocation].address;
        Span {
            memory: Arc::clone(&home.memory),
            address: home.address + offset,
            bytes: bytes.min(home.bytes - offset as usize),
        }
    }

    fn kernel(&self, node: &KernelNode, function: &Arc<Function>, found: &Use) -> Result<Op> {
        let (mut args, mut declared) = (Vec::new(), Vec::new());
        for (index, (_, bytes)) in node.arguments.iter().enumerate() {
            let (mut bytes, mut whole) = (bytes.clone(), None);
            for pointer in found.pointers.iter().filter(|it| it.argument == index) {
                let (span, writes) = (self.span(pointer, usize::MAX), pointer.writes);
                let word = span.address.to_ne_bytes();
                bytes[pointer.offset..][..word.len()].copy_from_slice(&word);
                let is_plain =
                    bytes.len() == word.len() && span.bytes > 0 && pointer.before.is_none();
                // A kernel may also reach below its pointer.
                if !is_plain || span.bytes < self.home(pointer.allocation).bytes {
                    declared.extend(
                        pointer
                            .allocations()
                            .map(|it| (self.home(it).clone(), writes)),
                    );
                }
                whole = is_plain.then_some(Value::Memory {
                    span,
                    reads: true,
                    writes,
                });
            }
            args.push(whole.map_or_else(|| Arg::bytes(&bytes), Arg));
        }
        // The driver has accepted this launch, so our own narrower limits are not applied.
        function.entry.allow_shared(node.geometry.shared)?;
        let call = KernelCall {
            function: Arc::clone(function),
            launch: Launch {
                geometry: node.geometry,
                is_empty: false,
            },
            args,
            waits: false,
            required_cluster: function.entry.raw.first_cluster,
        };
        let mut op = Op::new(OpKind::Kernel, Work::Kernel(call));
        op.inherit_priority(node.priority);
        if !declared.is_empty() {
            op.extras.get_or_insert_default().spans = declared;
        }
        Ok(if found.is_opaque { op.opaque() } else { op })
    }

    fn fill(&self, fill: &CUDA_MEMSET_NODE_PARAMS, to: &Pointer) -> Result<Op> {
        let (element, width) = (fill.elementSize, fill.width * fill.elementSize as usize);
        let to = self.span(to, extent(width, fill.height, fill.pitch));
        if fill.height <= 1 || fill.pitch == width {
            let value = fill.value & u32::MAX >> (32 - 8 * element.clamp(1, 4));
            return Ok(Op::new(
                OpKind::Fill,
                Work::Fill(Fill { to, value, element }),
            ));
        }
        // No op fills rows with gaps, so the node goes into a graph of its own.
        let mut graph = RawGraph::new(self.context.raw())?;
        let _entered = self.context.raw().enter()?;
        let moved = Command::Fill(CUDA_MEMSET_NODE_PARAMS {
            dst: to.address,
            ..*fill
        });
        // SAFETY: the node follows no other. Its rows lie in `to`, which the op declares and keeps.
        unsafe { graph.edit().add(&moved, &[]) }?;
        let work = ForeignWork {
            captured: Captured::Apart(Mutex::new(graph)),
            ..ForeignWork::default()
        };
        let mut op = Op::new(OpKind::Foreign, Work::Foreign(Arc::new(work))).label("fill of rows");
        op.extras.get_or_insert_default().spans.push((to, true));
        Ok(op)
    }
}
