//! How the driver behaves, through `cuda-graph-sys` alone. The same tests pass on a GPU and on the
//! host driver, which holds the one to the other. `docs/driver.md` has the rules in words.

mod basics {
    use cuda_graph_tests::{cases, raw::Context};

    fn memory_reads_back_what_was_written() {
        let memory = Context::new(0).memory_from(&[1u32, 2, 3]);
        assert_eq!(memory.read::<u32>(), [1, 2, 3]);
    }

    cases![memory_reads_back_what_was_written];
}

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([basics::cases()])
}
