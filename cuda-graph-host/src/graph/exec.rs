//! Instantiating, launching and destroying execs.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::plan::{Plan, Rejection, StepKind};
use crate::driver::{Driver, Session};
use crate::handle::{Handle, Object};
use crate::memory::Reservation;
use crate::status::{INVALID_VALUE, NOT_SUPPORTED, Outcome, require};
use crate::types::CUresult;
use crate::work::queue::Point;
use crate::work::replay::Replay;
use crate::work::{Action, Task};

const AUTO_FREE_ON_LAUNCH: u64 = 1;
pub const UPLOAD: u64 = 2;
const DEVICE_LAUNCH: u64 = 4;
pub const USE_NODE_PRIORITY: u64 = 8;

pub struct Exec {
    pub device: usize,
    pub(super) plan: Arc<Plan>,
    pub(super) flags: u64,
    /// The graph whose node handles it takes, even after a whole update.
    pub(super) source: Handle,
    /// `None` when an update may have changed it.
    pub(super) summary: Option<Arc<Summary>>,
    last_launch: Option<Point>,
}

impl Object for Exec {
    const KIND: &'static str = "exec";
    const BAD_HANDLE: CUresult = INVALID_VALUE;
}

/// What the launch call itself needs from a plan, so that it does not visit every node.
#[derive(Default)]
pub struct Summary {
    calls_host: bool,
    records: FxHashMap<Handle, usize>,
    waits: Vec<Handle>,
    allocations: Vec<Arc<Reservation>>,
    frees: Vec<Arc<Reservation>>,
    conditions: FxHashMap<Handle, u32>,
}

impl Summary {
    fn add(&mut self, plan: &Plan) {
        self.conditions.extend(plan.conditions.iter().copied());
        for step in &plan.steps {
            step.inner_plans().iter().for_each(|inner| self.add(inner));
            let StepKind::Action(action) = &step.kind else {
                continue;
            };
            match action {
                Action::Host(_) => self.calls_host = true,
                Action::Record(event) => *self.records.entry(*event).or_default() += 1,
                Action::Wait(event) => self.waits.push(*event),
                Action::Allocate(memory) => self.allocations.push(Arc::clone(memory)),
                Action::Free(memory) => self.frees.push(Arc::clone(memory)),
                Action::Empty | Action::Kernel(_) | Action::Copy(_) | Action::Fill(_) => {}
            }
        }
    }
}

impl Exec {
    fn summary(&mut self) -> Arc<Summary> {
        if let Some(summary) = &self.summary {
            return Arc::clone(summary);
        }
        let mut summary = Summary::default();
        summary.add(&self.plan);
        Arc::clone(self.summary.insert(Arc::new(summary)))
    }
}

impl Driver {
    pub fn instantiate(&mut self, source: Handle, flags: u64) -> Result<Handle, Rejection> {
        let device = self.working_device()?;
        self.check_unsafe_during_capture()?;
        let known = AUTO_FREE_ON_LAUNCH | UPLOAD | DEVICE_LAUNCH | USE_NODE_PRIORITY;
        let exclusive = AUTO_FREE_ON_LAUNCH | DEVICE_LAUNCH;
        require(
            flags & !known == 0 && flags & exclusive != exclusive,
            INVALID_VALUE,
        )?;
        let graph = self.graph(source)?;
        require(graph.owner.is_none(), INVALID_VALUE)?;
        let has_exec = self.execs.live.contains_key(&graph.last_exec);
        require(!(graph.is_unique() && has_exec), NOT_SUPPORTED)?;
        let plan = Arc::new(self.plan(source)?);
        let exec = Exec {
            device,
            plan,
            flags,
            source,
            summary: None,
            last_launch: None,
        };
        let handle = self.execs.insert(exec);
        self.graphs.get_mut(source)?.last_exec = handle;
        Ok(handle)
    }

    /// There is nothing to move, but it takes its turn among the exec's launches, and the graph's
    /// memory counts as reserved from here on.
    pub fn upload_exec(&mut self, exec: Handle, stream: Handle) -> Outcome {
        let earlier = self.execs.get(exec)?.last_launch;
        let target = self.use_stream_uncaptured(stream)?;
        let point = self.submit(target, Task::Action(Action::Empty), Vec::from_iter(earlier));
        self.execs.get_mut(exec)?.last_launch = Some(point);
        let summary = self.execs.get_mut(exec)?.summary();
        let bytes = summary.allocations.iter().map(|memory| memory.size).sum();
        let usage = &mut self.memory.graph_usage[target.device];
        usage.reserved = usage.reserved.max(bytes);
        Ok(())
    }

    /// Does a launch's allocations and frees as far as later calls can tell.
    fn account_for_memory(&mut self, summary: &Summary, auto_free: bool) -> Outcome {
        let is_claimed = |memory: &Reservation| {
            self.memory
                .find(memory.address, memory.size)
                .is_some_and(|found| found.is_claimed())
        };
        let still_held = summary.allocations.iter().any(|memory| is_claimed(memory));
        require(auto_free || !still_held, INVALID_VALUE)?;
        let own: FxHashSet<_> = summary
            .allocations
            .iter()
            .map(|memory| memory.address)
            .collect();
        let freeable = |memory: &Reservation| own.contains(&memory.address) || is_claimed(memory);
        require(
            summary.frees.iter().all(|memory| freeable(memory)),
            INVALID_VALUE,
        )?;
        for memory in &summary.allocations {
            self.memory.claim(memory);
        }
        for memory in &summary.frees {
            self.memory.release(memory.address);
        }
        Ok(())
    }
}

impl Session {
    pub fn destroy_exec(&mut self, exec: Handle) -> Outcome {
        let found = self.execs.get(exec)?;
        let waits = found.plan.has_conditional().then_some(found.device);
        self.check_unsafe_during_capture()?;
        if let Some(device) = waits {
            self.drain(device);
        }
        self.execs.remove(exec).map(drop)
    }

    pub fn launch_exec(&mut self, handle: Handle, stream: Handle) -> Outcome {
        let target = self.use_stream_uncaptured(stream)?;
        let order = self.scheduler.next_order();
        let exec = self.execs.get_mut(handle)?;
        let summary = exec.summary();
        let mut replay = Box::new(Replay::new(Arc::clone(&exec.plan), order));
        let (flags, previous) = (exec.flags, exec.last_launch);

        replay.calls_host = summary.calls_host;
        replay.records.clone_from(&summary.records);
        replay
            .surroundings
            .conditions
            .clone_from(&summary.conditions);
        for &event in &summary.waits {
            replay
                .waits
                .extend(self.event_point(event)?.map(|point| (event, point)));
        }
        summary
            .records
            .keys()
            .try_for_each(|&event| self.live_event(event).map(drop))?;
        self.account_for_memory(&summary, flags & AUTO_FREE_ON_LAUNCH != 0)?;

        let point = self.submit(target, Task::Graph(replay), previous.into_iter().collect());
        self.execs.get_mut(handle)?.last_launch = Some(point);
        for &event in summary.records.keys() {
            self.events
                .get_mut(event)?
                .record(Some(point.at_record_of(event)));
        }
        self.throttle(target);
        Ok(())
    }
}
