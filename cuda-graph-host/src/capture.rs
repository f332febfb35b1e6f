//! Stream capture: beginning, forking, joining, breaking and ending it.

use rustc_hash::FxHashSet;

use crate::driver::Driver;
use crate::graph::{Dependency, Graph, Link, NodeKind};
use crate::handle::Handle;
use crate::status::{ILLEGAL_STATE, INVALID_VALUE, Outcome, require};
use crate::stream::{Role, Target};
use crate::thread::ThreadKey;
use crate::types::{CUresult, CUstreamCaptureMode as Mode};
use crate::work::Action;

const GLOBAL: Mode = Mode::CU_STREAM_CAPTURE_MODE_GLOBAL;
const RELAXED: Mode = Mode::CU_STREAM_CAPTURE_MODE_RELAXED;
const INVALIDATED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
const UNSUPPORTED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;

pub struct Capture {
    pub graph: Handle,
    pub device: usize,
    pub broken: bool,
    /// Whether any of its streams is ordered against the legacy stream.
    pub blocking: bool,
    origin: Handle,
    forks: Vec<Handle>,
    /// The last nodes of forks that were destroyed, which must be joined all the same.
    loose_ends: Vec<Handle>,
    mode: Mode,
    thread: ThreadKey,
}

/// A stream's part in a capture. The lists are apart because callers get pointers to them.
pub struct Membership {
    pub capture: Handle,
    pub nodes: Vec<Handle>,
    pub links: Vec<Link>,
}

impl Membership {
    fn new(capture: Handle) -> Self {
        Self {
            capture,
            nodes: Vec::new(),
            links: Vec::new(),
        }
    }

    /// What the stream's next node will depend on.
    pub fn dependencies(&self) -> Vec<Dependency> {
        self.nodes
            .iter()
            .zip(&self.links)
            .map(|(&node, &link)| Dependency { node, link })
            .collect()
    }

    fn clear(&mut self) {
        self.nodes.clear();
        self.links.clear();
    }

    fn extend(&mut self, dependencies: impl IntoIterator<Item = Dependency>) {
        let mut known: FxHashSet<Handle> = self.nodes.iter().copied().collect();
        for Dependency { node, link } in dependencies {
            if known.insert(node) {
                self.nodes.push(node);
                self.links.push(link);
            }
        }
    }
}

impl Driver {
    /// Captures into `graph`, or into a new one.
    pub fn begin_capture(
        &mut self,
        stream: Handle,
        mode: Mode,
        graph: Option<Handle>,
        after: Vec<Dependency>,
    ) -> Outcome {
        let target = self.resolve_stream(stream)?;
        self.check_fault(target.device)?;
        require(mode.0 <= RELAXED.0, INVALID_VALUE)?;
        require(target.role != Role::Legacy, UNSUPPORTED)?;
        require(!target.capturing, ILLEGAL_STATE)?;
        let graph = match graph {
            Some(graph) => self.check_nodes(graph, &after).map(|()| graph)?,
            None => self.graphs.insert(Graph::default()),
        };
        let id = Handle::fresh();
        let capture = Capture {
            graph,
            device: target.device,
            broken: false,
            blocking: target.role == Role::Blocking,
            origin: target.handle,
            forks: Vec::new(),
            loose_ends: Vec::new(),
            mode,
            thread: ThreadKey::current(),
        };
        self.captures.insert(id, capture);
        self.streams
            .get_mut(target.handle)?
            .capture
            .insert(Membership::new(id))
            .extend(after);
        Ok(())
    }

    /// With `discard`, a whole capture is ended but its graph is not handed over.
    pub fn end_capture(&mut self, stream: Handle, discard: bool) -> Outcome<Handle> {
        let target = self.resolve_stream(stream)?;
        let id = self.membership(target)?.capture;
        let capture = self.captures.get_mut(&id).ok_or(ILLEGAL_STATE)?;
        if capture.origin != target.handle {
            capture.broken = true;
            return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
        }
        let verdict = self.check_end(id);
        let graph = self.close_capture(id);
        let is_body = self
            .graphs
            .live
            .get(&graph)
            .is_some_and(|graph| graph.owner.is_some());
        if verdict.is_err() || (discard && !is_body) {
            self.discard_captured_graph(graph);
        }
        verdict.map(|()| if discard { Handle::NULL } else { graph })
    }

    fn check_end(&self, id: Handle) -> Outcome {
        let capture = &self.captures[&id];
        let may_end = capture.mode == RELAXED || capture.thread == ThreadKey::current();
        require(may_end, CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)?;
        require(!capture.broken, INVALIDATED)?;
        self.check_fault(capture.device)?;
        let graph = self.graphs.live.get(&capture.graph).ok_or(INVALIDATED)?;
        let ends_of = |stream: &Handle| {
            let member = self
                .streams
                .live
                .get(stream)
                .and_then(|stream| stream.capture.as_ref());
            member.map_or(&[][..], |member| &member.nodes)
        };
        let mut ends = capture
            .forks
            .iter()
            .flat_map(ends_of)
            .chain(&capture.loose_ends)
            .peekable();
        if ends.peek().is_none() {
            return Ok(());
        }
        let joined = graph.ancestry(ends_of(&capture.origin));
        require(
            ends.all(|end| joined[end.slot()]),
            CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
        )
    }

