//! The crate's errors.

use std::fmt;
use std::sync::Arc;

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error, as a closure that calls another library returns it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong, for code that reacts to it. The [`Error`]'s message has the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument was refused. Nothing has changed.
    InvalidInput,
    /// There is no driver, the driver is too old, or there is no such device.
    Unavailable,
    /// Device or pinned memory has run out.
    OutOfMemory,
    /// The device, the driver or this graph cannot do what was asked.
    Unsupported,
    /// The call cannot be made while the stream is capturing. The capture is unharmed.
    Capturing,
    /// Code outside this crate broke the capture, so it yields no graph.
    CaptureBroken,
    /// Pinned memory is in use by the host or by the device.
    Busy,
    /// The call was made from a host callback.
    InCallback,
    /// A host callback panicked. The context is still usable.
    CallbackPanicked,
    /// A kernel faulted. No further work can run in this context.
    ContextLost,
    /// The graph cannot be instantiated.
    InvalidGraph,
    /// The exec cannot take the update, and runs as it did before.
    UpdateRefused,
    /// The driver failed in some other way.
    Driver,
    /// An error from the caller's code: see [`Error::other`].
    Other,
    /// Memory that a [lifted](crate::Graph::lift) graph uses has been freed. Nothing was launched.
    MemoryFreed,
}

/// An error that names what was tried, why it failed and, if the driver refused, its call and code.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    code: Option<u32>,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// Wraps an error of the caller's own, to return it from a step or a body.
    pub fn other(error: impl Into<BoxError>) -> Self {
        match error.into().downcast::<Self>() {
            Ok(ours) => *ours,
            Err(theirs) => {
                Self::new(ErrorKind::Other, &theirs).edit(|it| it.cause = Some(theirs.into()))
            }
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The driver's `CUresult`, if a driver call failed.
    pub fn driver_code(&self) -> Option<u32> {
        self.0.code
    }

    /// The error given to [`Error::other`] or returned by a foreign closure, for downcasting.
    pub fn get_ref(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        self.0.cause.as_deref()
    }

    /// An error of your own, for code that builds on this crate.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Arc::new(Details {
            kind,
            message,
            code: None,
            cause: None,
        }))
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn unsupported(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn with_code(self, code: u32) -> Self {
        self.edit(|it| it.code = Some(code))
    }

    /// Narrows the kind. A lost context and a lack of memory matter more, so they stay.
    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        match self.kind() {
            ErrorKind::ContextLost | ErrorKind::OutOfMemory | ErrorKind::InCallback => self,
            _ => self.edit(|it| it.kind = kind),
        }
    }

    /// Puts "cannot `action`: " before the message. The kind, the code and the cause stay.
    #[cold]
    #[must_use]
    pub fn cannot(self, action: impl fmt::Display) -> Self {
        self.edit(|it| it.message = format!("cannot {action}: {}", it.message))
    }

    /// Puts a detail or advice after the message.
    #[cold]
    pub(crate) fn note(self, note: impl fmt::Display) -> Self {
        self.edit(|it| it.message = format!("{}; {note}", it.message))
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl std::error::Error for Error {
    /// The message already has the words of the cause. [`Error::get_ref`] gives the value.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        None
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `main` prints its error with `Debug`, so this must read well too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

/// An [`Error`] together with the value that the failed call would have consumed.
///
/// `?` turns it into the plain error.
pub struct Rejected<T> {
    error: Error,
    value: Box<T>,
}

impl<T> Rejected<T> {
    pub(crate) fn new(error: Error, value: T) -> Self {
        Self {
            error,
            value: Box::new(value),
        }
    }

    /// Why the call failed.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// Takes back the value, as it was before the call.
    pub fn into_inner(self) -> T {
        *self.value
    }
}

impl<T> std::error::Error for Rejected<T> where Self: fmt::Debug + fmt::Display {}

impl<T> fmt::Display for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rejected").field(&self.error).finish()
    }
}

impl<T> From<Rejected<T>> for Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}
