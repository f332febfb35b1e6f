//! Seeing a graph: its nodes and edges, `Debug`, the profile and DOT.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use cuda_graph::{
    Context, EdgeCause, Enqueue, EnqueueExt, ErrorKind, Foreign, Graph, Op, OpKind, Result,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, setup};

use crate::rig::{Trace, chain, foreign_fill, words};

/// One op of every kind.
fn tour() -> Result<Graph> {
    let (ctx, mut stream, k) = setup()?;
    let ([x, y], event, limit) = (words(&ctx), ctx.event()?, ctx.loop_limit(1)?);
    let (child, _) = chain(&mut stream, [k.mul(&x, 2).label("in the child")])?;
    capture(&mut stream, |q| {
        let first = q.enqueue(k.add(&x, 1).label("count"))?;
        q.enqueue(Op::copy(&x, &y).after(first))?;
        for op in [
            Op::fill(&x, 1),
            Op::upload(&[1], &x),
            Op::host(|| {}),
            Op::record(&event),
            Op::wait(&ctx.event()?),
            Op::child(&child),
        ] {
            q.enqueue(op)?;
        }
        q.if_else(&x, |q| q.enqueue(Op::empty()), |_| Ok(()))?;
        q.switch(&x, 2, |_, _| Ok(()))?;
        q.while_loop(&x, &limit, |q| {
            foreign_fill(q, Foreign::new("library").writes(&y), &y, 1)
        })
    })
}

fn nodes_tell_their_kind_label_kernel_and_parent() -> Result<()> {
    use OpKind::*;
    let graph = tour()?;
    let nodes = graph.nodes();
    assert_eq!(
        Vec::from_iter(nodes.iter().map(|node| node.kind())),
        [
            Kernel, Copy, Fill, Upload, Host, Record, Wait, Child, Kernel, If, Empty, Switch,
            While, Foreign, Kernel
        ]
    );
    let names = |at: usize| (nodes[at].label(), nodes[at].kernel_name());
    assert_eq!(names(0), (Some("count"), Some("add_u32")));
    assert_eq!(names(1), (None, None));
    assert_eq!(names(8), (Some("in the child"), Some("mul_u32")));
    assert_eq!(names(13), (Some("library"), None));
    let parent = |at: usize| {
        nodes
            .iter()
            .position(|node| Some(node.id()) == nodes[at].parent())
    };
    assert_eq!(
        [0, 7, 8, 10, 13, 14].map(parent),
        [None, None, Some(7), Some(9), Some(12), Some(12)]
    );
    assert_eq!(graph.validate().op_count(), nodes.len());
    Ok(())
}

fn edges_tell_their_ends_and_their_cause() -> Result<()> {
    let graph = tour()?;
    let (nodes, edges) = (graph.nodes(), graph.edges());
    let summary = |at: usize| (edges[at].source(), edges[at].target(), edges[at].cause());
    assert_eq!(edges.len(), 11);
    assert_eq!(
        summary(0),
        (nodes[0].id(), nodes[1].id(), EdgeCause::Requested)
    );
    assert_eq!(
        summary(1),
        (nodes[1].id(), nodes[2].id(), EdgeCause::Recorded)
    );
    assert_eq!(
        summary(10),
        (nodes[13].id(), nodes[14].id(), EdgeCause::Recorded)
    );
    assert!(
        edges
            .iter()
            .all(|edge| !edge.is_programmatic() && edge.full_because().is_none())
    );
    Ok(())
}

fn debug_gives_a_line_for_each_op() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let graph = capture(&mut stream, |q| {
        q.enqueue(k.add(&x, 1).label("two\nlines"))?;
        q.if_then(&x, |q| q.enqueue(Op::fill(&x, 0)))
    })?;
    let expected = format!(
        r#"Graph {{
    id: {},
    optimized: false,
    ops: [
        #0 Kernel {{ label: "two\nlines", name: "add_u32", grid: [1, 1, 1], block: [256, 1, 1], .. }},
        #2 If {{ .. }} after #0,
        [
            #1 Fill {{ .. }},
        ],
    ],
}}"#,
        graph.id()
    );
    assert_eq!(format!("{graph:#?}"), expected);
    Ok(())
}

fn a_profile_runs_a_copy_and_takes_a_conditional_as_one_span() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (trace, flag, limit) = (
        Trace::new(&ctx, &k)?,
        ctx.buffer_from(&[1u32])?,
        ctx.loop_limit(2)?,
    );
    let graph = capture(&mut stream, |q| {
        q.enqueue(trace.push(1).label("head"))?;
        q.while_loop(&flag, &limit, |q| q.enqueue(trace.push(2)))
    })?;
    assert_refused(
        graph.profile(&stream, 0),
        ErrorKind::InvalidInput,
        &["at least one run"],
    );
    let profile = graph.profile(&stream, 2)?;
    assert_eq!(trace.take(&stream)?, 122_122);
    assert_eq!(
        Vec::from_iter(profile.times().map(|(node, _)| node.kind())),
        [OpKind::Kernel, OpKind::While]
    );
    assert_eq!(
        profile.times().map(|(_, time)| time).sum::<Duration>(),
        profile.total()
    );
    let table = profile.to_string();
    let rows = Vec::from_iter(table.lines().filter_map(|line| line.rsplit("  ").next()));
    assert_eq!(rows, ["op", "\"head\"", "the while op", "total"]);
    assert_eq!(profile.to_dot().matches(" µs").count(), 2);
    assert_eq!(trace.of(&graph.instantiate()?, &stream)?, 122);
    Ok(())
}

