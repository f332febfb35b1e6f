//! What the optimizer did.

use std::fmt;

use super::nodes::{Level, Node};
use crate::exec::GraphExec;
use crate::graph::Graph;
use crate::op::OpId;
use crate::optimize::{FullEdgeReason, Planned, UnmergedReason};

/// `Display` names this many conflicts.
const SHOWN_CONFLICTS: usize = 8;

/// A summary of what [`Graph::optimize`] did. [`Graph::edges`] has the same for each edge.
///
/// Depth is the longest chain of ops, with a merged launch counting as one, and a conditional as
/// its deepest body. Width is the
/// most ops that stand side by side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OptimizeReport {
    depth: [usize; 2],
    width: [usize; 2],
    programmatic: usize,
    /// For each reason, in order: the count, and the first such edge.
    full: Vec<(FullEdgeReason, usize, String)>,
    /// Each pair, and their names.
    conflicts: Vec<([OpId; 2], String)>,
    spared_lanes: bool,
    /// How many ops are merged, and into how many launches.
    merged: [usize; 2],
    /// For each reason, in order: the count, and the first such op.
    unmerged: Vec<(UnmergedReason, usize, String)>,
    specialized: usize,
    late_waits: usize,
    /// Why kernels were not specialized, or did not compile.
    logs: Vec<String>,
}

impl Graph {
    /// What the optimizer did, or `None` if the graph is not optimized.
    pub fn report(&self) -> Option<OptimizeReport> {
        if !self.plan.is_optimized() {
            return None;
        }
        let (before, after) = (Level::top(Planned::as_recorded(&self.program)), self.top());
        let width = |top: Level<'_>| {
            top.all()
                .iter()
                .map(|level| level.planned.dag().width())
                .max()
                .unwrap_or(0)
        };
        let mut report = OptimizeReport {
            depth: [before.planned, after.planned].map(depth),
            width: [before, after].map(width),
            programmatic: 0,
            full: Vec::new(),
            conflicts: Vec::new(),
            spared_lanes: false,
            merged: [0; 2],
            unmerged: Vec::new(),
            specialized: 0,
            late_waits: 0,
            logs: self.plan.logs().into(),
        };
        for level in after.all() {
            report.spared_lanes |= level.planned.has_spared_lanes();
            for pair in level.planned.conflicts() {
                let pair = pair.map(|op| level.node(op as usize));
                let [first, second] = Node::names(&pair);
                report
                    .conflicts
                    .push((pair.map(|node| node.id), format!("{first} and {second}")));
            }
            for (from, to, edge) in level.edges() {
                report.programmatic += usize::from(edge.is_programmatic());
                if let Some(reason) = edge.full_because() {
                    tally(&mut report.full, reason, &|| {
                        format!("{} to {}", level.node(from), level.node(to))
                    });
                }
            }
            report.merged[1] += level.planned.merges().count();
            for node in (0..level.program.len()).map(|index| level.node(index)) {
                report.merged[0] += usize::from(node.merged_with().is_some());
                report.specialized += usize::from(node.is_specialized());
                report.late_waits += usize::from(node.waits_late);
                if let Some(reason) = node.unmerged_because() {
                    tally(&mut report.unmerged, reason, &|| node.to_string());
                }
            }
        }
        Some(report)
    }
}

impl GraphExec {
    /// Like [`Graph::report`], for the edges that the exec runs by now.
    pub fn report(&self) -> Option<OptimizeReport> {
        self.graph.report()
    }
}

fn tally<R: Ord + Copy>(
    counts: &mut Vec<(R, usize, String)>,
    reason: R,
    name: &dyn Fn() -> String,
) {
    match counts.binary_search_by_key(&reason, |it| it.0) {
        Ok(at) => counts[at].1 += 1,
        Err(at) => counts.insert(at, (reason, 1, name())),
    }
}

fn depth(level: Planned<'_>) -> usize {
    let mut depths: Vec<usize> = Vec::with_capacity(level.program.len());
    for (index, task) in level.tasks().enumerate() {
        let before = level
            .dag()
            .preds(index)
            .iter()
            .map(|&pred| depths[pred as usize])
            .max();
        let own = level.bodies(task.op as usize).map(depth).max();
        depths.push(before.unwrap_or(0) + own.unwrap_or(1).max(1));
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

    /// Pairs of ops that you put side by side, and that now run in the order in which they were
    /// enqueued, since their ranges conflict or one is opaque or a host callback. Not every such pair
    /// is listed. See [`OptimizeOptions::trust_forks`](crate::OptimizeOptions::trust_forks).
    pub fn fork_conflicts(&self) -> impl Iterator<Item = [OpId; 2]> {
        self.conflicts.iter().map(|&(pair, _)| pair)
    }

    /// How many ops share their launch with others.
    pub fn merged_ops(&self) -> usize {
        self.merged[0]
    }

    /// How many launches those make.
    pub fn merged_launches(&self) -> usize {
        self.merged[1]
    }

    /// If the options merge launches, why the other ops are not merged, and how many for each reason.
    pub fn unmerged_ops(&self) -> impl Iterator<Item = (UnmergedReason, usize)> {
        self.unmerged
            .iter()
            .map(|&(reason, count, _)| (reason, count))
    }

    /// How many ops run a specialized kernel.
    pub fn specialized_ops(&self) -> usize {
        self.specialized
    }

    /// How many kernels wait late.
    pub fn late_waits(&self) -> usize {
        self.late_waits
    }

    /// Why the other edges are not programmatic, and how many there are for each reason.
    pub fn full_edges(&self) -> impl Iterator<Item = (FullEdgeReason, usize)> {
        self.full.iter().map(|&(reason, count, _)| (reason, count))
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
        if let [ops @ (1..), launches] = self.merged {
            write!(
                f,
                "\n{ops} ops merged into {launches} launch{}",
                if launches == 1 { "" } else { "es" }
            )?;
        }
        if self.specialized + self.late_waits > 0 {
            write!(
                f,
                "\n{} specialized, {} with a late wait",
                self.specialized, self.late_waits
            )?;
        }
        for (reason, count, first) in &self.unmerged {
            write!(
                f,
                "\n{count} not merged, because {reason}; the first: {first}"
            )?;
        }
        for (reason, count, first) in &self.full {
            write!(f, "\n{count} full, because {reason}; the first: {first}")?;
        }
        for (_, names) in self.conflicts.iter().take(SHOWN_CONFLICTS) {
            write!(f, "\n{names} were forked, but now run in a row")?;
        }
        if !self.conflicts.is_empty() {
            let more = if self.conflicts.len() > SHOWN_CONFLICTS {
                ", as do more"
            } else {
                ""
            };
            write!(
                f,
                "{more}\nsuch ops share bytes that one writes, or one is opaque or a callback; give each its own \
 slice or, if they may run at once, set `OptimizeOptions::trust_forks`"
            )?;
        }
        if self.spared_lanes {
            f.write_str("\nsome independent ops stay in a row, since they look too quick to pay for more lanes; if \
 they are slow, set `OptimizeOptions::lanes`")?;
        }
        self.logs.iter().try_for_each(|log| write!(f, "\n{log}"))
    }
}
