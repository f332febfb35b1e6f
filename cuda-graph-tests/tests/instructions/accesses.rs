//! The access analysis never misses a byte that the interpreter sees a kernel touch.

use std::ffi::CString;
use std::ops::Range;

use cuda_graph_ptx::analysis::{Analysis, Source};
use cuda_graph_ptx::rewrite::wait;
use cuda_graph_sys::cuModuleGetGlobal_v2;
use cuda_graph_tests::raw::{self, Context, Module};
use cuda_graph_tests::{cases, host_driver};

use crate::pattern;
use crate::programs::{CANDLE, candle, kernels_of};
use crate::sample::{self, Arguments};

/// The memory that a source leads into in this launch, unless it holds no address.
fn memory_behind(
    source: Source,
    (analysis, module, kernel): (&Analysis, &Module, &str),
    arguments: &Arguments<'_>,
) -> Option<Range<u64>> {
    match source {
        Source::Parameter { index, offset } => {
            let word = arguments.values[index][offset as usize..].first_chunk()?;
            let mut buffers = arguments.ranges.iter().cloned();
            buffers.find(|it| it.start == u64::from_le_bytes(*word))
        }
        Source::Variable(id) => {
            let variables = analysis.variables(kernel)?;
            Some(variable(
                module,
                &variables.iter().find(|it| it.id == id)?.name,
            ))
        }
    }
}

fn variable(module: &Module, name: &str) -> Range<u64> {
    let (name, mut start, mut bytes) = (CString::new(name).unwrap(), 0, 0);
    // SAFETY: the module is loaded.
    raw::check(unsafe {
        cuModuleGetGlobal_v2(&mut start, &mut bytes, module.handle(), name.as_ptr())
    });
    start..start + bytes as u64
}

/// The math library's tables. The analysis leaves out reads of these, which nothing can write.
fn tables(ptx: &str, module: &Module) -> Vec<Range<u64>> {
    let declarations = ptx.lines().filter(|it| it.starts_with(".global"));
    let names = declarations.filter_map(|it| it[it.find("__cudart_")?..].split('[').next());
    names.map(|name| variable(module, name)).collect()
}

/// Gives the kernels that the analysis calls opaque, of which it promises nothing.
fn check(modules: &[&str], samples: &str) -> Vec<String> {
    let (ctx, samples) = (Context::new(0), Vec::from_iter(pattern::cases_of(samples)));
    let (mut checked, mut opaque) = (vec![false; samples.len()], Vec::new());
    for ptx in modules {
        let (names, mut loaded) = (Vec::from_iter(kernels_of(ptx)), None);
        for ((sample, _), is_checked) in samples.iter().zip(&mut checked) {
            let kernel = sample::kernel_of(sample);
            if *is_checked || !names.contains(&kernel) {
                continue;
            }
            *is_checked = true;
            let (analysis, module) =
                &*loaded.get_or_insert_with(|| (wait::read(ptx).unwrap(), ctx.load_module(ptx)));
            let accesses = analysis.accesses(kernel).unwrap();
            if accesses.opaque.is_some() {
                opaque.push(kernel.into());
                continue;
            }
            let mut arguments = None;
            let seen =
                host_driver::trace(|| arguments = Some(sample::launch(&ctx, module, sample)));
            assert!(seen.iter().any(|it| it.1), "{sample:?} wrote nothing");

            let (place, arguments) = ((analysis, module, kernel), arguments.unwrap());
            let tables = tables(ptx, module);
            for (bytes, is_write) in seen {
                let allowed = (accesses.sources.iter())
                    .filter(|it| it.atomics || if is_write { it.writes } else { it.reads })
                    .filter_map(|it| memory_behind(it.source, place, &arguments));
                let allowed =
                    Vec::from_iter(allowed.chain(tables.iter().filter(|_| !is_write).cloned()));
                // The trace joins the ranges of buffers that lie end to end.
                let missed = (bytes.clone()).find(|at| !allowed.iter().any(|it| it.contains(at)));
                let verb = if is_write { "wrote" } else { "read" };
                assert_eq!(
                    missed, None,
                    "{sample:?} {verb} {bytes:?}, of {:?}: {accesses:?}",
                    arguments.ranges
                );
            }
        }
    }
    let unchecked = samples.iter().zip(checked).find(|it| !it.1);
    assert_eq!(unchecked.map(|it| &it.0.0), None, "no module has it");
    opaque
}

fn no_access_of_the_styles_is_missed() {
    let opaque = check(kernels::styles::ALL, include_str!("samples/styles.txt"));
    assert_eq!(opaque, [""; 0]);
}

fn no_access_of_our_other_kernels_is_missed() {
    let opaque = check(kernels::ALL, include_str!("samples/own.txt"));
    assert_eq!(opaque, ["recurse"]);
}

fn no_access_of_candles_kernels_is_missed() {
    let opaque = check(&candle(), include_str!("samples/candle.txt"));
    assert_eq!(opaque, [""; 0]);
}

cases![
    no_access_of_the_styles_is_missed: HostDriver,
    no_access_of_our_other_kernels_is_missed: HostDriver,
    no_access_of_candles_kernels_is_missed: HostDriver + CANDLE + Timeout(300),
];
