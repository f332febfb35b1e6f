//! Copies a model's weights to the device, as the bfloat16 that they are stored in.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use cuda_graph::{Buffer, Context};
use safetensors::{Dtype, SafeTensors};

use super::config::Config;

pub const FILE: &str = "model.safetensors";

/// bfloat16 values, in row-major order.
pub type Tensor = Buffer<u16>;

pub struct Weights {
    pub embedding: Tensor,
    pub layers: Vec<Layer>,
    pub norm: Tensor,
    pub output: Tensor,
}

pub struct Layer {
    pub attention_norm: Tensor,
    pub query: Tensor,
    pub key: Tensor,
    pub value: Tensor,
    pub attention_out: Tensor,
    pub mlp_norm: Tensor,
    pub gate: Tensor,
    pub up: Tensor,
    pub down: Tensor,
}

impl Weights {
    pub fn load(ctx: &Context, folder: &Path, config: &Config) -> Result<Self> {
        let path = folder.join(FILE);
        ensure!(
            path.exists() || !folder.join(format!("{FILE}.index.json")).exists(),
            "unsupported model: its weights are in several files, and must be in one {FILE}"
        );
        let load = || {
            let bytes = fs::read(&path)?;
            let tensors = SafeTensors::deserialize(&bytes).with_context(|| {
                let length = bytes.len();
                format!("the file ({length} bytes) is cut off or damaged; download it again")
            })?;
            Reader { ctx, tensors }.weights(config)
        };
        load().with_context(|| format!("cannot load {}", path.display()))
    }
}

struct Reader<'a> {
    ctx: &'a Context,
    tensors: SafeTensors<'a>,
}

impl Reader<'_> {
    fn weights(&self, config: &Config) -> Result<Weights> {
        let table = [config.vocabulary, config.hidden];
        let embedding = self.tensor("model.embed_tokens", &table)?;
        Ok(Weights {
            layers: (0..config.layers)
                .map(|index| self.layer(index, config))
                .collect::<Result<_>>()?,
            norm: self.tensor("model.norm", &[config.hidden])?,
            output: if config.tied {
                embedding.clone()
            } else {
                self.tensor("lm_head", &table)?
            },
            embedding,
        })
    }

    fn layer(&self, index: usize, config: &Config) -> Result<Layer> {
        let tensor = |name: &str, shape: &[usize]| {
            self.tensor(&format!("model.layers.{index}.{name}"), shape)
        };
        let (hidden, intermediate) = (config.hidden, config.intermediate);
        Ok(Layer {
            attention_norm: tensor("input_layernorm", &[hidden])?,
            query: tensor("self_attn.q_proj", &[config.query_width(), hidden])?,
            key: tensor("self_attn.k_proj", &[config.kv_width(), hidden])?,
            value: tensor("self_attn.v_proj", &[config.kv_width(), hidden])?,
            attention_out: tensor("self_attn.o_proj", &[hidden, config.query_width()])?,
            mlp_norm: tensor("post_attention_layernorm", &[hidden])?,
            gate: tensor("mlp.gate_proj", &[intermediate, hidden])?,
            up: tensor("mlp.up_proj", &[intermediate, hidden])?,
            down: tensor("mlp.down_proj", &[hidden, intermediate])?,
        })
    }

    fn tensor(&self, module: &str, shape: &[usize]) -> Result<Tensor> {
        let name = format!("{module}.weight");
        let view = self.tensors.tensor(&name)?;
        ensure!(
            view.dtype() == Dtype::BF16,
            "unsupported model: {name} is {:?}, and only BF16 is supported",
            view.dtype()
        );
        ensure!(
            view.shape() == shape,
            "{name} has shape {:?}, but the config asks for {shape:?}",
            view.shape()
        );
        // Bytes go up, since the file need not be aligned for anything wider.
        Ok(self.ctx.buffer_from(view.data())?.label(name).cast()?)
    }
}
