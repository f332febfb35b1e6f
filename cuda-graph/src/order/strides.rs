//! Stands a few rows in for a strided touch of any number of them.
//!
//! Between two neighbouring ends of touches, the same touches are present, so who touches a byte
//! repeats with the least common multiple of their pitches. One such period shows every overlap
//! that the whole distance has, and the rows behind it can be left out.

use std::collections::BTreeMap;
use std::ops::Range;

use super::footprints::Touch;

/// The ranges of addresses that only repeat what lies just before them, ascending.
pub(super) struct Repeats(Vec<Range<u64>>);

impl Repeats {
    pub(super) fn among(touches: &[Touch]) -> Self {
        let mut ends = Vec::with_capacity(2 * touches.len());
        for touch in touches {
            ends.extend([(touch.start, touch.pitch, 1), (touch.end, touch.pitch, -1)]);
        }
        ends.sort_unstable();
        // How many of the touches that are present have each pitch.
        let (mut present, mut repeats) = (BTreeMap::<u32, isize>::new(), Vec::new());
        for (&(here, pitch, change), &(next, ..)) in ends.iter().zip(ends.iter().skip(1)) {
            if pitch > 0 {
                let count = present.entry(pitch).or_default();
                *count += change;
                if *count == 0 {
                    present.remove(&pitch);
                }
            }
            let period = present.keys().try_fold(1, |period, &pitch| {
                least_common_multiple(period, pitch.into()).filter(|&it| it < next - here)
            });
            let period = period.filter(|_| !present.is_empty());
            repeats.extend(period.map(|period| here + period..next));
        }
        Self(repeats)
    }

    /// The rows of `touch` that do not lie wholly in a repeat.
    pub(super) fn rows_of(&self, touch: Touch) -> impl Iterator<Item = Touch> {
        let (width, pitch) = match touch.pitch {
            0 => (touch.end - touch.start, touch.end - touch.start),
            pitch => (touch.width.into(), pitch.into()),
        };
        let mut start = touch.start;
        std::iter::from_fn(move || {
            while start < touch.end {
                let row = start..start + width;
                let repeat = self.0.get(self.0.partition_point(|it| it.end < row.end));
                match repeat.filter(|it| it.start <= row.start) {
                    Some(repeat) => start += ((repeat.end - row.end) / pitch + 1) * pitch,
                    None => {
                        start += pitch;
                        return Some(Touch::new(row, false).used(touch.writes, touch.is_atomic));
                    }
                }
            }
            None
        })
    }
}

fn least_common_multiple(first: u64, second: u64) -> Option<u64> {
    let (mut divisor, mut rest) = (first, second);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (first / divisor).checked_mul(second)
}
