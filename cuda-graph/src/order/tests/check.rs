use super::*;
use crate::order::{Race, covers, races, schedule};

/// Holds `races` and `covers` against brute force, and returns whether there was a race.
fn agree(ops: &Footprints, requested: &Dag, dag: &Dag, seed: u64) -> bool {
    let order = Closure::of(dag);
    let racy = order.unordered().any(|pair| conflict(ops, pair));
    let covered = !order
        .unordered()
        .any(|pair| must_order(ops, requested, pair));
    assert_eq!(covers(ops, requested, dag), covered, "seed {seed}");

    let found = races(ops, dag, usize::MAX);
    assert_eq!(!found.is_empty(), racy, "seed {seed}");
    let pair = |race: &Race| (race.second, race.first);
    assert!(found.is_sorted_by(|a, b| pair(a) < pair(b)), "seed {seed}");
    for race in &found {
        let touches = |op: u32, writes: bool| {
            let mut all = ops.touches(op as usize).iter();
            all.any(|t| t.start <= race.start && race.end <= t.end && t.writes == writes)
        };
        let real = race.first < race.second
            && !order.orders(race.first as usize, race.second as usize)
            && race.start < race.end
            && (race.first_writes || race.second_writes)
            && touches(race.first, race.first_writes)
            && touches(race.second, race.second_writes);
        assert!(real, "seed {seed}: {race:?}");
    }
    assert_eq!(races(ops, dag, 2).len(), found.len().min(2), "seed {seed}");
    racy
}

fn random_graph(rng: &mut Rng, count: usize) -> Dag {
    let (reach, most) = ([2, 10, u32::MAX][rng.usize(..3)], rng.u32(1..6));
    graph((0..count as u32).map(|op| {
        let earlier = op.saturating_sub(reach)..op;
        let preds = (0..rng.u32(..=most).min(op)).map(|_| rng.u32(earlier.clone()));
        preds.collect::<Vec<_>>()
    }))
}

fn drop_random_edge(rng: &mut Rng, dag: &Dag) -> Dag {
    let edge = dag.edges().nth(rng.usize(..dag.edge_count().max(1)));
    without_edge(dag, edge.unwrap_or_default())
}

#[test]
fn checks_agree_with_brute_force_on_random_graphs() {
    let mut racy = 0;
    for seed in 0..1200 {
        let mut rng = Rng::with_seed(seed);
        let count = rng.usize(..[10, 160][seed as usize % 2]);
        let (ops, requested) = random_program(&mut rng, count);
        let dag = match rng.u8(..4) {
            0 => random_graph(&mut rng, count),
            1 => schedule(&ops, &requested, rng.usize(1..40)).dag,
            _ => drop_random_edge(&mut rng, &schedule(&ops, &requested, 64).dag),
        };
        racy += usize::from(agree(&ops, &requested, &dag, seed));
    }
    assert!((300..900).contains(&racy), "{racy} of 1200 had races");
}

#[test]
fn checks_find_the_one_race_of_a_large_graph() {
    for seed in 0..16 {
        let mut rng = Rng::with_seed(seed);
        let count = 2500;
        let dag = if seed % 2 == 0 {
            // Loosely coupled lanes, which the vector clocks follow.
            graph((0..count as u32).map(|op| {
                let across = op.checked_sub(rng.u32(20..200));
                op.checked_sub(7).into_iter().chain(across)
            }))
        } else {
            graph((0..count as u32).map(|op| {
                [(); 3]
                    .map(|()| op.checked_sub(rng.u32(1..500)))
                    .into_iter()
                    .flatten()
            }))
        };
        // Each op writes its own cell and reads cells of its ancestors, so nothing races.
        let order = Closure::of(&dag);
        let mut touches: Vec<Vec<Touch>> = Vec::new();
        for op in 0..count {
            let picks = (0..8.min(op)).map(|_| rng.usize(..op));
            let reads = picks.filter(|&cell| order.orders(cell, op)).map(|cell| {
                let run = (cell..op)
                    .take(9)
                    .take_while(|&cell| order.orders(cell, op));
                read(cell as u64, run.count() as u64)
            });
            touches.push(reads.chain([write(op as u64, 1)]).collect());
        }
        assert_eq!(races(&program(touches.clone()), &dag, 9), [], "seed {seed}");

        let unordered = order
            .unordered()
            .nth(rng.usize(..order.unordered().count()));
        let (first, second) = unordered.unwrap();
        touches[second].push(read(first as u64, 1));
        let found = races(&program(touches), &dag, 9);
        let pairs: Vec<_> = found.iter().map(|race| (race.first, race.second)).collect();
        assert_eq!(pairs, [(first as u32, second as u32)], "seed {seed}");
    }
}

#[test]
fn a_race_names_both_ops_and_the_shared_bytes() {
    let ops = program([
        vec![],
        vec![write(100, 50)],
        vec![read(0, 8), read(140, 60)],
    ]);
    let race = Race {
        first: 1,
        second: 2,
        start: 140,
        end: 150,
        first_writes: true,
        second_writes: false,
    };
    assert_eq!(races(&ops, &graph([None, Some(0), Some(0)]), 9), [race]);
    assert_eq!(races(&ops, &graph([None, Some(0), Some(1)]), 9), []);
}

#[test]
fn an_empty_touch_conflicts_with_nothing() {
    let ops = program([[write(0, 100)], [write(50, 0)]]);
    assert_eq!(races(&ops, &graph([None, None]), 9), []);
}

#[test]
fn a_wide_join_is_checked_beside_unrelated_work() {
    // The lone op at the end keeps the join from being a bottleneck of the whole graph.
    let half = 10_000;
    let ops = program((0..2 * half + 2).map(|op| match op {
        op if op < half => Some(write(op.into(), 1)),
        op if op == half || op > 2 * half => None,
        _ => Some(read(0, half.into())),
    }));
    let dag = graph((0..2 * half + 2).map(|op| match op {
        op if op == half => 0..half,
        op if op < half || op > 2 * half => 0..0,
        _ => half..half + 1,
    }));
    assert_eq!(races(&ops, &dag, 5), []);
    let found = races(&ops, &without_edge(&dag, (7777, half as usize)), 5);
    let firsts: Vec<_> = found.iter().map(|race| race.first).collect();
    assert_eq!(firsts, [7777; 5]);
}
