//! Holds the sources of `cuda-graph` to the layers of `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

/// Bottom up.
const LAYERS: [&str; 11] = [
    "error", "util", "raw", "plan", "timeline", "resource", "op", "stream", "graph", "engine",
    "cudarc",
];

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|it| files(&it.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// Each line of a layer that is not a comment, with its place.
fn code(layer: &str) -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../cuda-graph/src");
    let mut lines = Vec::new();
    for file in files(&root.join(layer)).iter().filter(|it| it.exists()) {
        let name = file.strip_prefix(&root).unwrap().display();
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
fn assert_never_has(layer: &str, words: &[String]) {
    let mut found = code(layer);
    found.retain(|(_, line)| words.iter().any(|word| line.contains(word)));
    assert_eq!(found, [], "{layer} may not have any of {words:?}");
}

fn paths(layers: &[&str]) -> Vec<String> {
    layers.iter().map(|it| format!("crate::{it}::")).collect()
}

#[test]
fn each_layer_imports_only_from_those_below_it() {
    for (index, layer) in LAYERS.iter().enumerate() {
        assert_never_has(layer, &paths(&LAYERS[index + 1..]));
    }
}

#[test]
fn only_raw_calls_the_driver() {
    for layer in LAYERS.iter().filter(|&&layer| layer != "raw") {
        assert_never_has(layer, &["sys::cu".into(), "call!(".into()]);
    }
}

#[test]
fn plan_has_no_unsafe_and_no_driver() {
    assert_never_has("plan", &["unsafe ".into(), "crate::raw".into()]);
}

#[test]
fn engine_imports_only_the_public_api() {
    // The first two layers only word its errors and spans.
    assert_never_has("engine", &paths(&LAYERS[2..9]));
}
