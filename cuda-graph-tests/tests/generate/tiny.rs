//! A tiny Llama model with random weights, and running the example on it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::Result;
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use tempfile::TempDir;

// No two are alike, and few fill a warp or a block, so that a mix-up or an overrun shows.
pub const LAYERS: usize = 2;
pub const HIDDEN: usize = 40;
pub const INTERMEDIATE: usize = 264;
pub const HEADS: usize = 6;
pub const KV_HEADS: usize = 2;
pub const HEAD_SIZE: usize = 8;
pub const VOCABULARY: usize = 1101;
pub const POSITIONS: usize = 300;
pub const THETA: f64 = 500.0;
pub const EPSILON: f64 = 0.01;

pub struct Tensor {
    pub shape: Vec<usize>,
    /// bfloat16.
    pub bits: Vec<u16>,
}

pub struct Model {
    pub config: Value,
    pub tokenizer: Value,
    pub tensors: BTreeMap<String, Tensor>,
    pub dtype: Dtype,
}

impl Model {
    pub fn new() -> Self {
        let mut model = Self {
            config: json!({
                "model_type": "llama",
                "num_hidden_layers": LAYERS,
                "hidden_size": HIDDEN,
                "intermediate_size": INTERMEDIATE,
                "num_attention_heads": HEADS,
                "num_key_value_heads": KV_HEADS,
                "head_dim": HEAD_SIZE,
                "vocab_size": VOCABULARY,
                "max_position_embeddings": POSITIONS,
                "rope_theta": THETA,
                "rms_norm_eps": EPSILON,
            }),
            tokenizer: tokenizer(),
            tensors: BTreeMap::new(),
            dtype: Dtype::BF16,
        };
        model.add("model.embed_tokens", &[VOCABULARY, HIDDEN]);
        model.add("model.norm", &[HIDDEN]);
        model.add("lm_head", &[VOCABULARY, HIDDEN]);
        for layer in 0..LAYERS {
            for (name, shape) in [
                ("input_layernorm", &[HIDDEN][..]),
                ("self_attn.q_proj", &[HEADS * HEAD_SIZE, HIDDEN]),
                ("self_attn.k_proj", &[KV_HEADS * HEAD_SIZE, HIDDEN]),
                ("self_attn.v_proj", &[KV_HEADS * HEAD_SIZE, HIDDEN]),
                ("self_attn.o_proj", &[HIDDEN, HEADS * HEAD_SIZE]),
                ("post_attention_layernorm", &[HIDDEN]),
                ("mlp.gate_proj", &[INTERMEDIATE, HIDDEN]),
                ("mlp.up_proj", &[INTERMEDIATE, HIDDEN]),
                ("mlp.down_proj", &[HIDDEN, INTERMEDIATE]),
            ] {
                model.add(&format!("model.layers.{layer}.{name}"), shape);
            }
        }
        model
    }

    fn add(&mut self, module: &str, shape: &[usize]) {
        let mut random = fastrand::Rng::with_seed(self.tensors.len() as u64);
        let weight = |_| {
            let signed = random.i32(..) as f32 / i32::MAX as f32;
            let value = match shape {
                // Large enough that attention is sharp, and so that position matters.
                [_, columns] => 3.0 * signed / (*columns as f32).sqrt(),
                _ => 1.0 + signed / 2.0,
            };
            (value.to_bits() >> 16) as u16
        };
        let tensor = Tensor {
            shape: shape.to_vec(),
            bits: (0..shape.iter().product::<usize>()).map(weight).collect(),
        };
        self.tensors.insert(format!("{module}.weight"), tensor);
    }

    pub fn save(&self) -> Result<TempDir> {
        let folder = TempDir::new()?;
        let mut views = Vec::new();
        for (name, Tensor { shape, bits }) in &self.tensors {
            let view = TensorView::new(self.dtype, shape.clone(), bytemuck::cast_slice(bits))?;
            views.push((name, view));
        }
        for (name, bytes) in [
            ("config.json", serde_json::to_vec(&self.config)?),
            ("tokenizer.json", serde_json::to_vec(&self.tokenizer)?),
            ("model.safetensors", safetensors::serialize(views, None)?),
        ] {
            fs::write(folder.path().join(name), bytes)?;
        }
        Ok(folder)
    }

    pub fn run(&self, arguments: &[&str]) -> Result<Printed> {
        run_in(self.save()?.path(), arguments)
    }
}

/// A byte-level tokenizer in which `!` to `~` are their ASCII codes, and any other token `n` is `<n>`.
fn tokenizer() -> Value {
    let vocabulary: BTreeMap<String, u32> = (0..VOCABULARY as u32)
        .map(|token| (spelling(token), token))
        .collect();
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    json!({
        "version": "1.0",
        "pre_tokenizer": bytes,
        "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    })
}

pub fn spelling(token: u32) -> String {
    match char::from_u32(token).filter(char::is_ascii_graphic) {
        Some(letter) => letter.into(),
        None => format!("<{token}>"),
    }
}

#[derive(Debug)]
pub struct Printed {
    pub out: String,
    pub log: String,
}

pub fn run_in(folder: &Path, arguments: &[&str]) -> Result<Printed> {
    let model = [OsString::from("--model"), folder.into()];
    let arguments = model
        .into_iter()
        .chain(arguments.iter().map(OsString::from));
    let (mut out, mut log) = (Vec::new(), Vec::new());
    crate::example::run(arguments, &mut out, &mut log)?;
    Ok(Printed {
        out: String::from_utf8(out)?,
        log: String::from_utf8(log)?,
    })
}
