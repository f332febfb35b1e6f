//! The graph API, by value: shapes, kinds of node, control flow, updates and inspection.

mod as_eagerly;
mod attributes;
mod bodies;
mod conditions;
mod control;
mod cures;
mod enable;
mod inspect;
mod joining;
mod nodes;
mod races;
mod rig;
mod set;
mod shape;
mod temporaries;
mod validate;
mod ways;
mod whole;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([
        shape::cases(),
        joining::cases(),
        nodes::cases(),
        attributes::cases(),
        control::cases(),
        conditions::cases(),
        bodies::cases(),
        as_eagerly::cases(),
        temporaries::cases(),
        set::cases(),
        cures::cases(),
        enable::cases(),
        whole::cases(),
        inspect::cases(),
        validate::cases(),
        races::cases(),
    ])
}
