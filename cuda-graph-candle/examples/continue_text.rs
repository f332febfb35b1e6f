//! Continues each prompt with a Llama or Qwen3 checkpoint, all with one graph.
//!
//! The arguments are a folder with `config.json`, `tokenizer.json` and `model.safetensors`, and
//! then the prompts.

use std::path::PathBuf;
use std::{env, fs};

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use cuda_graph_candle::{Decoder, Graphed};
use tokenizers::Tokenizer;

const CAPACITY: u32 = 128;
const NEW_TOKENS: u32 = 32;

fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let mut arguments = env::args().skip(1);
    let folder = PathBuf::from(
        arguments
            .next()
            .ok_or("give a model's folder, and prompts")?,
    );
    let tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"))?;

    let device = Device::new_cuda(0)?;
    let weights = fs::read(folder.join("model.safetensors"))?;
    let weights = VarBuilder::from_buffered_safetensors(weights, DType::F32, &device)?;
    let decoder = Decoder::load(&fs::read_to_string(folder.join("config.json"))?, weights)?;
    let cache = decoder.kv_cache(1, CAPACITY as usize)?;

    let (its_decoder, its_cache) = (decoder.clone(), cache.clone());
    let decode = move |[token, at]: [&Tensor; 2]| its_decoder.forward(token, at, &its_cache);
    // SAFETY: the step is candle's own ops, and it returns what it makes.
    let mut step = unsafe { Graphed::new(&device, decode) }?;

    for prompt in arguments {
        let mut text = tokenizer.encode(prompt, true)?.get_ids().to_vec();
        let len = text.len() as u32;
        if len == 0 || len + NEW_TOKENS > CAPACITY {
            return Err(format!("a prompt needs 1 to {} tokens", CAPACITY - NEW_TOKENS).into());
        }
        let tokens = Tensor::new(&text[..], &device)?.unsqueeze(0)?;
        let positions = Tensor::arange(0, len, &device)?.unsqueeze(0)?;
        let mut logits = decoder.forward(&tokens, &positions, &cache)?;
        for position in len..len + NEW_TOKENS {
            let token = logits.argmax_keepdim(1)?;
            text.push(token.reshape(())?.to_scalar()?);
            logits = step.call([&token, &Tensor::new(&[[position]], &device)?])?;
        }
        println!("{}", tokenizer.decode(&text, true)?);
    }
    Ok(())
}
