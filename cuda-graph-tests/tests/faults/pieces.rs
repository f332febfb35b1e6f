//! For each kind of node, some work that adds an amount to the total by way of it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cuda_graph::sys::{self, CUresult};
use cuda_graph::{
    BoxError, Condition, Enqueue, EnqueueExt, Foreign, Graph, In, InOut, Launch, Nullable, Op,
    Result, Rows,
};

use crate::trial::Trial;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece {
    Kernels,
    Attributes,
    Fill,
    ShortFill,
    WideFill,
    Upload,
    Copy,
    Copy2d,
    PinnedCopies,
    Host,
    Events,
    Child,
    Fork,
    If,
    IfElse,
    Switch,
    NestedLoop,
    OwnCondition,
    ForeignApart,
    ForeignInBody,
    ForeignInPlace,
}

use Piece::*;

pub const ALL: [Piece; 21] = [
    Kernels,
    Attributes,
    Fill,
    ShortFill,
    WideFill,
    Upload,
    Copy,
    Copy2d,
    PinnedCopies,
    Host,
    Events,
    Child,
    Fork,
    If,
    IfElse,
    Switch,
    NestedLoop,
    OwnCondition,
    ForeignApart,
    ForeignInBody,
    ForeignInPlace,
];

pub fn all_but(left_out: Piece) -> Vec<Piece> {
    ALL.into_iter().filter(|&piece| piece != left_out).collect()
}

impl Piece {
    /// Only the last call adds to the total, so work that is cut short adds nothing.
    pub fn enqueue(self, t: &Trial, q: &mut dyn Enqueue, amount: u32) -> Result<()> {
        let (word, other) = (t.scratch.slice(..1)?, t.scratch.slice(2..3)?);
        let collect = t.basic.sum(&t.total, &t.total, &word);
        let flag = |q: &mut dyn Enqueue, value| q.enqueue(Op::fill(&other, value));
        let ops = match self {
            Kernels => vec![t.basic.mul(&word, 0), t.basic.add(&word, amount), collect],
            Attributes => with_attributes(t, amount)?,
            Fill => vec![Op::fill(&word, amount), collect],
            ShortFill => vec![
                Op::fill(&word, 0),
                Op::fill(&word.cast()?.slice(..1)?, amount as u16),
                collect,
            ],
            WideFill => vec![Op::fill(&t.scratch.cast()?, [amount, 0]), collect],
            Upload => vec![Op::upload(&[amount], &word), collect],
            Copy => vec![Op::copy(&t.ctx.buffer_from(&[amount])?, &word), collect],
            Copy2d => {
                let (from, rows) = (t.ctx.buffer_from(&[amount; 2])?, Rows::new(2, 1));
                vec![Op::copy_2d(&from, &t.scratch, rows.pitches(1, 2)), collect]
            }
            PinnedCopies => {
                let pinned = t.ctx.pinned_zeroed(1)?;
                let (out, back) = (Op::copy(&other, &pinned), Op::copy(&pinned, &word));
                vec![Op::fill(&other, amount), out, back, collect]
            }
            Host => {
                let total = Arc::clone(&t.host_total);
                vec![Op::host(move || {
                    _ = total.fetch_add(amount, Ordering::SeqCst)
                })]
            }
            Events => {
                let (recorded, awaited) = (t.ctx.event()?, t.ctx.event()?);
                vec![
                    Op::record(&recorded),
                    Op::wait(&awaited),
                    Op::empty(),
                    t.add(amount),
                ]
            }
            Child => {
                let mut child = Graph::new(&t.ctx);
                child.record(&[], |q| Fill.enqueue(t, q, amount))?;
                vec![Op::child(&child)]
            }
            Fork => {
                q.fork(|fork| {
                    fork.branch(|q| q.enqueue(Op::fill(&word, 1)))?;
                    fork.branch(|q| flag(q, amount - 1))
                })?;
                vec![t.basic.sum(&word, &word, &other), collect]
            }
            If | ForeignInBody => {
                let body = if self == If { Fill } else { ForeignInPlace };
                flag(q, 1)?;
                return q.if_then(&other, |q| body.enqueue(t, q, amount)).map(drop);
            }
            IfElse => {
                flag(q, 0)?;
                return q
                    .if_else(
                        &other,
                        |q| q.enqueue(t.add(50)),
                        |q| q.enqueue(t.add(amount)),
                    )
                    .map(drop);
            }
            Switch => {
                flag(q, 1)?;
                return q
                    .switch(&other, 3, |q, case| q.enqueue(t.add(case * amount)))
                    .map(drop);
            }
            NestedLoop => {
                flag(q, 1)?;
                let limit = t.ctx.loop_limit(amount)?;
                return q
                    .while_loop(&other, &limit, |q| If.enqueue(t, q, 1))
                    .map(drop);
            }
            OwnCondition => {
                let module = t.ctx.load_module(kernels::CONDITIONAL)?;
                let set = module.kernel::<(Condition, In<u32>, u32)>("set_condition_from")?;
                let condition = Condition::new(0);
                // SAFETY: the kernel reads one word, and sets the condition.
                q.enqueue(unsafe { set.call(Launch::new(1, 1), (condition, &t.total, u32::MAX)) })?;
                return q
                    .if_then(&condition, |q| q.enqueue(t.add(amount)))
                    .map(drop);
            }
            ForeignApart | ForeignInPlace => {
                let work = match self {
                    ForeignApart => Foreign::new("raw fill").writes(&word).key(amount.into()),
                    _ => Foreign::new("raw fill").keep(word.clone()),
                };
                // SAFETY: the call writes `word`, which `work` keeps.
                unsafe {
                    q.foreign(work, |raw| {
                        check(
                            "cuMemsetD32Async",
                            sys::cuMemsetD32Async(word.as_raw(), amount, 1, raw),
                        )
                    })
                }?;
                vec![collect]
            }
        };
        ops.into_iter().try_for_each(|op| q.enqueue(op).map(drop))
    }

    pub fn capture(self, t: &Trial, amount: u32) -> Result<Graph> {
        t.capture(|q| self.enqueue(t, q, amount))
    }
}

/// A launch with each attribute, and then one that adds.
fn with_attributes(t: &Trial, amount: u32) -> Result<Vec<Op>> {
    type Bump = (InOut<u32>, Nullable<In<u32>>, u32);
    let bump = t.basic.module.kernel::<Bump>("add_optional")?;
    let plain = Launch::new(2, 32);
    let launches = [
        plain.shared_memory(60 << 10),
        plain.priority(*t.ctx.priorities()?.start()),
        plain.cooperative(),
        plain.cluster(2),
    ];
    // SAFETY: the kernel updates the first word of the scratch.
    let ops = launches.map(|launch| unsafe { bump.call(launch, (&t.scratch, None, 1)) });
    Ok(ops.into_iter().chain([t.add(amount)]).collect())
}

/// What a library makes of the status of its own driver call.
pub fn check(call: &str, status: CUresult) -> Result<(), BoxError> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        status => Err(format!("{call} gave {status:?}").into()),
    }
}
