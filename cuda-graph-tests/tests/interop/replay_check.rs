//! The replay check.

use cuda_graph::sys::{self, CUdeviceptr};
use cuda_graph::{
    Enqueue, EnqueueExt, ErrorKind, Foreign, Op, ReplayCheck, ReplayReport, Result, Scope,
    StreamHandle,
};
use cuda_graph_tests::fixture::assert_refused;
use cuda_graph_tests::{host_driver, raw};

use crate::library::{Rig, rig, undeclared, writing};

fn a_sound_step_is_clean_and_leaves_the_state_of_its_last_round() -> Result<()> {
    let (it, stream) = rig()?;
    let input = it.ctx.buffer_zeroed(1)?;
    let report = ReplayCheck::new(&stream)
        .watch(&it.x)
        .before_round(|q, round| q.enqueue(Op::fill(&input, 100 * round)))
        .run(3, |q, _| {
            it.library.add(q, undeclared(), &it.x, 1)?;
            it.library.add(q, writing(&it.x), &it.x, 10)?;
            q.enqueue(it.basic.sum(&it.x, &it.x, &input))
        })?;
    assert!(report.is_clean(), "{report}");
    assert_eq!(report.to_string(), "no difference in 3 launches");
    assert_eq!(stream.read(&it.x)?, [334]);
    Ok(())
}

fn a_baked_in_scalar_is_found_in_the_first_buffer_that_differs() -> Result<()> {
    let (it, stream) = rig()?;
    let cache = it.ctx.buffer_zeroed::<u32>(4)?.label("cache");
    let third = cache.slice(2..3)?;
    let check = ReplayCheck::new(&stream).watch(&it.x).watch(&cache);
    let report = check.run(4, |q, round| {
        q.enqueue(it.basic.add(&it.x, 1))?;
        it.library.add(q, writing(&third), &third, 5 + round / 2)
    })?;
    let found = report.difference().unwrap();
    assert_eq!(
        (found.buffer(), found.element(), found.round()),
        (1, 2, Some(2))
    );
    assert_eq!(
        report.to_string(),
        r#"after round 2, element 2 of buffer "cache" is 16 eagerly, but 15 as a graph"#
    );
    Ok(())
}

fn work_that_escapes_the_capture_is_found() -> Result<()> {
    let (it, stream) = rig()?;
    let other = it.ctx.stream()?;
    let report = ReplayCheck::new(&stream).watch(&it.x).run(2, |q, _| {
        // SAFETY: the closure waits for its launch.
        unsafe {
            q.foreign(Foreign::new("stray"), |_| {
                it.library.launch(other.as_raw(), (it.x.as_raw(), 1), 5)?;
                Ok(other.synchronize()?)
            })
        }
    })?;
    let found = report.difference().unwrap();
    assert_eq!(found.round(), None);
    assert!(
        found.to_string().contains("from 1 to 6 during the capture"),
        "{report}"
    );
    assert!(
        report.warnings()[0]
            .to_string()
            .contains("\"stray\" recorded nothing"),
        "{report}"
    );
    Ok(())
}

fn a_tolerance_is_honoured_and_equal_nans_agree() -> Result<()> {
    let (it, stream) = rig()?;
    let values = it.ctx.buffer_from(&[0.0, f32::NAN])?;
    let first = values.slice(..1)?;
    for (tolerance, round) in [(0.6, None), (0.3, Some(2))] {
        let report = ReplayCheck::new(&stream)
            .watch_with(&values, |a, b| (a - b).abs() < tolerance)
            .run(3, |q, round| {
                q.enqueue(Op::fill(&first, round as f32 / 4.0))
            })?;
        assert_eq!(
            report.difference().and_then(|it| it.round()),
            round,
            "{report}"
        );
    }
    Ok(())
}

fn a_race_is_warned_of() -> Result<()> {
    let (it, stream) = rig()?;
    let report = ReplayCheck::new(&stream).watch(&it.x).run(1, |q, _| {
        q.fork(|fork| {
            (0..2).try_for_each(|_| fork.branch(|q| q.enqueue(Op::fill(&it.x, 3))).map(drop))
        })
    })?;
    assert!(
        !report.is_clean()
            && report.warnings()[0]
                .to_string()
                .contains("nothing orders them"),
        "{report}"
    );
    Ok(())
}

/// Checks a step whose kernel takes `address`, and calls `free` once that has been captured.
fn check_freeing(
    (it, stream): (&Rig, &StreamHandle),
    work: impl Fn() -> Foreign,
    address: CUdeviceptr,
    mut free: impl FnMut(),
) -> Result<ReplayReport> {
    let mut rounds = 0;
    // The first is the eager one.
    let before_round = |_: &mut Scope<'_>, _| {
        rounds += 1;
        if rounds == 2 {
            free();
        }
        Ok(())
    };
    let check = ReplayCheck::new(stream)
        .watch(&it.x)
        .before_round(before_round);
    // SAFETY: the kernel touches none of the words, so a missed free does no harm.
    let report = check.run(1, |q, _| unsafe {
        q.foreign(work(), |raw| it.library.launch(raw, (address, 0), 1))
    })?;
    assert_eq!(report.allocations_noted(), 1, "{report}");
    Ok(report)
}

