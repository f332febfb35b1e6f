//! The decoder's step, replayed through the graph cache. No other file uses cuda-graph.

use candle_core::cuda::cudarc::driver::DevicePtr;
use candle_core::{DType, Device, Storage, Tensor};
use cuda_graph::engine::{CacheOptions, CacheStats, GraphCache, PaddedInput};
use cuda_graph::{Buffer, Context, EnqueueExt, Foreign, PerThreadStream};

use crate::Result;
use crate::model::{Decoder, KvStorage, MAX_BATCH, NO_INDEX, VOCABULARY};

pub const BUCKETS: [usize; 3] = [1, 4, MAX_BATCH];

pub struct Replayed {
    cache: GraphCache<()>,
    inputs: [PaddedInput<u32>; 2],
    stream: PerThreadStream,
    fixed: Fixed,
}

/// All the tensors that outlive a step, and whose addresses its graphs hold.
#[derive(Clone)]
struct Fixed {
    decoder: Decoder,
    kv: KvStorage,
    tokens: Tensor,
    positions: Tensor,
    logits: Tensor,
}

impl Replayed {
    /// `device` is device 0, made on this thread.
    pub fn new(decoder: &Decoder, device: &Device) -> Result<Self> {
        let fixed = Fixed {
            decoder: decoder.clone(),
            kv: KvStorage::new(device)?,
            tokens: Tensor::zeros(MAX_BATCH, DType::U32, device)?,
            positions: Tensor::zeros(MAX_BATCH, DType::U32, device)?,
            logits: Tensor::zeros((MAX_BATCH, VOCABULARY), DType::F32, device)?,
        };
        device.synchronize()?;
        let ctx = Context::new(0)?;
        let options = CacheOptions::new().buckets(BUCKETS).fallback(false);
        Ok(Self {
            cache: GraphCache::new(&ctx, options)?,
            inputs: [input(&ctx, &fixed.tokens)?, input(&ctx, &fixed.positions)?],
            stream: ctx.per_thread_stream()?,
            fixed,
        })
    }

    /// As [`Decoder::forward`]. The next step overwrites the result.
    pub fn forward(&mut self, tokens: &[u32], positions: &[u32]) -> Result<Tensor> {
        let (batch, fixed) = (tokens.len(), &self.fixed);
        for (input, values) in self.inputs.iter_mut().zip([tokens, positions]) {
            input.write(&self.stream, values, self.cache.bucket(batch))?;
        }
        self.cache.run(&self.stream, &(), batch, |q, step| {
            let work = Foreign::new("candle decoder").keep(fixed.clone());
            // SAFETY: candle launches on this stream. The work uses its own allocations, shapes that
            // candle never frees, and the tensors and kernels that `fixed` keeps.
            unsafe { q.foreign(work, |_| Ok(fixed.step(step.bucket())?)) }.map(drop)
        })?;
        Ok(fixed.logits.narrow(0, 0, batch)?)
    }

    pub fn stats(&self) -> CacheStats {
        self.cache.stats()
    }
}

impl Fixed {
    fn step(&self, rows: usize) -> candle_core::Result<()> {
        // Without this, candle uploads each op's shape from a temporary, which no graph can replay.
        let device = self.logits.device().as_cuda_device()?;
        let _shapes = device.enable_cuda_graph_htod_cache();
        let tokens = self.tokens.narrow(0, 0, rows)?;
        let positions = self.positions.narrow(0, 0, rows)?;
        let logits = self.decoder.forward(&tokens, &positions, &self.kv)?;
        self.logits.slice_set(&logits, 0, 0)
    }
}

/// An input that writes to the memory of `tensor`.
fn input(ctx: &Context, tensor: &Tensor) -> Result<PaddedInput<u32>> {
    let Storage::Cuda(storage) = &*tensor.storage_and_layout().0 else {
        return Err("the tensor is not on a GPU".into());
    };
    let slice = storage.as_cuda_slice::<u32>()?;
    let (address, _in_use) = slice.device_ptr(slice.stream());
    // SAFETY: the clone keeps the slice, and `Replayed::new` has waited for its allocation.
    let buffer = unsafe { Buffer::from_raw(ctx, address, slice.len(), tensor.clone()) }?;
    Ok(PaddedInput::new(ctx, &buffer, 1, NO_INDEX)?)
}
