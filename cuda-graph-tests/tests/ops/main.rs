//! Arguments, host ops and copies.

mod atomics;
mod copies;
mod host_slices;
mod mapped;
mod regions;
mod rig;
mod structs;
mod tensor_maps;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([
        structs::cases(),
        regions::cases(),
        atomics::cases(),
        mapped::cases(),
        tensor_maps::cases(),
        host_slices::cases(),
        copies::cases(),
    ])
}
