//! Tuning, which runs the graph many times and must leave no trace of that.

use std::time::Duration;

use cuda_graph::TuneOptions;
use cuda_graph_tests::cases;

use crate::sweep::sweep_sparsely;

fn tuning_puts_the_total_back_whichever_call_fails() {
    // Thousands of its calls repeat a few dozen, and their count follows the clock.
    sweep_sparsely(17, |t| {
        let graph = t.capture(|q| q.enqueue(t.add(1)).and_then(|_| q.enqueue(t.add(2))))?;
        let options = TuneOptions::new().time_limit(Duration::ZERO);
        t.arm();
        let graph = t.consume(graph, |graph| graph.tune_with(&t.stream, options))?;
        t.launch(&t.consume(graph, |graph| graph.instantiate())?, 3)
    });
}

cases![tuning_puts_the_total_back_whichever_call_fails: HostDriver];
