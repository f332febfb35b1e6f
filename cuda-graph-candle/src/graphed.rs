//! The wrapper, and its choice between a launch and a capture.

use std::collections::HashMap;
use std::sync::Arc;
use std::{fmt, mem};

use candle_core::{CudaDevice, Device, Error, Result, Tensor, bail};
use cuda_graph::engine::{CacheStats, GraphCache};
use cuda_graph::{EnqueueExt, ErrorKind, Foreign, StreamHandle};

use crate::fixed::{Fixed, Signature, overwrite, signature};
use crate::refusal::{Reach, Refusal};
use crate::step::{Step, check_device, record, warm_up};
use crate::stream::DeviceStream;
use crate::{GraphedOptions, Outputs, Report, kernels};

/// The cache's batch. Shapes are in the key, so there is only one.
const BATCH: usize = 1;

/// A *step*, which is a function of `N` tensors, that runs as a tuned CUDA graph.
///
/// The first call with each set of input shapes runs the step, records it twice and tunes the
/// recording, which takes seconds. Later calls copy their inputs in and launch that graph, without
/// calling the step. So whatever changes between calls must be an input, or be in a tensor that is
/// updated in place. If memory that a graph uses has been freed, the next call captures again.
///
/// ```no_run
/// use candle_core::{Device, Tensor};
/// use cuda_graph_candle::Graphed;
///
/// let device = Device::new_cuda(0)?;
/// let weight = Tensor::new(&[[1f32, 2.0], [3.0, 4.0]], &device)?;
/// // SAFETY: the step is candle's own ops, and it returns what it makes.
/// let mut step = unsafe { Graphed::new(&device, move |[x]| x.matmul(&weight)?.relu()) }?;
/// for x in [1f32, 2.0, 3.0] {
///     let y = step.call([&Tensor::new(&[[x, -1.0]], &device)?])?;
///     assert_eq!(y.to_vec2::<f32>()?, [[0.0, (2.0 * x - 4.0).max(0.0)]]);
/// }
/// # Ok::<(), candle_core::Error>(())
/// ```
pub struct Graphed<const N: usize, O = Tensor> {
    cache: GraphCache<Signature, Arc<Fixed<N>>>,
    /// The step, or why it had to be dropped.
    step: std::result::Result<Step<N, O>, String>,
    /// The input shapes for which it cannot be replayed, each with the reason.
    refused: HashMap<Signature, String>,
    stream: DeviceStream,
    device: CudaDevice,
    reuse_outputs: bool,
}

impl<const N: usize, O: Outputs> Graphed<N, O> {
    /// Wraps `step`, which computes on `device`. Nothing runs yet.
    ///
    /// # Safety
    ///
    /// - `step` hands the tensors that it makes to other code only by returning them, and not, say,
    ///   through a `Mutex`. Those that it makes while it is recorded have no memory.
    /// - It calls cuBLAS only through candle's ops.
    /// - If `step` launches kernels besides candle's and cuBLAS's, they have other names than
    ///   those, stay loaded, and get their tensors' addresses as arguments that point inside them.
    /// - No other thread frees memory that `step` uses while the work of a call is unfinished. A
    ///   thread that ends frees the constants that `step` uploaded on it.
    ///
    /// # Errors
    ///
    /// `device` is not a CUDA device, or has a stream of its own and still tracks events.
    pub unsafe fn new(
        device: &Device,
        step: impl FnMut([&Tensor; N]) -> Result<O> + Send + 'static,
    ) -> Result<Self> {
        // SAFETY: the caller's promise is the same.
        unsafe { Self::with_options(device, GraphedOptions::new(), step) }
    }

    /// As [`Self::new`], with other settings.
    ///
    /// # Safety
    ///
    /// As for [`Self::new`].
    ///
    /// # Errors
    ///
    /// As for [`Self::new`], or the options leave no room for a graph.
    pub unsafe fn with_options(
        device: &Device,
        options: GraphedOptions,
        step: impl FnMut([&Tensor; N]) -> Result<O> + Send + 'static,
    ) -> Result<Self> {
        let Device::Cuda(device) = device else {
            bail!("cannot make CUDA graphs on {device:?}; use `Device::new_cuda`");
        };
        let stream = DeviceStream::of(device)?;
        let cache = GraphCache::new(stream.current()?.context(), options.for_cache());
        let mut cache = cache.map_err(Error::wrap)?;
        // SAFETY: what `known` says holds for candle and cuBLAS, and the caller answers for other
        // kernels and for frees. Runs of one cache never overlap.
        unsafe { cache.lift(kernels::known(device)) };
        Ok(Self {
            cache,
            step: Ok(Box::new(step)),
            refused: HashMap::new(),
            stream,
            device: device.clone(),
            reuse_outputs: options.reuse_outputs,
        })
    }

    /// Queues the step's work once, on candle's stream, and gives its outputs.
    ///
    /// The step sees contiguous copies of `inputs`. The outputs are contiguous, and have no
    /// gradients.
    ///
    /// # Errors
    ///
    /// A tensor is on another device, the step fails, or it cannot be replayed: it reads back to the
    /// host, keeps an input or a tensor that it made, or does other work each time. Such a step has
    /// by then run once. Later calls with those shapes give the same error and do not run it, until
    /// [`Self::clear`]. If it may hold a tensor from its recording, which has no memory, it is
    /// dropped, and every later call gives the error.
    pub fn call(&mut self, inputs: [&Tensor; N]) -> Result<O> {
        if let Err(reason) = &self.step {
            bail!("{reason}");
        }
        check_device(&self.device, "input", &inputs)?;
        let (mut stream, key) = (self.stream.current()?, signature(inputs));
        // The last call may have been on another thread, and may still be reading its inputs.
        self.cache.move_to(&stream).map_err(Error::wrap)?;
        let fixed = match self.replay(&stream, &key, &inputs)? {
            Some(fixed) => fixed,
            None => self.run_and_capture(&stream, &key, &inputs)?,
        };
        let outputs = match self.reuse_outputs {
            true => fixed.outputs.clone(),
            false => copy_outputs(&mut stream, &fixed)?,
        };
        O::from_list(outputs).ok_or_else(|| Error::msg("the step's outputs changed in number"))
    }

