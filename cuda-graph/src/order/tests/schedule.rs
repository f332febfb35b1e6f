use super::*;
use crate::order::{Cause, Schedule, covers, schedule};

/// The most ops that can run at once. By Dilworth's theorem that is the number of ops less a
/// largest matching of ops to their ancestors.
fn concurrency(dag: &Dag) -> usize {
    fn augment(op: usize, order: &Closure, taker: &mut [Option<usize>], seen: &mut [bool]) -> bool {
        (0..op).filter(|&pred| order.orders(pred, op)).any(|pred| {
            let found = !std::mem::replace(&mut seen[pred], true)
                && taker[pred].is_none_or(|other| augment(other, order, taker, seen));
            if found {
                taker[pred] = Some(op);
            }
            found
        })
    }
    let (order, mut taker) = (Closure::of(dag), vec![None; dag.len()]);
    (0..dag.len())
        .filter(|&op| !augment(op, &order, &mut taker, &mut vec![false; dag.len()]))
        .count()
}

fn true_cause(ops: &Footprints, requested: &Dag, edge: (usize, usize)) -> Cause {
    if overlap(ops, edge, |first, second| first && !second) {
        Cause::WriteRead
    } else if overlap(ops, edge, |first, second| first && second) {
        Cause::WriteWrite
    } else if conflict(ops, edge) {
        Cause::ReadWrite
    } else if requested.preds(edge.1).contains(&(edge.0 as u32)) {
        Cause::Requested
    } else if must_order(ops, requested, edge) {
        Cause::Barrier
    } else {
        Cause::Lane
    }
}

/// The length of each chain of a graph that is nothing but chains.
fn chain_lengths(dag: &Dag) -> Vec<usize> {
    let sinks = dag.sinks();
    assert_eq!(dag.edge_count() + sinks.len(), dag.len(), "cross edges");
    let back = |&op: &u32| dag.preds(op as usize).first().copied();
    let chain = |sink| std::iter::successors(Some(sink), back).count();
    sinks.into_iter().map(chain).collect()
}

fn on_eight_lanes(ops: &Footprints) -> Schedule {
    schedule(ops, &Dag::default(), 8)
}

fn bumps(buffers: impl IntoIterator<Item = u64>) -> Footprints {
    program(buffers.into_iter().map(|at| [write(at * 4096, 4096)]))
}

#[test]
fn random_schedules_are_complete_minimal_capped_and_explained() {
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let (count, lanes) = (rng.usize(..60), [1, 2, 3, 8, 64][rng.usize(..5)]);
        let (ops, requested) = random_program(&mut rng, count);
        let plan = schedule(&ops, &requested, lanes);
        let order = Closure::of(&plan.dag);

        assert_eq!(plan.dag.len(), count);
        let missing = order
            .unordered()
            .find(|&pair| must_order(&ops, &requested, pair));
        assert_eq!(missing, None, "seed {seed}");
        assert!(concurrency(&plan.dag) <= lanes, "seed {seed}");
        assert_eq!(plan.causes.len(), plan.dag.edge_count());
        for (edge, &cause) in plan.dag.edges().zip(&plan.causes) {
            let mut others = plan.dag.preds(edge.1).iter();
            let implied = others.any(|&other| order.orders(edge.0, other as usize));
            assert!(!implied, "seed {seed}: {edge:?}");
            assert_eq!(cause, true_cause(&ops, &requested, edge), "seed {seed}");
        }
        assert!(lanes < count || !plan.causes.contains(&Cause::Lane));
        assert_eq!(plan, schedule(&ops, &requested, lanes));
    }
}

#[test]
fn a_chain_stays_a_chain() {
    let plan = on_eight_lanes(&bumps([0; 1000]));
    assert_eq!(chain_lengths(&plan.dag), [1000]);
    assert_eq!(plan.causes, [Cause::WriteWrite; 999]);
}

