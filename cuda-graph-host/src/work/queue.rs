//! Pending work, and the rules for when it runs.
//!
//! Work runs only when something needs it, on the thread that needs it. Frees are the exception:
//! they run as soon as their stream allows, since a late free would hide a use after it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::execute::Surroundings;
use super::{Action, HostCall, Progress, Task};
use crate::driver::{Driver, Session};
use crate::handle::Handle;
use crate::race::Expectation;
use crate::status::{NOT_READY, Outcome};
use crate::stream::{Role, Target};

const MAX_DEPTH: usize = 1024;
const POLLS_BEFORE_PROGRESS: u8 = 2;
/// How long a host function stays queued when no call waits for it. Its owner may be waiting
/// outside the driver, as a future does.
const HOST_FUNCTION_DELAY: Duration = Duration::from_millis(25);

/// A place in a stream's work.
#[derive(Clone, Copy)]
pub struct Point {
    stream: Handle,
    ticket: u64,
    /// An event that the graph with this ticket records, perhaps well before it ends.
    event: Option<Handle>,
}

impl Point {
    pub fn at_record_of(self, event: Handle) -> Self {
        Self {
            event: Some(event),
            ..self
        }
    }
}

/// How many queries in a row have been answered "not ready".
#[derive(Clone, Copy, Default)]
pub struct Polls(u8);

struct Work {
    ticket: u64,
    after: Vec<Point>,
    task: Task,
    /// Of the thread that submitted it.
    races: Expectation,
}

/// A stream's pending work. It exists while it holds any, even if the stream is gone.
struct Queue {
    target: Target,
    work: VecDeque<Work>,
    host_call: HostCall,
    /// The last work with a host function, and when it must run though nothing waits.
    deadline: Option<(Point, Instant)>,
}

impl Queue {
    fn point(&self, work: Option<&Work>) -> Option<Point> {
        work.map(|work| Point {
            stream: self.target.handle,
            ticket: work.ticket,
            event: None,
        })
    }

    fn tail(&self) -> Option<Point> {
        self.point(self.work.back())
    }
}

#[derive(Default)]
pub struct Scheduler {
    /// The seed of the next launch's order.
    pub seed: Option<u64>,
    queues: BTreeMap<Handle, Queue>,
    /// The queues that have been given a free.
    freeing: BTreeSet<Handle>,
    last_ticket: u64,
    timer_running: bool,
}

impl Scheduler {
    pub fn pending(&self) -> usize {
        self.queues.values().map(|queue| queue.work.len()).sum()
    }

    pub fn is_busy(&self, device: usize) -> bool {
        self.queues
            .values()
            .any(|queue| queue.target.device == device)
    }

    pub fn next_order(&mut self) -> fastrand::Rng {
        let mut generator = fastrand::Rng::with_seed(self.seed.unwrap_or(0));
        self.seed = Some(generator.u64(..));
        generator
    }

    pub fn has_reached(&self, point: Point) -> bool {
        let Some(front) = self.front(point.stream) else {
            return true;
        };
        match (&front.task, point.event) {
            (Task::Graph(replay), Some(event)) if front.ticket == point.ticket => {
                replay.has_recorded(event)
            }
            _ => front.ticket > point.ticket,
        }
    }

    fn front(&self, stream: Handle) -> Option<&Work> {
        self.queues.get(&stream)?.work.front()
    }

    fn first_unreached(&self, work: &Work) -> Option<Point> {
        work.after
            .iter()
            .copied()
            .find(|&point| !self.has_reached(point))
    }

    /// What new work on `target` must follow because of the legacy stream.
    fn implicit_order(&self, target: Target) -> Vec<Point> {
        let other = match target.role {
            Role::NonBlocking => return Vec::new(),
            Role::Blocking => Role::Legacy,
            Role::Legacy => Role::Blocking,
        };
        let related =
            |queue: &&Queue| queue.target.device == target.device && queue.target.role == other;
        self.queues
            .values()
            .filter(related)
            .filter_map(Queue::tail)
            .collect()
    }
}

impl Driver {
    pub fn submit(&mut self, target: Target, task: Task, mut after: Vec<Point>) -> Point {
        let races = self.thread().races.clone();
        let scheduler = &mut self.scheduler;
        after.extend(scheduler.implicit_order(target));
        scheduler.last_ticket += 1;
        let point = Point {
            stream: target.handle,
            ticket: scheduler.last_ticket,
            event: None,
        };
        let calls_host = match &task {
            Task::Action(action) => matches!(action, Action::Host(_)),
            Task::Graph(replay) => replay.calls_host,
        };
        if matches!(task, Task::Action(Action::Free(_))) {
            scheduler.freeing.insert(target.handle);
        }
        let queue = scheduler
            .queues
            .entry(target.handle)
            .or_insert_with(|| Queue {
                target,
                work: VecDeque::new(),
                host_call: HostCall::default(),
                deadline: None,
            });
        queue.work.push_back(Work {
            ticket: point.ticket,
            after,
            task,
            races,
        });
        if calls_host {
            let due = queue
                .deadline
                .map_or(Instant::now() + HOST_FUNCTION_DELAY, |(_, due)| due);
            queue.deadline = Some((point, due));
            if !std::mem::replace(&mut scheduler.timer_running, true) {
                std::thread::spawn(|| Session::open().run_overdue_host_functions());
            }
        }
        self.run_ready_frees();
        point
    }

