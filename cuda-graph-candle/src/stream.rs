//! The stream on which a candle device launches.

use candle_core::{CudaDevice, Error, Result, bail};
use cuda_graph::{Context, Stream, StreamHandle, sys};

pub(crate) enum DeviceStream {
    /// That of `Device::new_cuda`, which is another stream on each thread.
    PerThread(Context),
    Own(Stream),
}

impl DeviceStream {
    pub fn of(device: &CudaDevice) -> Result<Self> {
        let stream = device.cuda_stream();
        if stream.context().is_managing_stream_synchronization() {
            bail!(
                "cannot capture on a device that orders its streams with an event for each tensor; \
                 use `Device::new_cuda`, or call `disable_event_tracking` on this one"
            );
        }
        let context = Context::new(stream.context().ordinal()).map_err(Error::wrap)?;
        let raw: sys::CUstream = stream.cu_stream().cast();
        if raw == sys::CU_STREAM_PER_THREAD {
            return Ok(Self::PerThread(context));
        }
        // SAFETY: `stream` keeps the handle valid, and candle begins no capture.
        let adopted = unsafe { Stream::from_raw(&context, raw, stream) };
        adopted.map(Self::Own).map_err(Error::wrap)
    }

    /// The stream that the device uses on this thread.
    pub fn current(&self) -> Result<StreamHandle> {
        match self {
            Self::PerThread(context) => {
                Ok(context.per_thread_stream().map_err(Error::wrap)?.handle())
            }
            Self::Own(stream) => Ok(stream.handle()),
        }
    }
}
