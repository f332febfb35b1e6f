//! The replay check's audit of what was vouched for.

use std::cell::RefCell;
use std::sync::Arc;

use cuda_graph::{Buffer, Enqueue, FindingKind, Lift, Op, ReplayCheck, ReplayReport, Writes};
use cuda_graph_tests::cases;

use crate::framework::{Argument, Framework, Outcome, everything, vouched, with_ptx};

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
            "through argument 1,",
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

/// Checks a step that writes the same to `middle` in every round, and gives what it leaves there.
fn check_steady(input: u32, known: &Lift) -> Outcome<(ReplayReport, Vec<u32>)> {
    let it = Framework::new()?;
    let (x, middle) = (it.tensor(&[input; 2])?, it.tensor(&[9; 2])?);
    let out = Arc::new(it.tensor(&[0; 2])?);
    let watched = Buffer::from_cudarc(&it.ctx, Arc::clone(&out))?;
    // SAFETY: the kernel touches only what its arguments point into, whatever that holds.
    let check = unsafe { ReplayCheck::new(&it.stream).watch(&watched).lift(known) };
    let arguments = [
        it.pointer(&x),
        Argument::Wide(3),
        it.pointer(&middle),
        Argument::Word(2),
    ];
    let report = check.run(3, |q, _| {
        it.call(q, || {
            it.launch("closed_scale", 2, &arguments)?;
            it.store(&middle, &out)
        })
    })?;
    assert_eq!(it.read(&x)?, [input; 2]);
    Ok((report, it.read(&middle)?))
}

fn scale_writes(argument: usize) -> Lift {
    with_ptx().vouch("closed_scale", Writes::Arguments(vec![argument]))
}

fn a_write_of_the_value_that_was_there_is_found() -> Outcome {
    let (report, middle) = check_steady(5, &scale_writes(1))?;
    let [finding] = report.warnings() else {
        panic!("{report}");
    };
    assert_eq!(finding.kind(), FindingKind::UndeclaredWrite);
    assert!(
        finding.to_string().contains("through argument 3,"),
        "{finding}"
    );
    assert_eq!(middle, [15; 2]);

    let (report, middle) = check_steady(5, &scale_writes(3))?;
    assert_eq!(report.to_string(), "no difference in 3 launches");
    assert_eq!(middle, [15; 2]);
    Ok(())
}

fn what_the_audit_could_not_test_is_noted() -> Outcome {
    for (input, known, words) in [
        (
            0,
            scale_writes(1),
            "note: argument 3 of kernel `closed_scale` points at nothing but zeros",
        ),
        (
            5,
            vouched(),
            "note: no kernel was taken on the vouch for `closed_prod*`",
        ),
    ] {
        let report = check_steady(input, &known)?.0.to_string();
        assert!(report.contains(words), "{report}");
    }
    Ok(())
}

fn the_audit_does_not_run_a_kernel_whose_memory_is_gone() -> Outcome {
    let it = Framework::new()?;
    let (watched, weight) = (
        it.ctx.buffer_zeroed::<u32>(1)?,
        RefCell::new(Some(it.tensor(&[2])?)),
    );
    let mut rounds = 0;
    let check = ReplayCheck::new(&it.stream)
        .watch(&watched)
        .before_round(|_, _| {
            rounds += 1;
            Ok(weight.borrow_mut().take_if(|_| rounds == 2))
        });
    // SAFETY: the kernel touches only what its arguments point into, and the guard is not needed.
    let check = unsafe { check.lift(&vouched().guard(false)) };
    let report = check.run(1, |q, _| {
        let weight = weight.borrow();
        let weight = weight.as_ref().unwrap();
        it.call(q, || it.product(weight, weight).map(drop))
    })?;
    let kinds = Vec::from_iter(report.warnings().iter().map(|it| it.kind()));
    assert_eq!(kinds, [FindingKind::FreedMemory]);
    Ok(())
}

cases![
    a_false_vouch_is_named,
    a_true_vouch_is_clean,
    a_write_of_the_value_that_was_there_is_found,
    what_the_audit_could_not_test_is_noted,
    the_audit_does_not_run_a_kernel_whose_memory_is_gone: HostDriver,
];
