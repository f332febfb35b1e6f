//! Other people's kernels load on the interpreter, and give the GPU's results.

use cuda_graph_sys::{CUresult, cuFuncLoad};
use cuda_graph_tests::raw::Context;
use cuda_graph_tests::{Need, cases, host_driver};
use kernels::styles;

use crate::{pattern, sample, table};

const ENTRY: &str = ".visible .entry ";
pub const CANDLE: Need = Need::When("candle's kernels", || !styles::all_of_candle().is_empty());

pub fn candle() -> Vec<&'static str> {
    styles::all_of_candle().iter().map(|it| it.1).collect()
}

fn name_of(entry: &str) -> &str {
    entry.split_once('(').expect("a kernel has parameters").0
}

pub fn kernels_of(ptx: &str) -> impl Iterator<Item = &str> {
    ptx.split(ENTRY).skip(1).map(name_of)
}

/// Leaves out the other kernels, which a GPU's driver would take a minute to compile.
fn with_only(ptx: &str, is_wanted: impl Fn(&str) -> bool) -> String {
    let mut pieces = ptx.split(ENTRY);
    let mut kept = String::from_iter(pieces.next());
    for piece in pieces {
        if is_wanted(name_of(piece)) {
            kept.extend([ENTRY, piece]);
        } else {
            // Inline assembly has braces at the start of a line too, but nvcc ends a kernel with
            // an empty line.
            kept += piece.split_once("\n\n}\n").expect("a kernel ends").1;
        }
    }
    kept
}

fn assert_all_load(modules: &[&str]) {
    let (ctx, mut refused) = (Context::new(0), Vec::new());
    for ptx in modules {
        let (module, names) = (ctx.load_module(ptx), Vec::from_iter(kernels_of(ptx)));
        assert!(!names.is_empty(), "a module has no kernels");
        for name in names {
            // SAFETY: the module is alive.
            if unsafe { cuFuncLoad(module.function(name)) } != CUresult::CUDA_SUCCESS {
                refused.push(host_driver::last_message());
            }
        }
    }
    assert!(refused.is_empty(), "{}", refused.join("\n"));
}

/// Returns the kernels that had no sample.
fn check<'a>(family: &str, modules: &[&'a str], samples: &str, answers: &str) -> Vec<&'a str> {
    let (ctx, samples) = (Context::new(0), Vec::from_iter(pattern::cases_of(samples)));
    let sampled = Vec::from_iter(samples.iter().map(|it| sample::kernel_of(&it.0)));
    let (mut loaded, mut others) = (Vec::new(), Vec::new());
    for ptx in modules {
        let (names, rest): (Vec<_>, Vec<_>) = kernels_of(ptx).partition(|it| sampled.contains(it));
        assert!(!names.is_empty(), "the module of {rest:?} has no sample");
        let module = ctx.load_module(&with_only(ptx, |name| names.contains(&name)));
        loaded.push((names, module));
        others.extend(rest);
    }
    let outcomes = samples.iter().zip(&sampled).map(|((sample, bound), name)| {
        let found = loaded.iter().find(|(names, _)| names.contains(name));
        let (_, module) = found.unwrap_or_else(|| panic!("no module has {name}"));
        sample::run(&ctx, module, sample, *bound)
    });
    table::compare(family, outcomes, answers);
    others
}

fn every_kernel_of_the_styles_loads() {
    assert_all_load(styles::ALL);
}

fn every_kernel_of_candle_loads() {
    assert_all_load(&candle());
}

fn every_kernel_of_the_styles_matches_the_gpu() {
    let (samples, answers) = (
        include_str!("samples/styles.txt"),
        include_str!("answers/styles.txt"),
    );
    let others = check("styles", styles::ALL, samples, answers);
    assert!(others.is_empty(), "{others:?} have no sample");
}

fn samples_of_each_candle_module_match_the_gpu() {
    let (samples, answers) = (
        include_str!("samples/candle.txt"),
        include_str!("answers/candle.txt"),
    );
    check("candle", &candle(), samples, answers);
}

cases![
    every_kernel_of_the_styles_loads: HostDriver,
    every_kernel_of_candle_loads: HostDriver + CANDLE,
    every_kernel_of_the_styles_matches_the_gpu: Capability(8, 0),
    samples_of_each_candle_module_match_the_gpu: Capability(9, 0) + CANDLE + Timeout(300),
];