    /// Takes every stream out of the capture, and returns its graph.
    fn close_capture(&mut self, id: Handle) -> Handle {
        let Some(capture) = self.captures.remove(&id) else {
            return Handle::NULL;
        };
        for stream in capture.forks.iter().chain([&capture.origin]) {
            if let Some(stream) = self.streams.live.get_mut(stream) {
                stream.capture = None;
            }
        }
        capture.graph
    }

    /// For a stream that is destroyed while it captures.
    pub fn leave_capture(&mut self, stream: Handle, member: Membership) {
        match self.captures.get_mut(&member.capture) {
            Some(capture) if capture.origin != stream => capture.loose_ends.extend(member.nodes),
            _ => self.abandon_capture(member.capture),
        }
    }

    pub fn abandon_captures(&mut self, device: usize) {
        while let Some((&id, _)) = self.captures.iter().find(|(_, open)| open.device == device) {
            self.abandon_capture(id);
        }
    }

    fn abandon_capture(&mut self, id: Handle) {
        let graph = self.close_capture(id);
        self.discard_captured_graph(graph);
    }

    /// Makes the stream's next node depend on `after`, bringing the stream into the capture.
    pub fn join_capture(&mut self, target: Target, id: Handle, after: Vec<Dependency>) -> Outcome {
        let capture = self.captures.get_mut(&id).ok_or(INVALID_VALUE)?;
        if target.role == Role::Legacy {
            capture.broken = true;
            return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        }
        let member = self
            .streams
            .get_mut(target.handle)?
            .capture
            .get_or_insert_with(|| {
                capture.forks.push(target.handle);
                capture.blocking |= target.role == Role::Blocking;
                Membership::new(id)
            });
        if member.capture != id {
            capture.broken = true;
            self.break_capture_of(target);
            return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_MERGE);
        }
        member.extend(after);
        Ok(())
    }

    pub fn update_capture_dependencies(
        &mut self,
        stream: Handle,
        after: Vec<Dependency>,
        replace: bool,
    ) -> Outcome {
        let target = self.resolve_stream(stream)?;
        self.check_capture_whole(target)?;
        let graph = self.capture_of(target).ok_or(ILLEGAL_STATE)?.graph;
        self.check_nodes(graph, &after)?;
        let member = self.membership(target)?;
        if replace {
            member.clear();
        }
        member.extend(after);
        Ok(())
    }

    /// Adds a node to the capture that `target` is in.
    pub fn record_action(&mut self, target: Target, action: Action) -> Outcome {
        let graph = self.capture_of(target).ok_or(ILLEGAL_STATE)?.graph;
        let mut after = self.membership(target)?.dependencies();
        if matches!(&action, Action::Kernel(kernel) if kernel.attributes.starts_early) {
            for dependency in &mut after {
                if self.node(dependency.node)?.kind.is_kernel() {
                    dependency.link = Link::PROGRAMMATIC;
                }
            }
        }
        let node = self.add_node(graph, &after, NodeKind::Action(action))?;
        let member = self.membership(target)?;
        member.clear();
        member.extend([Dependency {
            node,
            link: Link::default(),
        }]);
        Ok(())
    }

    pub fn membership(&mut self, target: Target) -> Outcome<&mut Membership> {
        self.streams
            .get_mut(target.handle)?
            .capture
            .as_mut()
            .ok_or(ILLEGAL_STATE)
    }

    pub fn capture_of(&mut self, target: Target) -> Option<&mut Capture> {
        let id = self.membership(target).ok()?.capture;
        self.captures.get_mut(&id)
    }

    /// As [`Self::capture_of`], for a caller who asks. Asking breaks nothing.
    pub fn inspect_capture(&mut self, target: Target) -> Outcome<Option<&Capture>> {
        let implicated = target.role == Role::Legacy
            && self
                .captures
                .values()
                .any(|open| open.blocking && open.device == target.device);
        require(!implicated, CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)?;
        Ok(self.capture_of(target).map(|capture| &*capture))
    }

    pub fn check_capture_whole(&mut self, target: Target) -> Outcome {
        require(
            self.capture_of(target)
                .is_none_or(|capture| !capture.broken),
            INVALIDATED,
        )
    }

    pub fn break_capture_of(&mut self, target: Target) {
        if let Some(capture) = self.capture_of(target) {
            capture.broken = true;
        }
    }

    /// Breaks the captures that `conflicts` picks, and fails if there were any.
    pub fn break_captures(&mut self, conflicts: impl Fn(&Capture) -> bool) -> Outcome {
        let mut outcome = Ok(());
        for capture in self
            .captures
            .values_mut()
            .filter(|capture| conflicts(capture))
        {
            capture.broken = true;
            outcome = Err(UNSUPPORTED);
        }
        outcome
    }

    /// The check made by the calls that NVIDIA's documentation names "potentially unsafe".
    pub fn check_unsafe_during_capture(&mut self) -> Outcome {
        let (mode, thread) = (self.thread().capture_mode(), ThreadKey::current());
        self.break_captures(|capture| {
            let own = capture.thread == thread && capture.mode != RELAXED && mode != RELAXED;
            own || (capture.mode == GLOBAL && mode == GLOBAL)
        })
    }

    pub fn exchange_capture_mode(&mut self, mode: Mode) -> Outcome<Mode> {
        require(mode.0 <= RELAXED.0, INVALID_VALUE)?;
        Ok(self.thread().capture_mode.replace(mode).unwrap_or(GLOBAL))
    }
}
