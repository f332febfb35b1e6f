//! Which ops share a launch, and the check of that.

use std::collections::HashMap;

use fastrand::Rng;

use super::{dense_programs, graph, must_order, program, random_program, read, write};
use crate::order::{Candidate, Dag, Footprints, Outline, Place, Role, group, respects};

const SMALL: Candidate = Candidate {
    small: Some(32),
    family: Some(0),
    shape: 0,
    code: 20,
    bytes: 20,
};
const LARGE: Candidate = Candidate {
    small: None,
    ..SMALL
};

fn places(ops: &Footprints, candidates: &[Option<Candidate>]) -> Vec<Place> {
    group(ops, &graph(vec![[]; ops.len()]), candidates).places
}

fn launches_and_stages(ops: &Footprints, candidates: &[Option<Candidate>]) -> Vec<(u32, u32)> {
    let places = places(ops, candidates);
    places.iter().map(|it| (it.launch, it.stage)).collect()
}

fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(|second| (0..second).map(move |first| (first, second)))
}

fn is_in_order(ops: &Footprints, requested: &Dag, places: &[Place]) -> bool {
    let mut needed = pairs(ops.len()).filter(|&pair| must_order(ops, requested, pair));
    needed.all(|(first, second)| {
        let (a, b) = (places[first], places[second]);
        let may_share = !ops.is_barrier(first) && !ops.is_barrier(second);
        a.launch < b.launch
            || (may_share && (a.launch, a.run) == (b.launch, b.run) && a.stage < b.stage)
    })
}

fn random_candidates(rng: &mut Rng, count: usize) -> Vec<Option<Candidate>> {
    let (odds, size) = (rng.u8(1..8), [20, 1500][rng.usize(..2)]);
    let candidate = |_| {
        let it = Candidate {
            small: (rng.u8(..odds) > 0).then(|| [32, 1024, 3000][rng.usize(..3)]),
            family: (rng.u8(..4) > 0).then(|| rng.u64(..2)),
            shape: rng.u32(..3),
            code: rng.u32(1..size),
            bytes: rng.u32(1..size),
        };
        (rng.u8(..10) > 0).then_some(it)
    };
    (0..count).map(candidate).collect()
}

#[test]
fn a_large_op_parts_the_runs_around_it_and_not_those_beside_it() {
    let ops = program([0, 9, 0, 0, 9, 0, 0].map(|at| [write(at, 1)]));
    let candidates = [SMALL, SMALL, SMALL, LARGE, SMALL, SMALL, SMALL].map(Some);
    assert_eq!(
        launches_and_stages(&ops, &candidates),
        [(0, 0), (0, 0), (0, 1), (1, 0), (0, 1), (2, 0), (2, 1)]
    );
    let runs = Vec::from_iter(places(&ops, &candidates).iter().map(|it| it.run));
    assert!(runs[0] == runs[2] && runs[1] == runs[4] && runs[0] != runs[1]);
}

#[test]
fn ops_of_one_family_that_are_equally_far_from_the_start_go_side_by_side() {
    let ops = program((0..6).map(|op| [read(9, 1), write(op / 2, 1)]));
    let mut candidates = [Some(LARGE); 6];
    candidates[5] = Some(Candidate {
        family: Some(1),
        ..LARGE
    });
    assert_eq!(
        launches_and_stages(&ops, &candidates),
        [(0, 0), (1, 0), (0, 0), (1, 0), (0, 0), (2, 0)]
    );
}

#[test]
fn groups_keep_every_order_and_hold_only_what_may_be_merged() {
    let mut shared = 0;
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let count = rng.usize(1..50);
        let (ops, requested) = random_program(&mut rng, count);
        let candidates = random_candidates(&mut rng, count);
        let groups = group(&ops, &requested, &candidates);
        let places = &groups.places;
        assert!(is_in_order(&ops, &requested, places), "seed {seed}");
        assert!(respects(&ops, &requested, places), "seed {seed}");

        let mut launches: HashMap<u32, Vec<usize>> = HashMap::new();
        (0..count).for_each(|op| launches.entry(places[op].launch).or_default().push(op));
        assert_eq!(launches.len(), groups.launches as usize, "seed {seed}");
        assert!(launches.keys().all(|&it| it < groups.launches));
        for members in launches.values().filter(|it| it.len() > 1) {
            shared += 1;
            let own = Vec::from_iter(members.iter().map(|&op| candidates[op].unwrap()));
            assert!(own.iter().map(|it| it.bytes).sum::<u32>() <= 8 << 10);
            let is_in_one_block = members.iter().any(|&op| places[op].stage > 0);
            let suits = |it: &Candidate| match is_in_one_block {
                true => it.small.is_some(),
                false => it.family.is_some() && it.family == own[0].family,
            };
            assert!(own.iter().all(suits), "seed {seed}");
            for place in members.iter().map(|&op| places[op]) {
                let before = place.stage.checked_sub(1);
                let before = before.map(|stage| Place { stage, ..place });
                let has_no_gap = before.is_none_or(|it| places.contains(&it));
                assert!(has_no_gap, "seed {seed}");
            }
        }
        for &(from, to, _) in &groups.inner {
            let pair = (from as usize, to as usize);
            assert_eq!(places[pair.0].launch, places[pair.1].launch, "seed {seed}");
            assert!(must_order(&ops, &requested, pair), "seed {seed}");
        }
    }
    assert!(shared > 4000, "only {shared} launches were shared");
}

#[test]
fn the_check_agrees_with_brute_force_on_groups_that_were_disturbed() {
    let mut verdicts = [0; 2];
    for seed in 0..4000 {
        let mut rng = Rng::with_seed(seed);
        let count = rng.usize(2..30);
        let (ops, requested) = random_program(&mut rng, count);
        let mut places = group(&ops, &requested, &random_candidates(&mut rng, count)).places;
        let (moved, model) = (rng.usize(..count), places[rng.usize(..count)]);
        match rng.u8(..3) {
            0 => places[moved] = model,
            1 => places[moved].run = model.run,
            _ => places[moved].stage = rng.u32(..4),
        }
        let expected = is_in_order(&ops, &requested, &places);
        assert_eq!(respects(&ops, &requested, &places), expected, "seed {seed}");
        verdicts[usize::from(expected)] += 1;
    }
    assert!(verdicts.iter().all(|&it| it > 500), "{verdicts:?}");
}

#[test]
fn dense_programs_are_grouped_in_order() {
    const COUNT: usize = 20_000;
    let none = graph(vec![[]; COUNT]);
    for (name, ops) in dense_programs(COUNT as u64) {
        let groups = group(&ops, &none, &vec![Some(SMALL); COUNT]);
        assert!(respects(&ops, &none, &groups.places), "{name}");
    }
}

#[test]
fn an_outline_is_regrouped_only_within_its_stretches() {
    // Two ops, a fork of two and of one, and a last one.
    let dag = graph([vec![], vec![0], vec![1], vec![2], vec![1], vec![3, 4]]);
    let outline = Outline::new(&dag, &[Role::Work; 6], &Default::default());
    let merged = outline.regrouped(&[0, 0, 1, 1, 2, 3]).unwrap();
    assert_eq!(merged.ops, [0, 2, 4, 5]);
    assert_eq!(
        Vec::from_iter(merged.order.edges()),
        [(0, 1), (0, 2), (1, 3), (2, 3)]
    );
    assert_eq!(outline.regrouped(&[0, 1, 2, 3, 3, 4]), None);
    assert_eq!(outline.regrouped(&[1, 1, 0, 0, 2, 3]), None);
}
