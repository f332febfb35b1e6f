//! A generated module lives as long as anything may run it, and no longer.

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{CaptureMode, Enqueue, Launch, OptimizeOptions, Result};
use cuda_graph_tests::fixture::{Gate, setup, without_leaks};
use cuda_graph_tests::{cases, host_driver};

use crate::bench::{in_one_block, specialized};
use crate::rig::{add_with, chain};

fn modules() -> u64 {
    host_driver::live(Some("module"))
}

/// With no programmatic edges, whose edited copies stay as long as the user's module does.
fn both_kinds() -> [OptimizeOptions; 2] {
    [in_one_block(), specialized()].map(|it| it.programmatic(false))
}

fn a_queued_launch_outlives_its_exec_and_its_modules() -> Result<()> {
    without_leaks(|| {
        for options in both_kinds() {
            let (ctx, mut stream, k) = setup()?;
            let x = ctx.buffer_from(&[1])?;
            let (graph, _) = chain(&mut stream, [k.add(&x, 2), k.mul(&x, 10)])?;
            let exec = graph.optimize_with(options)?.instantiate()?;
            let gate = Gate::shut(&stream)?;
            exec.launch(&stream)?;
            drop((exec, k, gate));
            ctx.trim_memory()?;
            assert_eq!(stream.read(&x)?, [30]);
        }
        Ok(())
    })
}

fn a_module_goes_once_the_launches_from_before_a_rebuild_have_ended() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let x = ctx.buffer_from(&[1])?;
    let before = modules();
    let (graph, ids) = chain(&mut stream, [k.add(&x, 2), k.mul(&x, 10)])?;
    let mut exec = graph.optimize_with(both_kinds()[0])?.instantiate()?;
    let gate = Gate::shut(&stream)?;
    exec.launch(&stream)?;
    exec.set(ids[1], k.add(&x, 100))?;
    exec.launch(&stream)?;
    assert_eq!(modules(), before + 1);
    drop(gate);
    assert_eq!(stream.read(&x)?, [132]);
    ctx.trim_memory()?;
    assert_eq!(modules(), before);
    Ok(())
}

fn graphs_with_the_same_text_share_a_module_and_the_last_one_frees_it() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (x, before) = (ctx.buffer_from(&[1])?, modules());
    for options in both_kinds() {
        let mut graph = |by| -> Result<_> {
            let (graph, _) = chain(&mut stream, [k.add(&x, by), k.add(&x, 1)])?;
            Ok(graph.optimize_with(options)?)
        };
        let (first, second) = (graph(1)?, graph(2)?);
        for (graph, left) in [(first, 1), (second, 0)] {
            assert_eq!(modules(), before + 1);
            drop(graph);
            ctx.trim_memory()?;
            assert_eq!(modules(), before + left);
        }
    }
    Ok(())
}

fn a_cache_that_churns_keeps_only_the_modules_of_its_graphs() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    for options in both_kinds() {
        let (x, before) = (ctx.buffer_zeroed(1)?, modules());
        let cache = CacheOptions::new().warm_ups(0).fallback(false);
        let mut cache = GraphCache::new(&ctx, cache.max_graphs(2).optimize(options))?;
        for threads in 1..=40u32 {
            let add = add_with(&k, Launch::new(1, threads), &x, 1)?;
            for _ in 0..3 {
                cache.run(&stream, &threads, 1, |q, _| {
                    q.enqueue(add.clone())?;
                    q.enqueue(add.clone()).map(drop)
                })?;
            }
        }
        assert_eq!(stream.read(&x)?, [240]);
        ctx.trim_memory()?;
        assert_eq!(modules(), before + 2);
        drop(cache);
        ctx.trim_memory()?;
        assert_eq!(modules(), before);
    }
    Ok(())
}

fn generated_modules_pile_up_only_so_far_while_a_capture_stays_open() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (x, mut capturing) = (ctx.buffer_from(&[1])?, ctx.stream()?);
    let before = modules();
    let _open = capturing.begin_capture(CaptureMode::ThreadLocal)?;
    let mut most = 0;
    for _ in 0..300 {
        let (graph, _) = chain(&mut stream, [k.add(&x, 2), k.mul(&x, 10)])?;
        drop(graph.optimize_with(both_kinds()[0])?);
        stream.synchronize()?;
        most = most.max(modules() - before);
    }
    assert_eq!(most, 257);
    Ok(())
}

cases![
    a_queued_launch_outlives_its_exec_and_its_modules,
    a_module_goes_once_the_launches_from_before_a_rebuild_have_ended: HostDriver,
    graphs_with_the_same_text_share_a_module_and_the_last_one_frees_it: HostDriver,
    a_cache_that_churns_keeps_only_the_modules_of_its_graphs: HostDriver,
    generated_modules_pile_up_only_so_far_while_a_capture_stays_open: HostDriver,
];
