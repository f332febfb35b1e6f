//! Streams as callers see them. Their pending work is in [`crate::work::queue`].

use crate::capture::Membership;
use crate::device::{GREATEST_PRIORITY, LEAST_PRIORITY};
use crate::driver::{Driver, Session};
use crate::handle::{Handle, Object};
use crate::status::{INVALID_HANDLE, INVALID_VALUE, Outcome, require};
use crate::types::CUresult;
use crate::work::queue::Polls;
use crate::work::{Action, Task};

const LEGACY: Handle = Handle(1);
const PER_THREAD: Handle = Handle(2);
const NON_BLOCKING: u32 = 1;

#[derive(Default)]
pub struct Stream {
    pub device: usize,
    pub flags: u32,
    pub priority: i32,
    /// The legacy stream or a per-thread one, which no caller created.
    pub implicit: bool,
    pub capture: Option<Membership>,
    polls: Polls,
}

impl Object for Stream {
    const KIND: &'static str = "stream";
}

/// How a stream is ordered against its context's legacy stream.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Legacy,
    Blocking,
    NonBlocking,
}

/// A stream that exists, with the special handles resolved.
#[derive(Clone, Copy)]
pub struct Target {
    pub handle: Handle,
    pub device: usize,
    pub role: Role,
    pub capturing: bool,
}

impl Driver {
    pub fn create_stream(&mut self, flags: u32, priority: i32) -> Outcome<Handle> {
        let device = self.working_device()?;
        require(flags <= NON_BLOCKING, INVALID_VALUE)?;
        let priority = priority.clamp(GREATEST_PRIORITY, LEAST_PRIORITY);
        Ok(self.streams.insert(Stream {
            device,
            flags,
            priority,
            ..Stream::default()
        }))
    }

    pub fn create_implicit_stream(&mut self, device: usize) -> Handle {
        self.streams.insert(Stream {
            device,
            implicit: true,
            ..Stream::default()
        })
    }

    /// Its pending work stays queued.
    pub fn destroy_stream(&mut self, handle: Handle) -> Outcome {
        require(handle > PER_THREAD, INVALID_HANDLE)?;
        let stream = self.streams.remove(handle)?;
        if let Some(membership) = stream.capture {
            self.leave_capture(handle, membership);
        }
        self.check_fault(stream.device)
    }

    pub fn resolve_stream(&mut self, handle: Handle) -> Outcome<Target> {
        let handle = match handle {
            Handle::NULL | LEGACY => {
                let device = self.current_device()?;
                self.contexts[device].legacy_stream
            }
            PER_THREAD => self.own_stream()?,
            created => created,
        };
        let stream = self.streams.get(handle)?;
        let role = match stream.flags {
            NON_BLOCKING => Role::NonBlocking,
            _ if handle == self.contexts[stream.device].legacy_stream => Role::Legacy,
            _ => Role::Blocking,
        };
        Ok(Target {
            handle,
            device: stream.device,
            role,
            capturing: stream.capture.is_some(),
        })
    }

    pub fn stream(&mut self, handle: Handle) -> Outcome<&Stream> {
        let target = self.resolve_stream(handle)?;
        self.streams.get(target.handle)
    }

    /// Resolves a stream that is about to be given work or waited for.
    pub fn use_stream(&mut self, handle: Handle) -> Outcome<Target> {
        let target = self.resolve_stream(handle)?;
        self.check_fault(target.device)?;
        if target.role == Role::Legacy {
            self.break_captures(|capture| capture.blocking && capture.device == target.device)
                .map_err(|_| CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)?;
        }
        Ok(target)
    }

    /// As [`Self::use_stream`], for a call that cannot be captured.
    pub fn use_stream_uncaptured(&mut self, handle: Handle) -> Outcome<Target> {
        let target = self.use_stream(handle)?;
        if target.capturing {
            self.break_capture_of(target);
            return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        }
        Ok(target)
    }

    pub fn query_stream(&mut self, handle: Handle) -> Outcome {
        let target = self.use_stream_uncaptured(handle)?;
        self.check_unsafe_during_capture()?;
        let tail = self.tail(target);
        let mut polls = self.streams.get(target.handle)?.polls;
        let answer = self.poll(tail, &mut polls);
        self.streams.get_mut(target.handle)?.polls = polls;
        self.check_fault(target.device).and(answer)
    }

    fn own_stream(&mut self) -> Outcome<Handle> {
        let device = self.current_device()?;
        let known = self.thread().own_streams.get(&device).copied();
        if let Some(stream) = known.filter(|stream| self.streams.live.contains_key(stream)) {
            return Ok(stream);
        }
        let stream = self.create_implicit_stream(device);
        self.thread().own_streams.insert(device, stream);
        Ok(stream)
    }
}

impl Session {
    /// Queues the action that `make` returns, or records it if the stream is capturing.
    /// An error from `make` breaks that capture.
    pub fn enqueue(
        &mut self,
        stream: Handle,
        make: impl FnOnce(&mut Driver, Target) -> Outcome<Option<Action>>,
    ) -> Outcome<Target> {
        let target = self.use_stream(stream)?;
        self.check_capture_whole(target)?;
        match make(self, target) {
            Ok(None) => {}
            Ok(Some(action)) if target.capturing => self.record_action(target, action)?,
            Ok(Some(action)) => {
                self.submit(target, Task::Action(action), Vec::new());
                self.throttle(target);
            }
            Err(code) => {
                self.break_capture_of(target);
                return Err(code);
            }
        }
        Ok(target)
    }

    pub fn synchronize_stream(&mut self, handle: Handle) -> Outcome {
        let target = self.use_stream_uncaptured(handle)?;
        self.check_unsafe_during_capture()?;
        self.finish(target)
    }

    /// Waits for all that the stream has been given.
    pub fn finish(&mut self, target: Target) -> Outcome {
        if let Some(tail) = self.tail(target) {
            self.wait(tail);
        }
        self.check_fault(target.device)
    }
}
