//! An open driver capture.

use std::marker::PhantomData;
use std::ops::Deref;
use std::{ptr, slice};

use cuda_graph_sys::{self as sys, CUstreamCaptureMode, CUstreamCaptureStatus as Status};

use super::{GraphRef, RawEvent, RawGraph, RawNode, RawStream, call};
use crate::error::{Error, ErrorKind, Result};

/// The graph of an open capture, and the nodes that the next captured call will depend on.
pub(crate) struct CaptureState<'a> {
    pub(crate) graph: GraphRef<'a>,
    id: u64,
}

impl<'a> CaptureState<'a> {
    /// Reads the state of whatever capture `stream` is in, and puts its last nodes into `tail`.
    ///
    /// # Safety
    ///
    /// The context is current. While the result lives, no one else ends the capture or uses its
    /// graph.
    pub(crate) unsafe fn of(stream: &'a RawStream, tail: &mut Vec<RawNode>) -> Result<Self> {
        let (mut status, mut id, mut graph) =
            (Status::CU_STREAM_CAPTURE_STATUS_NONE, 0, ptr::null_mut());
        // Without a place for the edge data, the query fails after a programmatic event.
        let (mut nodes, mut edges, mut count) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the stream is alive, and the outputs are valid for a write.
        unsafe {
            call!(cuStreamGetCaptureInfo_v3(
                stream.handle(),
                &mut status,
                &mut id,
                &mut graph,
                &mut nodes,
                &mut edges,
                &mut count
            ))
        }?;
        if status != Status::CU_STREAM_CAPTURE_STATUS_ACTIVE {
            return Err(broken());
        }
        tail.clear();
        if count > 0 {
            // SAFETY: the driver's list is valid until the next call on the stream.
            tail.extend(
                unsafe { slice::from_raw_parts(nodes, count) }
                    .iter()
                    .map(|&node| RawNode::new(node)),
            );
        }
        Ok(Self {
            graph: GraphRef::new(&stream.context, graph),
            id,
        })
    }

    /// Makes the next call captured on `stream` depend on `nodes` alone.
    ///
    /// # Safety
    ///
    /// `nodes` are of the graph that `stream` is capturing.
    pub(crate) unsafe fn set_tail(stream: &RawStream, nodes: &[RawNode]) -> Result<()> {
        let flags =
            sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES.0;
        // SAFETY: the caller's promise.
        unsafe {
            call!(cuStreamUpdateCaptureDependencies_v2(
                stream.handle(),
                RawNode::list(nodes),
                ptr::null(),
                nodes.len(),
                flags
            ))
        }
    }

    /// Runs `work` while `other` stands where the capturing stream `own` does. Afterwards `own` follows
    /// what `work` has recorded on either, by no more edges than if all of it had gone to `own`.
    ///
    /// # Safety
    ///
    /// No other thread uses either stream or the capture's graph. `other` is in no other capture.
    pub(crate) unsafe fn detour<T>(
        own: &RawStream,
        other: &RawStream,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // A library that has not met `other` may allocate for it, which only relaxed mode allows.
        let _entered = own.context.enter()?;
        let tail_of = |stream| {
            let mut tail = Vec::new();
            // SAFETY: the context is current, and the caller vouches for the rest.
            unsafe { CaptureState::of(stream, &mut tail) }?;
            tail.sort_unstable();
            Ok::<_, Error>(tail)
        };
        // SAFETY: all nodes here are read from the capture that both streams are in.
        let set = |stream, tail: &[RawNode]| unsafe { Self::set_tail(stream, tail) };
        let (start, event) = (tail_of(own)?, RawEvent::new(&own.context, false)?);
        event.record(own).and_then(|()| event.hold_back(other))?;
        set(other, &start)?;
        let value = work()?;
        let mut ends = vec![tail_of(own)?, tail_of(other)?];
        ends.retain(|end| *end != start);
        event.record(other).and_then(|()| event.hold_back(own))?;
        // With no tail, it cannot count as unjoined, wherever `own` ends.
        set(other, &[])?;
        set(
            own,
            &if ends.is_empty() {
                start
            } else {
                ends.concat()
            },
        )?;
        Ok(value)
    }
}

fn broken() -> Error {
    Error::new(
        ErrorKind::CaptureBroken,
        "the capture is broken: other code waited, allocated, made a bad launch or ended it; warm \
         that code up before capturing, or run it outside the graph",
    )
}

/// A capture that we began. It stays on its thread, and is aborted when dropped.
pub(crate) struct RawCapture<S: Deref<Target: AsRef<RawStream>>> {
    stream: S,
    /// The driver's name for this capture, once it has been asked.
    id: Option<u64>,
    open: bool,
    _thread: PhantomData<*const ()>,
}

impl<S: Deref<Target: AsRef<RawStream>>> RawCapture<S> {
    pub(crate) fn begin(stream: S, mode: CUstreamCaptureMode) -> Result<Self> {
        let raw = stream.deref().as_ref();
        if raw.is_legacy() {
            return Err(Error::unsupported(
                "the legacy stream cannot be captured; capture another, and launch the graph here",
            ));
        }
        let _current = raw.context.make_current()?;
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamBeginCapture_v2(raw.handle(), mode)) }?;
        Ok(Self {
            stream,
            id: None,
            open: true,
            _thread: PhantomData,
        })
    }

    /// As [`CaptureState::of`]. The context must be current.
    pub(crate) fn state(&mut self, tail: &mut Vec<RawNode>) -> Result<CaptureState<'_>> {
        // SAFETY: the capture is ours, and the result borrows it exclusively.
        let state = unsafe { CaptureState::of(self.stream.deref().as_ref(), tail) }?;
        // Foreign code may have ended our capture and begun another, where our nodes mean nothing.
        if *self.id.get_or_insert(state.id) == state.id {
            Ok(state)
        } else {
            Err(broken())
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open
    }

    pub(crate) fn end(&mut self) -> Result<RawGraph> {
        self.open = false;
        let stream = self.stream.deref().as_ref();
        // The capture must end even if the context cannot be made current.
        let current = stream.context.make_current();
        let mut graph = ptr::null_mut();
        // SAFETY: the stream is alive, and `graph` is valid for a write.
        let ended = unsafe { call!(cuStreamEndCapture(stream.handle(), &mut graph)) };
        // SAFETY: the driver hands the graph over to us.
        let graph = (!graph.is_null()).then(|| unsafe { RawGraph::adopt(&stream.context, graph) });
        current.and(ended)?;
        graph.ok_or_else(broken)
    }
}

impl<S: Deref<Target: AsRef<RawStream>>> Drop for RawCapture<S> {
    fn drop(&mut self) {
        if self.open {
            let _ = self.end();
        }
    }
}
