//! Kernels and graphs as other people write them, on which `optimize()` must not lose.

mod authors;
mod forks;
mod row;
mod shapes;
mod summary;
mod triton;

pub use summary::{is_row, judge, table};

use crate::workloads::{Workload, workload};

/// Each has a process of its own.
pub const ALL: &[Workload] = &[
    workload(&["styles-restrict"], |rig, results| {
        shapes::chains(rig, results, &["items", "row", "rmsnorm"])
    }),
    workload(&["styles-cuda"], |rig, results| {
        let names = [
            "ldg", "vectors", "tiles", "half", "constant", "struct", "bounds",
        ];
        shapes::chains(rig, results, &names)
    }),
    workload(&["styles-triton"], |rig, results| {
        shapes::chains(rig, results, &["triton-swish", "triton-norm"])
    }),
    workload(&["styles-candle"], |rig, results| {
        let names = [
            "candle-affine",
            "candle-tanh",
            "candle-rmsnorm",
            "candle-softmax",
        ];
        shapes::chains(rig, results, &names)
    }),
    workload(&["styles-atomics"], shapes::reductions),
    workload(&["styles-three"], shapes::three_nodes),
    workload(&["styles-mixed"], shapes::mixed),
    workload(&["styles-forks"], forks::all),
];
