//! What a hit in the graph cache adds to a launch, in host time.
//!
//! That is a few percent of a launch, and less than a launch drifts. So both sides go round the
//! same number of graphs on one stream, which evens out the graphs' own differences, and the figure
//! is the median of the differences within rounds. The lookup is also timed alone, with no driver.

use std::hint::black_box;

use cuda_graph::Result;
use cuda_graph::engine::{CacheOptions, GraphCache};

use crate::Outcome;
use crate::results::{Results, Target::AtMost};
use crate::rig::Rig;
use crate::steps::{Step, bumps::Bumps};
use crate::timing::{Measure, time};
use crate::variant::{Key, Variant, check};

const LAUNCH: Key = ("cache-launch", "graph");
const HIT: Key = ("cache-hit", "graph");
const LOOKUP: Key = ("cache-lookup", "graph");

const KEYS: [&str; 4] = ["prefill", "decode", "draft", "verify"];
const BUCKETS: [usize; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
const GRAPHS: usize = KEYS.len() * BUCKETS.len();

/// A key and a batch for each graph, round and round.
fn requests() -> impl FnMut() -> (&'static str, usize) {
    let mut index = 0;
    move || {
        index = (index + 1) % GRAPHS;
        (KEYS[index % KEYS.len()], BUCKETS[index / KEYS.len()])
    }
}

pub fn hit(rig: &Rig, results: &mut Results) -> Outcome {
    let (bumps, stream) = (Bumps::new(rig, 1, 1)?, &rig.stream);
    let mut cache = GraphCache::new(&rig.ctx, CacheOptions::new().buckets(BUCKETS))?;
    for key in KEYS {
        cache.precapture(stream, &key, BUCKETS, |q, _| bumps.enqueue(q))?;
    }
    let execs = (0..GRAPHS).map(|_| Ok(rig.capture(&bumps)?.instantiate()?));
    let execs = execs.collect::<Result<Vec<_>>>()?;
    let (mut index, mut request) = (0, requests());
    let mut variants = [
        rig.variant(LAUNCH, || {
            index = (index + 1) % GRAPHS;
            execs[index].launch(stream)
        }),
        rig.variant(HIT, || {
            let (key, batch) = request();
            let missed = |_: &mut _, _: &mut cuda_graph::engine::Step<'_>| panic!("a cache miss");
            cache.run(stream, &key, batch, missed).map(drop)
        }),
    ];
    check(rig, &bumps, &mut variants)?;
    let batch = GRAPHS as u32;
    time(rig, results, Measure::Host { batch }, &mut variants)?;
    drop(variants);

    let look_up = || {
        let (key, batch) = black_box(request());
        black_box(cache.contains(&key, batch));
        Ok(())
    };
    let alone = Variant::new(LOOKUP, look_up, || Ok(()));
    let batch = rig.size(4096, batch);
    time(rig, results, Measure::Host { batch }, &mut [alone])?;

    if let Some((hit, launch)) = results.figure(HIT).zip(results.figure(LAUNCH)) {
        let added = hit.minus(launch);
        let within = results.number(added.uncertainty() * 1e3, 1);
        let quantity = format!("ns added to a launch, ±{within}");
        results.judge(HIT.0, &quantity, added.median * 1e3, AtMost(100.0));
    }
    Ok(())
}
