//! From text to tokens and back.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Error, Result};
use tokenizers::Tokenizer;

pub const FILE: &str = "tokenizer.json";

pub struct Vocabulary(Tokenizer);

impl Vocabulary {
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let load = || {
            let bytes = fs::read(&path)?;
            // The tokenizers crate panics on some malformed JSON.
            serde_json::from_slice::<serde_json::Value>(&bytes)?;
            let mut tokenizer = Tokenizer::from_bytes(bytes)?;
            // A file may ask for these, which would change the prompt without a word.
            tokenizer.with_padding(None).with_truncation(None)?;
            Ok(Self(tokenizer))
        };
        load()
            .map_err(Error::from_boxed)
            .with_context(|| format!("cannot load {}", path.display()))
    }

    pub fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        let encoding = self.0.encode(prompt, true).map_err(Error::from_boxed);
        let encoding = encoding.context("cannot tokenize the prompt")?;
        Ok(encoding.get_ids().to_vec())
    }

    /// A function that takes tokens in turn and writes their text. A character that is split over
    /// several tokens is held back until it is whole.
    pub fn printer(&self, out: &mut dyn Write) -> impl FnMut(u32) -> Result<()> {
        let mut stream = self.0.decode_stream(true);
        move |token| {
            if let Some(text) = stream.step(token).map_err(Error::from_boxed)? {
                out.write_all(text.as_bytes())?;
                out.flush()?;
            }
            Ok(())
        }
    }
}