fn a_freed_allocation_behind_an_argument_stops_the_launch() -> Result<()> {
    let ((it, stream), theirs) = (rig()?, raw::Context::new(0));
    for (apart, allocate_again) in [(false, false), (true, false), (false, true)] {
        let work = || {
            if apart {
                undeclared().opaque()
            } else {
                undeclared()
            }
        };
        let mut memory = Some(theirs.zeroed(256));
        let address = memory.as_ref().unwrap().address() + 64;
        let report = check_freeing((&it, &stream), work, address, || {
            memory = None;
            memory = allocate_again.then(|| theirs.zeroed(256));
        })?;
        let expected =
            format!("\"undeclared\" takes the address {address:#x}, whose memory has been freed");
        assert!(report.to_string().contains(&expected), "{report}");
        assert!(
            !report.is_clean() && report.to_string().contains("in 0 launches"),
            "{report}"
        );
    }
    Ok(())
}

/// NVIDIA does not say what the driver tells of a pool's freed memory, so a GPU's answer is printed.
fn an_allocation_from_a_pool_is_noted() -> Result<()> {
    let ((it, stream), theirs) = (rig()?, raw::Context::new(0).stream());
    // SAFETY: the stream is alive, and the output is valid for a write.
    let allocate = || raw::output(|out| unsafe { sys::cuMemAllocAsync(out, 256, theirs.handle()) });
    let free = |address| {
        // SAFETY: each address is freed once.
        raw::check(unsafe { sys::cuMemFreeAsync(address, theirs.handle()) });
        theirs.synchronize();
    };
    for (case, has_neighbour, again) in [
        ("alone", false, false),
        ("beside another", true, false),
        ("and reused", true, true),
    ] {
        let (address, mut others) = (allocate(), Vec::from_iter(has_neighbour.then(allocate)));
        theirs.synchronize();
        let report = check_freeing((&it, &stream), undeclared, address, || {
            free(address);
            others.extend(again.then(allocate));
        })?;
        others.into_iter().for_each(free);
        if host_driver::is_present() {
            assert_eq!(report.warnings().len(), 1, "{report}");
        } else {
            println!("pool memory freed {case}: {:?}", report.warnings());
        }
    }
    Ok(())
}

fn a_check_that_would_compare_nothing_is_refused() -> Result<()> {
    let (it, stream) = rig()?;
    let step = |q: &mut Scope<'_>, _| q.enqueue(it.basic.add(&it.x, 1));
    let check = || ReplayCheck::new(&stream);
    for refused in [check().run(1, step), check().watch(&it.x).run(0, step)] {
        assert_refused(refused, ErrorKind::InvalidInput, &["compare nothing"]);
    }
    assert_eq!(stream.read(&it.x)?, [1]);
    Ok(())
}

fn an_optimized_check_finds_a_false_range() -> Result<()> {
    let (ctx, stream, k) = cuda_graph_tests::fixture::setup()?;
    let (x, y) = (ctx.buffer_zeroed::<u32>(1)?, ctx.buffer_zeroed::<u32>(1)?);
    let step = |q: &mut Scope<'_>, _| {
        q.enqueue(k.slow_add(&x, 1, 100))?;
        // SAFETY: x outlives the check. The range is false on purpose, which makes a race on a word.
        unsafe {
            q.foreign(writing(&y), |raw| {
                raw::check(sys::cuMemsetD32Async(x.as_raw(), 7, 1, raw));
                Ok(())
            })
        }
    };
    let check = || ReplayCheck::new(&stream).watch(&x);
    assert!(check().run(40, step)?.is_clean());
    let report = check().optimize(Default::default()).run(40, step)?;
    assert_eq!(report.difference().map(|it| it.element()), Some(0));
    Ok(())
}

cuda_graph_tests::cases![
    a_sound_step_is_clean_and_leaves_the_state_of_its_last_round,
    a_baked_in_scalar_is_found_in_the_first_buffer_that_differs,
    work_that_escapes_the_capture_is_found,
    a_tolerance_is_honoured_and_equal_nans_agree,
        a_race_is_warned_of: Races,
    a_freed_allocation_behind_an_argument_stops_the_launch,
    an_allocation_from_a_pool_is_noted,
    a_check_that_would_compare_nothing_is_refused,
    an_optimized_check_finds_a_false_range: NotUnderSanitizer + Races,
];