    /// Gives `None` if there is no graph, or its memory has been freed.
    fn replay(
        &mut self,
        stream: &StreamHandle,
        key: &Signature,
        inputs: &[&Tensor],
    ) -> Result<Option<Arc<Fixed<N>>>> {
        let Some(fixed) = self.cache.get(key, BATCH) else {
            return Ok(None);
        };
        overwrite(&fixed.inputs, inputs)?;
        match self.cache.launch(stream, key, BATCH) {
            Ok(fixed) => Ok(Some(fixed.clone())),
            Err(error) if error.kind() == ErrorKind::MemoryFreed => Ok(None),
            Err(error) => Err(Error::wrap(error)),
        }
    }

    /// The eager run gives this call's outputs. Tuning puts back all that it writes.
    #[cold]
    fn run_and_capture(
        &mut self,
        stream: &StreamHandle,
        key: &Signature,
        inputs: &[&Tensor],
    ) -> Result<Arc<Fixed<N>>> {
        if let Some(reason) = self.refused.get(key) {
            bail!("{reason}");
        }
        let device = &self.device;
        let step = self.step.as_mut().map_err(Error::msg)?;
        // Without this, candle uploads each op's shape from a temporary, which no graph can replay.
        let _cached_uploads = device.enable_cuda_graph_htod_cache();
        let fixed = match warm_up(device, stream, step, inputs)? {
            Ok(fixed) => Arc::new(fixed),
            Err(refusal) => return Err(self.refuse(key, refusal)),
        };

        // A panic could leave the step with a tensor that was only recorded, so it then goes.
        let panicked = Err("the step panicked while it was recorded, and has been dropped".into());
        let mut step = mem::replace(&mut self.step, panicked).map_err(Error::msg)?;
        let mut refusal = None;
        // The cache would answer with an earlier failure.
        self.cache.invalidate(key);
        let prepared = self.cache.prepare(stream, key, BATCH, |q, entry| {
            entry.cost(fixed.bytes());
            let work = Foreign::new("candle").keep((fixed.clone(), device.clone()));
            let launch = |_| {
                refusal = Refusal::of_recording(device, record(&mut step, &fixed));
                refusal
                    .as_ref()
                    .map_or(Ok(()), |it| Err(it.message.clone().into()))
            };
            // SAFETY: candle launches on this stream. The work keeps its inputs, outputs and
            // kernels, and the guard sees if any other memory has been freed.
            unsafe { q.foreign(work, launch) }?;
            Ok(fixed.clone())
        });
        self.step = Ok(step);
        match prepared
            .err()
            .map(|error| refusal.unwrap_or_else(|| Refusal::of_cache(&error)))
        {
            None => Ok(fixed),
            Some(refusal) => Err(self.refuse(key, refusal)),
        }
    }

    fn refuse(&mut self, key: &Signature, refusal: Refusal) -> Error {
        match refusal.reach {
            Reach::Call => {}
            Reach::Shapes => _ = self.refused.insert(key.clone(), refusal.message.clone()),
            Reach::Step => {
                self.cache.clear();
                self.step = Err(refusal.message.clone());
            }
        }
        // Tensors of a lost recording cannot be freed, which cudarc would tell the next caller.
        let _ = self.device.cuda_stream().context().check_err();
        Error::msg(refusal.message)
    }

    /// How often graphs were captured and launched, and what they hold.
    pub fn stats(&self) -> CacheStats {
        self.cache.stats()
    }

    /// A report for each graph, in no order.
    pub fn reports(&self) -> impl Iterator<Item = Report<'_>> {
        self.cache.entries().map(|entry| Report {
            inputs: entry.key(),
            lift: entry.exec().lift_report(),
            tune: entry.tune_report(),
        })
    }

    /// Forgets every graph, and which shapes were refused. Call it if the step comes to use other
    /// tensors while the old ones live.
    pub fn clear(&mut self) {
        self.refused.clear();
        self.cache.clear();
    }
}

fn copy_outputs<const N: usize>(
    stream: &mut StreamHandle,
    fixed: &Arc<Fixed<N>>,
) -> Result<Vec<Tensor>> {
    let mut copies = Vec::new();
    let copy = |_| {
        let each = fixed.outputs.iter().map(Tensor::copy);
        copies = each.collect::<Result<_>>()?;
        Ok(())
    };
    // As foreign work, the copies are among what a call on another thread waits for.
    let work = Foreign::new("copy candle's outputs").keep(fixed.clone());
    // SAFETY: candle launches on this stream, and frees the copies in its order.
    unsafe { stream.foreign(work, copy) }.map_err(Error::wrap)?;
    Ok(copies)
}

impl<const N: usize, O> Drop for Graphed<N, O> {
    fn drop(&mut self) {
        // The step's tensors are freed on this thread's stream, which must follow the last launch.
        if let Ok(stream) = self.stream.current() {
            let _ = self.cache.move_to(&stream);
        }
    }
}

impl<const N: usize, O> fmt::Debug for Graphed<N, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graphed")
            .field("device", &self.device)
            .field("cache", &self.cache)
            .finish_non_exhaustive()
    }
}
