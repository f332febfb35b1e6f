//! A cache that lifts, and reaching its entries.

use cuda_graph::engine::{CacheOptions, GraphCache, Step};
use cuda_graph::{Buffer, Enqueue, ErrorKind, Op, Result, StreamHandle};
use cuda_graph_tests::fixture::{assert_refused, setup};
use cuda_graph_tests::{cases, host_driver};

use crate::framework::{Framework, Outcome, Tensor, vouched};

pub fn lifting(it: &Framework, options: CacheOptions) -> Result<GraphCache<u32>> {
    let mut cache = GraphCache::new(
        &it.ctx,
        options.fallback(false).optimize(Default::default()),
    )?;
    // SAFETY: the steps use the framework's kernels, and free memory only between launches.
    unsafe { cache.lift(vouched()) };
    Ok(cache)
}

/// As a quantized matmul does, it stages its input in a private workspace that it regrows at will.
fn a_library_regrows_its_workspace_for_a_larger_batch() -> Outcome {
    let it = Framework::new()?;
    let mut cache = lifting(&it, CacheOptions::new())?;
    let (mut x, out) = (it.tensor(&[1; 8])?, it.tensor(&[0; 8])?);
    let mut workspace: Tensor = it.empty(1)?;
    for (round, batch) in (0..).zip([1, 1, 1, 8, 8, 1, 1, 1, 8]) {
        it.write(&mut x, &[round; 8])?;
        cache.run(&it.stream, &0, batch, |q, _| {
            it.call(q, || {
                if workspace.len() < batch {
                    workspace = it.empty(batch)?;
                }
                it.store(&x, &workspace)?;
                it.store(&it.product(&workspace, &x)?, &out)
            })
        })?;
        assert_eq!(it.read(&out)?[..batch], vec![round * round + 7; batch]);
    }
    let stats = cache.stats();
    assert_eq!(
        (stats.warm_ups(), stats.captures(), stats.hits()),
        (3, 3, 3)
    );
    Ok(())
}

fn a_weight_that_is_replaced_is_captured_again() -> Outcome {
    let it = Framework::new()?;
    let mut cache = lifting(&it, CacheOptions::new())?;
    let (mut weight, out) = (Some(it.tensor(&[1])?), it.tensor(&[0])?);
    for value in [2, 3] {
        drop(weight.take());
        it.stream.synchronize()?;
        let weight = &*weight.insert(it.tensor(&[value])?);
        let kind = if value == 2 {
            ErrorKind::InvalidInput
        } else {
            ErrorKind::MemoryFreed
        };
        assert_refused(cache.launch(&it.stream, &0, 1), kind, &[]);
        assert!(cache.get(&0, 1).is_none());
        cache.prepare(&it.stream, &0, 1, |q, _| {
            it.call(q, || it.store(&it.affine(weight, 10)?, &out))
        })?;
        cache.launch(&it.stream, &0, 1)?;
        assert_eq!(it.read(&out)?, [10 * value + 1]);
    }
    Ok(())
}

fn all_graphs_share_one_arena_that_grows() -> Outcome {
    let it = Framework::new()?;
    let mut cache = lifting(&it, CacheOptions::new())?;
    let inputs = [it.tensor(&[1; 64])?, it.tensor(&[2; 256])?];
    let out = it.tensor(&[0; 64])?;
    for key in [0, 1, 0, 1] {
        let step = || it.store(&it.affine(&inputs[key as usize], 3)?, &out);
        cache.prepare(&it.stream, &key, 1, |q, _| it.call(q, step))?;
        cache.launch(&it.stream, &key, 1)?;
        assert_eq!(it.read(&out)?, [3 * key + 4; 64]);
    }
    let [small, large] = [cache.lift_report(&0, 1)?, cache.lift_report(&1, 1)?];
    assert_eq!((small.arena_bytes(), large.arena_bytes()), (256, 1024));
    assert_eq!(
        small.arena().map(Buffer::as_raw),
        large.arena().map(Buffer::as_raw)
    );
    let stats = cache.stats();
    assert_eq!(
        (stats.captures(), stats.evictions(), stats.bytes()),
        (3, 1, 1024 + 4 * 2048)
    );
    Ok(())
}