#[test]
fn independent_chains_become_balanced_lanes_in_any_recorded_order() {
    let mut shuffled: Vec<u64> = (0..256).map(|op| op / 4).collect();
    Rng::with_seed(1).shuffle(&mut shuffled);
    for ops in [
        bumps((0..256).map(|op| op / 4)),
        bumps((0..256).map(|op| op % 64)),
        bumps(shuffled),
    ] {
        assert_eq!(chain_lengths(&on_eight_lanes(&ops).dag), [32; 8]);
    }
}

#[test]
fn a_large_op_gets_a_lane_to_itself() {
    let small = (1..=70).map(|op| [write(op << 32, 4096)]);
    let ops = program([[write(0, 1 << 30)]].into_iter().chain(small));
    let lengths = chain_lengths(&on_eight_lanes(&ops).dag);
    assert_eq!(lengths, [1, 10, 10, 10, 10, 10, 10, 10]);
}

#[test]
fn side_work_keeps_off_the_critical_path() {
    let ops = bumps([0].into_iter().chain(1..=70).chain([0; 99]));
    assert_eq!(on_eight_lanes(&ops).dag.depth(), 100);
}

#[test]
fn a_long_chain_is_not_split_between_lanes() {
    let mut lengths = chain_lengths(&on_eight_lanes(&bumps((0..900).map(|op| op % 9))).dag);
    lengths.sort_unstable();
    assert_eq!(lengths, [100, 100, 100, 100, 100, 100, 100, 200]);
}

#[test]
fn a_decode_step_gets_only_the_edges_that_its_data_needs() {
    let [x, h, q, k, a, gate, up, m, logits] = [0, 1, 2, 3, 4, 5, 6, 7, 8];
    let op = |output: u64, inputs: &[u64]| {
        let reads = inputs.iter().map(|input| read(input << 20, 2304));
        reads.chain([write(output << 20, 2304)]).collect::<Vec<_>>()
    };
    let mut ops = vec![op(x, &[])];
    for layer in 1..=30 {
        let [keys, values, wq, wk, wv, wo, wg, wu, wd] =
            std::array::from_fn(|i| layer * 9 + i as u64);
        ops.extend([
            op(h, &[x]),
            op(q, &[wq, h]),
            op(k, &[wk, h]),
            op(values, &[wv, h]),
        ]);
        ops.extend([
            op(q, &[q]),
            op(keys, &[k]),
            op(a, &[q, keys, values]),
            op(x, &[wo, a]),
        ]);
        ops.extend([op(h, &[x]), op(gate, &[wg, h]), op(up, &[wu, h])]);
        ops.extend([op(m, &[gate, up]), op(x, &[wd, m])]);
    }
    ops.extend([op(h, &[x]), op(logits, &[h])]);
    let plan = on_eight_lanes(&program(ops));
    assert!(!plan.causes.contains(&Cause::Lane));
    assert_eq!(plan.dag.edge_count(), 30 * 16 + 2);
    assert_eq!((plan.dag.depth(), plan.dag.width()), (30 * 9 + 3, 3));
}

#[test]
fn lane_counts_and_addresses_at_the_extremes_work() {
    let ops = bumps(0..100);
    assert_eq!(schedule(&ops, &Dag::default(), 0).dag.width(), 1);
    assert_eq!(schedule(&ops, &Dag::default(), usize::MAX).dag.width(), 64);
    let everything = program([[write(0, u64::MAX); 3]; 3]);
    assert_eq!(chain_lengths(&on_eight_lanes(&everything).dag), [3]);
}

#[test]
fn dense_conflicts_take_few_edges() {
    for (name, ops) in dense_programs(20_000) {
        let dag = on_eight_lanes(&ops).dag;
        assert!(dag.edge_count() < 5 * ops.len(), "{name}");
        assert!(covers(&ops, &Dag::default(), &dag), "{name}");
    }
}
