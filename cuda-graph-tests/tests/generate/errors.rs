//! Bad arguments and bad models.

use std::fmt::Debug;
use std::fs;

use anyhow::Result;
use cuda_graph_tests::cases;
use safetensors::Dtype;
use serde_json::json;

use crate::tiny::{Model, POSITIONS, VOCABULARY, run_in};

const PROMPT: &[&str] = &["--prompt", "hi"];

#[track_caller]
pub fn assert_fails(outcome: Result<impl Debug>, words: &str) {
    let message = format!("{:#}", outcome.expect_err(words));
    assert!(message.contains(words), "{words:?} is not in {message:?}");
}

fn bad_arguments_are_named() -> Result<()> {
    let folder = Model::new().save()?;
    for (arguments, words) in [
        (&[][..], "--prompt is required"),
        (&["--prompt"], "--prompt needs a value"),
        (&["--prompt", ""], "the prompt is empty"),
        (&["--prompt", " "], "no text that the tokenizer knows"),
        (&["--tokens", "0"], "from 1 up, not \"0\""),
        (&["--tokens", "-3"], "from 1 up, not \"-3\""),
        (&["--tokens", "many"], "from 1 up, not \"many\""),
        (&["--variant", "fast"], "optimized or all, not \"fast\""),
        (&["--fast"], "unknown argument \"--fast\""),
    ] {
        assert_fails(run_in(folder.path(), arguments), words);
    }
    Ok(())
}

fn a_prompt_that_is_too_long_is_refused_and_never_truncated() {
    let mut model = Model::new();
    model.tokenizer["truncation"] =
        json!({"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0});
    let run = |length, tokens: usize| {
        let (prompt, tokens) = ("a".repeat(length), tokens.to_string());
        model.run(&["--prompt", &prompt, "--tokens", &tokens])
    };
    assert_fails(run(POSITIONS, 1), "too long: it has 300 tokens");
    assert_fails(run(POSITIONS - 2, 3), "pass --tokens 2 or fewer");
    assert_fails(run(1, usize::MAX), "pass --tokens 299 or fewer");
}

fn missing_and_cut_off_files_are_named() -> Result<()> {
    let model = Model::new();
    for name in ["config.json", "tokenizer.json", "model.safetensors"] {
        let folder = model.save()?;
        let path = folder.path().join(name);
        let whole = fs::read(&path)?;
        for length in [0, 20, whole.len() - 1] {
            fs::write(&path, &whole[..length])?;
            let words = match name {
                "model.safetensors" => format!("{name}: the file ({length} bytes) is cut off"),
                _ => format!("{name}: EOF while parsing"),
            };
            assert_fails(run_in(folder.path(), PROMPT), &words);
        }
        fs::remove_file(&path)?;
        let words = format!("{name}: No such file");
        assert_fails(run_in(folder.path(), PROMPT), &words);
        assert_fails(run_in(&path, PROMPT), "there is no model folder");
    }
    Ok(())
}

fn unsupported_and_impossible_configs_are_refused() -> Result<()> {
    let model = Model::new();
    let folder = model.save()?;
    for (key, value, words) in [
        ("model_type", json!("gpt2"), "model_type is \"gpt2\""),
        ("hidden_act", json!("gelu"), "hidden_act is \"gelu\""),
        ("attention_bias", json!(true), "attention_bias is true"),
        ("rope_scaling", json!({"factor": 8}), "rope_scaling is {"),
        ("rope_parameters", json!({"rope_type": "yarn"}), "\"yarn\""),
        ("hidden_size", json!(36), "multiple of 8"),
        ("hidden_size", json!(48), "config asks for [1101, 48]"),
        ("vocab_size", json!(null), "vocab_size must be"),
        ("num_attention_heads", json!(0), "from 1 to"),
        ("num_key_value_heads", json!(4), "cannot share 4"),
        ("num_hidden_layers", json!(1 << 24), "model.layers.2."),
        ("rms_norm_eps", json!(-1), "above 0, not -1"),
        ("eos_token_id", json!("end"), "eos_token_id must be"),
    ] {
        let mut config = model.config.clone();
        config[key] = value;
        fs::write(folder.path().join("config.json"), config.to_string())?;
        assert_fails(run_in(folder.path(), PROMPT), words);
    }
    Ok(())
}

fn weights_of_another_type_or_in_several_files_are_refused() -> Result<()> {
    let mut model = Model::new();
    model.dtype = Dtype::F16;
    let folder = model.save()?;
    assert_fails(run_in(folder.path(), PROMPT), "is F16, and only BF16");
    let weights = folder.path().join("model.safetensors");
    fs::rename(&weights, weights.with_extension("safetensors.index.json"))?;
    assert_fails(run_in(folder.path(), PROMPT), "in several files");
    Ok(())
}

fn a_token_that_the_model_lacks_is_refused() {
    let mut model = Model::new();
    model.tokenizer["model"]["vocab"]["h"] = json!(VOCABULARY);
    assert_fails(model.run(PROMPT), "the tokenizer gave token 1101");
}

cases![
    bad_arguments_are_named,
    a_prompt_that_is_too_long_is_refused_and_never_truncated,
    missing_and_cut_off_files_are_named,
    unsupported_and_impossible_configs_are_refused,
    weights_of_another_type_or_in_several_files_are_refused,
    a_token_that_the_model_lacks_is_refused,
];
