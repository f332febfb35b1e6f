//! Keeps an open driver capture in step with the program that is being recorded.
//!
//! Our ops are added to the capture's graph as nodes, which yields their handles and leaves the
//! capture whole if one is refused. Between them, the capture's dependencies are set so that work
//! sent to the raw stream falls into place. That starts only once other code has the stream.

use std::mem;
use std::sync::Arc;

use cuda_graph_sys::CUstreamCaptureMode;

use crate::error::{Error, ErrorKind, Result};
use crate::lower::{Frame, Lowered, Lowering, Placed};
use crate::op::Op;
use crate::raw::{CaptureState, RawCapture, RawNode, RelaxedMode};
use crate::resource::Code;
use crate::timeline::Timeline;

pub(super) struct Mirror {
    capture: RawCapture<Arc<Timeline>>,
    timeline: Arc<Timeline>,
    placed: Placed,
    code: Vec<Arc<Code>>,
    /// The capture's dependencies as we last set them, in order.
    tail: Vec<RawNode>,
    /// The op that should be the tail, if the driver has not been told. No one needs to know until
    /// other code has the stream, and telling costs a third as much as adding a node.
    untold: Option<u32>,
    /// Another thread got the stream while the tail was untold, so its work may be out of order.
    exposed_late: bool,
    /// A buffer for reading them back.
    seen: Vec<RawNode>,
    own_nodes: usize,
    /// Why the driver's graph no longer matches the program, if it does not.
    spoiled: Option<Error>,
}

impl Mirror {
    pub(super) fn begin(timeline: &Arc<Timeline>, mode: CUstreamCaptureMode) -> Result<Self> {
        Ok(Self {
            capture: RawCapture::begin(Arc::clone(timeline), mode)?,
            timeline: Arc::clone(timeline),
            placed: Placed::default(),
            code: Vec::new(),
            tail: Vec::new(),
            untold: None,
            exposed_late: false,
            seen: Vec::new(),
            own_nodes: 0,
            spoiled: None,
        })
    }

    /// Tells whether other code has recorded work since our last op. If so, it becomes the next op.
    pub(super) fn absorb(&mut self) -> Result<bool> {
        // Until someone has the handle, no one else can record.
        if !self.timeline.is_exposed() {
            return Ok(false);
        }
        let _entered = self.timeline.raw().context.enter()?;
        let state = self.capture.state(&mut self.seen)?;
        self.seen.sort_unstable();
        self.exposed_late |= self.untold.is_some();
        if self.seen == self.tail {
            return self.tell().map(|()| false);
        }
        let mut lowering = Lowering::new(state.graph, &mut self.code);
        let node = lowering.join_top(&self.seen)?;
        self.own_nodes += lowering.root_nodes;
        self.placed.nodes.push(node);
        mem::swap(&mut self.tail, &mut self.seen);
        Ok(true)
    }

    /// Tells the driver of the tail, just before this thread gives the stream to other code.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        if self.untold.is_none() || self.timeline.is_exposed() {
            return Ok(());
        }
        let _entered = self.timeline.raw().context.enter()?;
        self.capture.state(&mut self.seen)?;
        self.tell()
    }

    /// Adds `op` after the ops at `preds`, and makes it the tail.
    pub(super) fn append(&mut self, op: &Op, preds: &[u32]) -> Result<()> {
        let _current = self.timeline.raw().context.make_current()?;
        // A kernel's node breaks no capture, and changing the mode costs a quarter of adding it.
        let is_plain = op.kernel().is_some() && !op.has_condition();
        let _relaxed = (!is_plain).then(RelaxedMode::enter);
        let state = self.capture.state(&mut self.seen)?;
        nodes_at(&self.placed, preds, &mut self.seen);
        let mut lowering = Lowering::new(state.graph, &mut self.code);
        let added = lowering.append(&mut self.placed, op, &self.seen);
        let touched = lowering.touched;
        self.own_nodes += lowering.root_nodes;
        let index = self.placed.nodes.len().saturating_sub(1) as u32;
        let outcome = added.and_then(|()| {
            if !self.timeline.is_exposed() {
                self.untold = Some(index);
                return Ok(());
            }
            self.set_tail(&[index]).inspect_err(|_| self.placed.pop())
        });
        outcome.inspect_err(|error| {
            if touched {
                self.spoiled.get_or_insert_with(|| error.clone());
            }
        })
    }

    /// Makes the next raw work follow the ops at `indices`.
    pub(super) fn move_to(&mut self, indices: &[u32]) {
        let context = Arc::clone(&self.timeline.raw().context);
        let moved = context.enter().and_then(|_entered| {
            self.capture.state(&mut self.seen)?;
            self.set_tail(indices)
        });
        if let Err(error) = moved {
            self.spoiled.get_or_insert(error);
        }
    }

    /// As for [`Self::set_tail`].
    fn tell(&mut self) -> Result<()> {
        self.untold.map_or(Ok(()), |index| self.set_tail(&[index]))
    }

    /// The capture must just have been seen to be ours and active.
    fn set_tail(&mut self, indices: &[u32]) -> Result<()> {
        nodes_at(&self.placed, indices, &mut self.seen);
        // SAFETY: the nodes were added to this capture's graph.
        unsafe { CaptureState::set_tail(self.timeline.raw(), &self.seen) }?;
        mem::swap(&mut self.tail, &mut self.seen);
        self.tail.sort_unstable();
        self.untold = None;
        Ok(())
    }

    pub(super) fn end(mut self) -> Result<Ended> {
        let context = Arc::clone(&self.timeline.raw().context);
        // Foreign code may have put another capture in the place of ours.
        let ours = context.enter().and_then(|_entered| {
            self.capture.state(&mut self.seen)?;
            self.tell()
        });
        let graph = self.capture.end()?;
        ours?;
        let mut lowered = Lowered {
            graph,
            placed: self.placed,
            code: self.code,
            own_nodes: self.own_nodes,
            frame: Frame::Absent,
        };
        let has_foreign_nodes = lowered.foreign_nodes()? > 0;
        if self.exposed_late && has_foreign_nodes {
            return Err(Error::new(
                ErrorKind::CaptureBroken,
                "work was sent to a raw handle that another thread took during the capture, so it \
                 may be out of order; take the handle beforehand, or on the capturing thread",
            ));
        }
        Ok(Ended {
            lowered,
            has_foreign_nodes,
            spoiled: self.spoiled,
        })
    }
}

/// What a capture has yielded.
pub(super) struct Ended {
    pub(super) lowered: Lowered,
    pub(super) has_foreign_nodes: bool,
    /// Why the graph does not match the program, if it does not.
    pub(super) spoiled: Option<Error>,
}

fn nodes_at(placed: &Placed, indices: &[u32], nodes: &mut Vec<RawNode>) {
    nodes.clear();
    nodes.extend(indices.iter().map(|&index| placed.nodes[index as usize]));
}
