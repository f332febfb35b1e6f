//! What the example generates and prints.

use std::collections::BTreeSet;

use anyhow::Result;
use cuda_graph_tests::{cases, host_driver};
use serde_json::json;

use crate::reference;
use crate::tiny::{self, LAYERS, Model, POSITIONS, Printed};

fn run_all(model: &Model, prompt: &str, count: usize) -> Result<Printed> {
    let count = count.to_string();
    model.run(&[
        "--variant",
        "all",
        "--ids",
        "--prompt",
        prompt,
        "--tokens",
        &count,
    ])
}

#[track_caller]
fn assert_all_give(model: &Model, prompt: &str, count: usize, tokens: &[u32]) -> Result<()> {
    let expected = format!(
        "prompt: {:?}\neager: {tokens:?}\ncaptured: {tokens:?}\noptimized: {tokens:?}\n",
        prompt.as_bytes()
    );
    assert_eq!(run_all(model, prompt, count)?.out, expected);
    Ok(())
}

fn every_variant_gives_the_reference_tokens() -> Result<()> {
    let model = Model::new();
    for (prompt, count) in [("Hello,graph!", 32), ("x", 32), ("y", 1)] {
        let expected = reference::generate(&model, prompt, count);
        let distinct = BTreeSet::from_iter(&expected).len();
        assert!(distinct > count / 2, "a model that repeats tests little");
        assert_all_give(&model, prompt, count, &expected)?;
    }
    Ok(())
}

fn generation_runs_up_to_the_last_position() -> Result<()> {
    let model = Model::new();
    let prompt: String = ('!'..='~').cycle().take(POSITIONS - 8).collect();
    assert_all_give(&model, &prompt, 8, &reference::generate(&model, &prompt, 8))
}

fn a_tied_model_with_a_rope_table_gives_the_reference_tokens() -> Result<()> {
    let mut model = Model::new();
    model.tensors.remove("lm_head.weight");
    model.config["tie_word_embeddings"] = json!(true);
    let theta = model.config["rope_theta"].take();
    model.config["rope_parameters"] = json!({"rope_type": "default", "rope_theta": theta});
    assert_all_give(&model, "tied", 16, &reference::generate(&model, "tied", 16))
}

fn equal_logits_give_the_lowest_token() -> Result<()> {
    let mut model = Model::new();
    let head = model.tensors.get_mut("lm_head.weight").unwrap();
    head.bits.fill(0x3f80);
    assert_all_give(&model, "tie", 3, &[0; 3])
}

fn an_end_token_stops_generation_and_is_not_printed() -> Result<()> {
    let mut model = Model::new();
    let tokens = reference::generate(&model, "stop", 5);
    model.config["eos_token_id"] = json!([tokens[4]]);
    assert_all_give(&model, "stop", 20, &tokens)?;
    let text: String = tokens[..4].iter().copied().map(tiny::spelling).collect();
    assert_eq!(model.run(&["--prompt", "stop"])?.out, text + "\n");
    Ok(())
}

fn a_character_split_over_tokens_is_printed_only_when_whole() -> Result<()> {
    let mut model = Model::new();
    let tokens = reference::generate(&model, "a", 2);
    let vocabulary = model.tokenizer["model"]["vocab"].as_object_mut().unwrap();
    // The two bytes of "é", as a byte-level tokenizer spells them.
    for (&token, byte) in tokens.iter().zip(["\u{c3}", "\u{a9}"]) {
        vocabulary.remove(&tiny::spelling(token));
        vocabulary.insert(byte.into(), json!(token));
    }
    assert_eq!(model.run(&["--prompt", "a", "--tokens", "1"])?.out, "\n");
    assert_eq!(model.run(&["--prompt", "a", "--tokens", "2"])?.out, "é\n");
    Ok(())
}

fn rates_are_printed_only_on_a_gpu() -> Result<()> {
    let log = run_all(&Model::new(), "rate", 4)?.log;
    let expected = if host_driver::is_present() { 0 } else { 3 };
    assert_eq!(log.matches("tokens/s").count(), expected, "{log}");
    assert!(log.contains("all variants gave the same 4 tokens"), "{log}");
    Ok(())
}

fn the_optimizer_shortens_the_step_and_keeps_no_full_edge() -> Result<()> {
    let log = run_all(&Model::new(), "edges", 1)?.log;
    let depths = format!("depth {} -> {},", 13 * LAYERS + 6, 9 * LAYERS + 5);
    assert!(log.contains(&depths), "{log}");
    assert!(!log.contains("full, because"), "{log}");
    Ok(())
}

cases![
    every_variant_gives_the_reference_tokens,
    generation_runs_up_to_the_last_position: NotUnderSanitizer,
    a_tied_model_with_a_rope_table_gives_the_reference_tokens,
    equal_logits_give_the_lowest_token,
    an_end_token_stops_generation_and_is_not_printed,
    a_character_split_over_tokens_is_printed_only_when_whole,
    rates_are_printed_only_on_a_gpu,
    the_optimizer_shortens_the_step_and_keeps_no_full_edge: Capability(9, 0),
];
