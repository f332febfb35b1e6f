//! One launch of an exec: its nodes, in a random order that its edges allow.
//!
//! Each node starts and then finishes, and does its work as it finishes. A full edge holds back
//! the start of a node until the other has finished. A programmatic edge holds it back only until
//! the other has started; if the kernel waits, it also finishes after the other.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::execute::Surroundings;
use super::queue::Point;
use super::{Action, HostCall, Progress};
use crate::driver::Driver;
use crate::graph::plan::{Plan, StepKind};
use crate::graph::{Branching, Link};
use crate::handle::Handle;
use crate::race::{Expectation, Footprint, History};
use crate::status::Outcome;

pub struct Replay {
    pub calls_host: bool,
    /// Events that have record nodes still to run, and how many.
    pub records: FxHashMap<Handle, usize>,
    /// What each awaited event stood for when the exec was launched.
    pub waits: FxHashMap<Handle, Point>,
    pub surroundings: Surroundings,
    order: fastrand::Rng,
    unstarted: Option<Arc<Plan>>,
    /// The graph, then the child or body that is running inside it, and so on.
    frames: Vec<Frame>,
}

#[derive(Clone, Copy)]
enum Stage {
    Start(usize),
    Finish(usize),
}

struct Frame {
    plan: Arc<Plan>,
    /// For each node, how many things its start and its finish still wait for.
    before_start: Vec<u32>,
    before_finish: Vec<u32>,
    ready: Vec<Stage>,
    /// The node that is doing its work, and whether it has entered a child or body.
    current: Option<(usize, bool)>,
    /// `None` if its nodes cannot race.
    history: Option<History>,
}

impl Frame {
    fn new(plan: Arc<Plan>, checks_races: bool) -> Self {
        let (mut before_start, mut before_finish, mut ready) = (Vec::new(), Vec::new(), Vec::new());
        for (node, edges) in plan.shape.incoming.iter().enumerate() {
            let awaited = edges
                .iter()
                .filter(|edge| plan.steps[node].awaits(edge.link))
                .count();
            before_start.push(edges.len() as u32);
            before_finish.push(1 + awaited as u32);
            if edges.is_empty() {
                ready.push(Stage::Start(node));
            }
        }
        let can_race = checks_races && !plan.shape.is_serial;
        Self {
            history: can_race.then(|| History::new(Arc::clone(&plan.shape))),
            plan,
            before_start,
            before_finish,
            ready,
            current: None,
        }
    }

    /// The node to work on; `None` once all have finished.
    fn next(&mut self, order: &mut fastrand::Rng) -> Option<(usize, bool)> {
        while self.current.is_none() && !self.ready.is_empty() {
            match self.ready.swap_remove(order.usize(..self.ready.len())) {
                Stage::Start(node) => self.start(node),
                Stage::Finish(node) => self.current = Some((node, false)),
            }
        }
        self.current
    }

    fn start(&mut self, node: usize) {
        count_down(
            &mut self.before_finish[node],
            Stage::Finish(node),
            &mut self.ready,
        );
        for edge in &self.plan.shape.outgoing[node] {
            if edge.link != Link::default() {
                let next = edge.node;
                count_down(
                    &mut self.before_start[next],
                    Stage::Start(next),
                    &mut self.ready,
                );
            }
        }
    }

    fn finish(&mut self, node: usize) {
        self.current = None;
        for edge in &self.plan.shape.outgoing[node] {
            let next = edge.node;
            if edge.link == Link::default() {
                count_down(
                    &mut self.before_start[next],
                    Stage::Start(next),
                    &mut self.ready,
                );
            } else if self.plan.steps[next].awaits(edge.link) {
                count_down(
                    &mut self.before_finish[next],
                    Stage::Finish(next),
                    &mut self.ready,
                );
            }
        }
    }
}

fn count_down(remaining: &mut u32, stage: Stage, ready: &mut Vec<Stage>) {
    *remaining -= 1;
    if *remaining == 0 {
        ready.push(stage);
    }
}

