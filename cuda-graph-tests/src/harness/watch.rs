//! Runs one test in this process, under a watchdog, and checks what it left behind.

use std::{
    any::Any,
    sync::{
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
};

use cuda_graph_sys::{CUresult, cuCtxSynchronize};

use super::Case;
use crate::{host_driver, raw};

static HUNG: AtomicBool = AtomicBool::new(false);
static SPOILT: AtomicBool = AtomicBool::new(false);

/// Whether some test's thread never came back.
pub fn has_hung() -> bool {
    HUNG.load(Relaxed)
}

/// Whether a test has left this process unfit for others.
pub fn is_spoilt() -> bool {
    has_hung() || SPOILT.load(Relaxed)
}

pub fn run(case: &Case) -> Result<(), String> {
    let (name, body) = (case.name, case.body);
    let violations_before = violations();
    let check_gpu = !case.needs.own_process();
    let expects_races = case.needs.expects_races() && host_driver::is_present();
    let body = move || {
        if !expects_races {
            return body();
        }
        let mut verdict = Ok(());
        let races = host_driver::expecting_races(|| verdict = body());
        verdict.and(
            (races > 0)
                .then_some(())
                .ok_or("the host driver found no race".into()),
        )
    };

    // The test has a thread apart, so that its thread-locals are destroyed under the watchdog too.
    let (sender, receiver) = mpsc::channel();
    let supervisor = thread::spawn(move || {
        let test = thread::Builder::new().name(name.into()).spawn(body);
        let verdict = test.expect("a thread for the test").join();
        let verdict = verdict.unwrap_or_else(|panic| Err(panic_message(&*panic)));
        let _ = sender.send((verdict, finish_queued_work(check_gpu)));
    });
    let limit = case.needs.time_limit();
    let (verdict, queued_work) = match receiver.recv_timeout(limit) {
        Ok(outcome) => outcome,
        Err(error) => {
            HUNG.store(true, Relaxed);
            return Err(match error {
                RecvTimeoutError::Timeout => format!("{name} hung: no end after {limit:?}"),
                RecvTimeoutError::Disconnected => format!("the driver is unusable after {name}"),
            });
        }
    };
    let _ = supervisor.join();

    // A test may forget a capture on purpose, and waiting for the context is then refused.
    let capture_is_open = queued_work == CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    let context_is_lost = queued_work != CUresult::CUDA_SUCCESS && !capture_is_open;
    let new_violations = violations() - violations_before;

    let mut problems = Vec::from_iter(verdict.err());
    if context_is_lost && !case.needs.own_process() {
        let code = raw::error_name(queued_work);
        problems.push(format!("the test left the context with {code}"));
    }
    if new_violations > 0 && !case.needs.allows_violations() {
        problems.push(format!("the host driver saw {new_violations} violations"));
    }
    if problems.is_empty() {
        return Ok(());
    }
    if context_is_lost || capture_is_open || host_driver::is_present() {
        SPOILT.store(true, Relaxed);
    }
    Err(problems.join("\n"))
}

fn violations() -> u64 {
    if host_driver::is_present() {
        host_driver::violations()
    } else {
        0
    }
}

fn finish_queued_work(check_gpu: bool) -> CUresult {
    let worth_waiting = if host_driver::is_present() {
        host_driver::live(Some("context")) > 0
    } else {
        check_gpu
    };
    if !worth_waiting {
        return CUresult::CUDA_SUCCESS;
    }
    match raw::Context::try_new(0) {
        // SAFETY: the call takes no arguments.
        Ok(_current) => unsafe { cuCtxSynchronize() },
        Err(code) => code,
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    format!("panicked: {}", text.unwrap_or("with no message"))
}
