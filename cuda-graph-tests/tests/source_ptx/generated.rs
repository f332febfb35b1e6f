//! The analysis and the rewrites, on the project's kernels and on candle's.

use cuda_graph_ptx::analysis::{Analysis, Entry, Source};
use cuda_graph_ptx::rewrite::edit::{Edit, Fixed, Wait, edit};
use cuda_graph_ptx::rewrite::merge::{Form, Member, check, in_one_block, side_by_side};
use cuda_graph_ptx::rewrite::wait::{self, Trigger};
use kernels::styles;
use libtest_mimic::Trial;

use crate::editing::TARGETS;
use crate::tools::{Workbench, candle};
use crate::{Result, trial};

pub fn trials() -> Vec<Trial> {
    vec![
        trial(
            "only_our_kernels_that_poll_or_hide_their_accesses_are_opaque",
            opaque_kernels,
        ),
        trial("candles_kernels_write_only_their_outputs", candles_accesses),
        trial("our_rewritten_kernels_assemble", |bench| {
            let ours = [
                styles::AWKWARD,
                styles::STRUCTS,
                styles::CONSTANTS,
                styles::HALVES,
                kernels::CONDITIONAL,
            ];
            ours.iter()
                .try_for_each(|text| assemble(bench, text, |_| true))
        }),
        trial("rewritten_kernels_assemble_with_their_lines", |bench| {
            let text = bench.nvcc("late.cu", &["-ptx", "-lineinfo"])?;
            assemble(bench, &String::from_utf8(text)?, |_| true)
        }),
        trial("candles_rewritten_kernels_assemble", |bench| {
            assemble(bench, candle("affine")?, |name| name == "affine_f32")?;
            assemble(bench, candle("unary")?, |name| name == "usin_f32")?;
            assemble(bench, candle("reduce")?, |name| name == "fast_sum_f32")
        }),
        trial("only_steady_loads_come_before_a_late_wait", late_waits),
    ]
}

fn parameter(index: usize) -> Source {
    Source::Parameter { index, offset: 0 }
}

fn opaque_kernels(_: &Workbench) -> Result {
    let mut found = Vec::new();
    for text in kernels::ALL.iter().chain(styles::ALL) {
        let analysis = wait::read(text)?;
        for entry in analysis.entries() {
            let accesses = analysis.accesses(&entry.name).ok_or("no kernel")?;
            if accesses.opaque.is_some() || accesses.polls {
                found.push(entry.name.to_string());
            }
        }
    }
    found.sort();
    found.dedup();
    let hide_accesses = [
        "call_through_pointers",
        "follow_pointer",
        "point_at_parameters",
        "read_next_block",
        "read_variables",
        "recurse",
        "scale_tiles",
    ];
    let poll = [
        "cooperative_reverse",
        "count_slowly",
        "count_under_lock",
        "send_behind_flag",
        "send_with_no_fence",
        "spin_on_timer",
        "take_turns_backwards",
    ];
    let mut expected = [&hide_accesses[..], &poll].concat();
    expected.sort_unstable();
    assert_eq!(found, expected);
    Ok(())
}

fn candles_accesses(_: &Workbench) -> Result {
    for (module, kernel, read, written) in [
        ("affine", "affine_f32", &[2, 3, 4][..], 4),
        ("unary", "usin_f32", &[2, 3, 4], 4),
        ("reduce", "fast_sum_f32", &[3, 4], 5),
        ("reduce", "rmsnorm_f32", &[0, 2], 1),
    ] {
        let accesses = wait::read(candle(module)?)?
            .accesses(kernel)
            .ok_or("no kernel")?;
        let sources = || accesses.sources.iter();
        let reads = Vec::from_iter(sources().filter(|it| it.reads).map(|it| it.source));
        let writes = Vec::from_iter(sources().filter(|it| it.writes).map(|it| it.source));
        let read = read.iter().copied().map(parameter).collect();
        assert_eq!(
            (reads, writes, accesses.opaque),
            (read, vec![parameter(written)], None),
            "{kernel}"
        );
    }
    Ok(())
}

/// Each argument that is no address is 3, and the first input is steady.
fn every_edit(analysis: &Analysis, entry: &Entry) -> Edit {
    let sources = analysis.accesses(&entry.name).unwrap().sources;
    let steady = sources.iter().find(|it| !it.writes).map(|it| it.source);
    let mut values = Vec::new();
    for (index, place) in entry.parameters.iter().enumerate() {
        if !sources.iter().any(|it| it.source == parameter(index)) {
            values.push((
                index,
                (0..place.size)
                    .map(|byte| 3 * u8::from(byte == 0))
                    .collect(),
            ));
        }
    }
    Edit {
        wait: Wait::Late {
            steady: Vec::from_iter(steady),
        },
        trigger: Trigger::AfterWait,
        fixed: Some(Fixed {
            grid: [3, 1, 1],
            block: [64, 1, 1],
            values,
            ..Fixed::default()
        }),
        any_rounding: true,
    }
}

fn assemble(bench: &Workbench, text: &str, is_chosen: fn(&str) -> bool) -> Result {
    let analysis = wait::read(text)?;
    let mut entries = analysis.entries();
    entries.retain(|entry| is_chosen(&entry.name));
    let mut members = Vec::new();
    for entry in &entries {
        let edited = edit(&analysis, &entry.name, &every_edit(&analysis, entry))?;
        bench.assemble(&entry.name, &edited.text, "sm_90", &[])?;
        members.push(Member {
            analysis: &analysis,
            kernel: &entry.name,
            grid: [20, 2, 1],
            block: [64, 1, 1],
            dynamic_shared: 256,
            changed: vec![parameter(1)],
        });
    }
    let merged = side_by_side(&members, true, Trigger::BeforeWait)?;
    bench.assemble(&merged.name, &merged.text, "sm_90", &[])?;
    members.retain(|member| check(member, Form::InOneBlock).is_ok());
    if !members.is_empty() {
        let merged = in_one_block(&[vec![members]], false, Trigger::None)?;
        bench.assemble(&merged.name, &merged.text, "sm_90", &[])?;
    }
    Ok(())
}

/// The weights are the only halves that the kernel loads, and its other loads have `.nc` too.
fn late_waits(bench: &Workbench) -> Result {
    let analysis = wait::read(&String::from_utf8(bench.nvcc("late.cu", &["-ptx"])?)?)?;
    let options = Edit {
        wait: Wait::Late {
            steady: vec![parameter(1)],
        },
        ..Edit::default()
    };
    for target in TARGETS {
        let mut cubins = Vec::new();
        for kernel in ["straight", "looped", "branched"] {
            let text = edit(&analysis, kernel, &options)?.text;
            cubins.push((bench.assemble(kernel, &text, target, &[])?, kernel));
        }
        let codes = bench.disassemble(target, cubins.iter().map(|(cubin, name)| (cubin, *name)))?;
        for (code, (_, kernel)) in codes.iter().zip(&cubins) {
            let early = code.hazards_before_wait().unwrap_or_default();
            let is_steady = |text: &&str| text.contains("LDG.E.U16");
            assert!(
                !early.is_empty() && early.iter().all(is_steady),
                "{kernel} on {target}: {early:?}"
            );
        }
    }
    Ok(())
}
