//! The command line.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::runner::Variant;

pub const USAGE: &str = "\
usage: generate --prompt TEXT [--model DIR] [--tokens N] [--variant NAME] [--ids]

  --prompt TEXT   the text to continue
  --model DIR     a folder with config.json, tokenizer.json and model.safetensors
                  (default: HuggingFaceTB/SmolLM2-135M-Instruct, downloaded once)
  --tokens N      the most tokens to generate (default: 64)
  --variant NAME  eager, captured, optimized (the default), or all, which checks that they agree
  --ids           print token ids in place of text";

pub struct Options {
    pub prompt: String,
    pub model: Option<PathBuf>,
    pub tokens: usize,
    pub variants: Vec<Variant>,
    pub ids: bool,
}

impl Options {
    /// Returns `None` if the user asked for help.
    pub fn parse(mut arguments: impl Iterator<Item = OsString>) -> Result<Option<Self>> {
        let (mut prompt, mut model, mut ids) = (None, None, false);
        let (mut tokens, mut variants) = (64, vec![Variant::Optimized]);
        while let Some(argument) = arguments.next() {
            let flag = argument.to_string_lossy();
            let mut value = || {
                let value = arguments.next();
                value.with_context(|| format!("{flag} needs a value"))
            };
            match &*flag {
                "--prompt" => prompt = Some(value()?),
                "--model" => model = Some(value()?.into()),
                "--tokens" => tokens = parse_count(&value()?.to_string_lossy())?,
                "--variant" => variants = parse_variants(&value()?.to_string_lossy())?,
                "--ids" => ids = true,
                "--help" | "-h" => return Ok(None),
                _ => bail!("unknown argument {flag:?}\n{USAGE}"),
            }
        }
        let prompt = prompt
            .with_context(|| format!("--prompt is required\n{USAGE}"))?
            .into_string()
            .map_err(|_| anyhow!("the prompt is not UTF-8"))?;
        ensure!(!prompt.is_empty(), "the prompt is empty");
        Ok(Some(Self {
            prompt,
            model,
            tokens,
            variants,
            ids,
        }))
    }
}

fn parse_count(text: &str) -> Result<usize> {
    let count = text.parse().map(NonZeroUsize::get);
    count.with_context(|| format!("--tokens takes a whole number from 1 up, not {text:?}"))
}

fn parse_variants(name: &str) -> Result<Vec<Variant>> {
    let mut variants = vec![Variant::Eager, Variant::Captured, Variant::Optimized];
    variants.retain(|variant| name == "all" || name == variant.to_string());
    ensure!(
        !variants.is_empty(),
        "--variant takes eager, captured, optimized or all, not {name:?}"
    );
    Ok(variants)
}
