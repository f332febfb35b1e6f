//! A model's `config.json`, and whether the kernels can run what it describes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

pub const FILE: &str = "config.json";

/// The kernels count threads in 31 bits, and take 32 for each row of a matrix.
const MAX_SIZE: usize = 1 << 24;

pub struct Config {
    pub layers: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub vocabulary: usize,
    pub max_positions: usize,
    pub norm_epsilon: f32,
    pub rope_theta: f32,
    /// Whether the embedding table is also the output matrix.
    pub tied: bool,
    pub end_tokens: Vec<u32>,
}

impl Config {
    pub fn load(folder: &Path) -> Result<Self> {
        ensure!(folder.is_dir(), "there is no model folder at {folder:?}");
        let path = folder.join(FILE);
        let load = || Self::parse(&serde_json::from_slice(&fs::read(&path)?)?);
        load().with_context(|| format!("cannot load {}", path.display()))
    }

    /// The defaults are those of transformers.
    fn parse(json: &Value) -> Result<Self> {
        check_architecture(json)?;
        let hidden = size(json, "hidden_size", None)?;
        let heads = size(json, "num_attention_heads", None)?;
        // transformers 5 moved it into a table.
        let rope = Some(&json["rope_parameters"]).filter(|rope| !rope["rope_theta"].is_null());
        let config = Self {
            layers: size(json, "num_hidden_layers", None)?,
            hidden,
            intermediate: size(json, "intermediate_size", None)?,
            heads,
            kv_heads: size(json, "num_key_value_heads", Some(heads))?,
            head_size: size(json, "head_dim", Some(hidden / heads))?,
            vocabulary: size(json, "vocab_size", None)?,
            max_positions: size(json, "max_position_embeddings", Some(2048))?,
            norm_epsilon: positive(json, "rms_norm_eps", 1e-6)?,
            rope_theta: positive(rope.unwrap_or(json), "rope_theta", 1e4)?,
            tied: json["tie_word_embeddings"] == true,
            end_tokens: end_tokens(&json["eos_token_id"])?,
        };
        config.check_shapes()?;
        Ok(config)
    }

    fn check_shapes(&self) -> Result<()> {
        for (name, size) in [
            ("hidden_size", self.hidden),
            ("intermediate_size", self.intermediate),
            ("head_dim", self.head_size),
        ] {
            ensure!(
                size.is_multiple_of(8),
                "unsupported model: {name} is {size}, and the kernels need a multiple of 8"
            );
        }
        let (heads, kv_heads) = (self.heads, self.kv_heads);
        ensure!(
            heads.is_multiple_of(kv_heads),
            "{heads} attention heads cannot share {kv_heads} key-value heads evenly"
        );
        ensure!(
            self.query_width() <= MAX_SIZE,
            "unsupported model: its heads have more than {MAX_SIZE} elements in all"
        );
        Ok(())
    }

    pub fn query_width(&self) -> usize {
        self.heads * self.head_size
    }

    pub fn kv_width(&self) -> usize {
        self.kv_heads * self.head_size
    }

    /// Checks that the model can continue `prompt` by `tokens` tokens.
    pub fn check_request(&self, prompt: &[u32], tokens: usize) -> Result<()> {
        let (length, limit) = (prompt.len(), self.max_positions);
        ensure!(
            length > 0,
            "the prompt has no text that the tokenizer knows"
        );
        ensure!(
            length < limit,
            "the prompt is too long: it has {length} tokens, and the model's limit is {limit}, \
             including those that it generates"
        );
        ensure!(
            tokens <= limit - length,
            "the prompt is too long for {tokens} more tokens: it has {length}, and the model's \
             limit is {limit}; pass --tokens {} or fewer",
            limit - length
        );
        let known = self.vocabulary;
        if let Some(token) = prompt.iter().find(|&&token| token as usize >= known) {
            bail!("the tokenizer gave token {token}, but the model has only {known} tokens");
        }
        Ok(())
    }
}

/// Refuses settings that would need other kernels. To ignore them would give fluent, wrong text.
fn check_architecture(json: &Value) -> Result<()> {
    ensure!(
        json["model_type"] == "llama",
        "unsupported model: model_type is {}, and only \"llama\" is supported",
        json["model_type"]
    );
    for (pointer, supported) in [
        ("/hidden_act", json!("silu")),
        ("/attention_bias", json!(false)),
        ("/mlp_bias", json!(false)),
        ("/rope_interleaved", json!(false)),
        ("/rope_scaling", Value::Null),
        ("/rope_parameters/rope_type", json!("default")),
        ("/quantization_config", Value::Null),
    ] {
        let (name, found) = (&pointer[1..], json.pointer(pointer).unwrap_or(&supported));
        ensure!(
            *found == supported,
            "unsupported model: {name} is {found}, and only {supported} is supported"
        );
    }
    Ok(())
}

fn size(json: &Value, name: &str, default: Option<usize>) -> Result<usize> {
    let value = &json[name];
    let size = match value {
        Value::Null => default,
        _ => value.as_u64().and_then(|size| size.try_into().ok()),
    };
    size.filter(|size| (1..=MAX_SIZE).contains(size))
        .with_context(|| format!("{name} must be a whole number from 1 to {MAX_SIZE}, not {value}"))
}

fn positive(json: &Value, name: &str, default: f32) -> Result<f32> {
    let value = &json[name];
    let number = match value {
        Value::Null => Some(default),
        _ => value.as_f64().map(|number| number as f32),
    };
    number
        .filter(|number| number.is_normal() && *number > 0.0)
        .with_context(|| format!("{name} must be a number above 0, not {value}"))
}

fn end_tokens(value: &Value) -> Result<Vec<u32>> {
    let list = match value {
        Value::Null => json!([]),
        Value::Array(_) => value.clone(),
        _ => json!([value]),
    };
    serde_json::from_value(list).context("eos_token_id must be a token or a list of tokens")
}
