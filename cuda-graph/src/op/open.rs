//! Opening a context, which loads the built-in kernels.

use std::sync::Arc;

use cuda_graph_sys::CUcontext;

use super::Builtin;
use crate::error::Result;
use crate::raw::{Owned, RawContext};
use crate::resource::Context;
use crate::util::Attempt;

impl Context {
    /// Opens device `ordinal`, counted from 0.
    ///
    /// Unless the device is open already, this loads the crate's own kernels, which may wait for
    /// kernels that other libraries are running.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unavailable`](crate::ErrorKind::Unavailable) if there is no driver, it is older
    /// than CUDA 12.8, or there is no such device.
    #[doc(alias = "cuDevicePrimaryCtxRetain")]
    pub fn new(ordinal: usize) -> Result<Self> {
        RawContext::primary(ordinal)
            .and_then(|raw| Self::open(&raw))
            .cannot(format_args!("open CUDA device {ordinal}"))
    }

    /// Uses a context that other code made. `owner` is dropped when we no longer need the context;
    /// pass `()` to borrow it. This may wait as [`Self::new`] does.
    ///
    /// # Safety
    ///
    /// `context` stays valid until the result, and everything made from it, has been dropped. It is
    /// enough that `owner` keeps it valid.
    pub unsafe fn from_raw(context: CUcontext, owner: impl Send + Sync + 'static) -> Result<Self> {
        // SAFETY: the caller's promise.
        let raw = unsafe { RawContext::adopt(context, Owned::new(Box::new(owner), None)) };
        raw.and_then(|raw| Self::open(&raw))
            .cannot("adopt a context")
    }

    fn open(raw: &Arc<RawContext>) -> Result<Self> {
        let context = Self::share(raw)?;
        Builtin::load(&context).map(|()| context)
    }
}
