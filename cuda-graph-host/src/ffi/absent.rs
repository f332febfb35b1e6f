//! The rest of the driver's functions, which only say that they are not here.
//!
//! The build script finds them, so one leaves this list as soon as another file defines it.

use std::sync::atomic::{AtomicBool, Ordering};

use super::call::infallible;
use crate::status::{NOT_SUPPORTED, explain, note};
use crate::types::CUresult;

#[inline(never)]
fn refuse(name: &'static str, named: &AtomicBool) -> CUresult {
    infallible(name).before_init().run(|_| {
        let cause = format!("{name} is not implemented, so code that needs it must run on a GPU");
        // A caller may probe for a feature in a loop.
        if named.swap(true, Ordering::Relaxed) {
            note(cause);
            return Err(NOT_SUPPORTED);
        }
        Err(explain(NOT_SUPPORTED, cause))
    })
}

/// The arguments can be left out, because in C's calling convention the caller removes them.
macro_rules! absent {
    ($name:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> CUresult {
            static NAMED: AtomicBool = AtomicBool::new(false);
            refuse(stringify!($name), &NAMED)
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/absent.rs"));
