//! Holds the sources of `cuda-graph` to the layers of `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

/// Bottom up.
const LAYERS: [&str; 18] = [
    "error",
    "util",
    "raw",
    "order",
    "timeline",
    "resource",
    "op",
    "optimize",
    "lower",
    "record",
    "stream",
    "graph",
    "exec",
    "inspect",
    "embedding",
    "engine",
    "awaiting",
    "cudarc",
];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../cuda-graph/src")
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|it| files(&it.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// Each line of a layer that is not a comment, with its place.
fn code(layer: &str) -> Vec<(String, String)> {
    let mut lines = Vec::new();
    for file in files(&root().join(layer)).iter().filter(|it| it.exists()) {
        let name = file.strip_prefix(root()).unwrap().display();
        for (index, line) in fs::read_to_string(file).unwrap().lines().enumerate() {
            if !line.trim_start().starts_with("//") {
                lines.push((format!("{name}:{}", index + 1), line.to_owned()));
            }
        }
    }
    assert!(!lines.is_empty(), "there is no layer {layer}");
    lines
}

#[track_caller]
fn assert_no_line(layer: &str, is_wrong: impl Fn(&str) -> bool) {
    let mut found = code(layer);
    found.retain(|(_, line)| is_wrong(line));
    assert_eq!(found, [], "in the layer {layer}");
}

/// Whether a line names anything but one of `layers` by a path from the crate's root. What the root
/// exports may be of any layer, so it counts too.
fn reaches_beyond(line: &str, layers: &[&str]) -> bool {
    let is_allowed = |path: &str| {
        layers.iter().any(|layer| {
            let rest = path.strip_prefix(layer);
            rest.is_some_and(|rest| rest.starts_with([':', ';']))
        })
    };
    line.contains("super::super") || !line.split("crate::").skip(1).all(is_allowed)
}

#[test]
fn every_module_is_a_layer() {
    let lib = code("lib");
    let declared = lib.iter().filter_map(|(_, line)| {
        line.trim_start_matches("pub ")
            .strip_prefix("mod ")?
            .strip_suffix(';')
    });
    assert_eq!(Vec::from_iter(declared), LAYERS);
}

#[test]
fn each_layer_imports_only_from_those_below_it() {
    // `engine` imports from the root, as a user does, and `util` is built with it.
    for (index, layer) in LAYERS
        .iter()
        .enumerate()
        .filter(|it| !["engine", "util"].contains(it.1))
    {
        assert_no_line(layer, |line| reaches_beyond(line, &LAYERS[..=index]));
    }
    assert_no_line("util", |line| {
        line != "use crate::Result;" && reaches_beyond(line, &[])
    });
}

#[test]
fn the_check_sees_imports_through_the_root() {
    for line in [
        "use crate::Graph;",
        "use crate::{Graph, op::Op};",
        "use crate::graph::Graph;",
        "use super::super::Graph;",
        "use crate::optimize::Plan;",
    ] {
        assert!(reaches_beyond(line, &["op", "raw"]), "{line}");
    }
    for line in [
        "use crate::op::Op;",
        "use crate::raw;",
        "pub(crate) fn f() {}",
    ] {
        assert!(!reaches_beyond(line, &["op", "raw"]), "{line}");
    }
}

#[test]
fn only_raw_calls_the_driver() {
    for layer in LAYERS.iter().filter(|&&layer| layer != "raw") {
        assert_no_line(layer, |line| {
            line.contains("sys::cu") || line.contains("call!(")
        });
    }
}

#[test]
fn order_has_no_unsafe_and_no_driver() {
    assert_no_line("order", |line| {
        line.contains("unsafe ") || line.contains("crate::raw")
    });
}
