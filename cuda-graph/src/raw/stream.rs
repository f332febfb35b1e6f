//! A driver stream.

use std::ptr;
use std::sync::Arc;

use cuda_graph_sys::{self as sys, CUstream, CUstreamCaptureStatus};

use super::context::Current;
use super::release::release;
use super::status::ready;
use super::{Handle, Owner, RawContext, call};
use crate::error::{Error, Result};

pub(crate) struct RawStream {
    handle: Handle<sys::CUstream_st>,
    pub(crate) context: Arc<RawContext>,
    /// Set for a stream that someone else destroys.
    owner: Option<Owner>,
}

impl AsRef<Self> for RawStream {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl RawStream {
    pub(crate) fn new(context: &Arc<RawContext>, priority: i32) -> Result<Self> {
        let _entered = context.enter()?;
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING.0;
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` is valid for a write.
        unsafe { call!(cuStreamCreateWithPriority(&mut handle, flags, priority)) }?;
        Ok(Self {
            handle: Handle(handle),
            context: Arc::clone(context),
            owner: None,
        })
    }

    /// # Safety
    ///
    /// `handle` is a stream that stays valid until `owner` is dropped.
    pub(crate) unsafe fn adopt(
        context: &Arc<RawContext>,
        handle: CUstream,
        owner: Owner,
    ) -> Result<Self> {
        let stream = Self {
            handle: Handle(handle),
            context: Arc::clone(context),
            owner: Some(owner),
        };
        if !stream.is_implicit() {
            let _entered = context.enter()?;
            let mut home = ptr::null_mut();
            // SAFETY: the caller vouches for `handle`, and `home` is valid for a write.
            unsafe { call!(cuStreamGetCtx(handle, &mut home)) }?;
            if home != context.handle() {
                return Err(Error::invalid("the stream belongs to another context"));
            }
        }
        Ok(stream)
    }

    #[inline]
    pub(crate) fn handle(&self) -> CUstream {
        self.handle.get()
    }

    pub(crate) fn is_adopted(&self) -> bool {
        self.owner.is_some()
    }

    #[inline]
    pub(super) fn is_legacy(&self) -> bool {
        self.handle().is_null() || self.handle() == sys::CU_STREAM_LEGACY
    }

    /// Whether the handle means "that stream of the current context".
    #[inline]
    pub(super) fn is_implicit(&self) -> bool {
        self.is_legacy() || self.handle() == sys::CU_STREAM_PER_THREAD
    }

    /// Sets the least thread state that a query or an event record on this stream needs.
    #[inline]
    pub(super) fn enter_lightly(&self) -> Result<Current> {
        if self.is_implicit() {
            self.context.make_current()
        } else {
            self.context.displace_other()
        }
    }

    /// Makes a launch on this stream, with the context made current only if it has to be.
    #[inline(always)]
    pub(super) fn launch(&self, launch: impl Fn() -> Result<()>) -> Result<()> {
        // The stream names its context, unless it is an implicit one. Should a driver still want
        // that context current, it refuses the first try.
        if !self.is_implicit() {
            match launch() {
                Err(_) if self.context.is_displaced() => {}
                outcome => return outcome,
            }
        }
        let _current = self.context.make_current()?;
        launch()
    }

    pub(crate) fn is_capturing(&self) -> Result<bool> {
        let _current = self.enter_lightly()?;
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is alive, and `status` is valid for a write.
        unsafe { call!(cuStreamIsCapturing(self.handle(), &mut status)) }?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    pub(crate) fn priority(&self) -> Result<i32> {
        let _entered = self.context.enter()?;
        let mut priority = 0;
        // SAFETY: the stream is alive, and `priority` is valid for a write.
        unsafe { call!(cuStreamGetPriority(self.handle(), &mut priority)) }?;
        Ok(priority)
    }

    /// This breaks a capture of the stream.
    pub(crate) fn is_idle(&self) -> Result<bool> {
        let _entered = self.context.enter()?;
        // SAFETY: the stream is alive.
        ready("cuStreamQuery", unsafe {
            sys::cuStreamQuery(self.handle())
        })
    }

    /// Waits for the stream. This breaks a capture of it.
    pub(crate) fn synchronize(&self) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamSynchronize(self.handle())) }
    }
}

impl Drop for RawStream {
    fn drop(&mut self) {
        if self.owner.is_none() {
            let handle = self.handle;
            // SAFETY: we own the stream. The driver lets queued work finish.
            release(&self.context, move || unsafe {
                call!(cuStreamDestroy_v2(handle.get()))
            });
        }
    }
}
