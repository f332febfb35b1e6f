//! Figures, targets and failures.

use std::collections::BTreeMap;

use crate::variant::Key;

/// A variant's time, in microseconds.
pub struct Figure {
    pub key: Key,
    pub median: f64,
    /// Half the distance between the quartiles.
    pub spread: f64,
    /// In the order they were taken.
    pub times: Vec<f64>,
}

impl Figure {
    /// `times` must not be empty.
    pub fn of(key: Key, times: Vec<f64>) -> Self {
        let mut sorted = times.clone();
        sorted.sort_by(f64::total_cmp);
        let quartile = |which: usize| {
            let position = (sorted.len() - 1) * which;
            sorted[position / 4].midpoint(sorted[position.div_ceil(4)])
        };
        Self {
            key,
            median: quartile(2),
            spread: (quartile(3) - quartile(1)) / 2.0,
            times,
        }
    }

    /// How much longer than `other` this took in the same rounds. Drift cancels in each pair.
    pub fn minus(&self, other: &Self) -> Self {
        let pairs = self.times.iter().zip(&other.times);
        Self::of(self.key, pairs.map(|(own, other)| own - other).collect())
    }

    /// Half the width of the median's 95% confidence interval, as a box plot's notch has it.
    pub fn uncertainty(&self) -> f64 {
        1.58 * 2.0 * self.spread / (self.times.len() as f64).sqrt()
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

pub struct Verdict {
    pub workload: &'static str,
    pub quantity: String,
    pub value: f64,
    pub target: Target,
}

#[derive(Default)]
pub struct Results {
    /// Whether the figures mean anything. If not, none is shown.
    pub shown: bool,
    pub figures: Vec<Figure>,
    pub verdicts: Vec<Verdict>,
    /// For each row of `styles`, how many of its kernels run one after another.
    pub depths: Vec<(&'static str, usize)>,
    pub notes: Vec<String>,
    /// What could not run here, and why.
    pub skipped: BTreeMap<String, String>,
    /// The workloads' names, and the cause.
    pub failures: Vec<(String, String)>,
}

impl Results {
    pub fn new(shown: bool) -> Self {
        Self {
            shown,
            ..Self::default()
        }
    }

    /// The times of figures with one key are pooled.
    pub fn add(&mut self, figures: impl IntoIterator<Item = Figure>) {
        for figure in figures {
            match self.figures.iter_mut().find(|it| it.key == figure.key) {
                Some(known) => {
                    *known = Figure::of(figure.key, [&known.times[..], &figure.times].concat())
                }
                None => self.figures.push(figure),
            }
        }
    }

    /// `None` if the variant was not timed.
    pub fn figure(&self, key: Key) -> Option<&Figure> {
        self.figures.iter().find(|figure| figure.key == key)
    }

    pub fn median(&self, key: Key) -> Option<f64> {
        Some(self.figure(key)?.median)
    }

    pub fn quotient(&self, above: Key, below: Key) -> Option<f64> {
        Some(self.median(above)? / self.median(below)?)
    }

    /// Sets any quantity beside its target.
    pub fn judge(&mut self, workload: &'static str, quantity: &str, value: f64, target: Target) {
        self.verdicts.push(Verdict {
            workload,
            quantity: quantity.into(),
            value,
            target,
        });
    }

    /// Sets the ratio of two variants beside its target, if they were timed.
    pub fn ratio(
        &mut self,
        workload: &'static str,
        [above, below]: [&'static str; 2],
        target: Target,
    ) {
        if let Some(value) = self.quotient((workload, above), (workload, below)) {
            self.judge(workload, &format!("{above} / {below}"), value, target);
        }
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    pub fn skip(&mut self, name: &str, reason: &str) {
        self.skipped.insert(name.into(), reason.into());
    }

    /// Whether the workload, or the family that it is of, was skipped.
    pub fn has_skipped(&self, name: &str) -> bool {
        self.skipped.keys().any(|family| name.starts_with(family))
    }

    pub fn fail(&mut self, name: &str, cause: String) {
        self.failures.push((name.into(), cause));
    }

    pub fn has_failed(&self, name: &str) -> bool {
        self.failures.iter().any(|(failed, _)| failed == name)
    }
}
