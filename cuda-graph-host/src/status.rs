//! Result codes, and the count of rules that callers have broken.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::types::CUresult;

pub type Outcome<T = ()> = Result<T, CUresult>;

pub const ILLEGAL_ADDRESS: CUresult = CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;
pub const ILLEGAL_STATE: CUresult = CUresult::CUDA_ERROR_ILLEGAL_STATE;
pub const INVALID_CONTEXT: CUresult = CUresult::CUDA_ERROR_INVALID_CONTEXT;
pub const INVALID_HANDLE: CUresult = CUresult::CUDA_ERROR_INVALID_HANDLE;
pub const INVALID_VALUE: CUresult = CUresult::CUDA_ERROR_INVALID_VALUE;
pub const NOT_READY: CUresult = CUresult::CUDA_ERROR_NOT_READY;
pub const NOT_SUPPORTED: CUresult = CUresult::CUDA_ERROR_NOT_SUPPORTED;

static VIOLATIONS: AtomicU64 = AtomicU64::new(0);

static LAST_MESSAGE: Mutex<String> = Mutex::new(String::new());

/// Keeps a message for a test to ask for.
pub fn note(message: impl Display) {
    *LAST_MESSAGE.lock().unwrap_or_else(PoisonError::into_inner) = message.to_string();
}

pub fn last_message() -> String {
    LAST_MESSAGE
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .clone()
}

pub fn require(condition: bool, otherwise: CUresult) -> Outcome {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Explains on stderr what a result code cannot, and returns that code.
pub fn explain(code: CUresult, cause: impl Display) -> CUresult {
    note(&cause);
    let line = format!("host driver: {cause}\n");
    // A closed stderr must not turn into a failure of the call.
    let _ = std::io::stderr().write_all(line.as_bytes());
    code
}

/// Counts something that is undefined behaviour on the real driver, and returns `code`.
pub fn violation(code: CUresult, cause: impl Display) -> CUresult {
    VIOLATIONS.fetch_add(1, Ordering::Relaxed);
    let call = crate::thread::current_call();
    explain(code, format_args!("violation in {call}: {cause}"))
}

pub fn violations() -> u64 {
    VIOLATIONS.load(Ordering::Relaxed)
}
