//! Stretches, and the events that the outline looks through.

use fastrand::Rng;

use super::{Closure, graph};
use crate::order::{Outline, Role};

fn stretches(outline: &Outline) -> Vec<Vec<u32>> {
    outline
        .stretches
        .iter()
        .map(|it| it.tasks.clone())
        .collect()
}

#[test]
fn a_fork_and_a_join_each_end_a_stretch() {
    let dag = graph([
        vec![],
        vec![0],
        vec![1],
        vec![2],
        vec![1],
        vec![3, 4],
        vec![5],
    ]);
    let outline = Outline::new(&dag, &[Role::Work; 7], &Default::default());
    assert_eq!(
        stretches(&outline),
        [vec![0, 1], vec![2, 3], vec![4], vec![5, 6]]
    );
    let pinned = Vec::from_iter((0..7).filter(|&task| outline.is_pinned(task)));
    assert_eq!(pinned, [1, 2, 3, 4, 5]);
    assert_eq!(outline.stretches[1].crowd, 2);
}

#[test]
fn a_long_run_of_passages_leaves_one_edge() {
    const COUNT: u32 = 200_000;
    let dag = graph((0..COUNT).map(|op| op.checked_sub(1)));
    let mut roles = vec![Role::Passage; COUNT as usize];
    (roles[0], roles[COUNT as usize - 1]) = (Role::Work, Role::Work);
    assert_eq!(
        Vec::from_iter(
            Outline::new(&dag, &roles, &Default::default())
                .order
                .edges()
        ),
        [(0, 1)]
    );
}

#[test]
fn tasks_follow_exactly_the_work_that_their_ops_followed() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let count = rng.u32(1..60);
        let dag = graph((0..count).map(|op| {
            let edges = if op == 0 { 0 } else { rng.u8(..4) };
            Vec::from_iter((0..edges).map(|_| rng.u32(op.saturating_sub(12)..op)))
        }));
        let kinds = [Role::Work, Role::Work, Role::Passage, Role::Leaf];
        let roles = Vec::from_iter((0..count).map(|_| kinds[rng.usize(..4)]));
        let outline = Outline::new(&dag, &roles, &Default::default());
        let (recorded, kept) = (Closure::of(&dag), Closure::of(&outline.order));
        for (second, &to) in outline.ops.iter().enumerate() {
            for (first, &from) in outline.ops.iter().enumerate() {
                let expected = first < outline.work && recorded.orders(from as usize, to as usize);
                assert_eq!(
                    kept.orders(first, second),
                    expected,
                    "seed {seed}: {from} to {to}"
                );
            }
        }
    }
}