fn the_cache_does_not_wait_when_it_has_nothing_to_lift() -> Outcome {
    let it = Framework::new()?;
    let (mut cache, x) = (
        lifting(&it, CacheOptions::new())?,
        it.ctx.buffer_zeroed::<u32>(1)?,
    );
    let waits = || {
        ["cuEventSynchronize", "cuStreamSynchronize"].map(|it| host_driver::call_count(Some(it)))
    };
    let before = waits();
    cache.prepare(&it.stream, &0, 1, |q, _| {
        q.enqueue(Op::fill(&x, 4)).map(drop)
    })?;
    assert_eq!(waits(), before);
    assert_eq!(it.stream.read(&x)?, [4]);
    Ok(())
}

fn a_graph_that_cannot_be_lifted_runs_as_it_was_captured() -> Outcome {
    let it = Framework::new()?;
    let options = CacheOptions::new().warm_ups(0);
    let mut cache = lifting(
        &it,
        options.instantiate(cuda_graph::InstantiateOptions::new().auto_free(true)),
    )?;
    let (x, mut out) = (it.tensor(&[1])?, None);
    cache.run(&it.stream, &0, 1, |q, _| {
        it.call(q, || it.affine(&x, 4).map(|it| out = Some(it)))
    })?;
    assert_refused(
        cache.lift_report(&0, 1),
        ErrorKind::Unsupported,
        &["outlive"],
    );
    assert_eq!(it.read(&out.take().unwrap())?, [5]);
    Ok(it.stream.synchronize()?)
}

fn an_entrys_own_input_is_written_before_its_launch() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let mut cache = GraphCache::new(&ctx, CacheOptions::new())?;
    let x = ctx.buffer_zeroed::<u32>(1)?;
    let prepared = cache.prepare(&stream, "triple", 1, |q, _| {
        q.enqueue(basic.mul(&x, 3)).map(|_| x.clone())
    })?;
    let input = prepared.clone();
    stream.enqueue(Op::fill(&input, 5))?;
    assert_eq!(stream.read(cache.get("triple", 1).unwrap())?, [5]);
    assert_eq!(stream.read(cache.launch(&stream, "triple", 1)?)?, [15]);
    cache.prepare(&stream, "triple", 1, |_, _| unreachable!("it has a graph"))?;
    let stats = cache.stats();
    assert_eq!(
        (stats.warm_ups(), stats.captures(), stats.hits()),
        (1, 1, 1)
    );
    Ok(())
}

fn a_cost_counts_towards_the_cap_and_shows_in_the_list() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let mut cache = GraphCache::new(&ctx, CacheOptions::new().max_bytes(25_000))?;
    let x = ctx.buffer_zeroed::<u32>(1)?;
    let costing = |cost| {
        let op = basic.add(&x, 1);
        move |q: &mut StreamHandle, step: &mut Step<'_>| {
            step.cost(cost);
            q.enqueue(op.clone()).map(|_| cost)
        }
    };
    for key in 0..3 {
        cache.prepare(&stream, &key, 2, costing(10_000))?;
    }
    let mut listed = Vec::from_iter(
        cache
            .entries()
            .map(|it| (*it.key(), it.bucket(), it.bytes(), *it.output())),
    );
    listed.sort_unstable();
    assert_eq!(listed, [(1, 2, 12_048, 10_000), (2, 2, 12_048, 10_000)]);
    assert_refused(
        cache.prepare(&stream, &9, 1, costing(usize::MAX)),
        ErrorKind::OutOfMemory,
        &["max_bytes"],
    );
    assert_eq!(cache.stats().bytes(), 24_096);
    Ok(())
}

cases![
    a_library_regrows_its_workspace_for_a_larger_batch,
    a_weight_that_is_replaced_is_captured_again,
    all_graphs_share_one_arena_that_grows,
    the_cache_does_not_wait_when_it_has_nothing_to_lift: HostDriver,
    a_graph_that_cannot_be_lifted_runs_as_it_was_captured,
    an_entrys_own_input_is_written_before_its_launch,
    a_cost_counts_towards_the_cap_and_shows_in_the_list,
];
