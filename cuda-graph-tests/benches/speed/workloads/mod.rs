//! The workloads. To add one, write its function in a file here and list it in [`ALL`].
//!
//! The function makes its variants, checks them with [`check`](crate::variant::check), times them
//! with [`time`](crate::timing::time), and sets the figures beside its target in [`Results`].

mod cache;
mod changes;
mod gain;
mod growth;
mod overhead;
mod scale;

use crate::Outcome;
use crate::results::Results;
use crate::rig::Rig;
use crate::tuning::COMPILE;

pub struct Workload {
    /// What filters match. Workloads that are compared with each other run together.
    pub names: &'static [&'static str],
    pub run: fn(&Rig, &mut Results) -> Outcome,
}

pub const fn workload(
    names: &'static [&'static str],
    run: fn(&Rig, &mut Results) -> Outcome,
) -> Workload {
    Workload { names, run }
}

pub const ALL: &[Workload] = &[
    workload(&["launch"], overhead::launch),
    workload(&["launch-many"], overhead::launch_many),
    workload(&["launch-wide"], overhead::launch_wide),
    workload(&["launch-shared"], overhead::launch_shared),
    workload(&["enqueue"], overhead::enqueue),
    workload(&["build"], overhead::build),
    workload(&["update"], changes::update),
    workload(&["refresh"], changes::refresh),
    workload(&["cache-launch", "cache-hit", "cache-lookup"], cache::hit),
    workload(&["chain", COMPILE], gain::chain),
    workload(&["wide", COMPILE], gain::wide),
    workload(&["adam-small", COMPILE], gain::adam_small),
    workload(&["adam-large"], gain::adam_large),
    workload(&["multigrid", COMPILE], gain::multigrid),
    workload(&["decode", COMPILE], gain::decode),
    workload(&["decode-fused"], gain::decode_fused),
    workload(&["large"], gain::large),
    workload(&["solver", "solver-loop"], gain::solver),
    workload(&["scale-10k", "scale-100k"], scale::scale),
    workload(&["scale-merged-10k", "scale-merged-100k"], scale::merged),
    workload(&["race-check"], scale::race_check),
    workload(&["growth"], growth::growth),
];
