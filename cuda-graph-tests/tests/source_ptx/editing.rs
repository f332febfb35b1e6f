//! What the tests of edited kernels share.

use cuda_graph_ptx::rewrite::wait::Trigger;

pub const TARGETS: [&str; 3] = ["sm_90", "sm_100", "sm_120"];
const TRIGGERS: [Trigger; 3] = [Trigger::None, Trigger::BeforeWait, Trigger::AfterWait];

/// Each target gets another trigger, and `turn` rotates them, so three turns cover every pair.
pub fn trigger(target: &str, turn: usize) -> Trigger {
    let place = TARGETS.iter().position(|&it| it == target);
    TRIGGERS[(place.expect("a known target") + turn) % TRIGGERS.len()]
}

/// Finds the kernels without the parser's help.
pub fn kernel_names(text: &str) -> Vec<&str> {
    let headers = text.lines().filter_map(|line| line.split_once(".entry "));
    let names = headers.filter_map(|(_, rest)| rest.split('(').next());
    names.map(str::trim).collect()
}
