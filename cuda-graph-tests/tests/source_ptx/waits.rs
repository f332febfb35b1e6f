//! The fixtures and our own kernels get the right verdicts, and use no memory before the wait.

use std::collections::BTreeSet;

use cuda_graph_ptx::rewrite::wait::{self, Refusal, Trigger, add_waits};
use libtest_mimic::Trial;

use crate::builds::{self, Build};
use crate::editing::{TARGETS, kernel_names, trigger};
use crate::tools::Workbench;
use crate::{Result, trial};

/// What a fixture's kernel should get, by the first word of its name.
const VERDICTS: [(&str, Option<Refusal>); 4] = [
    ("edited_", None),
    ("globals_", Some(Refusal::UserGlobals)),
    ("hoisted_", Some(Refusal::HoistedLoads)),
    ("unknown_", Some(Refusal::UnknownCall)),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        trial("benchmark_kernels_all_take_the_wait", benchmark_kernels),
        trial("a_branch_round_the_wait_is_seen", branch_round),
    ];
    for (turn, build) in builds::ALL.into_iter().enumerate() {
        let name = format!("{}_output_uses_no_memory_above_the_wait", build.name);
        trials.push(trial(&name, move |bench| fixture(bench, build, turn)));
    }
    for build in [builds::NVCC_LINEINFO, builds::NVCC_DEBUG] {
        let name = format!("an_edited_copy_of_{}_output_keeps_its_lines", build.name);
        trials.push(trial(&name, move |bench| keeps_lines(bench, build)));
    }
    trials
}

fn fixture(bench: &Workbench, build: Build, turn: usize) -> Result {
    let text = build.ptx(bench)?;
    let analysis = wait::read(&text)?;
    let mut accepted = Vec::new();
    for kernel in kernel_names(&text) {
        let expected = VERDICTS.iter().find(|(word, _)| kernel.contains(word));
        let &(_, expected) = expected.ok_or(format!("{kernel} names no verdict"))?;
        assert_eq!(wait::verdict(&analysis, kernel).err(), expected, "{kernel}");
        accepted.extend(expected.is_none().then_some(kernel));
    }
    assert!(accepted.len() >= 6, "only {accepted:?}");

    let crlf = wait::read(&text.replace('\n', "\r\n"))?;
    let edit = |analysis| add_waits(analysis, accepted.iter().copied(), Trigger::BeforeWait);
    assert_eq!(edit(&crlf)?, edit(&analysis)?);
    check_machine_code(bench, &text, &accepted, turn)
}

fn check_machine_code(bench: &Workbench, text: &str, kernels: &[&str], turn: usize) -> Result {
    let analysis = wait::read(text)?;
    for target in TARGETS {
        let trigger = trigger(target, turn);
        let edited = add_waits(&analysis, kernels.iter().copied(), trigger)?;
        assert_eq!(kernel_names(&edited), kernels);
        let cubin = bench.assemble("edited", &edited, target, &[])?;
        let codes = bench.disassemble(target, kernels.iter().map(|&name| (&cubin, name)))?;
        for (kernel, code) in kernels.iter().zip(codes) {
            let hazards = code.hazards_before_wait();
            assert_eq!(hazards, Some(vec![]), "{kernel}, {target}, {trigger:?}");
        }
    }
    Ok(())
}

fn benchmark_kernels(bench: &Workbench) -> Result {
    for text in [kernels::BENCH, kernels::SOLVER] {
        let kernels = kernel_names(text);
        assert!(!kernels.is_empty());
        check_machine_code(bench, text, &kernels, 0)?;
    }
    Ok(())
}

/// A control, in which every use of memory is below the wait, but need not come after it.
fn branch_round(bench: &Workbench) -> Result {
    let text = ".version 7.8 .target sm_90 .address_size 64
        .entry k(.param .u64 p) {
            .reg .b64 %a; .reg .b32 %r; .reg .pred %p;
            ld.param.u64 %a, [p]; setp.eq.u64 %p, %a, 256; @%p bra past;
            top: griddepcontrol.wait; mov.u32 %r, %smid; setp.eq.u32 %p, %r, -1; @%p bra top;
            past: st.global.u32 [%a], 1; ret;
        }";
    let cubin = bench.assemble("round", text, TARGETS[0], &[])?;
    let codes = bench.disassemble(TARGETS[0], [(&cubin, "k")])?;
    let hazards = codes[0].hazards_before_wait().unwrap_or_default();
    assert!(hazards.iter().any(|it| it.contains("STG")), "{hazards:?}");
    Ok(())
}

fn keeps_lines(bench: &Workbench, build: Build) -> Result {
    let (text, kernel) = (build.ptx(bench)?, "edited_calls");
    let edited = add_waits(&wait::read(&text)?, [kernel], Trigger::AfterWait)?;
    let lines = |name, text| -> Result<BTreeSet<String>> {
        let listing = bench.list_with_lines(name, text, TARGETS[0])?;
        let own = listing
            .split(".section")
            .find(|it| it.trim_start().starts_with(&format!(".text.{kernel},")));
        let marks = own
            .unwrap_or_default()
            .lines()
            .filter_map(|it| it.trim().strip_prefix("//## File"));
        Ok(marks.map(str::to_owned).collect())
    };
    let before = lines("unedited", &text)?;
    assert!(
        before.iter().any(|it| it.contains("portable.cu\", line")),
        "{before:?}"
    );
    assert_eq!(lines("edited", &edited)?, before);
    Ok(())
}
