//! Keys and values at fixed addresses, indexed by positions that are on the device.

use candle_core::{D, DType, Device, Result, Shape, Tensor, bail};

/// The index that candle's `scatter_set` skips.
const NO_SLOT: u32 = u32::MAX;

/// A KV cache that a graph can replay: it never grows or moves, and a tensor says where to write.
///
/// Attention covers the whole capacity at every step, so choose one that is no larger than needed.
/// To begin a new sequence in a row, start again at position 0. Clones share their memory.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use cuda_graph_candle::FixedKvCache;
///
/// let device = Device::Cpu;
/// let cache = FixedKvCache::new(1, (1, 1, 3, 1), DType::F32, &device)?;
/// let slots = cache.slots(&Tensor::new(&[[1u32]], &device)?)?;
/// let new = Tensor::full(7f32, (1, 1, 1, 1), &device)?;
/// let (keys, _values) = slots.write(0, &new, &new)?;
/// assert_eq!(keys.flatten_all()?.to_vec1::<f32>()?, [0.0, 7.0, 0.0]);
/// assert_eq!(slots.mask().flatten_all()?.to_vec1::<f32>()?, [0.0, 0.0, f32::NEG_INFINITY]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct FixedKvCache {
    layers: Vec<[Tensor; 2]>,
    rows: usize,
    heads: usize,
    head_dim: usize,
    /// The numbers below the capacity.
    numbers: Tensor,
    // A scalar from the host would cost each step a copy.
    capacity: Tensor,
    no_slot: Tensor,
    visible: Tensor,
    hidden: Tensor,
}

/// Where one step's tokens go in a [`FixedKvCache`], and what they may attend to.
#[derive(Debug)]
pub struct KvSlots<'a> {
    cache: &'a FixedKvCache,
    indexes: Tensor,
    mask: Tensor,
}

impl FixedKvCache {
    /// A cache of zeros. Each layer's keys and values have `shape`, which is
    /// `(rows, KV heads, capacity, head_dim)`.
    ///
    /// # Errors
    ///
    /// A size is zero or too large, or the memory cannot be allocated.
    pub fn new(
        layers: usize,
        shape: impl Into<Shape>,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        let shape = shape.into();
        let (rows, heads, capacity, head_dim) = shape.dims4()?;
        let len = (shape.dims().iter()).try_fold(1usize, |len, &dim| len.checked_mul(dim));
        // candle's kernels count elements in 32 bits.
        if !len.is_some_and(|len| (1..NO_SLOT as usize).contains(&len)) {
            bail!("cannot make a KV cache of {shape:?}: a layer needs 1 to 2^32 - 2 elements");
        }
        let zeros = || Tensor::zeros(&shape, dtype, device);
        let scalar = |value: f32| Tensor::new(value, device)?.to_dtype(dtype);
        let layers = (0..layers).map(|_| Ok([zeros()?, zeros()?]));
        Ok(Self {
            layers: layers.collect::<Result<_>>()?,
            rows,
            heads,
            head_dim,
            numbers: Tensor::arange(0, capacity as u32, device)?,
            capacity: Tensor::new(capacity as u32, device)?,
            no_slot: Tensor::new(NO_SLOT, device)?,
            visible: scalar(0.0)?,
            hidden: scalar(f32::NEG_INFINITY)?,
        })
    }

    /// The number of positions in each row.
    pub fn capacity(&self) -> usize {
        self.numbers.elem_count()
    }

    /// The slots for `positions`, which is `u32` and `(batch, tokens)`. A batch uses the first rows.
    ///
    /// A token whose position is the capacity or more is padding. It is not stored and may attend
    /// to nothing, so what is computed for it is NaN.
    ///
    /// # Errors
    ///
    /// `positions` has another type or rank, no elements, or more rows than the cache.
    pub fn slots(&self, positions: &Tensor) -> Result<KvSlots<'_>> {
        let (&[batch @ 1..=usize::MAX, tokens @ 1..=usize::MAX], DType::U32) =
            (positions.dims(), positions.dtype())
        else {
            bail!("positions must be u32 and (batch, tokens), not {positions:?}");
        };
        if batch > self.rows {
            let rows = self.rows;
            bail!("a batch of {batch} does not fit a KV cache of {rows} rows; make a larger one");
        }
        let positions = positions.reshape((batch, 1, tokens, 1))?;
        // candle's kernels assert that an index is in bounds, and a failure loses the context.
        let fits = positions.broadcast_lt(&self.capacity)?;
        let indexes = fits.where_cond(&positions, &self.no_slot.broadcast_as(fits.shape())?)?;
        let indexes = indexes.broadcast_as((batch, self.heads, tokens, self.head_dim))?;
        let sees = positions
            .broadcast_ge(&self.numbers)?
            .broadcast_mul(&fits)?;
        let spread = |scalar: &Tensor| scalar.broadcast_as(sees.shape());
        Ok(KvSlots {
            cache: self,
            indexes: indexes.contiguous()?,
            mask: sees.where_cond(&spread(&self.visible)?, &spread(&self.hidden)?)?,
        })
    }
}

impl KvSlots<'_> {
    /// Stores `keys` and `values`, which are `(batch, KV heads, tokens, head_dim)`, and gives all
    /// that the layer holds for the batch, as `(batch, KV heads, capacity, head_dim)`.
    ///
    /// # Errors
    ///
    /// The cache has no such layer, or a tensor has another shape or type.
    pub fn write(&self, layer: usize, keys: &Tensor, values: &Tensor) -> Result<(Tensor, Tensor)> {
        let Some([all_keys, all_values]) = self.cache.layers.get(layer) else {
            let layers = self.cache.layers.len();
            bail!("cannot write layer {layer} of a KV cache of {layers}; make it for this model");
        };
        let store = |all: &Tensor, new: &Tensor| {
            let (shape, dtype) = (self.indexes.shape(), all.dtype());
            if new.shape() != shape || new.dtype() != dtype {
                bail!("cannot write {new:?} to a KV cache that expects {shape:?} of {dtype:?}");
            }
            let rows = all.narrow(0, 0, new.dim(0)?)?;
            rows.scatter_set(&self.indexes, &new.contiguous()?, D::Minus2)?;
            Ok(rows)
        };
        Ok((store(all_keys, keys)?, store(all_values, values)?))
    }

    /// What to add to the attention scores, as `(batch, 1, tokens, capacity)`: 0 up to each token's
    /// own position, and minus infinity after it.
    pub fn mask(&self) -> &Tensor {
        &self.mask
    }
}
