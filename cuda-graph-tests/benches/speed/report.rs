//! The results as Markdown and as CSV.

use std::fmt::{self, Write};

use crate::results::{Figure, Results, Target, Verdict};
use crate::styles;

const VARIANTS: [&str; 8] = [
    "eager",
    "raw",
    "cudarc",
    "pytorch",
    "graph",
    "optimized",
    "merged",
    "tuned",
];

/// A line of a Markdown table.
pub fn row(cells: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let cells = cells.into_iter().map(|cell| format!(" {cell} |"));
    format!("|{}", cells.collect::<String>())
}

/// The start of a Markdown table, with columns of text and then of numbers.
pub fn header(texts: &[&str], numbers: &[&str]) -> String {
    let rules = "---|".repeat(texts.len()) + &"--:|".repeat(numbers.len());
    format!("\n{}\n|{rules}", row(texts.iter().chain(numbers)))
}

impl Results {
    /// Whatever was measured is printed through this.
    pub fn number(&self, value: f64, decimals: usize) -> String {
        match self.shown {
            true => format!("{value:.decimals$}"),
            false => "?".into(),
        }
    }

    /// At least three digits of a time.
    pub fn micros(&self, micros: f64) -> String {
        let decimals = [100.0, 10.0, 1.0].iter().filter(|&&step| micros < step);
        self.number(micros, decimals.count())
    }

    pub fn csv(&self) -> String {
        let mut csv = String::from("workload,variant,median_us\n");
        for Figure { key, median, .. } in &self.figures {
            // Writing to a string cannot fail.
            _ = writeln!(csv, "{},{},{}", key.0, key.1, self.number(*median, 3));
        }
        csv
    }

    fn write_figures(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut workloads = Vec::new();
        for figure in &self.figures {
            if !workloads.contains(&figure.key.0) && !styles::is_row(figure.key.0) {
                workloads.push(figure.key.0);
            }
        }
        if workloads.is_empty() {
            return Ok(());
        }
        writeln!(f, "\nMedians in µs, ± half the interquartile range.")?;
        writeln!(f, "{}", header(&["Workload"], &VARIANTS))?;
        let cell = |figure: &Figure| {
            let percent = self.number(100.0 * figure.spread / figure.median, 1);
            format!("{} ±{percent}%", self.micros(figure.median))
        };
        for workload in workloads {
            let cells = VARIANTS.map(|it| self.figure((workload, it)).map(cell));
            let cells = row(cells.map(Option::unwrap_or_default));
            writeln!(f, "| `{workload}` {cells}")?;
        }
        Ok(())
    }

    fn verdict_row(&self, verdict: &Verdict) -> String {
        let value = verdict.value;
        let (target, met) = match verdict.target {
            Target::AtMost(bound) => (format!("≤ {bound}"), value <= bound),
            Target::AtLeast(bound) => (format!("≥ {bound}"), value >= bound),
        };
        let word = match (self.shown, met) {
            (false, _) => "?",
            (true, true) => "yes",
            (true, false) => "**no**",
        };
        let workload = format!("`{}`", verdict.workload);
        let value = self.number(value, if value.abs() < 20.0 { 3 } else { 0 });
        row([&workload, &verdict.quantity, &value, &target, word])
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_figures(f)?;
        f.write_str(&styles::table(self))?;
        if !self.verdicts.is_empty() {
            let header = header(&["Workload", "Quantity"], &["Value", "Target", "Met"]);
            writeln!(f, "{header}")?;
            for verdict in &self.verdicts {
                writeln!(f, "{}", self.verdict_row(verdict))?;
            }
            writeln!(f)?;
        }
        for note in &self.notes {
            writeln!(f, "- {note}.")?;
        }
        for (name, reason) in &self.skipped {
            writeln!(f, "- SKIPPED {name}: {reason}.")?;
        }
        for (name, cause) in &self.failures {
            writeln!(f, "- FAILED {name}: {cause}")?;
        }
        Ok(())
    }
}
