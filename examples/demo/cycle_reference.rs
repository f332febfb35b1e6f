//! The V-cycle in plain Rust.

use crate::cycle::{COARSEST, COARSEST_PAIRS};

/// Improves `u`, which like `f` has `side` by `side` cells.
pub fn cycle(u: &mut [f64], f: &[f64], side: usize) {
    if side == COARSEST as usize {
        return relax(u, f, side, 2 * COARSEST_PAIRS);
    }
    let coarse_of = |cell: usize| cell / side / 2 * (side / 2) + cell % side / 2;
    let (mut coarse_u, mut coarse_f) = (vec![0.0; u.len() / 4], vec![0.0; u.len() / 4]);
    relax(u, f, side, 2);
    for (cell, defect) in defects(u, f, side).into_iter().enumerate() {
        coarse_f[coarse_of(cell)] += defect;
    }
    cycle(&mut coarse_u, &coarse_f, side / 2);
    for (cell, u) in u.iter_mut().enumerate() {
        *u += coarse_u[coarse_of(cell)];
    }
    relax(u, f, side, 2);
}

/// `|f - A u| / |f|`.
pub fn residual(u: &[f64], f: &[f64], side: usize) -> f64 {
    let squares = |values: &[f64]| values.iter().map(|it| it * it).sum::<f64>();
    (squares(&defects(u, f, side)) / squares(f)).sqrt()
}

fn relax(u: &mut [f64], f: &[f64], side: usize, sweeps: usize) {
    for _ in 0..sweeps {
        let defects = defects(u, f, side);
        u.iter_mut().zip(defects).for_each(|(u, it)| *u += 0.2 * it);
    }
}

fn defects(u: &[f64], f: &[f64], side: usize) -> Vec<f64> {
    let defect = |i: usize| {
        let (row, column, mirror) = (i / side, i % side, -u[i]);
        let west = if column > 0 { u[i - 1] } else { mirror };
        let east = if column + 1 < side { u[i + 1] } else { mirror };
        let north = if row > 0 { u[i - side] } else { mirror };
        let south = if row + 1 < side { u[i + side] } else { mirror };
        f[i] + west + east + north + south - 4.0 * u[i]
    };
    (0..u.len()).map(defect).collect()
}
