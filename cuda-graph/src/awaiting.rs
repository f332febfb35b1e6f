//! Gives streams and events their futures, which `engine` cannot do through the public API.

use crate::engine::Completion;
use crate::error::Result;
use crate::resource::Event;
use crate::stream::StreamHandle;

impl StreamHandle {
    /// A future for all the work that is on the stream now. Later work does not delay it.
    ///
    /// # Errors
    ///
    /// The stream is capturing, or the context is already known to be lost.
    pub fn completion(&self) -> Result<Completion> {
        Completion::of_stream(self)
    }
}

impl Event {
    /// A future for the work before the event's latest record. Recording the event again meanwhile
    /// moves the point that it waits for.
    pub fn completion(&self) -> Completion {
        Completion::of_event(self.clone())
    }
}
