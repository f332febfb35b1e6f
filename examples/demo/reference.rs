//! The problem, and its solution in plain Rust.

/// A solve ends when the residual is this share of the right-hand side.
const RELATIVE_TOLERANCE: f64 = 1e-9;

/// `A x = b`, where `A` is the five-point Laplacian on a square with a zero boundary.
pub struct Problem {
    pub side: u32,
    pub b: Vec<f64>,
    pub b_dot_b: f64,
    pub tolerance: f64,
    pub max_iterations: u32,
}

impl Problem {
    /// A plate that is heated gently all over, and strongly at one spot off its centre.
    pub fn new(side: u32) -> Self {
        let position = |index: u32| f64::from(index + 1) / f64::from(side + 1);
        let heat = |point: u32| {
            let (x, y) = (position(point % side) - 0.3, position(point / side) - 0.6);
            1.0 + 50.0 * (-100.0 * (x * x + y * y)).exp()
        };
        let b: Vec<f64> = (0..side * side).map(heat).collect();
        let b_dot_b = dot(&b, &b);
        Self {
            side,
            b,
            b_dot_b,
            tolerance: RELATIVE_TOLERANCE * b_dot_b.sqrt(),
            // It takes about three for each point of a side.
            max_iterations: 10 * side,
        }
    }

    /// The solution, and the iterations that it took.
    pub fn solve(&self) -> (Vec<f64>, u32) {
        let (mut x, mut ap) = (vec![0.0; self.b.len()], vec![0.0; self.b.len()]);
        let (mut r, mut p) = (self.b.clone(), self.b.clone());
        let (mut r_dot_r, mut iterations) = (self.b_dot_b, 0);
        while r_dot_r.sqrt() > self.tolerance && iterations < self.max_iterations {
            self.apply(&p, &mut ap);
            let alpha = r_dot_r / dot(&p, &ap);
            x.iter_mut().zip(&p).for_each(|(x, p)| *x += alpha * p);
            r.iter_mut().zip(&ap).for_each(|(r, ap)| *r -= alpha * ap);
            let next = dot(&r, &r);
            let beta = next / r_dot_r;
            p.iter_mut().zip(&r).for_each(|(p, r)| *p = r + beta * *p);
            (r_dot_r, iterations) = (next, iterations + 1);
        }
        (x, iterations)
    }

    /// `|b - A x| / |b|`.
    pub fn residual(&self, x: &[f64]) -> f64 {
        let mut r = vec![0.0; x.len()];
        self.apply(x, &mut r);
        r.iter_mut().zip(&self.b).for_each(|(r, b)| *r -= b);
        (dot(&r, &r) / self.b_dot_b).sqrt()
    }

    fn apply(&self, x: &[f64], product: &mut [f64]) {
        let side = self.side as usize;
        for row in 0..side {
            for column in 0..side {
                let i = row * side + column;
                let west = if column > 0 { x[i - 1] } else { 0.0 };
                let east = if column + 1 < side { x[i + 1] } else { 0.0 };
                let north = if row > 0 { x[i - side] } else { 0.0 };
                let south = if row + 1 < side { x[i + side] } else { 0.0 };
                product[i] = 4.0 * x[i] - west - east - north - south;
            }
        }
    }
}

/// The largest difference, as a share of the largest expected value. A NaN is larger than any.
pub fn difference(found: &[f64], expected: &[f64]) -> f64 {
    let gaps = found.iter().zip(expected).map(|(a, b)| (a - b).abs());
    let scale = expected.iter().map(|value| value.abs()).fold(0.0, f64::max);
    gaps.max_by(f64::total_cmp).unwrap_or(0.0) / scale
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
