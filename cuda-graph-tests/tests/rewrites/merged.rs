//! Several launches as one.

use cuda_graph_ptx::rewrite::merge::{Member, Merged, in_one_block, side_by_side};
use cuda_graph_ptx::rewrite::wait::Trigger;
use cuda_graph_tests::cases;

use crate::rig::{Launch, Rig, assorted};

fn beside(launches: &[Launch], waits: bool) -> Merged {
    let rig = Rig::new();
    let members = Vec::from_iter(launches.iter().map(|it| rig.member(it)));
    let merged = side_by_side(&members, waits, Trigger::None).unwrap();
    assert!(
        rig.merged(launches, &merged) == rig.plainly(launches),
        "{}",
        merged.text
    );
    merged
}

fn within(runs: &[Vec<Vec<Launch>>], waits: bool) -> Merged {
    let rig = Rig::new();
    let stage = |stage: &Vec<Launch>| stage.iter().map(|it| rig.member(it)).collect();
    let members: Vec<Vec<Vec<Member<'_>>>> = runs
        .iter()
        .map(|run| run.iter().map(stage).collect())
        .collect();
    let merged = in_one_block(&members, waits, Trigger::None).unwrap();
    let launches = runs.concat().concat();
    assert!(
        rig.merged(&launches, &merged) == rig.plainly(&launches),
        "{}",
        merged.text
    );
    merged
}

/// Each reads the first buffer, and writes one of its own.
fn independent(launches: Vec<Launch>) -> Vec<Launch> {
    launches
        .into_iter()
        .zip(1..)
        .map(|(it, to)| it.between(0, to))
        .collect()
}

/// Each reads what the one before wrote, in two buffers from `first` on.
fn chain(launches: Vec<Launch>, first: usize) -> Vec<Vec<Launch>> {
    let stage =
        |(it, turn): (Launch, usize)| vec![it.between(first + turn % 2, first + 1 - turn % 2)];
    launches.into_iter().zip(0..).map(stage).collect()
}

fn different_kernels_and_shapes_run_side_by_side() {
    let mut launches = assorted();
    launches.push(Launch::new("awkward_leaves_early", [2, 1, 1], [64, 1, 1]));
    launches.push(Launch::new("awkward_places", [1, 4, 1], [4, 8, 2]));
    let merged = beside(&independent(launches), false);
    assert_eq!((merged.grid, merged.block), ([41, 1, 1], [64, 1, 1]));
}

fn every_number_of_launches_finds_its_row() {
    for count in 1..=11 {
        let launch =
            |turn: u32| Launch::new("awkward_places", [1 + turn % 3, 1 + turn % 2, 1], [5, 3, 2]);
        assert_eq!(
            beside(&independent((0..count).map(launch).collect()), false).block,
            [5, 3, 2]
        );
    }
}

fn a_chain_of_different_kernels_runs_in_one_block() {
    let merged = within(&[chain(assorted(), 0)], false);
    assert_eq!((merged.grid, merged.block), ([1; 3], [768, 1, 1]));
}

fn the_members_of_a_stage_share_the_block() {
    within(
        &[vec![
            independent(assorted()),
            vec![assorted()[0].between(2, 0)],
        ]],
        false,
    );
}

fn blocks_that_do_not_fit_take_turns() {
    let launches = vec![
        Launch::new("awkward_block_sum", [21, 1, 1], [96, 1, 1]),
        Launch::new("awkward_reverse", [20, 3, 1], [32, 1, 1]),
        Launch::new("awkward_places", [7, 3, 2], [11, 3, 1]),
        Launch::new("awkward_block_sum", [2, 1, 1], [1024, 1, 1]),
    ];
    within(&[chain(launches.clone(), 0)], false);
    within(&[vec![independent(launches)]], false);
}

fn a_long_chain_becomes_a_loop() {
    let pair = [assorted()[0], assorted()[1]];
    let launches = [&[assorted()[4]][..], &pair.repeat(30), &[assorted()[5]]].concat();
    let merged = within(&[chain(launches, 0)], false);
    assert_eq!(merged.text.matches("%laneid").count(), 1);
}

fn runs_of_one_shape_share_their_code() {
    let [short, long] = [2, 3].map(|length| assorted()[..length].to_vec());
    let runs = [&short, &long, &short, &short, &long].into_iter().zip(0..);
    let merged = within(
        &Vec::from_iter(runs.map(|(run, number)| chain(run.clone(), 2 * number))),
        false,
    );
    assert_eq!(
        (merged.grid[0], merged.text.matches("%laneid").count()),
        (5, 2)
    );
}

fn merged_kernels_can_wait() {
    beside(&independent(assorted()), true);
    within(&[chain(assorted(), 0)], true);
}

cases![
    different_kernels_and_shapes_run_side_by_side,
    every_number_of_launches_finds_its_row,
    a_chain_of_different_kernels_runs_in_one_block,
    the_members_of_a_stage_share_the_block,
    blocks_that_do_not_fit_take_turns,
    a_long_chain_becomes_a_loop,
    runs_of_one_shape_share_their_code,
    merged_kernels_can_wait: Capability(9, 0),
];
