//! Puts the lifted ops in the place of the work that was recorded in place.

use std::collections::HashSet;
use std::sync::Arc;

use super::LiftReport;
use super::allocations::{Allocation, Allocations, Life};
use super::compare::Fingerprint;
use super::ops::Maker;
use super::steps::Steps;
use super::uses::Use;
use crate::error::{Error, Result};
use crate::op::limits::{self, MOST_DIRECT};
use crate::op::{Form, Nested, Op, OpKind, Program, Work};
use crate::resource::{Guard, Watched};

pub(super) fn program(
    old: &Program,
    steps: &Steps,
    uses: &[Use],
    maker: &Maker<'_>,
    report: &mut LiftReport,
) -> Result<Program> {
    let mut body = |index: usize, mut body: Program| {
        let first = steps.all.partition_point(|it| it.0 < index);
        // For each step, the ops that the steps after it follow.
        let mut ends: Vec<Vec<u32>> = Vec::new();
        for (step, (_, work)) in (first..)
            .zip(&steps.all[first..])
            .take_while(|it| it.1.0 == index)
        {
            let preds = steps.order.preds(step).iter();
            let preds = preds.filter_map(|&pred| (pred as usize).checked_sub(first));
            let mut after = Vec::from_iter(preds.flat_map(|pred| &ends[pred]).copied());
            after.sort_unstable();
            after.dedup();
            let op = maker.op(work, &uses[step])?;
            let fingerprint = |_| Fingerprint::of(work, &uses[step], maker.allocations);
            report.ops.extend(op.as_ref().map(fingerprint));
            if let Some(op) = op.or_else(|| (after.len() > MOST_DIRECT).then(Op::join)) {
                body.push(body.next_number(), op, &after, &[]);
                after = vec![body.len() as u32 - 1];
            }
            ends.push(after);
        }
        if body.len() == 0 {
            body.push(0, Op::empty(), &[], &[]);
        }
        body.shrink_to_fit();
        Ok::<_, Error>(body)
    };

    // With no other op, no id is in the way of the new ones.
    let mut new = match old.len() {
        1 => body(0, Program::empty(&old.context, old.serial))?,
        _ => old.with_in_place_replaced(&mut |index| {
            let nested = Nested::new(None, vec![body(index, Program::new(&old.context))?]);
            let mut op = Op::new(OpKind::Child, Work::Nested(nested));
            op.label = old.op(index).label.clone();
            Ok(op)
        })?,
    };
    let is_made = |&index: &usize| old.len() == 1 || old.op(index).form() == Form::InPlace;
    report.made = (0..new.len()).filter(is_made).collect();
    new.priority = old.priority;
    new.branches.companions = old.branches.companions.clone();
    limits::check_size(new.size()).map(|()| new)
}

/// Refuses ops that are not lifted, and may use a temporary, since their pointers are not patched.
pub(super) fn check_others(
    old: &Program,
    steps: &Steps,
    allocations: &Allocations<'_>,
) -> Result<()> {
    let op_of = |step: u32| steps.all[step as usize].0;
    let mut live_until = vec![0; old.len()];
    for it in &allocations.all {
        if let Life::Temporary(allocation, free) = it.life {
            let until = &mut live_until[op_of(allocation)];
            *until = op_of(free).max(*until);
        }
    }
    let may_use = |op: &Op| {
        let mut found = op.form() == Form::Foreign && op.is_opaque();
        op.own_spans(|span, _| found |= allocations.meets_own(span.address, span.end()));
        let args = op.kernel().into_iter().flat_map(|call| &call.args);
        let mut words = args.flat_map(|arg| arg.value_bytes().windows(size_of::<u64>()));
        found || words.any(|word| allocations.is_own(bytemuck::pod_read_unaligned(word)))
    };
    let mut until = 0;
    for (index, op) in old.ops().enumerate() {
        if let Some(op) = op.find(may_use).filter(|_| index < until) {
            return Err(Error::unsupported(format_args!(
                "{op} may use memory that foreign work allocates in the graph, which then cannot \
                 move; make that allocation before the capture"
            )));
        }
        until = live_until[index].max(until);
    }
    Ok(())
}

pub(super) fn guard(program: &Program, allocations: &[Allocation], uses: &[Use]) -> Arc<Guard> {
    let (mut seen, mut watched) = (HashSet::new(), Vec::new());
    for found in uses {
        for index in found.pointers.iter().flat_map(|it| it.allocations()) {
            if let Life::Older { id, inside, .. } = allocations[index].life
                && seen.insert(id)
            {
                let (address, user) = (inside, found.name());
                watched.push(Watched { address, id, user });
            }
        }
    }
    let context = Arc::clone(&program.context);
    Arc::new(Guard { context, watched })
}
