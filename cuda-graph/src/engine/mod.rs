//! What an inference engine needs around its graphs.
//!
//! | To | See |
//! |---|---|
//! | keep a graph for each shape, with one scratch arena for all | [`GraphCache`], [`CacheOptions`], [`Step`] |
//! | run a small batch in the graph of a larger one | [`PaddedInput`] |
//! | prepare the next input while this step runs | [`InputRing`] |
//! | wait in async code | [`Completion`] |

// This layer uses only what the crate exports. A test builds it, and `util`, in another crate.

mod cache;
mod capture;
mod completion;
mod embed;
mod entries;
mod history;
mod input;
mod lifting;
mod options;
mod ring;
mod stats;
mod step;
mod table;

pub use cache::GraphCache;
pub use completion::Completion;
pub use entries::CacheEntry;
pub use input::PaddedInput;
pub use options::CacheOptions;
pub use ring::InputRing;
pub use stats::CacheStats;
pub use step::{Phase, Step};

use crate::{Enqueue, Error, ErrorKind, Result, StreamHandle};

/// A handle records while its thread is capturing, but this layer's own work must run now.
fn refuse_capturing(stream: &StreamHandle) -> Result<()> {
    match stream.is_capturing() || stream.is_recording() {
        true => Err(Error::new(
            ErrorKind::Capturing,
            "the stream is capturing; end the capture first, use another stream, or record the step with `GraphCache::run_or_add`",
        )),
        false => Ok(()),
    }
}

fn no_entry() -> Error {
    invalid(
        "the cache has no graph for this key and batch; call `prepare`, and if it is warm, `fallback_reason` tells why",
    )
}

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
