//! Events: places in a stream's queue, or in a capture's graph.

use crate::driver::{Driver, Session};
use crate::graph::Dependency;
use crate::handle::{Handle, Object};
use crate::status::{ILLEGAL_STATE, INVALID_HANDLE, INVALID_VALUE, NOT_READY, Outcome, require};
use crate::types::CUresult;
use crate::work::queue::{Point, Polls};
use crate::work::{Action, Task};

const DISABLE_TIMING: u32 = 2;
const ALL_FLAGS: u32 = 7;
/// The flag of both `cuEventRecordWithFlags` and `cuStreamWaitEvent` that asks for a node.
const EXTERNAL: u32 = 1;

pub struct Event {
    pub device: usize,
    timing: bool,
    state: State,
    polls: Polls,
    /// The driver's ticks when a record last ran.
    stamp: u64,
}

impl Object for Event {
    const KIND: &'static str = "event";
}

enum State {
    Unrecorded,
    /// `None` if the stream was idle.
    Recorded(Option<Point>),
    Captured {
        capture: Handle,
        after: Vec<Dependency>,
    },
}

impl Event {
    pub fn record(&mut self, point: Option<Point>) {
        self.state = State::Recorded(point);
        self.polls = Polls::default();
    }
}

impl Driver {
    pub fn create_event(&mut self, flags: u32) -> Outcome<Handle> {
        let device = self.working_device()?;
        require(flags <= ALL_FLAGS, INVALID_VALUE)?;
        let timing = flags & DISABLE_TIMING == 0;
        let event = Event {
            device,
            timing,
            state: State::Unrecorded,
            polls: Polls::default(),
            stamp: 0,
        };
        Ok(self.events.insert(event))
    }

    pub fn live_event(&self, handle: Handle) -> Outcome<Handle> {
        self.events.get(handle).map(|_| handle)
    }

    pub fn destroy_event(&mut self, handle: Handle) -> Outcome {
        let event = self.events.remove(handle)?;
        self.check_fault(event.device)
    }

    pub fn record_event(&mut self, event: Handle, stream: Handle, flags: u32) -> Outcome {
        let target = self.use_stream(stream)?;
        require(flags <= EXTERNAL, INVALID_VALUE)?;
        require(
            self.events.get(event)?.device == target.device,
            INVALID_HANDLE,
        )?;
        self.check_capture_whole(target)?;
        if flags == EXTERNAL {
            require(target.capturing, ILLEGAL_STATE)?;
            return self.record_action(target, Action::Record(event));
        }
        if let Some(member) = &self.streams.get(target.handle)?.capture {
            let state = State::Captured {
                capture: member.capture,
                after: member.dependencies(),
            };
            self.events.get_mut(event)?.state = state;
        } else {
            let mut tail = self.tail(target);
            if tail.is_some() && self.events.get(event)?.timing {
                tail = Some(self.submit(target, Task::Action(Action::Record(event)), Vec::new()));
            } else {
                self.stamp_event(event);
            }
            self.events.get_mut(event)?.record(tail);
        }
        Ok(())
    }

    /// Notes the time of a record. The event may have been destroyed since it was queued.
    pub fn stamp_event(&mut self, event: Handle) {
        if let Ok(event) = self.events.get_mut(event) {
            event.stamp = self.ticks;
        }
    }

    pub fn wait_for_event(&mut self, stream: Handle, event: Handle, flags: u32) -> Outcome {
        let target = self.use_stream(stream)?;
        require(flags <= EXTERNAL, INVALID_VALUE)?;
        self.check_capture_whole(target)?;
        let state = &self.events.get(event)?.state;
        if flags == EXTERNAL {
            require(target.capturing, ILLEGAL_STATE)?;
            return self.record_action(target, Action::Wait(event));
        }
        match *state {
            State::Captured { capture, ref after } => {
                self.join_capture(target, capture, after.clone())
            }
            State::Recorded(_) if target.capturing => {
                self.break_capture_of(target);
                Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
            }
            State::Recorded(Some(point)) if !self.scheduler.has_reached(point) => {
                self.submit(target, Task::Action(Action::Empty), vec![point]);
                Ok(())
            }
            State::Recorded(_) | State::Unrecorded => Ok(()),
        }
    }

    /// The work that an event stands for, if any. Asking breaks a capture that it belongs to.
    pub fn event_point(&mut self, handle: Handle) -> Outcome<Option<Point>> {
        let event = self.events.get(handle)?;
        self.check_fault(event.device)?;
        match event.state {
            State::Unrecorded => Ok(None),
            State::Recorded(point) => Ok(point),
            State::Captured { capture, .. } => {
                self.captures.get_mut(&capture).ok_or(INVALID_VALUE)?.broken = true;
                Err(CUresult::CUDA_ERROR_CAPTURED_EVENT)
            }
        }
    }

    pub fn query_event(&mut self, handle: Handle) -> Outcome {
        let point = self.event_point(handle)?;
        self.check_unsafe_during_capture()?;
        let Event {
            device, mut polls, ..
        } = *self.events.get(handle)?;
        let answer = self.poll(point, &mut polls);
        self.events.get_mut(handle)?.polls = polls;
        self.check_fault(device).and(answer)
    }

    /// A tick counts as a microsecond, so that work outweighs the host's calls as on a GPU. This
    /// makes choices by time repeatable, and says nothing of how long a GPU would take.
    pub fn elapsed_time(&mut self, start: Handle, end: Handle) -> Outcome<f32> {
        let mut ready = true;
        for handle in [start, end] {
            let point = self.event_point(handle)?;
            let event = self.events.get(handle)?;
            require(
                event.timing && !matches!(event.state, State::Unrecorded),
                INVALID_HANDLE,
            )?;
            ready &= point.is_none_or(|point| self.scheduler.has_reached(point));
        }
        require(
            self.events.get(start)?.device == self.events.get(end)?.device,
            INVALID_HANDLE,
        )?;
        let ticks = self.events.get(end)?.stamp as i64 - self.events.get(start)?.stamp as i64;
        require(ready, NOT_READY).map(|()| ticks as f32 / 1e3)
    }
}

impl Session {
    pub fn synchronize_event(&mut self, handle: Handle) -> Outcome {
        let point = self.event_point(handle)?;
        self.check_unsafe_during_capture()?;
        let device = self.events.get(handle)?.device;
        if let Some(point) = point {
            self.wait(point);
        }
        self.check_fault(device)
    }
}
