//! Streams, and each thread's current one.

mod current;
mod handle;
mod owned;

pub use current::{current_stream, set_current_stream, with_current_stream};
pub use handle::StreamHandle;
pub use owned::{PerThreadStream, Stream};
