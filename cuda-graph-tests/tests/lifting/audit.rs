//! The replay check's audit of what was vouched for.

use std::sync::Arc;

use cuda_graph::{Buffer, Enqueue, FindingKind, Op, ReplayCheck, ReplayReport, Writes};
use cuda_graph_tests::cases;

use crate::framework::{Framework, Outcome, everything, vouched};

/// Checks a step whose closed kernel also works in place.
fn check(writes: Writes, has_our_op: bool) -> Outcome<ReplayReport> {
    let it = Framework::new()?;
    let (x, out) = (it.tensor(&[1, 2])?, Arc::new(it.tensor(&[0; 2])?));
    let watched = Buffer::from_cudarc(&it.ctx, Arc::clone(&out))?;
    let check = ReplayCheck::new(&it.stream)
        .watch(&watched)
        .optimize(everything());
    // SAFETY: the kernels touch only what their arguments point into.
    let check = unsafe { check.lift(&vouched().vouch("closed_advance", writes)) };
    Ok(check.run(2, |q, _| {
        if has_our_op {
            q.enqueue(Op::fill(&watched, 0))?;
        }
        it.call(q, || {
            let state = it.product(&x, &x)?;
            it.store(&it.combine(&it.advance(&state)?, &state)?, &out)
        })
    })?)
}

fn a_false_vouch_is_named() -> Outcome {
    for has_our_op in [false, true] {
        let report = check(Writes::Fresh, has_our_op)?;
        let [finding] = report.warnings() else {
            panic!("{report}");
        };
        assert_eq!(finding.kind(), FindingKind::UndeclaredWrite);
        let words = [
            "kernel `closed_advance` changed byte 0 of the 8",
            "\"temporaries\"",
        ];
        assert!(
            words.iter().all(|it| finding.to_string().contains(it)),
            "{finding}"
        );
    }
    Ok(())
}

fn a_true_vouch_is_clean() -> Outcome {
    for has_our_op in [false, true] {
        assert_eq!(
            check(Writes::All, has_our_op)?.to_string(),
            "no difference in 2 launches"
        );
    }
    Ok(())
}

cases![a_false_vouch_is_named, a_true_vouch_is_clean];
