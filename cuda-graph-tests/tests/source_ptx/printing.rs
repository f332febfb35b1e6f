//! A module that is parsed and printed assembles to the same machine code.

use libtest_mimic::Trial;

use crate::editing::{TARGETS, kernel_names};
use crate::tools::{Workbench, candle};
use crate::{Result, builds, trial};

pub fn trials() -> Vec<Trial> {
    let name = |what: &str| format!("{what}_assembles_the_same_once_printed");
    let mut trials = vec![
        trial(&name("our_ptx"), |bench| {
            let mut ours = kernels::ALL.iter().chain(kernels::styles::ALL);
            ours.try_for_each(|text| check(bench, text))
        }),
        trial("a_changed_instruction_is_seen_in_the_machine_code", changed),
    ];
    for build in builds::ALL {
        let name = name(&format!("{}_output", build.name));
        trials.push(trial(&name, move |bench| check(bench, &build.ptx(bench)?)));
    }
    for module in ["affine", "reduce", "unary"] {
        let name = name(&format!("candles_{module}"));
        trials.push(trial(&name, move |bench| check(bench, candle(module)?)));
    }
    trials
}

fn check(bench: &Workbench, text: &str) -> Result {
    let module = cuda_graph_ptx::parse(text)?;
    cuda_graph_ptx::verify(&module)?;
    let original = bench.assemble("original", text, TARGETS[0], &[])?;
    let printed = bench.assemble("printed", &module.to_string(), TARGETS[0], &[])?;
    for kernel in kernel_names(text) {
        assert!(
            printed.code(kernel).is_some_and(|it| !it.is_empty()),
            "{kernel}"
        );
    }
    assert_eq!(original.differences(&printed), [""; 0]);
    Ok(())
}

/// The control.
fn changed(bench: &Workbench) -> Result {
    let text = kernels::styles::ORBITS;
    let original = bench.assemble("original", text, TARGETS[0], &[])?;
    let changed = bench.assemble(
        "changed",
        &text.replace("sub.f32", "add.f32"),
        TARGETS[0],
        &[],
    )?;
    assert!(original.differences(&changed).contains(&".text.orbit"));
    Ok(())
}
