use fastrand::Rng;

use super::graph;
use crate::order::{Ancestry, Dag, Tenant, place};

fn random_dag(rng: &mut Rng, len: u32, reach: u32) -> Dag {
    let mut preds = |op: u32| {
        let count = if op == 0 { 0 } else { rng.usize(..4) };
        Vec::from_iter((0..count).map(|_| rng.u32(op.saturating_sub(reach)..op)))
    };
    graph((0..len).map(&mut preds))
}

fn ancestors(dag: &Dag, op: u32) -> Vec<bool> {
    let mut found = vec![false; dag.len()];
    for later in (0..=op as usize).rev() {
        if later == op as usize || found[later] {
            dag.preds(later)
                .iter()
                .for_each(|&it| found[it as usize] = true);
        }
    }
    found
}

#[test]
fn ancestry_is_exact_wherever_it_answers() {
    let dag = random_dag(&mut Rng::with_seed(1), 9000, 300);
    let ancestry = Ancestry::of(&dag);
    for to in (0..9000).step_by(331) {
        for (from, expected) in (0..).zip(ancestors(&dag, to)) {
            match ancestry.leads(from, to) {
                Some(found) => assert_eq!(found, expected, "{from} to {to}"),
                None => assert!(to - from > 4000),
            }
        }
    }
}

#[test]
fn tenants_share_bytes_only_where_both_orders_allow() {
    let mut shared = 0;
    for seed in 0..50 {
        let rng = &mut Rng::with_seed(seed);
        let (recorded, flow) = (random_dag(rng, 60, 2), random_dag(rng, 60, 3));
        let tenant = |first: u32| Tenant {
            bytes: 256 * rng.usize(1..5),
            allocations: vec![first],
            first_users: vec![first + 1],
            users: vec![first + 1, first + 2],
            frees: vec![first + 3],
        };
        let tenants = Vec::from_iter((0..56).step_by(2).map(tenant));
        let (offsets, total) = place(&tenants, &recorded, &flow);
        for (index, (late, &at)) in tenants.iter().zip(&offsets).enumerate() {
            assert!(at % 256 == 0 && at + late.bytes <= total);
            let before = [
                ancestors(&recorded, late.allocations[0]),
                ancestors(&flow, late.users[0]),
            ];
            for (early, &other) in tenants[..index].iter().zip(&offsets) {
                if at < other + early.bytes && other < at + late.bytes {
                    assert!(before[0][early.frees[0] as usize], "seed {seed}");
                    assert!(
                        early.users.iter().all(|&it| before[1][it as usize]),
                        "seed {seed}"
                    );
                    shared += 1;
                }
            }
        }
    }
    assert!(shared > 100, "{shared}");
}
