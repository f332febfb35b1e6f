//! Primary contexts, the current context, and faults that stick to a context.

use crate::driver::{Driver, HANDLE_KINDS, Session};
use crate::handle::Handle;
use crate::status::{INVALID_CONTEXT, Outcome, explain, require, violation};
use crate::types::CUresult;

/// A device's primary context. Its handle outlives resets, as the real one does.
pub struct Context {
    pub handle: Handle,
    pub retains: usize,
    pub fault: Option<CUresult>,
    pub legacy_stream: Handle,
}

impl Context {
    pub fn new() -> Self {
        Self {
            handle: Handle::fresh(),
            retains: 0,
            fault: None,
            legacy_stream: Handle::NULL,
        }
    }
}

impl Driver {
    pub fn retain_context(&mut self, device: usize) -> Handle {
        if self.contexts[device].retains == 0 {
            self.contexts[device].legacy_stream = self.create_implicit_stream(device);
        }
        self.contexts[device].retains += 1;
        self.contexts[device].handle
    }

    pub fn device_of_context(&self, context: Handle) -> Outcome<usize> {
        let device = self
            .contexts
            .iter()
            .position(|known| known.handle == context);
        device.ok_or(INVALID_CONTEXT)
    }

    /// The device of `context`, or of the current context if that is null.
    pub fn device_or_current(&mut self, context: Handle) -> Outcome<usize> {
        if context.is_null() {
            self.current_device()
        } else {
            self.device_of_context(context)
        }
    }

    /// The device of the current context, which may have faulted.
    pub fn current_device(&mut self) -> Outcome<usize> {
        let device = *self.thread().contexts.last().ok_or(INVALID_CONTEXT)?;
        require(
            self.contexts[device].retains > 0,
            CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED,
        )?;
        Ok(device)
    }

    /// The device of the current context, if it can still do work.
    pub fn working_device(&mut self) -> Outcome<usize> {
        let device = self.current_device()?;
        self.check_fault(device)?;
        Ok(device)
    }

    pub fn require_current(&mut self, device: usize) -> Outcome {
        if self.current_device()? == device {
            return Ok(());
        }
        let call = crate::thread::current_call();
        Err(explain(
            INVALID_CONTEXT,
            format_args!("{call} needs device {device} to be current"),
        ))
    }

    pub fn check_fault(&self, device: usize) -> Outcome {
        self.contexts[device].fault.map_or(Ok(()), Err)
    }

    pub fn set_current(&mut self, context: Handle) -> Outcome {
        let device = (!context.is_null())
            .then(|| self.device_of_context(context))
            .transpose()?;
        let stack = &mut self.thread().contexts;
        stack.pop();
        stack.extend(device);
        Ok(())
    }

    fn reset_context(&mut self, device: usize) {
        let before = HANDLE_KINDS.map(|kind| self.live(kind).unwrap_or(0));
        self.abandon_captures(device);
        self.streams
            .live
            .retain(|_, stream| stream.device != device);
        self.events.live.retain(|_, event| event.device != device);
        self.modules
            .live
            .retain(|_, module| module.device != device);
        self.functions
            .live
            .retain(|_, function| function.device != device);
        self.execs.live.retain(|_, exec| exec.device != device);
        self.memory.reset(device);
        // After a fault the real driver refuses to free anything, so only a reset can.
        if self.contexts[device].fault.take().is_some() {
            return;
        }
        for (kind, before) in HANDLE_KINDS.into_iter().zip(before) {
            // A user object goes when its destructor has run, which a reset does not prevent.
            if kind != "user object" {
                let swept = before - self.live(kind).unwrap_or(0);
                *self.leaked.entry(kind).or_default() += swept;
            }
        }
    }
}

impl Session {
    pub fn release_context(&mut self, device: usize) -> Outcome {
        // Waiting lets other threads in, and they may retain the context or queue more work.
        while self.contexts[device].retains == 1 && self.scheduler.is_busy(device) {
            self.drain(device);
        }
        let context = &mut self.contexts[device];
        context.retains = context.retains.checked_sub(1).ok_or_else(|| {
            violation(
                INVALID_CONTEXT,
                format_args!("device {device} has no retained context"),
            )
        })?;
        if context.retains == 0 {
            self.reset_context(device);
        }
        Ok(())
    }

    pub fn synchronize_context(&mut self) -> Outcome {
        let device = self.working_device()?;
        self.break_captures(|capture| capture.device == device)?;
        self.drain(device);
        self.check_fault(device)
    }
}
