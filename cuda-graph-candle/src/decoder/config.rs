//! A checkpoint's `config.json`.

use std::f32::consts::TAU;

use candle_core::{Error, Result, bail};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Config {
    model_type: String,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    pub rms_norm_eps: f64,
    hidden_act: Option<String>,
    rope_theta: Option<f32>,
    rope_scaling: Option<Rope>,
    /// Where version 5 of `transformers` puts the two above.
    rope_parameters: Option<Rope>,
    #[serde(default)]
    pub attention_bias: bool,
    #[serde(default)]
    pub mlp_bias: bool,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    #[serde(default)]
    use_sliding_window: bool,
    #[serde(default)]
    rope_interleaved: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Rope {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    older_type: Option<String>,
    rope_theta: Option<f32>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

impl Config {
    pub fn parse(json: &str) -> Result<Self> {
        let config: Self = serde_json::from_str(json)
            .map_err(|error| Error::msg(format!("cannot read the text of config.json: {error}")))?;
        match config.obstacle() {
            Some(obstacle) => bail!("the decoder cannot run this checkpoint: {obstacle}"),
            None => Ok(config),
        }
    }

    fn obstacle(&self) -> Option<String> {
        let (kind, heads, kv_heads) = (&self.model_type, self.num_attention_heads, self.kv_heads());
        let activation = self.hidden_act.as_deref().unwrap_or("silu");
        let sizes = [
            self.vocab_size,
            self.hidden_size,
            self.intermediate_size,
            self.num_hidden_layers,
            heads,
            kv_heads,
            self.head_dim(),
        ];
        Some(if kind != "llama" && kind != "qwen3" {
            format!("its model_type is {kind:?}, and must be \"llama\" or \"qwen3\"")
        } else if activation != "silu" {
            format!("its hidden_act is {activation:?}, and must be \"silu\"")
        } else if self.use_sliding_window || self.rope_interleaved {
            "use_sliding_window and rope_interleaved must be false".into()
        } else if !sizes.iter().all(|size| (1..1 << 24).contains(size)) {
            "each of its sizes must be above 0 and below 2^24".into()
        } else if heads % kv_heads != 0 {
            format!("its {heads} heads must be a multiple of its {kv_heads} KV heads")
        } else if !self.head_dim().is_multiple_of(2) {
            format!("its head_dim is {}, and must be even", self.head_dim())
        } else {
            return None;
        })
    }

    pub fn kv_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn head_dim(&self) -> usize {
        let share = self.hidden_size.checked_div(self.num_attention_heads);
        self.head_dim.or(share).unwrap_or(0)
    }

    pub fn normalizes_heads(&self) -> bool {
        self.model_type == "qwen3"
    }

    /// The angle by which each pair of a head turns from one position to the next.
    pub fn frequencies(&self) -> Result<Vec<f32>> {
        let rope = self.rope_parameters.clone().or(self.rope_scaling.clone());
        let rope = rope.unwrap_or_default();
        let theta = rope.rope_theta.or(self.rope_theta).unwrap_or(1e4);
        let pairs = self.head_dim() / 2;
        let plain = (0..pairs).map(|pair| theta.powf(pair as f32 / pairs as f32).recip());
        match rope.rope_type.as_deref().or(rope.older_type.as_deref()) {
            None | Some("default") => Ok(plain.collect()),
            Some("llama3") => plain.map(|it| rope.stretch(it)).collect(),
            Some(other) => bail!(
                "the decoder cannot run this checkpoint: its rope_type is {other:?}, and must be \
                 \"default\" or \"llama3\""
            ),
        }
    }
}

impl Rope {
    /// Llama 3 slows the pairs that turn few times in its original context, and blends in between.
    fn stretch(&self, frequency: f32) -> Result<f32> {
        let (Some(factor), Some(low), Some(high), Some(context)) = (
            self.factor,
            self.low_freq_factor,
            self.high_freq_factor,
            self.original_max_position_embeddings,
        ) else {
            bail!(
                "a rope_type of \"llama3\" needs factor, low_freq_factor, high_freq_factor and \
                 original_max_position_embeddings"
            );
        };
        let turns = context * frequency / TAU;
        let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
        Ok(frequency * (kept + (1.0 - kept) / factor))
    }
}
