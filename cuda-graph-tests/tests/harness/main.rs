//! The harness reports each way for a test to go wrong. These tests run this program again, on
//! sample tests that do.

use std::{env, process::ExitCode};

const RUN_SAMPLES: &str = "CUDA_GRAPH_HARNESS_SAMPLES";

mod samples {
    use std::{env, fmt, process, thread};

    use cuda_graph_tests::{
        cases,
        raw::{self, Context, param},
    };

    fn hangs() {
        loop {
            thread::park();
        }
    }

    fn passes() {}

    fn panics() {
        panic!("on purpose");
    }

    fn returns_an_error() -> fmt::Result {
        Err(fmt::Error)
    }

    fn cannot_run() {}

    fn sees_its_variable() {
        assert_eq!(env::var("SAMPLE").unwrap(), "given");
    }

    fn has_two_devices() {
        assert_eq!(raw::device_count(), 2);
    }

    fn crashes_unexpectedly() {
        process::abort();
    }

    fn fails_to_crash() {}

    fn leaves_a_write_to_no_memory_queued() {
        let ctx = Context::new(0);
        let (stream, module) = (ctx.stream(), ctx.load_module(kernels::BASIC));
        let params = [param(&256u64), param(&1u32)];
        let (add, stream) = (module.function("atomic_add_u32"), stream.into_handle());
        // SAFETY: the host driver checks the pointer before it runs the kernel.
        raw::check(unsafe { raw::launch(add, 1, 1, stream, &params) });
        module.into_handle();
        std::mem::forget(ctx);
    }

    fn destroys_a_graph_twice() {
        let graph = Context::new(0).graph();
        // SAFETY: the host driver checks every handle.
        raw::check(unsafe { cuda_graph_sys::cuGraphDestroy(graph.handle()) });
    }

    cases![
        hangs: Timeout(0),
        passes,
        panics,
        returns_an_error,
        cannot_run: When("a miracle", || false),
        sees_its_variable: Env("SAMPLE", "given"),
        has_two_devices: TwoDevices,
        crashes_unexpectedly: Isolated,
        fails_to_crash: Crashes,
        leaves_a_write_to_no_memory_queued: HostDriver,
        destroys_a_graph_twice: HostDriver,
    ];
}

mod reports {
    use std::{env, process::Command};

    use cuda_graph_tests::cases;

    /// Runs the samples, and checks that the report holds each of `expected`.
    #[track_caller]
    fn assert_report(filter: &str, expected: &[&str]) {
        let output = Command::new(env::current_exe().unwrap())
            .args([filter, "--color=never"])
            .env(super::RUN_SAMPLES, "1")
            .env_remove("CUDA_GRAPH_ISOLATED_TEST")
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
        for text in expected {
            assert!(words.contains(text), "no {text:?} in:\n{report}");
        }
        assert_eq!(output.status.code(), Some(101));
    }

    fn a_hang_is_named_and_later_tests_still_get_their_verdicts() {
        assert_report(
            "samples",
            &[
                "samples::hangs hung",
                "samples::passes ... ok",
                "samples::cannot_run ... ignored",
                "needs a miracle",
                "samples::sees_its_variable ... ok",
                "samples::has_two_devices ... ok",
                "samples::crashes_unexpectedly ended with signal",
                "samples::fails_to_crash should crash",
                "3 passed; 7 failed; 1 ignored",
            ],
        );
    }

    fn a_panic_is_reported_with_its_message() {
        assert_report("panics", &["panicked: on purpose", "0 passed; 1 failed"]);
    }

    fn a_fault_in_work_left_queued_fails_its_test() {
        assert_report("queued", &["ILLEGAL_ADDRESS", "0 passed; 1 failed"]);
    }

    fn a_violation_fails_its_test() {
        assert_report("twice", &["the host driver saw 1 ", "0 passed; 1 failed"]);
    }

    cases![
        a_hang_is_named_and_later_tests_still_get_their_verdicts: HostDriver + NotUnderSanitizer,
        a_panic_is_reported_with_its_message: HostDriver,
        a_fault_in_work_left_queued_fails_its_test: HostDriver + NotUnderSanitizer,
        a_violation_fails_its_test: HostDriver,
    ];
}

fn main() -> ExitCode {
    cuda_graph_tests::run([match env::var_os(RUN_SAMPLES) {
        Some(_) => samples::cases(),
        None => reports::cases(),
    }])
}
