//! One layer of the decoder: attention, and then a gated feed-forward network.

use candle_core::{Result, Tensor};
use candle_nn::ops::softmax_last_dim;
use candle_nn::rotary_emb::rope;
use candle_nn::{Linear, RmsNorm, VarBuilder, linear_b, rms_norm};

use super::config::Config;
use crate::KvSlots;

/// What every layer needs to know of a step's positions.
pub(super) struct Places<'a> {
    pub slots: KvSlots<'a>,
    pub cos: Tensor,
    pub sin: Tensor,
}

#[derive(Clone, Debug)]
pub(super) struct Layer {
    index: usize,
    head_dim: usize,
    attention_norm: RmsNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    query_norm: Option<RmsNorm>,
    key_norm: Option<RmsNorm>,
    output: Linear,
    feed_forward_norm: RmsNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Layer {
    pub fn load(index: usize, config: &Config, weights: &VarBuilder) -> Result<Self> {
        let weights = weights.pp("model.layers").pp(index);
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let head_dim = config.head_dim();
        let queries = config.num_attention_heads * head_dim;
        let keys = config.kv_heads() * head_dim;
        let norm = |len, name| rms_norm(len, config.rms_norm_eps, weights.pp(name));
        let head_norm = |name| config.normalizes_heads().then(|| norm(head_dim, name));
        let attention = |from, to, name| {
            let weights = weights.pp("self_attn").pp(name);
            linear_b(from, to, config.attention_bias, weights)
        };
        let mlp = |from, to, name| linear_b(from, to, config.mlp_bias, weights.pp("mlp").pp(name));
        Ok(Self {
            index,
            head_dim,
            attention_norm: norm(hidden, "input_layernorm")?,
            query: attention(hidden, queries, "q_proj")?,
            key: attention(hidden, keys, "k_proj")?,
            value: attention(hidden, keys, "v_proj")?,
            query_norm: head_norm("self_attn.q_norm").transpose()?,
            key_norm: head_norm("self_attn.k_norm").transpose()?,
            output: attention(queries, hidden, "o_proj")?,
            feed_forward_norm: norm(hidden, "post_attention_layernorm")?,
            gate: mlp(hidden, inner, "gate_proj")?,
            up: mlp(hidden, inner, "up_proj")?,
            down: mlp(inner, hidden, "down_proj")?,
        })
    }

    pub fn forward(&self, x: &Tensor, places: &Places) -> Result<Tensor> {
        let x = (self.attend(&x.apply(&self.attention_norm)?, places)? + x)?;
        let normed = x.apply(&self.feed_forward_norm)?;
        let gated = (normed.apply(&self.gate)?.silu()? * normed.apply(&self.up)?)?;
        gated.apply(&self.down)? + x
    }

    fn attend(&self, x: &Tensor, places: &Places) -> Result<Tensor> {
        let (batch, tokens, _) = x.dims3()?;
        let heads = |linear: &Linear, norm: &Option<RmsNorm>| {
            let heads = x
                .apply(linear)?
                .reshape((batch, tokens, (), self.head_dim))?;
            heads.apply(&norm.as_ref())?.transpose(1, 2)?.contiguous()
        };
        let rotate = |heads: Tensor| rope(&heads, &places.cos, &places.sin);
        let query = rotate(heads(&self.query, &self.query_norm)?)?;
        let key = rotate(heads(&self.key, &self.key_norm)?)?;
        let value = heads(&self.value, &None)?;
        let (keys, values) = places.slots.write(self.index, &key, &value)?;

        // The heads that share a KV head become rows of one product, so the cache is not copied.
        let (_, kv_heads, capacity, _) = keys.dims4()?;
        let grouped = query.reshape((batch, kv_heads, (), self.head_dim))?;
        let scores = (grouped.matmul(&keys.t()?)? / (self.head_dim as f64).sqrt())?;
        let by_head = scores.reshape((batch, (), tokens, capacity))?;
        let shares = softmax_last_dim(&by_head.broadcast_add(places.slots.mask())?)?;
        let mixed = shares.reshape(scores.shape())?.matmul(&values)?;
        let mixed = mixed.reshape(query.shape())?.transpose(1, 2)?;
        mixed.reshape((batch, tokens, ()))?.apply(&self.output)
    }
}
