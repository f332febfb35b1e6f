//! Real checkpoints. Each folder has `config.json`, `tokenizer.json` and `model.safetensors`.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::{bert, llama};
use cuda_graph_candle::Decoder;
use tokenizers::Tokenizer;

use crate::support::{distance, print_reports, wrap};
use crate::{Check::Weights, Checks, Outcome};

pub const CHECKS: Checks = &[
    (
        "minilm",
        Weights("CUDA_GRAPH_MINILM", minilm_gives_stock_embeddings),
    ),
    (
        "smollm2",
        Weights("CUDA_GRAPH_SMOLLM2", smollm2_gives_stock_tokens),
    ),
];

/// Both sentences of a pair have one length, so that the second is a replay on new tokens.
const SENTENCES: [[&str; 2]; 3] = [
    [
        "When the rain had stopped, the children ran down to the river to look for the old boat.",
        "When the game had ended, the players went back to the hotel to wait for the last bus.",
    ],
    [
        "A man is playing a guitar on the street.",
        "A dog is chasing a ball in the park.",
    ],
    ["Good morning.", "Thank you."],
];
const PROMPT: &str = "The three primary colors are";
const TOKENS: usize = 32;

fn open(folder: &Path, device: &Device) -> Outcome<(String, Tokenizer, VarBuilder<'static>)> {
    let mut tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"))?;
    tokenizer.with_padding(None);
    let weights = fs::read(folder.join("model.safetensors"))?;
    let weights = VarBuilder::from_buffered_safetensors(weights, DType::F32, device)?;
    Ok((
        fs::read_to_string(folder.join("config.json"))?,
        tokenizer,
        weights,
    ))
}

fn minilm_gives_stock_embeddings(device: &Device, folder: &Path) -> Outcome {
    let (config, tokenizer, weights) = open(folder, device)?;
    let model = Arc::new(bert::BertModel::load(
        weights,
        &serde_json::from_str(&config)?,
    )?);
    let eager = move |[ids]: [&Tensor; 1]| model.forward(ids, &ids.zeros_like()?, None)?.mean(1);
    let mut step = wrap(device, eager.clone())?;
    for sentence in SENTENCES.into_iter().flatten() {
        let ids = Tensor::new(tokenizer.encode(sentence, true)?.get_ids(), device)?.unsqueeze(0)?;
        let distance = distance(&step.call([&ids])?, &eager([&ids])?)?;
        println!("{} tokens: off by {distance}", ids.dim(1)?);
        assert_eq!(distance, 0.0);
    }
    print_reports(&step);
    assert_eq!((step.stats().captures(), step.stats().hits()), (3, 3));
    Ok(())
}

fn smollm2_gives_stock_tokens(device: &Device, folder: &Path) -> Outcome {
    let (config, tokenizer, weights) = open(folder, device)?;
    let prompt = tokenizer.encode(PROMPT, false)?.get_ids().to_vec();

    let stock_config = serde_json::from_str::<llama::LlamaConfig>(&config)?.into_config(false);
    let stock = llama::Llama::load(weights.clone(), &stock_config)?;
    let empty = llama::Cache::new(true, DType::F32, &stock_config, device)?;
    let mut cache = empty.clone();
    let expected = generate("stock Llama", &prompt, device, |tokens, start| {
        if start == 0 {
            cache = empty.clone();
        }
        stock.forward(tokens, start as usize, &mut cache)
    })?;
    println!("{PROMPT}{}", tokenizer.decode(&expected, false)?);

    let decoder = Decoder::load(&config, weights)?;
    let cache = decoder.kv_cache(1, 128)?;
    let forward = move |[tokens, at]: [&Tensor; 2]| decoder.forward(tokens, at, &cache);
    let positions = |tokens: &Tensor, start: u32| {
        Tensor::arange(start, start + tokens.dim(1)? as u32, device)?.unsqueeze(0)
    };
    let eager = generate("Decoder", &prompt, device, |tokens, start| {
        forward([tokens, &positions(tokens, start)?])
    })?;
    let mut step = wrap(device, forward.clone())?;
    let graphed = generate("Decoder in Graphed", &prompt, device, |tokens, start| {
        let inputs = [tokens, &positions(tokens, start)?];
        // A prompt's length rarely comes again, so it is not worth a graph.
        if start == 0 {
            forward(inputs)
        } else {
            step.call(inputs)
        }
    })?;
    print_reports(&step);
    assert_eq!([&eager, &graphed], [&expected; 2]);
    assert_eq!(step.stats().captures(), 1);
    Ok(())
}

/// Decodes greedily several times, and prints the median rate after the prompt.
fn generate(
    name: &str,
    prompt: &[u32],
    device: &Device,
    mut forward: impl FnMut(&Tensor, u32) -> Result<Tensor>,
) -> Outcome<Vec<u32>> {
    let mut next = |tokens: &[u32], start: usize| {
        let logits = forward(&Tensor::new(tokens, device)?.unsqueeze(0)?, start as u32)?;
        logits.squeeze(0)?.argmax(0)?.to_scalar::<u32>()
    };
    let (mut texts, mut rates) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        let mut tokens = vec![next(prompt, 0)?];
        let start = Instant::now();
        for at in 0..TOKENS - 1 {
            tokens.push(next(&[tokens[at]], prompt.len() + at)?);
        }
        rates.push((TOKENS - 1) as f64 / start.elapsed().as_secs_f64());
        texts.push(tokens);
    }
    rates.sort_by(f64::total_cmp);
    println!("{name}: {:.0} tokens a second", rates[rates.len() / 2]);
    texts.dedup();
    assert_eq!(texts.len(), 1, "{name} gave {texts:?}");
    Ok(texts.remove(0))
}
