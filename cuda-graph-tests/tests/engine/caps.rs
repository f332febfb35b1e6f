//! Eviction under the caps on count and on bytes.

use cuda_graph::engine::CacheOptions;
use cuda_graph::engine::Phase::{Capture, Fallback, WarmUp};
use cuda_graph::{Enqueue, ErrorKind, Op, Result};
use cuda_graph_tests::fixture::without_leaks;
use cuda_graph_tests::{cases, host_driver, under_sanitizer};

use crate::rig::{Rig, no_warm_up};

fn the_least_recently_used_graph_goes_first() -> Result<()> {
    let mut probe = Rig::new(no_warm_up())?;
    probe.run(1, 1)?;
    let three_graphs = 3 * probe.cache.stats().bytes();
    for options in [
        no_warm_up().max_graphs(3),
        no_warm_up().max_bytes(three_graphs),
    ] {
        let mut rig = Rig::new(options)?;
        for key in [1, 2, 3, 1, 4] {
            rig.run(key, 1)?;
        }
        assert_eq!(rig.cached(1..=5), [1, 3, 4]);
        assert_eq!(rig.run(2, 1)?, [Capture]);
        assert_eq!(rig.cached(1..=5), [1, 2, 4]);
        assert_eq!((rig.cache.stats().evictions(), rig.total()?), (2, 13));
    }
    Ok(())
}

fn shapes_that_are_seen_once_push_no_graph_out() -> Result<()> {
    let mut rig = Rig::new(CacheOptions::new().max_graphs(1))?;
    for key in (1..=20).chain([1]).chain(21..=40) {
        rig.run(key, 1)?;
    }
    assert_eq!(rig.cached(1..=40), [1]);
    assert_eq!(rig.total()?, 821);
    Ok(())
}

fn an_evicted_step_warms_up_again() -> Result<()> {
    let mut rig = Rig::new(CacheOptions::new().max_graphs(1))?;
    for key in [1, 1, 2, 2] {
        rig.run(key, 1)?;
    }
    assert_eq!(rig.run(1, 1)?, [WarmUp]);
    assert_eq!(rig.total()?, 7);
    Ok(())
}

fn a_graph_above_the_cap_runs_eagerly_and_evicts_nothing() -> Result<()> {
    let mut rig = Rig::new(no_warm_up().max_bytes(16 << 10))?;
    let (basic, total) = (rig.basic.clone(), rig.total.clone());
    rig.run(1, 1)?;
    let phases = rig.run_and(2, 1, |q| {
        (0..20).try_for_each(|_| q.enqueue(basic.add(&total, 10)).map(drop))
    })?;
    assert_eq!(phases, [Capture, Fallback]);
    let reason = rig.cache.fallback_reason(&2, 1).unwrap();
    assert_eq!(reason.kind(), ErrorKind::OutOfMemory, "{reason}");
    assert_eq!((rig.cached(1..=2), rig.total()?), (vec![1], 203));
    Ok(())
}

fn ten_thousand_shapes_stay_under_the_cap() -> Result<()> {
    const CAP: usize = 128 << 10;
    let shapes = if under_sanitizer() { 300 } else { 10_000 };
    without_leaks(|| {
        let mut rig = Rig::new(no_warm_up().max_bytes(CAP))?;
        let live = || (host_driver::live_bytes(), host_driver::live(Some("exec")));
        let before = host_driver::is_present().then(live);
        for shape in 1..=shapes {
            rig.cache.run(&rig.stream, &shape, 1, |q, step| {
                let rows = step.scratch(shape.next_multiple_of(1000) as usize)?;
                q.enqueue(Op::fill(&rows.slice(..shape as usize)?, shape))?;
                q.enqueue(rig.basic.sum(&rig.total, &rig.total, &rows))?;
                Ok(())
            })?;
            assert!(rig.cache.stats().bytes() <= CAP);
            if shape % 100 != 0 {
                continue;
            }
            assert_eq!(rig.total()?, shape * (shape + 1) / 2);
            if let Some((bytes, execs)) = before {
                assert!(live().0 - bytes <= CAP as u64);
                assert_eq!(live().1 - execs, rig.cache.stats().graphs() as u64);
            }
        }
        let stats = rig.cache.stats();
        assert_eq!((stats.captures(), stats.fallbacks()), (shapes.into(), 0));
        assert_eq!(stats.evictions() + stats.graphs() as u64, stats.captures());
        Ok(())
    })
}

cases![
    the_least_recently_used_graph_goes_first,
    shapes_that_are_seen_once_push_no_graph_out,
    an_evicted_step_warms_up_again,
    a_graph_above_the_cap_runs_eagerly_and_evicts_nothing,
    ten_thousand_shapes_stay_under_the_cap,
];
