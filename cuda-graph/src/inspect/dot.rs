//! Graphviz output.

use std::time::Duration;

use super::EdgeCause;
use super::nodes::{Edge, Level};
use crate::exec::GraphExec;
use crate::graph::Graph;
use crate::op::{Op, OpKind};

impl Graph {
    /// The graph in Graphviz's DOT language, with bodies as clusters.
    ///
    /// An optimized graph also shows its [`report`](Self::report), its programmatic edges in green,
    /// why each other edge stayed, and a box around the ops of each merged launch.
    #[doc(alias = "cuGraphDebugDotPrint")]
    pub fn to_dot(&self) -> String {
        self.dot_with_times(&[])
    }

    /// `times` has one entry for each op of the top level, or none.
    pub(super) fn dot_with_times(&self, times: &[Duration]) -> String {
        let mut dot = Dot {
            text: String::from("digraph cuda_graph {\n"),
            levels: 0,
        };
        dot.line(
            1,
            r#"graph [fontname="Helvetica", fontsize=11, labelloc=t, labeljust=l, compound=true, ranksep=0.15, pad=0.15];"#,
        );
        dot.line(
            1,
            r##"node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", color="#64748b", height=0.3, width=1.3, margin="0.12,0.04"];"##,
        );
        dot.line(
            1,
            r#"edge [fontname="Helvetica", fontsize=9, arrowsize=0.6];"#,
        );
        if let Some(report) = self.report() {
            let key = "Green edges are programmatic. Dashed ones only share a lane.";
            dot.line(
                1,
                &format!("label={};", flush_left(&format!("{report}\n{key}\n "))),
            );
        }
        dot.level(self.top(), times, 1);
        dot.text + "}\n"
    }
}

impl GraphExec {
    /// Like [`Graph::to_dot`], for the ops and the edges that the exec runs by now.
    pub fn to_dot(&self) -> String {
        self.graph.to_dot()
    }
}

struct Dot {
    text: String,
    /// Numbers the levels. Ids will not do, since one child may stand in a graph twice.
    levels: usize,
}

impl Dot {
    fn line(&mut self, indent: usize, line: &str) {
        self.text
            .extend(std::iter::repeat_n("  ", indent).chain([line, "\n"]));
    }

    fn level(&mut self, level: Level<'_>, times: &[Duration], indent: usize) {
        let this = self.levels;
        self.levels += 1;
        // An event that only joined streams has no task, and nothing to show.
        for index in (0..level.program.len()).filter(|&it| level.planned.task_of(it).is_some()) {
            let op = level.program.op(index);
            let label = quote(&caption(op, times.get(index)));
            self.line(
                indent,
                &format!(
                    "n{this}_{index} [label={label}, fillcolor=\"{}\"];",
                    colour(op.kind)
                ),
            );
            for (number, body) in level.bodies(index).enumerate() {
                let inner = self.levels;
                self.line(indent, &format!("subgraph cluster_{inner} {{"));
                self.line(
                    indent + 1,
                    &format!(
                        "label={}; style=rounded; color=gray;",
                        quote(&body_name(op.kind, number))
                    ),
                );
                let first = body.planned.tasks().next().map(|task| task.op);
                if first.is_none() {
                    self.line(indent + 1, &format!("n{inner}_0 [shape=point];"));
                }
                self.level(body, &[], indent + 1);
                self.line(indent, "}");
                let first = first.unwrap_or(0);
                self.line(indent, &format!("n{this}_{index} -> n{inner}_{first} [lhead=cluster_{inner}, style=dotted, minlen=2];"));
            }
        }
        for (number, merge) in level.planned.merges().enumerate() {
            let members = merge
                .members
                .iter()
                .map(|it| format!(" n{this}_{};", it.op));
            let style = r##"label="one launch"; style="rounded,filled"; color="#7c3aed"; fillcolor="#f5f3ff";"##;
            let members = String::from_iter(members);
            self.line(
                indent,
                &format!("subgraph cluster_{this}_{number} {{ {style}{members} }}"),
            );
        }
        for (from, to, edge) in level.edges() {
            self.line(
                indent,
                &format!("n{this}_{from} -> n{this}_{to}{};", attributes(&edge)),
            );
        }
    }
}

fn caption(op: &Op, time: Option<&Duration>) -> String {
    let what = op
        .kernel_name()
        .map_or_else(|| op.kind.to_string(), String::from);
    let time = time.map(|time| format!("{:.1} µs", time.as_secs_f64() * 1e6));
    let lines = [op.label.as_deref(), Some(&what), time.as_deref()];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn body_name(kind: OpKind, number: usize) -> String {
    match (kind, number) {
        (OpKind::If, 0) => "then".into(),
        (OpKind::If, _) => "else".into(),
        (OpKind::Switch, _) => format!("case {number}"),
        _ => "body".into(),
    }
}

fn colour(kind: OpKind) -> &'static str {
    match kind {
        OpKind::Kernel => "#dbeafe",
        OpKind::Copy | OpKind::Fill | OpKind::Upload => "#dcfce7",
        OpKind::If | OpKind::Switch | OpKind::While | OpKind::Child => "#fef3c7",
        _ => "#e5e7eb",
    }
}

fn attributes(edge: &Edge) -> String {
    let style = if edge.cause() == EdgeCause::Lane {
        ", style=dashed"
    } else {
        ""
    };
    match edge.full_because() {
        Some(reason) => format!(
            " [label={}{style}]",
            flush_left(&format!("  {}\n  full: {reason}", edge.cause()))
        ),
        None if edge.is_programmatic() => format!(
            " [label=\"  {}\", color=\"#15803d\", penwidth=2{style}]",
            edge.cause()
        ),
        None if edge.is_merged() => " [color=\"#7c3aed\"]".into(),
        None => String::new(),
    }
}

/// A DOT string that Graphviz shows as `text`, with its lines centred.
fn quote(text: &str) -> String {
    quote_lines(text, "\\n")
}

fn flush_left(text: &str) -> String {
    quote_lines(&format!("{text}\n"), "\\l")
}

fn quote_lines(text: &str, line_end: &str) -> String {
    /// Graphviz refuses a string of 16 KiB, but joins shorter ones.
    const PIECE_CHARS: usize = 1024;
    let mut quoted = String::from('"');
    for (count, character) in (1usize..).zip(text.chars()) {
        match character {
            '"' => quoted.push_str("\\\""),
            '\\' => quoted.push_str("\\\\"),
            '\n' => quoted.push_str(line_end),
            '&' => quoted.push_str("&amp;"),
            control if control.is_control() => {
                quoted.push_str(&control.escape_default().to_string().replace('\\', "\\\\"))
            }
            other => quoted.push(other),
        }
        if count.is_multiple_of(PIECE_CHARS) {
            quoted.push_str("\" + \"");
        }
    }
    quoted + "\""
}
