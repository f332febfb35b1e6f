//! A driver event.

use std::ptr;
use std::sync::Arc;

use cuda_graph_sys::{self as sys, CUevent, CUevent_flags};

use super::release::release;
use super::status::ready;
use super::{Handle, RawContext, RawStream, call};
use crate::error::Result;

pub(crate) struct RawEvent {
    handle: Handle<sys::CUevent_st>,
    pub(crate) context: Arc<RawContext>,
}

impl RawEvent {
    pub(crate) fn new(context: &Arc<RawContext>, timing: bool) -> Result<Self> {
        let _entered = context.enter()?;
        let flags = if timing {
            CUevent_flags::CU_EVENT_DEFAULT
        } else {
            CUevent_flags::CU_EVENT_DISABLE_TIMING
        };
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` is valid for a write.
        unsafe { call!(cuEventCreate(&mut handle, flags.0)) }?;
        Ok(Self {
            handle: Handle(handle),
            context: Arc::clone(context),
        })
    }

    pub(crate) fn handle(&self) -> CUevent {
        self.handle.get()
    }

    pub(crate) fn record(&self, stream: &RawStream) -> Result<()> {
        let _current = stream.enter_lightly()?;
        // SAFETY: both handles are alive.
        unsafe { call!(cuEventRecord(self.handle(), stream.handle())) }
    }

    /// Makes later work on `stream` wait for the latest record of this event.
    pub(crate) fn hold_back(&self, stream: &RawStream) -> Result<()> {
        let _entered = stream.context.enter()?;
        // SAFETY: both handles are alive.
        unsafe { call!(cuStreamWaitEvent(stream.handle(), self.handle(), 0)) }
    }

    pub(crate) fn is_complete(&self) -> Result<bool> {
        let _entered = self.context.enter()?;
        // SAFETY: the event is alive.
        ready("cuEventQuery", unsafe { sys::cuEventQuery(self.handle()) })
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the event is alive.
        unsafe { call!(cuEventSynchronize(self.handle())) }
    }

    pub(crate) fn millis_since(&self, start: &Self) -> Result<f32> {
        let _entered = self.context.enter()?;
        let mut millis = 0.0;
        // SAFETY: both events are alive, and `millis` is valid for a write.
        unsafe {
            call!(cuEventElapsedTime_v2(
                &mut millis,
                start.handle(),
                self.handle()
            ))
        }?;
        Ok(millis)
    }
}

impl Drop for RawEvent {
    fn drop(&mut self) {
        let handle = self.handle;
        // SAFETY: we own the event. The driver keeps it until a pending record has happened.
        release(&self.context, move || unsafe {
            call!(cuEventDestroy_v2(handle.get()))
        });
    }
}
