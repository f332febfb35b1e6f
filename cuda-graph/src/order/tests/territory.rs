//! The quick test of a range, against the full one.

use fastrand::Rng;

use super::{program, read, write};
use crate::order::{Dag, Territory, covers};

#[test]
fn ranges_that_pass_are_covered_by_the_edges() {
    let (mut rng, mut passed) = (Rng::with_seed(1), 0);
    for _ in 0..2000 {
        let (count, mut dag) = (rng.u32(2..10), Dag::default());
        (0..count).for_each(|op| dag.push((0..op).filter(|_| rng.u8(..3) == 0)));
        let (mut territory, mut ops) = (
            Territory::new(&dag, |_, _| {}),
            vec![Vec::new(); count as usize],
        );
        for _ in 0..12 {
            let make = [read, write][rng.usize(..2)];
            let (op, touch) = (rng.usize(..ops.len()), make(rng.u64(..40), rng.u64(..6)));
            if territory.add(op, touch) {
                ops[op].push(touch);
                passed += 1;
            }
        }
        assert!(covers(&program(ops), &Dag::default(), &dag), "{dag:?}");
    }
    assert!(passed > 12_000, "{passed}");
}

#[test]
fn a_range_passes_along_a_path_across_a_bottleneck_and_among_readers() {
    let mut dag = Dag::default();
    let preds: [&[u32]; 6] = [&[], &[], &[0], &[1, 2], &[3], &[3]];
    preds.iter().for_each(|it| dag.push(it.iter().copied()));
    let mut territory = Territory::new(&dag, |_, _| {});
    let (x, y) = (write(0, 8), read(8, 8));
    let touches = [
        (0, x),
        (2, x),
        (3, x),
        (4, x),
        (0, y),
        (1, y),
        (1, x),
        (5, x),
    ];
    let passes = touches.map(|(op, touch)| territory.add(op, touch));
    assert_eq!(passes, [true, true, true, true, true, true, false, false]);
}
