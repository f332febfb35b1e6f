use super::*;
use crate::order::{covers, races, schedule};

#[test]
fn strided_touches_conflict_just_where_their_rows_do() {
    let (mut conflicts, mut misses) = (0, 0);
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let (mut strided, mut listed) = (Footprints::default(), Footprints::default());
        let count = rng.usize(2..12);
        for _ in 0..count {
            let pitch = [8, 12, 16, 16, rng.u32(4..20)][rng.usize(..5)];
            let (start, width, writes) = (rng.u64(..200), rng.u32(1..=4), rng.bool());
            let rows = if rng.bool() { 1 } else { rng.u64(2..40) };
            strided.push([Touch::rows(start, rows, width, pitch, writes)], false);
            let row = |row| Touch {
                writes,
                ..read(start + row * u64::from(pitch), width.into())
            };
            listed.push((0..rows).map(row), false);
        }
        let (flat, none) = (strided.flat(), graph((0..count).map(|_| [])));
        for pair in Closure::of(&none).unordered() {
            let expected = conflict(&listed, pair);
            assert_eq!(conflict(&flat, pair), expected, "seed {seed}");
            let found = strided.conflict(pair.0, pair.1);
            assert_eq!(found.is_some(), expected, "seed {seed}");
            conflicts += usize::from(expected);
            misses += usize::from(!expected && conflict(&strided, pair));
        }
        let [ours, theirs] = [&strided, &listed].map(|ops| races(ops, &none, 1).len());
        assert_eq!(ours, theirs, "seed {seed}");
        let dag = schedule(&strided, &none, 64).dag;
        assert!(covers(&listed, &none, &dag), "seed {seed}");
        assert!(covers(&strided, &none, &dag), "seed {seed}");
    }
    assert!(conflicts > 500 && misses > 500, "{conflicts}, {misses}");
}

#[test]
fn a_few_rows_stand_for_a_billion() {
    let column = |at: u64| [Touch::rows(4 * at, 1 << 30, 4, 40, true)];
    let ops = program((0..10).map(column));
    assert!((0..10).all(|op| ops.flat().touches(op).len() <= 3));
    assert_eq!(races(&ops, &Dag::default(), 1), []);
}

#[test]
fn atomics_conflict_with_all_but_each_other() {
    let mut spared = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let count = rng.usize(2..150);
        let mut touch = || {
            let touch = Touch::rows(rng.u64(..60), rng.u64(1..4), rng.u32(1..=6), 8, false);
            let kind = rng.u8(..12);
            touch.used(kind > 3, kind > 4)
        };
        let ops = program((0..count).map(|_| [touch(), touch()]));
        let (flat, none) = (ops.flat(), graph((0..count).map(|_| [])));
        let clash = |a: &Touch, b: &Touch| {
            let is_alike = (a.writes, a.is_atomic) == (b.writes, b.is_atomic);
            a.start < b.end && b.start < a.end && (!is_alike || a.writes && !a.is_atomic)
        };
        let dag = schedule(&ops, &none, 64).dag;
        for (first, second) in Closure::of(&dag).unordered() {
            let (earlier, later) = (flat.touches(first), flat.touches(second));
            let has_clash = earlier.iter().any(|a| later.iter().any(|b| clash(a, b)));
            assert!(!has_clash, "seed {seed}");
            spared += usize::from(conflict(&flat, (first, second)));
        }
        assert_eq!(races(&ops, &dag, 1), [], "seed {seed}");
        assert!(covers(&ops, &none, &dag), "seed {seed}");
    }
    assert!(spared > 500, "{spared}");
}
