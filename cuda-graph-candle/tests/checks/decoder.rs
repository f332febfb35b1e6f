//! The decoder agrees with candle-transformers' own models, on small checkpoints of noise.

use candle_core::{DType, Device, Result, Tensor};
use candle_transformers::models::{llama, qwen3};
use cuda_graph_candle::{Decoder, FixedKvCache};
use serde_json::{Value, json};

use crate::Check::{Cpu, Gpu};
use crate::support::{assert_fails, distance, named_weights, print_reports, values, wrap};
use crate::{Checks, Outcome};

pub const CHECKS: Checks = &[
    ("llama_agrees", Cpu(llama_agrees)),
    ("qwen3_agrees", Cpu(qwen3_agrees)),
    ("padding_is_ignored", Cpu(padding_is_ignored)),
    ("bad_input_is_refused", Cpu(bad_input_is_refused)),
    ("qwen3_agrees_on_a_gpu", Gpu(qwen3_agrees)),
    ("padding_is_ignored_on_a_gpu", Gpu(padding_is_ignored)),
    (
        "one_graph_serves_two_prompts",
        Gpu(one_graph_serves_two_prompts),
    ),
    (
        "one_graph_serves_all_positions",
        Gpu(one_graph_serves_all_positions),
    ),
];

/// The logits are of the order of 1, and the two models sum in different orders.
const TOLERANCE: f32 = 1e-4;
const STEPS: [&[u32]; 5] = [&[3, 14, 15, 9], &[26], &[5], &[35], &[8]];

fn config(model_type: &str, changes: Value) -> String {
    let mut config = json!({
        "model_type": model_type, "vocab_size": 40, "hidden_size": 32, "intermediate_size": 48,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
        "rms_norm_eps": 1e-5, "rope_theta": 100.0, "max_position_embeddings": 64,
        "hidden_act": "silu", "attention_bias": false, "tie_word_embeddings": false,
        "use_sliding_window": false, "max_window_layers": 2,
    });
    for (name, value) in changes.as_object().into_iter().flatten() {
        config[name] = value.clone();
    }
    config.to_string()
}

/// Each step's tokens, positions and first position.
fn steps(device: &Device) -> Result<Vec<(Tensor, Tensor, usize)>> {
    let mut end = 0;
    let step = |tokens: &[u32]| {
        let start = end;
        end += tokens.len() as u32;
        let positions = Tensor::arange(start, end, device)?.unsqueeze(0)?;
        Ok((
            Tensor::new(tokens, device)?.unsqueeze(0)?,
            positions,
            start as usize,
        ))
    };
    STEPS.into_iter().map(step).collect()
}

fn assert_agrees(
    config: &str,
    device: &Device,
    mut stock: impl FnMut(&Tensor, usize) -> Result<Tensor>,
) -> Outcome {
    let decoder = Decoder::load(config, named_weights(device))?;
    let cache = decoder.kv_cache(2, 12)?;
    for (tokens, positions, start) in steps(device)? {
        let logits = decoder.forward(&tokens, &positions, &cache)?;
        let distance = distance(&logits, &stock(&tokens, start)?)?;
        assert!(distance < TOLERANCE, "off by {distance} at {start}");
    }
    Ok(())
}

fn llama_agrees(device: &Device) -> Outcome {
    let scaling = json!({
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32,
    });
    for changes in [
        json!({"tie_word_embeddings": true}),
        json!({"rope_scaling": scaling}),
    ] {
        let config = config("llama", changes);
        let stock = serde_json::from_str::<llama::LlamaConfig>(&config)?.into_config(false);
        let mut cache = llama::Cache::new(true, DType::F32, &stock, device)?;
        let stock = llama::Llama::load(named_weights(device), &stock)?;
        assert_agrees(&config, device, |tokens, at| {
            stock.forward(tokens, at, &mut cache)
        })?;
    }
    Ok(())
}

fn qwen3_agrees(device: &Device) -> Outcome {
    let config = config("qwen3", json!({"head_dim": 16, "attention_bias": true}));
    let stock = serde_json::from_str(&config)?;
    let mut stock = qwen3::ModelForCausalLM::new(&stock, named_weights(device))?;
    assert_agrees(&config, device, |tokens, at| {
        stock.forward(tokens, at)?.squeeze(1)
    })
}

