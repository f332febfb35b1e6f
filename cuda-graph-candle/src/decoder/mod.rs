//! A language model whose step can be replayed.

mod config;
mod layer;

use candle_core::{D, DType, Result, Tensor, bail};
use candle_nn::{Embedding, Linear, RmsNorm, VarBuilder, embedding, linear_no_bias, rms_norm};

use crate::FixedKvCache;
use config::Config;
use layer::{Layer, Places};

/// A decoder for Llama and Qwen3 checkpoints, made of candle's layers and a [`FixedKvCache`].
///
/// It takes its positions as a tensor, so one graph serves every position. Clones share their
/// weights.
///
/// ```no_run
/// # use candle_core::{Device, Tensor};
/// # use cuda_graph_candle::{Decoder, Graphed};
/// # fn run(config: &str, weights: candle_nn::VarBuilder, device: Device) -> candle_core::Result<()> {
/// let decoder = Decoder::load(config, weights)?;
/// let cache = decoder.kv_cache(1, 512)?;
/// // SAFETY: the step is candle's own ops, and it returns what it makes.
/// let mut step = unsafe {
///     Graphed::new(&device, move |[tokens, positions]| decoder.forward(tokens, positions, &cache))
/// }?;
///
/// let mut token = Tensor::new(&[[1u32]], &device)?;
/// for position in 0..32u32 {
///     let logits = step.call([&token, &Tensor::new(&[[position]], &device)?])?;
///     token = logits.argmax_keepdim(1)?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Decoder {
    config: Config,
    embedding: Embedding,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Linear,
    frequencies: Tensor,
}

impl Decoder {
    /// Loads a checkpoint in Hugging Face's layout. `config` is the text of its `config.json`, and
    /// the decoder computes on the device and in the type of `weights`.
    ///
    /// # Errors
    ///
    /// A weight is missing or has another shape, or the checkpoint is of another family, has a
    /// sliding window, or scales its positions in any way but Llama 3's.
    pub fn load(config: &str, weights: VarBuilder) -> Result<Self> {
        let config = Config::parse(config)?;
        let frequencies = Tensor::new(config.frequencies()?, weights.device())?;
        let (vocabulary, hidden) = (config.vocab_size, config.hidden_size);
        let embedding = embedding(vocabulary, hidden, weights.pp("model.embed_tokens"))?;
        let head = match config.tie_word_embeddings {
            true => Linear::new(embedding.embeddings().clone(), None),
            false => linear_no_bias(hidden, vocabulary, weights.pp("lm_head"))?,
        };
        let layers = (0..config.num_hidden_layers).map(|at| Layer::load(at, &config, &weights));
        Ok(Self {
            layers: layers.collect::<Result<_>>()?,
            norm: rms_norm(hidden, config.rms_norm_eps, weights.pp("model.norm"))?,
            config,
            embedding,
            head,
            frequencies,
        })
    }

    /// A cache for this model, with `rows` sequences of up to `capacity` tokens.
    ///
    /// # Errors
    ///
    /// As for [`FixedKvCache::new`].
    pub fn kv_cache(&self, rows: usize, capacity: usize) -> Result<FixedKvCache> {
        let (config, table) = (&self.config, self.embedding.embeddings());
        let shape = (rows, config.kv_heads(), capacity, config.head_dim());
        FixedKvCache::new(self.layers.len(), shape, table.dtype(), table.device())
    }

    /// Adds `tokens` to `cache` at `positions`, and gives the logits after each row's last token,
    /// as `f32` and `(batch, vocabulary)`. Both inputs are `u32` and `(batch, tokens)`.
    ///
    /// Pad a short row at its start, with any token of the vocabulary and the position `u32::MAX`.
    /// A row whose last position is not below the cache's capacity gives NaN.
    ///
    /// # Errors
    ///
    /// The inputs differ in shape, or do not suit `cache`.
    pub fn forward(
        &self,
        tokens: &Tensor,
        positions: &Tensor,
        cache: &FixedKvCache,
    ) -> Result<Tensor> {
        if tokens.shape() != positions.shape() {
            bail!("each token needs a position, but there are {tokens:?} and {positions:?}");
        }
        let slots = cache.slots(positions)?;
        let mut x = tokens.apply(&self.embedding)?;
        let angles = positions.to_dtype(DType::F32)?.unsqueeze(D::Minus1)?;
        let angles = angles.broadcast_mul(&self.frequencies)?;
        let places = Places {
            slots,
            cos: angles.cos()?.to_dtype(x.dtype())?,
            sin: angles.sin()?.to_dtype(x.dtype())?,
        };
        for layer in &self.layers {
            x = layer.forward(&x, &places)?;
        }
        let last = x.narrow(1, x.dim(1)? - 1, 1)?.squeeze(1)?.contiguous()?;
        let logits = last.apply(&self.norm)?.apply(&self.head)?;
        logits.to_dtype(DType::F32)
    }
}
