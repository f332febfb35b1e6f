//! Greedy text generation with a Llama model: one step function, run eagerly, as a captured graph
//! or as an optimized one. `docs/generate.md` describes it.

mod config;
mod decoder;
pub mod hub;
mod ops;
mod options;
mod runner;
mod text;
mod weights;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use cuda_graph::Context;

use self::config::Config;
use self::decoder::Decoder;
use self::options::{Options, USAGE};
use self::runner::{Runner, Variant};
use self::text::Vocabulary;
use self::weights::Weights;

fn main() -> ExitCode {
    let Err(error) = run(
        std::env::args_os().skip(1),
        &mut io::stdout(),
        &mut io::stderr(),
    ) else {
        return ExitCode::SUCCESS;
    };
    let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if cause == Some(io::ErrorKind::BrokenPipe) {
        // Whoever was reading has had enough.
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

/// The whole program. What it generates goes to `out`, and what it has to say about that to `log`.
pub fn run(
    arguments: impl Iterator<Item = OsString>,
    out: &mut dyn Write,
    log: &mut dyn Write,
) -> Result<()> {
    let Some(options) = Options::parse(arguments)? else {
        return Ok(writeln!(out, "{USAGE}")?);
    };
    let ctx = Context::new(0)?;
    let folder = match &options.model {
        Some(folder) => folder.clone(),
        None => hub::default_model(log)?,
    };
    let config = Config::load(&folder)?;
    let vocabulary = Vocabulary::load(&folder)?;
    let prompt = vocabulary.encode(&options.prompt)?;
    config.check_request(&prompt, options.tokens)?;
    let weights = Weights::load(&ctx, &folder, &config)?;
    let decoder = Decoder::new(&ctx, config, weights, &prompt, options.tokens)?;
    if options.ids {
        writeln!(out, "prompt: {prompt:?}")?;
    }

    let mut results = Vec::new();
    for &variant in &options.variants {
        let mut runner = Runner::new(&ctx, &decoder, variant)?;
        // The host driver is slow and gives no timings.
        let timed = !cuda_graph_tests::host_driver::is_present();
        if timed {
            runner.warm_up()?;
        }
        let generated = if options.ids || !results.is_empty() {
            runner.generate(|_| Ok(()))?
        } else {
            let generated = runner.generate(vocabulary.printer(out))?;
            writeln!(out)?;
            generated
        };
        if options.ids {
            writeln!(out, "{variant}: {:?}", generated.tokens)?;
        }
        if let Some(report) = runner.report().filter(|_| options.variants.len() > 1) {
            writeln!(log, "optimizer: {report}")?;
        }
        if let Some(rate) = generated.tokens_a_second.filter(|_| timed) {
            writeln!(log, "{variant}: {rate:.1} tokens/s on {}", ctx.name())?;
        }
        results.push((variant, generated.tokens));
    }
    check_agreement(&results, log)
}

fn check_agreement(results: &[(Variant, Vec<u32>)], log: &mut dyn Write) -> Result<()> {
    let [(first, expected), others @ ..] = results else {
        return Ok(());
    };
    for (variant, tokens) in others {
        ensure!(
            tokens == expected,
            "the variants disagree: {first} gave {expected:?}, and {variant} gave {tokens:?}"
        );
    }
    if !others.is_empty() {
        writeln!(log, "all variants gave the same {} tokens", expected.len())?;
    }
    Ok(())
}
