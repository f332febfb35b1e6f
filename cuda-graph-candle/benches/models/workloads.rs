//! Models of candle-transformers at batch 1, with random weights.

use std::sync::Arc;

use candle_core::{DType, Device, Module, Result, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use candle_transformers::models::{bert, qwen3, resnet};
use serde_json::json;

pub struct Workload {
    pub name: &'static str,
    /// The least that `graph` ÷ `tuned` should be.
    pub target: f64,
    pub build: fn(&Device) -> Result<Model>,
}

pub type Forward = Arc<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

pub struct Model {
    pub forward: Forward,
    /// The first is captured, and the second shows that a replay takes new values.
    pub inputs: [Tensor; 2],
}

pub const WORKLOADS: [Workload; 3] = [
    Workload {
        name: "candle-resnet18",
        target: 1.6,
        build: resnet18,
    },
    Workload {
        name: "candle-minilm",
        target: 1.35,
        build: minilm,
    },
    Workload {
        name: "candle-qwen3",
        target: 1.25,
        build: qwen3,
    },
];

fn resnet18(device: &Device) -> Result<Model> {
    let model = resnet::resnet18(1000, random_weights(DType::F32, device))?;
    let image = || Tensor::randn(0f32, 1.0, (1, 3, 224, 224), device);
    Ok(Model {
        forward: Arc::new(move |image| model.forward(image)),
        inputs: [image()?, image()?],
    })
}

/// all-MiniLM-L6-v2 on 32 tokens.
fn minilm(device: &Device) -> Result<Model> {
    let config = bert::Config {
        num_hidden_layers: 6,
        num_attention_heads: 12,
        hidden_size: 384,
        intermediate_size: 1536,
        ..Default::default()
    };
    let model = bert::BertModel::load(random_weights(DType::F32, device), &config)?;
    let types = Tensor::zeros((1, 32), DType::U32, device)?;
    Ok(Model {
        forward: Arc::new(move |ids| model.forward(ids, &types, None)),
        inputs: [tokens(100, 32, device)?, tokens(2000, 32, device)?],
    })
}

/// Qwen3-0.6B on its 64th token. Each run is on a clone, whose KV cache may grow and be dropped.
fn qwen3(device: &Device) -> Result<Model> {
    const CONTEXT: u32 = 63;
    let config = serde_json::from_value(json!({
        "num_hidden_layers": 28, "hidden_size": 1024, "intermediate_size": 3072,
        "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128,
        "vocab_size": 151936, "tie_word_embeddings": true, "attention_bias": false,
        "hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e6,
        "max_position_embeddings": 4096, "use_sliding_window": false, "max_window_layers": 28,
    }));
    let config = config.map_err(candle_core::Error::wrap)?;
    let mut model = qwen3::ModelForCausalLM::new(&config, random_weights(DType::BF16, device))?;
    model.forward(&tokens(100, CONTEXT, device)?, 0)?;
    Ok(Model {
        forward: Arc::new(move |token| model.clone().forward(token, CONTEXT as usize)),
        inputs: [tokens(7, 1, device)?, tokens(2000, 1, device)?],
    })
}

fn tokens(first: u32, count: u32, device: &Device) -> Result<Tensor> {
    Tensor::arange(first, first + count, device)?.unsqueeze(0)
}

fn random_weights(dtype: DType, device: &Device) -> VarBuilder<'static> {
    VarBuilder::from_backend(Box::new(Uniform), dtype, device.clone())
}

/// Weights that keep activations near 1, so that equal outputs mean something.
struct Uniform;

impl SimpleBackend for Uniform {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        _: Init,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let is_scale = name.ends_with("weight") || name.ends_with("running_var");
        let (middle, reach) = match shape.dims() {
            [_] | [] => (f32::from(is_scale), 0.1),
            [_, fan_in @ ..] => (0.0, (3.0 / fan_in.iter().product::<usize>() as f32).sqrt()),
        };
        Tensor::rand(middle - reach, middle + reach, shape, device)?.to_dtype(dtype)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        candle_core::bail!("{name} has no shape")
    }

    fn contains_tensor(&self, name: &str) -> bool {
        name.contains('.')
    }
}
