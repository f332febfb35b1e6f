//! What the `tracing` feature shows of a cache.

use std::sync::{Arc, Mutex};

use cuda_graph::engine::CacheOptions;
use cuda_graph::{CaptureMode, Context, Enqueue, Result};
use cuda_graph_tests::cases;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::rig::Rig;

#[derive(Default)]
struct Names(Mutex<Vec<&'static str>>);

impl Subscriber for Names {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.0.lock().unwrap().push(span.metadata().name());
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// What follows `prefix` in the names of the spans that `body` opens.
fn spans<T>(prefix: &str, body: impl FnOnce() -> Result<T>) -> Result<Vec<&'static str>> {
    let names = Arc::new(Names::default());
    tracing::subscriber::with_default(Arc::clone(&names), body)?;
    let names = names.0.lock().unwrap();
    Ok(names
        .iter()
        .flat_map(|it| it.strip_prefix(prefix))
        .collect())
}

fn tracing_is_on() -> bool {
    let begin = || {
        let mut stream = Context::new(0)?.stream()?;
        stream.begin_capture(CaptureMode::ThreadLocal).map(drop)
    };
    !spans("begin_capture", begin).is_ok_and(|names| names.is_empty())
}

fn each_decision_is_a_span_and_a_hit_has_none() -> Result<()> {
    let mut rig = Rig::new(CacheOptions::new().buckets([1]).max_graphs(1))?;
    let mut run = |key, batch| spans("cache_", || rig.run(key, batch));
    assert_eq!(run(1, 1)?, ["miss", "warm_up"]);
    assert_eq!(run(1, 1)?, ["miss", "capture"]);
    assert_eq!(run(1, 1)?, [""; 0]);
    assert_eq!(run(1, 2)?, ["miss", "fallback"]);
    let ahead = spans("cache_", || {
        rig.cache.precapture(&rig.stream, &2, [1], |q, step| {
            let add = rig.basic.add(&step.scratch(1)?, 1);
            q.enqueue(add).map(drop)
        })
    })?;
    let expected = [
        "precapture",
        "warm_up",
        "resize_scratch",
        "capture",
        "evict",
    ];
    assert_eq!(ahead, expected);
    Ok(())
}

cases![each_decision_is_a_span_and_a_hit_has_none: When("the `tracing` feature", tracing_is_on)];
