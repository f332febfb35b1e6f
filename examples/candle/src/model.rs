//! A Llama-style decoder, made of candle's layers alone.

use candle_core::{D, DType, Device, Module, Result, Tensor};
use candle_nn::ops::softmax_last_dim;
use candle_nn::rotary_emb::rope;
use candle_nn::{Embedding, Linear, RmsNorm};

/// The index that candle's `index_select` reads as zeros and its `scatter_set` skips.
pub const NO_INDEX: u32 = u32::MAX;
pub const MAX_BATCH: usize = 8;
pub const VOCABULARY: usize = 49152;
const POSITIONS: usize = 128;

// The sizes of SmolLM2-135M.
const LAYERS: usize = 30;
const HEADS: usize = 9;
const KV_HEADS: usize = 3;
const HEAD_LEN: usize = 64;
const HIDDEN: usize = HEADS * HEAD_LEN;
const FEED_FORWARD: usize = 1536;

/// The weights. Clones share their memory.
#[derive(Clone)]
pub struct Decoder {
    embedding: Embedding,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Linear,
    // Each has a row for each position, so that a step needs no number from the host.
    cos: Tensor,
    sin: Tensor,
    mask: Tensor,
}

#[derive(Clone)]
struct Layer {
    attention_norm: RmsNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    feed_forward_norm: RmsNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
}

/// Each layer's keys and values, at addresses that never change. Clones share their memory.
#[derive(Clone)]
pub struct KvStorage(Vec<[Tensor; 2]>);

/// What all layers need to know of the rows' positions.
struct Places {
    cos: Tensor,
    sin: Tensor,
    mask: Tensor,
    slots: Tensor,
}

impl KvStorage {
    pub fn new(device: &Device) -> Result<Self> {
        let shape = (MAX_BATCH, KV_HEADS, POSITIONS, HEAD_LEN);
        let zeros = || Tensor::zeros(shape, DType::F32, device);
        let layers = (0..LAYERS).map(|_| Ok([zeros()?, zeros()?]));
        layers.collect::<Result<_>>().map(Self)
    }
}

impl Decoder {
    pub fn random(device: &Device) -> Result<Self> {
        let linear = |inputs: usize, outputs: usize| {
            let deviation = (inputs as f32).powf(-0.5);
            Tensor::randn(0.0, deviation, (outputs, inputs), device).map(|it| Linear::new(it, None))
        };
        let norm = || Tensor::randn(1f32, 0.1, HIDDEN, device).map(|it| RmsNorm::new(it, 1e-5));
        let layer = |_| {
            Ok(Layer {
                attention_norm: norm()?,
                query: linear(HIDDEN, HIDDEN)?,
                key: linear(HIDDEN, KV_HEADS * HEAD_LEN)?,
                value: linear(HIDDEN, KV_HEADS * HEAD_LEN)?,
                output: linear(HIDDEN, HIDDEN)?,
                feed_forward_norm: norm()?,
                gate: linear(HIDDEN, FEED_FORWARD)?,
                up: linear(HIDDEN, FEED_FORWARD)?,
                down: linear(FEED_FORWARD, HIDDEN)?,
            })
        };
        let table = |columns: usize, entry: &dyn Fn(f32, f32) -> f32| {
            let entries = (0..POSITIONS * columns)
                .map(|at| entry((at / columns) as f32, (at % columns) as f32));
            Tensor::from_vec(entries.collect(), (POSITIONS, columns), device)
        };
        let angle =
            |position: f32, pair: f32| position * 1e5f32.powf(-2.0 * pair / HEAD_LEN as f32);
        let hide = |position, other| if other > position { f32::MIN } else { 0.0 };
        let embedding = Tensor::randn(0f32, 1.0, (VOCABULARY, HIDDEN), device)?;
        Ok(Self {
            embedding: Embedding::new(embedding, HIDDEN),
            layers: (0..LAYERS).map(layer).collect::<Result<_>>()?,
            norm: norm()?,
            head: linear(HIDDEN, VOCABULARY)?,
            cos: table(HEAD_LEN / 2, &|position, pair| angle(position, pair).cos())?,
            sin: table(HEAD_LEN / 2, &|position, pair| angle(position, pair).sin())?,
            mask: table(POSITIONS, &hide)?,
        })
    }

    /// The next logits of each row. A row whose position is [`NO_INDEX`] leaves `kv` alone.
    pub fn forward(&self, tokens: &Tensor, positions: &Tensor, kv: &KvStorage) -> Result<Tensor> {
        let batch = tokens.dims1()?;
        let select = |table: &Tensor| table.index_select(positions, 0)?.unsqueeze(1);
        let slots = positions.reshape((batch, 1, 1, 1))?;
        let slots = slots.broadcast_as((batch, KV_HEADS, 1, HEAD_LEN))?;
        let places = Places {
            cos: select(&self.cos)?,
            sin: select(&self.sin)?,
            mask: select(&self.mask)?.unsqueeze(1)?,
            slots: slots.contiguous()?,
        };
        let mut x = self.embedding.forward(tokens)?;
        for (layer, kv) in self.layers.iter().zip(&kv.0) {
            x = (layer.attend(&x, &places, kv)? + x)?;
            x = (layer.feed_forward(&x)? + x)?;
        }
        x.apply(&self.norm)?.apply(&self.head)
    }
}

impl Layer {
    fn attend(&self, x: &Tensor, places: &Places, [keys, values]: &[Tensor; 2]) -> Result<Tensor> {
        let (x, batch) = (x.apply(&self.attention_norm)?, x.dim(0)?);
        let heads = |linear| x.apply(linear)?.reshape((batch, (), 1, HEAD_LEN));
        let rotated = |linear| rope(&heads(linear)?, &places.cos, &places.sin);
        let (keys, values) = (keys.narrow(0, 0, batch)?, values.narrow(0, 0, batch)?);
        keys.scatter_set(&places.slots, &rotated(&self.key)?, D::Minus2)?;
        values.scatter_set(&places.slots, &heads(&self.value)?, D::Minus2)?;

        let query = rotated(&self.query)?.reshape((batch, KV_HEADS, (), HEAD_LEN))?;
        let scores = (query.matmul(&keys.t()?)? / (HEAD_LEN as f64).sqrt())?;
        let weights = softmax_last_dim(&scores.broadcast_add(&places.mask)?)?;
        let mixed = weights.matmul(&values)?.reshape((batch, HIDDEN))?;
        mixed.apply(&self.output)
    }

    fn feed_forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = x.apply(&self.feed_forward_norm)?;
        (x.apply(&self.gate)?.silu()? * x.apply(&self.up)?)?.apply(&self.down)
    }
}
