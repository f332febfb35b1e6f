//! NCCL's all-reduce between kernels, checked by value.

use std::sync::{Arc, Weak};

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{Context, Enqueue, Graph, Op, OpKind, OptimizeOptions, Result};
use cuda_graph_tests::Need::NotUnderSanitizer;
use cuda_graph_tests::Needs;
use cuda_graph_tests::fixture::Basic;

use crate::nccl::{self, Communicator};
use crate::processes::{self, Folder, LOOPBACK, Role, WORLD_SIZE};
use crate::{found, needs, rank};

/// What the process of a rank can be asked to do. It prints each stage, so that a hang shows where.
pub const ROLES: [Role; 2] = [OPTIMIZED, CACHED];
const OPTIMIZED: Role = ("optimized", replay_optimized);
const CACHED: Role = ("cached", replay_cached);

const BUCKETS: [usize; 2] = [1 << 8, 1 << 16];

fn assert_collective_keeps_its_place(graph: &Graph) {
    let nodes = graph.nodes();
    let (collective, unrelated) = (nodes[1], nodes[3]);
    assert_eq!(collective.kind(), OpKind::Foreign);
    let edges = graph.edges();
    let mut into_unrelated = edges.iter().filter(|edge| edge.target() == unrelated.id());
    assert!(
        into_unrelated.any(|edge| edge.source() == collective.id()),
        "{graph:#?}"
    );
}

#[track_caller]
fn assert_alive(group: &Weak<Communicator>, expected: bool) {
    assert_eq!(group.strong_count() > 0, expected, "is the group alive?");
}

fn replay_optimized(ctx: &Context, group: Arc<Communicator>, rank: u16) -> Result<()> {
    let watched = Arc::downgrade(&group);
    let graph = rank::replay(ctx, group, rank, WORLD_SIZE)?;
    assert_collective_keeps_its_place(&graph);
    assert_alive(&watched, true);
    println!("the sums are right; dropping the graph");
    drop(graph);
    assert_alive(&watched, false);
    Ok(())
}

/// Rank `r` holds `r + 1` times `units`, so the doubled sum of two ranks is 6 times `units`.
fn replay_cached(ctx: &Context, group: Arc<Communicator>, rank: u16) -> Result<()> {
    let ([_, len], share) = (BUCKETS, u32::from(rank) + 1);
    let (mut stream, basic) = (ctx.stream()?, Basic::load(ctx)?);
    let (own, total) = (ctx.buffer_unpooled(len)?, ctx.buffer_unpooled(len)?);
    let (mut units, mut expected) = (Vec::from_iter(0..len as u32), vec![0; len]);
    let start = Vec::from_iter(units.iter().map(|unit| unit * share));
    stream.enqueue(Op::upload(&start, &own))?;

    let options = CacheOptions::new().buckets(BUCKETS).fallback(false);
    let mut cache = GraphCache::<String>::new(ctx, options.optimize(OptimizeOptions::new()))?;
    let watched = Arc::downgrade(&group);
    let mut run = |batch: usize| {
        cache.run(&stream, "step", batch, |q, step| {
            let rows = ..step.bucket();
            let (own, total) = (own.slice(rows)?, total.slice(rows)?);
            q.enqueue(basic.add(&own, share))?;
            group.all_reduce(q, [&own, &total])?;
            q.enqueue(basic.mul(&total, 2)).map(drop)
        })?;
        let rows = units.iter_mut().zip(&mut expected);
        for (unit, sum) in rows.take(cache.bucket(batch)) {
            *unit += 1;
            *sum = 6 * *unit;
        }
        Result::<_>::Ok(expected.clone())
    };
    let check = |expected: Vec<u32>| {
        let found = stream.read(&total)?;
        let mut pairs = found.into_iter().zip(expected).enumerate();
        assert_eq!(pairs.find(|(_, (found, sum))| *found != *sum), None);
        Result::<_>::Ok(())
    };

    // The large bucket warms up between launches of the small one's graph.
    for batch in [200, 256, 100, 60_000, 3, len, 300, 1] {
        println!("running a batch of {batch}");
        check(run(batch)?)?;
    }
    let mut last = Vec::new();
    for batch in [len, 1, len, 1] {
        last = run(batch)?;
    }
    let stats = cache.stats();
    assert_eq!(
        [stats.warm_ups(), stats.captures(), stats.hits()],
        [2, 2, 8]
    );
    for bucket in BUCKETS {
        assert_eq!(cache.report("step", bucket)?.depth_after(), 3);
    }

    println!("dropping the group and the cache, with launches queued");
    drop(group);
    assert_alive(&watched, true);
    drop(cache);
    check(last)?;
    stream.synchronize()?;
    assert_alive(&watched, false);
    Ok(())
}

fn all_reduce_of_one_rank_replays_and_keeps_its_place() -> Result<()> {
    let (ctx, folder) = (Context::new(0)?, Folder::new("alone"));
    let group = rank::join(&ctx, 0, 1, &folder.id_file())?;
    assert!(!folder.id_file().exists());
    assert_collective_keeps_its_place(&rank::replay(&ctx, group, 0, 1)?);
    Ok(())
}

fn two_ranks_replay_an_optimized_all_reduce_and_shut_down() {
    processes::run_ranks(OPTIMIZED);
}

fn two_ranks_replay_all_reduces_from_a_cache_and_shut_down() {
    processes::run_ranks(CACHED);
}

fn needs_nccl() -> Needs {
    needs("NCCL", || found(nccl::api::load())) + NotUnderSanitizer
}

cuda_graph_tests::cases![
    all_reduce_of_one_rank_replays_and_keeps_its_place:
        LOOPBACK.into_iter().fold(needs_nccl(), |all, (name, value)| all + Env(name, value)),
    two_ranks_replay_an_optimized_all_reduce_and_shut_down: needs_nccl(),
    two_ranks_replay_all_reduces_from_a_cache_and_shut_down: needs_nccl(),
];