fn a_profile_puts_the_time_on_the_slow_op() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let (graph, ids) = chain(
        &mut stream,
        [k.add(&x, 1), k.slow_add(&x, 1, 20_000), k.add(&x, 1)],
    )?;
    let profile = graph.profile(&stream, 5)?;
    let slowest = profile.times().max_by_key(|&(_, time)| time);
    assert_eq!(
        slowest.map(|(node, _)| node.id()),
        Some(ids[1]),
        "{profile}"
    );
    Ok(())
}

fn dot_draws_each_body_as_a_cluster() -> Result<()> {
    let dot = tour()?.to_dot();
    assert_eq!(dot.matches("subgraph cluster_").count(), 6, "{dot}");
    // The graph's edges, and one to each body.
    assert_eq!(dot.matches(" -> ").count(), 11 + 6, "{dot}");
    Ok(())
}

fn has_graphviz() -> bool {
    Command::new("dot").arg("-V").output().is_ok()
}

/// The lines of text that Graphviz draws for `dot`. It must have nothing to complain of.
fn drawn_text(dot: &str) -> Vec<String> {
    let mut graphviz = Command::new("dot");
    graphviz
        .arg("-Tsvg")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = graphviz.spawn().unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(dot.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && !complaints.contains("Warning"),
        "{complaints}"
    );
    let entities = [
        ("&quot;", "\""),
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&#39;", "'"),
        ("&#45;", "-"),
        ("&#160;", " "),
        ("&amp;", "&"),
    ];
    let text = |element: &str| {
        let escaped = element
            .strip_suffix("</text>")?
            .split_once('>')?
            .1
            .to_owned();
        Some(
            entities
                .iter()
                .fold(escaped, |text, (entity, plain)| text.replace(entity, plain)),
        )
    };
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .filter_map(text)
        .collect()
}

fn graphviz_draws_every_op_and_body() -> Result<()> {
    let graph = tour()?.optimize()?;
    let drawn = drawn_text(&graph.to_dot());
    let ops = graph.nodes().into_iter().map(|node| {
        node.kernel_name()
            .map_or(node.kind().to_string(), String::from)
    });
    for text in ops.chain(
        [
            "count", "library", "then", "else", "case 0", "case 1", "body",
        ]
        .map(String::from),
    ) {
        assert!(drawn.contains(&text), "{text:?} is not in {drawn:?}");
    }
    Ok(())
}

fn graphviz_shows_labels_as_they_were_typed() -> Result<()> {
    let ctx = Context::new(0)?;
    let long = "a \"long\" line \\\n".repeat(1500) + "ends";
    for label in [
        r#"say "when""#,
        "two\nlines",
        "{a|b} <i>c</i> [d]; e -> f",
        r#""]; evil [label="x"#,
        r"\N \G \l \n C:\",
        "&lt; &amp; &#65; &",
        "// /* # größe 速度",
        &long,
    ] {
        let mut graph = Graph::new(&ctx);
        let first = graph.add(Op::empty().label(label.to_owned()), &[])?;
        assert_eq!(
            drawn_text(&graph.to_dot()).join("\n"),
            format!("{label}\nempty")
        );
        // The report of an optimized graph quotes labels too.
        graph.add(Op::empty(), &[first])?;
        assert!(
            drawn_text(&graph.optimize()?.to_dot())
                .join("\n")
                .contains(&format!("{label}\nempty"))
        );
    }
    Ok(())
}

fn graphviz_shows_control_characters_as_escapes() -> Result<()> {
    let mut graph = Graph::new(&Context::new(0)?);
    graph.add(Op::empty().label("a\0b\tc\r\x1b[0m"), &[])?;
    assert_eq!(
        drawn_text(&graph.to_dot()),
        [r"a\u{0}b\tc\r\u{1b}[0m", "empty"]
    );
    Ok(())
}

cases![
    nodes_tell_their_kind_label_kernel_and_parent,
    edges_tell_their_ends_and_their_cause,
    debug_gives_a_line_for_each_op,
    a_profile_runs_a_copy_and_takes_a_conditional_as_one_span,
    a_profile_puts_the_time_on_the_slow_op: Gpu + NotUnderSanitizer,
    dot_draws_each_body_as_a_cluster,
    graphviz_draws_every_op_and_body: When("Graphviz", has_graphviz),
    graphviz_shows_labels_as_they_were_typed: When("Graphviz", has_graphviz),
    graphviz_shows_control_characters_as_escapes: When("Graphviz", has_graphviz),
];
