//! Holds the host driver's PTX interpreter to a GPU, an instruction at a time and on whole kernels.
//!
//! Each test runs seeded inputs on the driver in use, and compares the results with a table in
//! `answers/` that a GPU wrote. A pass on a GPU and a pass on the host driver therefore show that
//! the two agree: bit for bit, or within the bound that a line of `forms/` or `samples/` states.
//!
//! A new form or sample needs a new table, and so a GPU. Cases are named for their opcode or kernel,
//! with `#2` for the second of a name.
//!
//! | Variable | Effect |
//! |---|---|
//! | `CUDA_GRAPH_WRITE_ANSWERS=DIR` | On a GPU, writes new tables into `DIR`, for `answers/`. |
//! | `CUDA_GRAPH_DUMP=DIR` | Writes every input and result into `DIR`. To see which values differ, compare a GPU's files with the host driver's. |

mod accesses;
mod bound;
mod form;
mod instructions;
mod pattern;
mod programs;
mod sample;
mod table;
mod values;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([instructions::cases(), programs::cases(), accesses::cases()])
}
