//! Whether given edges order everything that must be ordered.

use std::ops::{ControlFlow, Range};

use super::dag::Dag;
use super::footprints::Footprints;
use super::hazards::Hazards;
use super::reach;

/// Up to this many touches, comparing unordered ops directly beats building any index.
const FEW_TOUCHES: usize = 96;

/// Two unordered ops that touch the bytes `start..end`, at least one of them writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Race {
    pub(crate) first: u32,
    pub(crate) second: u32,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) first_writes: bool,
    pub(crate) second_writes: bool,
}

/// Up to `limit` races, each pair of ops once, sorted by `second` and then `first`.
///
/// With a `limit` above zero the result is empty only if there is no race. It need not hold every
/// racing pair: of a thousand unordered writers of one buffer, it may name only neighbours.
/// Barrier flags play no part.
pub(crate) fn races(ops: &Footprints, dag: &Dag, limit: usize) -> Vec<Race> {
    let (ops, mut found) = (&*ops.flat(), Vec::new());
    let mut note = |first: usize, second: usize| {
        if found.len() == limit {
            return ControlFlow::Break(());
        }
        found.extend(ops.conflict(first, second).map(|(early, late)| Race {
            first: first as u32,
            second: second as u32,
            start: early.start.max(late.start),
            end: early.end.min(late.end),
            first_writes: early.writes,
            second_writes: late.writes,
        }));
        ControlFlow::Continue(())
    };
    let bottlenecks = dag.bottlenecks(ops.len());
    let _ = runs_between(&bottlenecks)
        .try_for_each(|run| unordered_in(run, ops, &Dag::default(), dag, &mut note));
    found.sort_unstable_by_key(|race| (race.second, race.first));
    found
}

/// Whether `dag` orders every conflict, every requested edge, and every barrier against everything.
pub(crate) fn covers(ops: &Footprints, requested: &Dag, dag: &Dag) -> bool {
    let ops = &*ops.flat();
    let bottlenecks = dag.bottlenecks(ops.len());
    let mut give_up = |_, _| ControlFlow::Break(());
    (0..ops.len()).all(|op| bottlenecks[op] || !ops.is_barrier(op))
        && runs_between(&bottlenecks)
            .all(|run| unordered_in(run, ops, requested, dag, &mut give_up).is_continue())
}

/// Two ops can only be unordered if no bottleneck lies between them, so each run stands alone.
fn runs_between(bottlenecks: &[bool]) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    let runs = bottlenecks.split(|&bottleneck| bottleneck).map(move |run| {
        let start = next;
        next += run.len() + 1;
        start..start + run.len()
    });
    runs.filter(|run| run.len() > 1)
}

/// Reports pairs of `run` that need an order and lack one: at least one, if there are any.
fn unordered_in(
    run: Range<usize>,
    ops: &Footprints,
    requested: &Dag,
    dag: &Dag,
    report: &mut impl FnMut(usize, usize) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let base = run.start;
    if run.len() > u64::BITS as usize || ops.touches_of(run.clone()).len() > FEW_TOUCHES {
        let hazards = Hazards::find(ops, requested, run);
        return reach::unmet_needs(&hazards, dag, base, |first, second| {
            report(base + first, base + second)
        });
    }

    let mut ancestors = [0u64; u64::BITS as usize];
    for second in run {
        let mut ordered = 0;
        for pred in reach::preds_from(dag, second, base) {
            ordered |= ancestors[pred] | 1 << pred;
        }
        ancestors[second - base] = ordered;
        for first in (base..second).filter(|first| ordered >> (first - base) & 1 == 0) {
            if ops.conflict(first, second).is_some()
                || requested.preds(second).contains(&(first as u32))
            {
                report(first, second)?;
            }
        }
    }
    ControlFlow::Continue(())
}
