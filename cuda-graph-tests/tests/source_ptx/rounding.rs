//! A rewrite leaves ptxas making the same floating-point instructions, or is refused.

use cuda_graph_ptx::analysis::{Analysis, Source};
use cuda_graph_ptx::rewrite::edit::{Edit, Fixed, Wait, edit};
use cuda_graph_ptx::rewrite::merge::{Member, in_one_block, side_by_side};
use cuda_graph_ptx::rewrite::wait::Trigger;
use cuda_graph_ptx::rewrite::{Refusal, wait};
use libtest_mimic::Trial;

use crate::tools::Workbench;
use crate::{Result, trial};

const KERNELS: [&str; 5] = ["bias", "half_bias", "half_axpy", "quotient", "scaled"];
const OPCODES: [&str; 6] = ["FFMA", "FMUL", "FADD", "MUFU", "HMUL2", "HADD2"];

pub fn trials() -> Vec<Trial> {
    vec![
        trial("rewrites_keep_the_floating_point_instructions", kept),
        trial("with_any_rounding_ptxas_is_seen_to_fuse_and_fold", control),
    ]
}

fn compile(bench: &Workbench) -> Result<String> {
    let text = bench.nvcc("rounding.cu", &["-ptx", "-arch=sm_90"])?;
    Ok(String::from_utf8(text)?)
}

fn specialize(
    analysis: &Analysis,
    kernel: &str,
    any_rounding: bool,
) -> std::result::Result<String, Refusal> {
    let fixed = Some(Fixed {
        grid: [1; 3],
        block: [96, 1, 1],
        values: vec![(3, 40_u32.to_le_bytes().into())],
        ..Fixed::default()
    });
    let options = Edit {
        fixed,
        any_rounding,
        ..Edit::default()
    };
    Ok(edit(analysis, kernel, &options)?.text)
}

/// The counts of `OPCODES`, for each text and the name of a kernel in it.
fn counts(bench: &Workbench, kernels: &[(String, String)]) -> Result<Vec<[usize; 6]>> {
    let mut cubins = Vec::new();
    for (index, (text, name)) in kernels.iter().enumerate() {
        cubins.push((
            bench.assemble(&format!("{index}-{name}"), text, "sm_90", &["-e", name])?,
            name,
        ));
    }
    let codes = bench.disassemble(
        "sm_90",
        cubins.iter().map(|(cubin, name)| (cubin, name.as_str())),
    )?;
    Ok(codes
        .iter()
        .map(|code| OPCODES.map(|it| code.count(it)))
        .collect())
}

fn kept(bench: &Workbench) -> Result {
    let text = compile(bench)?;
    let analysis = wait::read(&text)?;
    let (mut kernels, mut refused) = (Vec::new(), Vec::new());
    for kernel in KERNELS {
        let (grid, block, changed) = ([1; 3], [96, 1, 1], Vec::new());
        let member = Member {
            analysis: &analysis,
            kernel,
            grid,
            block,
            dynamic_shared: 0,
            changed,
        };
        let steady = vec![Source::Parameter {
            index: 1,
            offset: 0,
        }];
        let late = Edit {
            wait: Wait::Late { steady },
            ..Edit::default()
        };
        let specialized = specialize(&analysis, kernel, false);
        refused.extend(specialized.clone().err().map(|why| (kernel, why)));
        let beside = side_by_side(std::slice::from_ref(&member), true, Trigger::None)?;
        let within = in_one_block(&[vec![vec![member]]], true, Trigger::None)?;
        kernels.extend([
            (text.clone(), kernel.into()),
            (specialized.unwrap_or(text.clone()), kernel.into()),
            (edit(&analysis, kernel, &late)?.text, kernel.into()),
            (within.text, within.name),
            (beside.text, beside.name),
        ]);
    }
    assert_eq!(
        refused,
        ["bias", "half_bias"].map(|it| (it, Refusal::Rounding))
    );
    for (kernel, counts) in KERNELS.iter().zip(counts(bench, &kernels)?.chunks(5)) {
        assert_eq!(counts[1..], [counts[0]; 4], "{kernel}: {OPCODES:?}");
    }
    Ok(())
}

/// Without it, a count that sees nothing would pass the other test.
fn control(bench: &Workbench) -> Result {
    let text = compile(bench)?;
    let analysis = wait::read(&text)?;
    let mut kernels = Vec::new();
    for kernel in ["bias", "scaled"] {
        kernels.extend(
            [text.clone(), specialize(&analysis, kernel, true)?].map(|it| (it, kernel.into())),
        );
    }
    let counts = counts(bench, &kernels)?;
    assert_eq!([&counts[0][..3], &counts[1][..3]], [[0, 1, 1], [1, 0, 0]]);
    assert_eq!([counts[2][3], counts[3][3]], [2, 0]);
    Ok(())
}