impl Replay {
    pub fn new(plan: Arc<Plan>, order: fastrand::Rng) -> Self {
        Self {
            calls_host: false,
            records: FxHashMap::default(),
            waits: FxHashMap::default(),
            surroundings: Surroundings::default(),
            order,
            unstarted: Some(plan),
            frames: Vec::new(),
        }
    }

    pub fn has_recorded(&self, event: Handle) -> bool {
        self.records
            .get(&event)
            .is_none_or(|&remaining| remaining == 0)
    }

    /// Runs nodes until the launch ends or has to stop.
    pub fn resume(
        &mut self,
        driver: &mut Driver,
        host_call: &mut HostCall,
        races: &Expectation,
    ) -> Outcome<Progress> {
        let checks_races = driver.settings.checks_races;
        if let Some(plan) = self.unstarted.take() {
            self.surroundings.races = races.clone();
            self.enter(Frame::new(plan, checks_races));
        }
        while let Some(frame) = self.frames.last_mut() {
            let Some((node, entered)) = frame.next(&mut self.order) else {
                self.frames.pop();
                self.watch();
                continue;
            };
            let step = &frame.plan.steps[node];
            let inner = match &step.kind {
                _ if !step.enabled => None,
                StepKind::Child(child) => (!entered).then_some(child),
                StepKind::Conditional {
                    condition,
                    branching,
                    bodies,
                } => {
                    let value = self
                        .surroundings
                        .conditions
                        .get(condition)
                        .copied()
                        .unwrap_or(0);
                    match branching {
                        Branching::While => bodies.first().filter(|_| value != 0),
                        _ if entered => None,
                        Branching::If => bodies.get(usize::from(value == 0)),
                        Branching::Switch => bodies.get(value as usize),
                    }
                }
                StepKind::Action(Action::Wait(event)) => match self.waits.get(event) {
                    Some(&point) if !driver.scheduler.has_reached(point) => {
                        return Ok(Progress::Needs(point));
                    }
                    _ => None,
                },
                StepKind::Action(Action::Record(event)) => {
                    driver.stamp_event(*event);
                    self.records
                        .entry(*event)
                        .and_modify(|remaining| *remaining -= 1);
                    frame.finish(node);
                    return Ok(Progress::Paused);
                }
                StepKind::Action(action) => {
                    match driver.perform(action, host_call, &mut self.surroundings)? {
                        Progress::Finished => None,
                        stopped => return Ok(stopped),
                    }
                }
            };
            let inner = inner.cloned();
            if let Some(footprint) = self.surroundings.footprint.take() {
                self.check(footprint)?;
            }
            let frame = self.frames.last_mut().expect("a node is running");
            match inner {
                Some(plan) => {
                    frame.current = Some((node, true));
                    self.enter(Frame::new(plan, checks_races));
                }
                None => frame.finish(node),
            }
        }
        Ok(Progress::Finished)
    }

    fn enter(&mut self, frame: Frame) {
        self.frames.push(frame);
        self.watch();
    }

    fn watch(&mut self) {
        self.surroundings.is_watched = self.frames.iter().any(|it| it.history.is_some());
    }

    /// Checks work against the other nodes of its graph, and of each graph around that one.
    fn check(&mut self, mut footprint: Footprint) -> Outcome {
        let depth = self.frames.len();
        let mut histories = Vec::new();
        for (level, frame) in self.frames.iter_mut().enumerate() {
            if let (Some(history), Some((node, _))) = (&mut frame.history, frame.current) {
                let has_waited = footprint.has_waited && level + 1 == depth;
                if let Some(race) = history.check(node, &footprint, has_waited) {
                    self.surroundings.races.report(race)?;
                }
                histories.push(history);
            }
        }
        footprint.shrink();
        let footprint = Arc::new(footprint);
        for history in histories {
            history.keep(Arc::clone(&footprint));
        }
        Ok(())
    }
}
