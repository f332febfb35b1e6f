//! Runs [candle](https://github.com/huggingface/candle) models as tuned CUDA graphs, with no change
//! to candle or to the model.
//!
//! ```no_run
//! # use candle_core::{Device, Tensor};
//! # use candle_transformers::models::bert::BertModel;
//! use cuda_graph_candle::Graphed;
//!
//! # fn run(model: BertModel, device: Device, ids: Tensor, types: Tensor, mask: Tensor) -> candle_core::Result<()> {
//! // SAFETY: the step is candle's own ops, and it returns what it makes.
//! let mut bert = unsafe { Graphed::new(&device, move |[ids, types, mask]| model.forward(ids, types, Some(mask))) }?;
//! let embeddings = bert.call([&ids, &types, &mask])?;
//! # Ok(()) }
//! ```
//!
//! candle's own language models grow their KV cache and keep their position on the host, so no
//! graph can replay them. [`Decoder`] runs Llama and Qwen3 checkpoints in a way that one can, and
//! [`FixedKvCache`] does the same for a model of your own.

mod decoder;
mod fixed;
mod graphed;
mod kernels;
mod kv_cache;
mod options;
mod outputs;
mod refusal;
mod report;
mod step;
mod stream;

pub use cuda_graph;
pub use decoder::Decoder;
pub use graphed::Graphed;
pub use kv_cache::{FixedKvCache, KvSlots};
pub use options::GraphedOptions;
pub use outputs::Outputs;
pub use report::Report;