fn padding_is_ignored(device: &Device) -> Outcome {
    let decoder = Decoder::load(&config("llama", json!({})), named_weights(device))?;
    let (tokens, positions) = (
        Tensor::new(&[[7u32, 8]], device)?,
        Tensor::new(&[[0u32, 1]], device)?,
    );
    let alone = decoder.forward(&tokens, &positions, &decoder.kv_cache(1, 4)?)?;

    let tokens = Tensor::new(&[[1u32, 2, 3], [0, 7, 8], [1, 2, 3]], device)?;
    let positions = Tensor::new(&[[0, 1, 2], [u32::MAX, 0, 1], [2, 3, 4]], device)?;
    let batched = decoder.forward(&tokens, &positions, &decoder.kv_cache(3, 4)?)?;
    assert!(distance(&batched.narrow(0, 1, 1)?, &alone)? < TOLERANCE);
    assert!(values(&batched.get(2)?)?.iter().all(|it| it.is_nan()));
    Ok(())
}

fn bad_input_is_refused(device: &Device) -> Outcome {
    let load = |kind, changes| Decoder::load(&config(kind, changes), named_weights(device));
    assert_fails(
        Decoder::load("config.json", named_weights(device)),
        "the text of",
    );
    assert_fails(load("gpt2", json!({})), "model_type");
    assert_fails(load("llama", json!({"num_attention_heads": 0})), "above 0");
    assert_fails(load("llama", json!({"num_key_value_heads": 3})), "multiple");
    assert_fails(
        load("qwen3", json!({"rope_scaling": {"type": "yarn"}})),
        "yarn",
    );

    let decoder = load("llama", json!({}))?;
    assert_fails(decoder.kv_cache(1, 0), "cannot make a KV cache");
    assert_fails(decoder.kv_cache(usize::MAX, 9), "cannot make a KV cache");
    let zeros = |rows, len| Tensor::zeros((rows, len), DType::U32, device);
    let (cache, one) = (decoder.kv_cache(1, 4)?, zeros(1, 1)?);
    assert_fails(
        decoder.forward(&one, &zeros(1, 2)?, &cache),
        "needs a position",
    );
    assert_fails(
        decoder.forward(&zeros(1, 0)?, &zeros(1, 0)?, &cache),
        "(batch, tokens)",
    );
    assert_fails(
        decoder.forward(&zeros(2, 1)?, &zeros(2, 1)?, &cache),
        "a batch of 2",
    );
    let shallow = FixedKvCache::new(1, (1, 2, 4, 8), DType::F32, device)?;
    assert_fails(decoder.forward(&one, &one, &shallow), "layer 1");
    Ok(())
}

fn one_graph_serves_all_positions(device: &Device) -> Outcome {
    let decoder = Decoder::load(&config("qwen3", json!({})), named_weights(device))?;
    let (eager_cache, cache) = (decoder.kv_cache(1, 12)?, decoder.kv_cache(1, 12)?);
    let eager = decoder.clone();
    let mut step = wrap(device, move |[tokens, at]| {
        decoder.forward(tokens, at, &cache)
    })?;
    for (tokens, positions, _) in steps(device)? {
        let expected = eager.forward(&tokens, &positions, &eager_cache)?;
        assert_eq!(
            distance(&step.call([&tokens, &positions])?, &expected)?,
            0.0
        );
    }
    print_reports(&step);
    assert_eq!(step.stats().captures(), 2);
    Ok(())
}

/// The recipe of the docs. What the longer first prompt left in the cache must not show.
fn one_graph_serves_two_prompts(device: &Device) -> Outcome {
    let decoder = Decoder::load(&config("llama", json!({})), named_weights(device))?;
    let cache = decoder.kv_cache(1, 12)?;
    let (its_decoder, its_cache) = (decoder.clone(), cache.clone());
    let mut step = wrap(device, move |[token, at]| {
        its_decoder.forward(token, at, &its_cache)
    })?;
    for prompt in [&[3u32, 14, 15, 9, 26][..], &[5, 35]] {
        let (len, fresh) = (prompt.len() as u32, decoder.kv_cache(1, 12)?);
        let tokens = Tensor::new(prompt, device)?.unsqueeze(0)?;
        let positions = Tensor::arange(0, len, device)?.unsqueeze(0)?;
        let mut logits = decoder.forward(&tokens, &positions, &cache)?;
        decoder.forward(&tokens, &positions, &fresh)?;
        for position in len..len + 3 {
            let (token, at) = (
                logits.argmax_keepdim(1)?,
                Tensor::new(&[[position]], device)?,
            );
            logits = step.call([&token, &at])?;
            assert_eq!(
                distance(&logits, &decoder.forward(&token, &at, &fresh)?)?,
                0.0
            );
        }
    }
    assert_eq!(step.stats().captures(), 1);
    Ok(())
}
