//! How far an approximate result may be from the GPU's.

use crate::values::{Format, Kind};

/// A result passes if it is within any one of these.
#[derive(Clone, Copy, Default)]
pub struct Bound {
    ulps: u64,
    relative: f64,
    absolute: f64,
}

impl Bound {
    /// Reads such text as `ulps 2` or `absolute -22 relative -22`. The last two are powers of two.
    pub fn parse(text: &str) -> Self {
        let (mut bound, words) = (Self::default(), Vec::from_iter(text.split(' ')));
        for pair in words.chunks(2) {
            let number: f64 = pair[1].parse().expect("a bound is a number");
            match pair[0] {
                "ulps" => bound.ulps = number as u64,
                "relative" => bound.relative = number.exp2(),
                "absolute" => bound.absolute = number.exp2(),
                other => panic!("no bound is called {other:?}"),
            }
        }
        bound
    }

    pub fn holds(self, kind: Kind, found: u64, expected: u64) -> bool {
        let format = kind.format().expect("only floats are approximate");
        (0..kind.bits())
            .step_by(format.bits() as usize)
            .all(|shift| {
                let [found, expected] = [found, expected].map(|it| it >> shift & format.mask());
                self.holds_for_one(format, found, expected)
            })
    }

    fn holds_for_one(self, format: Format, found: u64, expected: u64) -> bool {
        let (x, y) = (format.value(found), format.value(expected));
        if x.is_nan() || y.is_nan() {
            return x.is_nan() && y.is_nan();
        }
        if found.abs_diff(expected) <= self.ulps {
            return true;
        }
        // The manual measures from the true value, and the interpreter has rounded that.
        let rounding = (format.value(found ^ 1) - x).abs() / 2.0;
        let allowed = self.absolute.max(self.relative * x.abs());
        x != y && allowed > 0.0 && (x - y).abs() <= allowed + rounding
    }
}
