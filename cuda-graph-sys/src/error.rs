use std::fmt;

/// Why [`load`](crate::load) could not provide the driver's functions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError {
    /// The driver's library is absent or unusable.
    #[non_exhaustive]
    NoDriver {
        /// The file that was looked for.
        library: &'static str,
        /// What the system's loader said.
        reason: String,
    },
    /// The driver is older than these bindings need.
    #[non_exhaustive]
    DriverTooOld {
        /// The CUDA version that the driver supports: 12040 for 12.4.
        found: i32,
        /// The oldest version that works, written the same way.
        needed: i32,
    },
    /// The library lacks the function that tells its version, so it is no driver.
    #[non_exhaustive]
    MissingFunction {
        /// The file that was opened.
        library: &'static str,
        /// The function's symbol.
        name: &'static str,
    },
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoDriver { library, reason } => write!(
                f,
                "cannot load the CUDA driver ({reason}); install NVIDIA's driver, or put the \
                 folder that holds {library} on the library search path"
            ),
            Self::DriverTooOld { found, needed } => {
                let name = |version: &i32| format!("{}.{}", version / 1000, version % 1000 / 10);
                let (found, needed) = (name(found), name(needed));
                write!(
                    f,
                    "the installed driver supports CUDA {found}, but {needed} or later is needed; \
                     update NVIDIA's driver"
                )
            }
            Self::MissingFunction { library, name } => {
                write!(
                    f,
                    "{library} has no function {name}; reinstall NVIDIA's driver"
                )
            }
        }
    }
}

impl std::error::Error for LoadError {}
