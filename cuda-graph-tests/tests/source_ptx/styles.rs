//! Other people's kernels, each edited alone, wait before they use memory and load as they did.

use cuda_graph_ptx::rewrite::wait::{self, Refusal, Trigger, add_waits};
use kernels::styles;
use libtest_mimic::Trial;

use crate::editing::{TARGETS, kernel_names, trigger};
use crate::tools::{Workbench, candle};
use crate::{Result, trial};

const CANDLE: [(&str, &[&str]); 3] = [
    ("affine", &["affine_f32"]),
    ("unary", &["utanh_f32"]),
    ("reduce", &["rmsnorm_f32", "softmax_f32"]),
];

/// A module's text, and the kernels to check in it.
type Choice = (&'static str, Vec<&'static str>);

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![trial(
        "of_the_styles_only_those_with_variables_are_refused",
        refusals,
    )];
    for target in TARGETS {
        trials.extend([
            trial(
                &format!("styles_wait_and_keep_their_batches_on_{target}"),
                move |bench| check(bench, target, accepted_styles()?),
            ),
            trial(
                &format!("candles_kernels_wait_and_keep_their_batches_on_{target}"),
                move |bench| check(bench, target, candles_kernels()?),
            ),
            trial(
                &format!("without_nc_a_batch_is_seen_to_break_on_{target}"),
                move |bench| without_nc(bench, target),
            ),
            trial(
                &format!("without_the_loop_loads_are_seen_above_the_wait_on_{target}"),
                move |bench| without_the_loop(bench, target),
            ),
        ]);
    }
    trials
}

fn refusals(_: &Workbench) -> Result {
    let mut refused = Vec::new();
    for text in styles::ALL {
        let analysis = wait::read(text)?;
        for kernel in kernel_names(text) {
            refused.extend(
                wait::verdict(&analysis, kernel)
                    .err()
                    .map(|why| (kernel, why)),
            );
        }
    }
    assert_eq!(
        refused,
        ["awkward_variables", "fir"].map(|it| (it, Refusal::UserGlobals))
    );
    Ok(())
}

fn accepted_styles() -> Result<Vec<Choice>> {
    let choose = |&text| {
        let (analysis, mut kernels) = (wait::read(text)?, kernel_names(text));
        kernels.retain(|kernel| wait::verdict(&analysis, kernel).is_ok());
        Ok((text, kernels))
    };
    // Those are there to be merged, and say nothing about batches of loads.
    let batched = styles::ALL.iter().filter(|&&it| it != styles::AWKWARD);
    batched.map(choose).collect()
}

fn candles_kernels() -> Result<Vec<Choice>> {
    let choose = |(module, kernels): (_, &[_])| Ok((candle(module)?, kernels.to_vec()));
    CANDLE.into_iter().map(choose).collect()
}

fn check(bench: &Workbench, target: &str, choices: Vec<Choice>) -> Result {
    let (mut cases, mut cubins) = (Vec::new(), Vec::new());
    for (text, kernels) in choices {
        let analysis = wait::read(text)?;
        for kernel in kernels {
            let trigger = trigger(target, cases.len());
            let edited = add_waits(&analysis, [kernel], trigger)?;
            cubins.extend([
                (
                    bench.assemble("unedited", text, target, &["-e", kernel])?,
                    kernel,
                ),
                (bench.assemble(kernel, &edited, target, &[])?, kernel),
            ]);
            cases.push(format!("{kernel}, {trigger:?}"));
        }
    }
    assert!(cases.len() >= 4, "only {cases:?}");

    let codes = bench.disassemble(target, cubins.iter().map(|(cubin, name)| (cubin, *name)))?;
    for (case, pair) in cases.iter().zip(codes.chunks(2)) {
        assert_eq!(pair[1].hazards_before_wait(), Some(vec![]), "{case}");
        let (before, after) = (pair[0].loads(), pair[1].loads());
        assert!(before.longest_batch > 0, "{case}");
        assert!(
            after.longest_batch >= before.longest_batch && after.read_only == before.read_only,
            "{case}: from {before:?} to {after:?}"
        );
    }
    Ok(())
}

/// A control: without it, a check that sees nothing would pass every other test.
fn without_the_loop(bench: &Workbench, target: &str) -> Result {
    let edited = add_waits(
        &wait::read(styles::RESTRICTED)?,
        ["items"],
        Trigger::BeforeWait,
    )?;
    let undone = edited.replace("@%wait_again bra.uni $L__wait;", "");
    let undone = bench.assemble("undone", &undone, target, &[])?;
    let unedited = bench.assemble("unedited", styles::RESTRICTED, target, &[])?;
    let codes = bench.disassemble(target, [(&undone, "items"), (&unedited, "items")])?;
    let hazards = codes[0].hazards_before_wait().unwrap_or_default();
    let is_load = |text: &&str| text.contains("LDG") && text.contains("CONSTANT");
    assert!(hazards.iter().any(is_load), "{hazards:?}");
    assert_eq!(codes[1].hazards_before_wait(), None);
    Ok(())
}

/// A control: a load that may be written cannot move above the store before it.
fn without_nc(bench: &Workbench, target: &str) -> Result {
    let edited = add_waits(&wait::read(styles::RESTRICTED)?, ["items"], Trigger::None)?;
    let kept = bench.assemble("kept", &edited, target, &[])?;
    let removed = bench.assemble("removed", &edited.replace(".nc.", "."), target, &[])?;
    let codes = bench.disassemble(target, [(&kept, "items"), (&removed, "items")])?;
    let (kept, removed) = (codes[0].loads(), codes[1].loads());
    assert_eq!((kept.longest_batch, kept.read_only), (16, 16));
    assert_eq!((removed.longest_batch, removed.read_only), (1, 0));
    Ok(())
}
