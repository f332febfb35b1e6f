//! A driver context, and the thread state that calls in it need.

use std::marker::PhantomData;
use std::ptr;
use std::sync::{Arc, Mutex};

use cuda_graph_sys::{self as sys, CUcontext, CUdevice, CUstreamCaptureMode};

use super::library::Libraries;
use super::{Device, Handle, Owner, call, defer, in_callback, refuse_in_callback};
use crate::error::{Error, Result};
use crate::util::{OnDrop, lock};

pub(crate) struct RawContext {
    handle: Handle<sys::CUctx_st>,
    pub(crate) device: Device,
    pub(crate) libraries: Libraries,
    keep: Mutex<Keep>,
}

/// What keeps a context valid.
enum Keep {
    Retained { _reference: Retained },
    Owners(Vec<Box<dyn Send + Sync>>),
}

impl RawContext {
    /// Retains the primary context of a device.
    pub(crate) fn primary(ordinal: usize) -> Result<Arc<Self>> {
        let device = Device::describe(Device::by_ordinal(ordinal)?)?;
        let _relaxed = RelaxedMode::enter();
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` is valid for a write.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, device.handle)) }?;
        let _reference = Retained(device.handle);
        Ok(Arc::new(Self {
            handle: Handle(handle),
            device,
            libraries: Libraries::default(),
            keep: Mutex::new(Keep::Retained { _reference }),
        }))
    }

    /// # Safety
    ///
    /// `handle` is a context that stays valid until `owner` is dropped.
    pub(crate) unsafe fn adopt(handle: CUcontext, owner: Owner) -> Result<Arc<Self>> {
        if handle.is_null() {
            return Err(Error::invalid("the handle is null"));
        }
        // Loads the driver, if that is done at run time.
        super::device_count()?;
        let mut device = 0;
        let _current = Current::push(handle, true)?;
        // SAFETY: `device` is valid for a write.
        unsafe { call!(cuCtxGetDevice(&mut device)) }?;
        let device = Device::describe(device)?;
        Ok(Arc::new(Self {
            handle: Handle(handle),
            device,
            libraries: Libraries::default(),
            keep: Mutex::new(Keep::Owners(vec![Box::new(owner)])),
        }))
    }

    /// Lets this stand for `twin`, which has the same handle and may be promised it for longer.
    pub(crate) fn stand_for(&self, twin: &Arc<Self>) {
        if let Keep::Owners(owners) = &mut *lock(&self.keep) {
            owners.push(Box::new(Arc::clone(twin)));
        }
    }

    /// The device of the calling thread's current context, if it has one.
    pub(crate) fn current_device() -> Option<usize> {
        let mut device = 0;
        // SAFETY: `device` is valid for a write.
        (!in_callback() && unsafe { call!(cuCtxGetDevice(&mut device)) }.is_ok())
            .then_some(device as usize)
    }

    pub(crate) fn handle(&self) -> CUcontext {
        self.handle.get()
    }

    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        ptr::eq(self, other) || self.handle() == other.handle()
    }

    /// Makes this context current, and keeps the calls that follow from breaking any capture.
    pub(crate) fn enter(&self) -> Result<(Current, RelaxedMode)> {
        Ok((self.make_current()?, RelaxedMode::enter()))
    }

    #[inline]
    pub(crate) fn make_current(&self) -> Result<Current> {
        Current::push(self.handle(), true)
    }

    /// Makes this context current only if another one is: a record works with none at all.
    #[inline]
    pub(super) fn displace_other(&self) -> Result<Current> {
        Current::push(self.handle(), false)
    }

    /// Whether another context is current.
    #[cold]
    pub(super) fn is_displaced(&self) -> bool {
        self.displace_other().is_ok_and(|current| current.pushed)
    }

    pub(crate) fn free_memory(&self) -> Result<usize> {
        let _entered = self.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: both are valid for a write.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(free)
    }

    /// The most urgent stream priority, and the least.
    pub(crate) fn priorities(&self) -> Result<(i32, i32)> {
        let _entered = self.enter()?;
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: both are valid for a write.
        unsafe { call!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }?;
        Ok((greatest, least))
    }

    pub(crate) fn trim_graph_memory(&self) -> Result<()> {
        let _entered = self.enter()?;
        // SAFETY: takes no pointers.
        unsafe { call!(cuDeviceGraphMemTrim(self.device.handle)) }
    }
}

/// One reference to a primary context.
struct Retained(CUdevice);

impl Drop for Retained {
    fn drop(&mut self) {
        let device = self.0;
        let release = OnDrop(move || {
            let _relaxed = RelaxedMode::enter();
            // SAFETY: gives up the reference that `primary` took, once.
            let _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(device)) };
        });
        if in_callback() {
            defer(Box::new(release));
        }
    }
}

/// Restores the thread's current context when dropped.
pub(crate) struct Current {
    pushed: bool,
    _thread: PhantomData<*const ()>,
}

impl Current {
    #[inline]
    fn push(context: CUcontext, even_over_none: bool) -> Result<Self> {
        refuse_in_callback()?;
        let mut current = ptr::null_mut();
        // SAFETY: `current` is valid for a write.
        unsafe { call!(cuCtxGetCurrent(&mut current)) }?;
        let pushed = current != context && (even_over_none || !current.is_null());
        if pushed {
            // SAFETY: every caller holds the context alive.
            unsafe { call!(cuCtxPushCurrent_v2(context)) }?;
        }
        Ok(Self {
            pushed,
            _thread: PhantomData,
        })
    }
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        if self.pushed {
            let mut popped = ptr::null_mut();
            // SAFETY: `popped` is valid for a write. This pops what `push` pushed on this thread.
            let _ = unsafe { sys::cuCtxPopCurrent_v2(&mut popped) };
        }
    }
}

/// While this lives, the thread may allocate, free and wait without breaking an open capture.
pub(crate) struct RelaxedMode {
    before: CUstreamCaptureMode,
    _thread: PhantomData<*const ()>,
}

impl RelaxedMode {
    pub(crate) fn enter() -> Self {
        let before = Self::exchange(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED);
        Self {
            before,
            _thread: PhantomData,
        }
    }

    fn exchange(mut mode: CUstreamCaptureMode) -> CUstreamCaptureMode {
        // SAFETY: `mode` is valid for a read and a write. The call fails only with no driver, and
        // then there is no capture to protect.
        let _ = unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) };
        mode
    }
}

impl Drop for RelaxedMode {
    fn drop(&mut self) {
        Self::exchange(self.before);
    }
}