    /// The end of all that `target` must finish; `None` if it is idle.
    pub fn tail(&mut self, target: Target) -> Option<Point> {
        if self.scheduler.implicit_order(target).is_empty() {
            return self.scheduler.queues.get(&target.handle)?.tail();
        }
        Some(self.submit(target, Task::Action(Action::Empty), Vec::new()))
    }

    /// Answers a query. A caller who keeps asking is waiting, so the work then runs.
    pub fn poll(&mut self, point: Option<Point>, polls: &mut Polls) -> Outcome {
        let ready = point.is_none_or(|point| {
            self.scheduler.has_reached(point)
                || (polls.0 >= POLLS_BEFORE_PROGRESS && self.advance(point))
        });
        polls.0 = if ready { 0 } else { polls.0.saturating_add(1) };
        if ready { Ok(()) } else { Err(NOT_READY) }
    }

    /// The ends of a device's pending work.
    fn tails(&mut self, device: usize) -> Vec<Point> {
        let queues = self.scheduler.queues.values();
        let queues = queues.filter(|queue| queue.target.device == device);
        let mut tails: Vec<Point> = queues.filter_map(Queue::tail).collect();
        // Streams that no event orders must not always finish in the order of their creation.
        self.scheduler.next_order().shuffle(&mut tails);
        tails
    }

    /// Runs all of a device's work that no host function holds up.
    pub fn run_unblocked(&mut self, device: usize) {
        for tail in self.tails(device) {
            self.advance(tail);
        }
    }

    /// Runs what `goal` needs and nothing else. False if a host function holds it up.
    fn advance(&mut self, goal: Point) -> bool {
        let mut goals = vec![goal];
        while let Some(&goal) = goals.last() {
            if self.scheduler.has_reached(goal) {
                goals.pop();
                continue;
            }
            match self.run_front(goal.stream) {
                Progress::Finished | Progress::Paused => self.run_ready_frees(),
                Progress::Needs(earlier) => goals.push(earlier),
                Progress::Blocked => return false,
            }
        }
        true
    }

    fn run_front(&mut self, stream: Handle) -> Progress {
        let front = self.scheduler.front(stream);
        if let Some(earlier) = front.and_then(|work| self.scheduler.first_unreached(work)) {
            return Progress::Needs(earlier);
        }
        let Some(queue) = self.scheduler.queues.get_mut(&stream) else {
            return Progress::Finished;
        };
        if queue.host_call.is_running() {
            return Progress::Blocked;
        }
        let Some(mut work) = queue.work.pop_front() else {
            return Progress::Finished;
        };
        let (device, mut host_call) = (queue.target.device, std::mem::take(&mut queue.host_call));

        // After a fault, queued work is dropped without running.
        let outcome = self
            .check_fault(device)
            .and_then(|()| match &mut work.task {
                Task::Action(action) => {
                    let mut surroundings = Surroundings {
                        races: work.races.clone(),
                        ..Surroundings::default()
                    };
                    self.perform(action, &mut host_call, &mut surroundings)
                }
                Task::Graph(replay) => replay.resume(self, &mut host_call, &work.races),
            });
        let progress = outcome.unwrap_or_else(|fault| {
            self.contexts[device].fault = Some(fault);
            Progress::Finished
        });

        let queue = self
            .scheduler
            .queues
            .get_mut(&stream)
            .expect("running work removes no queue");
        if matches!(progress, Progress::Finished) {
            queue
                .deadline
                .take_if(|(point, _)| point.ticket == work.ticket);
            if queue.work.is_empty() {
                self.scheduler.queues.remove(&stream);
                self.scheduler.freeing.remove(&stream);
            }
            drop(work);
            self.memory.collect();
        } else {
            queue.host_call = host_call;
            queue.work.push_front(work);
        }
        progress
    }

    fn run_ready_frees(&mut self) {
        let is_ready = |scheduler: &Scheduler, stream: Handle| {
            scheduler.front(stream).is_some_and(|work| {
                matches!(work.task, Task::Action(Action::Free(_) | Action::Empty))
                    && scheduler.first_unreached(work).is_none()
            })
        };
        while let Some(&stream) = self
            .scheduler
            .freeing
            .iter()
            .find(|&&stream| is_ready(&self.scheduler, stream))
        {
            self.run_front(stream);
        }
    }
}

impl Session {
    pub fn wait(&mut self, point: Point) {
        while !self.advance(point) {
            self.pause(HOST_FUNCTION_DELAY);
        }
    }

    /// Waits for the work that a device has pending now.
    pub fn drain(&mut self, device: usize) {
        for tail in self.tails(device) {
            self.wait(tail);
        }
    }

    /// Holds up a caller whose stream is full, as the real driver does.
    pub fn throttle(&mut self, target: Target) {
        let excess = self.scheduler.queues.get(&target.handle).and_then(|queue| {
            queue.point(queue.work.get(queue.work.len().checked_sub(MAX_DEPTH + 1)?))
        });
        if let Some(point) = excess {
            self.wait(point);
        }
    }

    fn run_overdue_host_functions(&mut self) {
        loop {
            let queues = self.scheduler.queues.values();
            let deadlines: Vec<_> = queues.filter_map(|queue| queue.deadline).collect();
            if deadlines.is_empty() {
                self.scheduler.timer_running = false;
                return;
            }
            for (point, due) in deadlines {
                if due <= Instant::now() {
                    self.advance(point);
                }
            }
            self.pause(HOST_FUNCTION_DELAY);
        }
    }
}
