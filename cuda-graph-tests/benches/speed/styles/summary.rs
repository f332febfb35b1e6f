//! The table of all rows, and the targets over them.

use std::collections::BTreeSet;

use crate::report::{header, row};
use crate::results::{Results, Target::AtLeast};

/// A row's kernels are small if its plain replay takes less than this for each, in µs.
const SMALL_KERNEL: f64 = 5.0;

struct Gain {
    name: &'static str,
    family: &'static str,
    blocks: u32,
    is_small: bool,
    ratio: f64,
}

pub fn is_row(workload: &str) -> bool {
    workload.starts_with("styles/")
}

fn gains(results: &Results) -> Vec<Gain> {
    let gain = |&(name, depth): &(&'static str, usize)| {
        let (family, blocks) = name.strip_prefix("styles/")?.rsplit_once('/')?;
        Some(Gain {
            name,
            family,
            blocks: blocks.parse().ok()?,
            is_small: results.median((name, "graph"))? < SMALL_KERNEL * depth as f64,
            ratio: results.quotient((name, "graph"), (name, "optimized"))?,
        })
    };
    results.depths.iter().filter_map(gain).collect()
}

pub fn judge(results: &mut Results) {
    let gains = gains(results);
    if let Some(least) = gains.iter().min_by(|a, b| a.ratio.total_cmp(&b.ratio)) {
        let quantity = format!("graph / optimized, the least of {} rows", gains.len());
        results.judge(least.name, &quantity, least.ratio, AtLeast(0.97));
    }
    let tuned = |it: &Gain| {
        Some((
            it.name,
            results.quotient((it.name, "graph"), (it.name, "tuned"))?,
        ))
    };
    let tuned = Vec::from_iter(gains.iter().filter_map(tuned));
    if let Some(&(name, least)) = tuned.iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
        let quantity = format!("graph / tuned, the least of {} rows", tuned.len());
        results.judge(name, &quantity, least, AtLeast(0.99));
    }
    let small = Vec::from_iter(
        gains
            .iter()
            .filter(|it| it.is_small)
            .map(|it| it.ratio.ln()),
    );
    if !small.is_empty() {
        let mean = (small.iter().sum::<f64>() / small.len() as f64).exp();
        let quantity = format!(
            "graph / optimized, geometric mean of {} rows with kernels under {SMALL_KERNEL} µs",
            small.len()
        );
        results.judge("styles", &quantity, mean, AtLeast(1.1));
    }
}

/// Empty if no row was timed.
pub fn table(results: &Results) -> String {
    let gains = gains(results);
    if gains.is_empty() {
        return String::new();
    }
    let grids = BTreeSet::from_iter(gains.iter().map(|it| it.blocks));
    let columns = Vec::from_iter(grids.iter().map(u32::to_string));
    let columns = Vec::from_iter(columns.iter().map(String::as_str));
    let mut lines = vec![
        "\n`styles`: graph / optimized, by the blocks of a launch.".into(),
        header(&["Row"], &columns),
    ];
    for family in BTreeSet::from_iter(gains.iter().map(|it| it.family)) {
        let cell = |&blocks: &u32| {
            let gain = gains
                .iter()
                .find(|it| (it.family, it.blocks) == (family, blocks));
            gain.map_or(String::new(), |it| results.number(it.ratio, 2))
        };
        lines.push(format!("| `{family}` {}", row(grids.iter().map(cell))));
    }
    lines.join("\n") + "\n"
}
