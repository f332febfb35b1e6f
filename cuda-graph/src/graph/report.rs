//! What the optimizer did.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::inspect::Level;
use super::{Graph, GraphExec};
use crate::resource::FullEdgeReason;

/// A summary of what [`Graph::optimize`] did. [`Graph::edges`] has the same for each edge.
///
/// Depth is the longest chain of ops, with a conditional counting as its deepest body. Width is the
/// most ops that stand side by side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OptimizeReport {
    depth: [usize; 2],
    width: [usize; 2],
    programmatic: usize,
    /// For each reason: the count, and the first such edge.
    full: BTreeMap<FullEdgeReason, (usize, String)>,
}

impl Graph {
    /// What the optimizer did, or `None` if the graph is not optimized.
    pub fn report(&self) -> Option<OptimizeReport> {
        self.layout()?;
        let after = self.top();
        let mut before = after;
        before.layout = None;
        let width = |top: Level<'_>| {
            top.all()
                .iter()
                .map(|level| level.dag().width())
                .max()
                .unwrap_or(0)
        };
        let mut report = OptimizeReport {
            depth: [before, after].map(depth),
            width: [before, after].map(width),
            programmatic: 0,
            full: BTreeMap::new(),
        };
        for level in after.all() {
            for (from, to, edge) in level.edges() {
                let first = || (0, format!("{} to {}", level.node(from), level.node(to)));
                match edge.full_because() {
                    Some(reason) => report.full.entry(reason).or_insert_with(first).0 += 1,
                    None => report.programmatic += 1,
                }
            }
        }
        Some(report)
    }
}

impl GraphExec {
    /// Like [`Graph::report`], for the edges that the exec runs by now.
    pub fn report(&self) -> Option<OptimizeReport> {
        self.graph_of(Arc::clone(&self.program), self.optimized.clone())
            .report()
    }
}

fn depth(level: Level<'_>) -> usize {
    let mut depths: Vec<usize> = Vec::with_capacity(level.program.len());
    for index in 0..level.program.len() {
        let before = level
            .dag()
            .preds(index)
            .iter()
            .map(|&pred| depths[pred as usize])
            .max()
            .unwrap_or(0);
        depths.push(before + level.bodies(index).map(depth).max().unwrap_or(1).max(1));
    }
    depths.into_iter().max().unwrap_or(0)
}

impl OptimizeReport {
    /// The depth as recorded.
    pub fn depth_before(&self) -> usize {
        self.depth[0]
    }

    /// The depth now.
    pub fn depth_after(&self) -> usize {
        self.depth[1]
    }

    /// The width as recorded.
    pub fn width_before(&self) -> usize {
        self.width[0]
    }

    /// The width now.
    pub fn width_after(&self) -> usize {
        self.width[1]
    }

    /// How many edges are programmatic.
    pub fn programmatic_edges(&self) -> usize {
        self.programmatic
    }

    /// Why the other edges are not, and how many there are for each reason.
    pub fn full_edges(&self) -> impl Iterator<Item = (FullEdgeReason, usize)> {
        self.full
            .iter()
            .map(|(&reason, &(count, _))| (reason, count))
    }
}

impl fmt::Display for OptimizeReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([depth_before, depth_after], [width_before, width_after]) = (self.depth, self.width);
        let edges = self.programmatic + self.full_edges().map(|(_, count)| count).sum::<usize>();
        write!(
            f,
            "depth {depth_before} -> {depth_after}, width {width_before} -> {width_after}, "
        )?;
        write!(f, "{} of {edges} edges programmatic", self.programmatic)?;
        self.full.iter().try_for_each(|(reason, (count, first))| {
            write!(f, "\n{count} full, because {reason}; the first: {first}")
        })
    }
}
