//! Loading one of NVIDIA's libraries at run time.

/// Declares a library's functions, all of which return 0 or an error code. Each becomes a Rust
/// function that gives a `Result`, and `load` tells whether the library and all of them are there.
macro_rules! library {
    ($files:expr; $(fn $name:ident($($arg:ident: $type:ty),* $(,)?);)*) => {
        #[allow(non_snake_case, clippy::too_many_arguments)]
        pub mod api {
            use std::sync::LazyLock;

            use super::*;

            struct Functions {
                $($name: unsafe extern "C" fn($($type),*) -> i32,)*
                _library: libloading::Library,
            }

            static FUNCTIONS: LazyLock<Result<Functions, String>> = LazyLock::new(|| {
                let library = crate::load::open(&$files)?;
                Ok(Functions {
                    // SAFETY: the type is the one in the library's header.
                    $($name: *unsafe { library.get(stringify!($name)) }
                        .map_err(|_| format!("{} has no {}", $files[0], stringify!($name)))?,)*
                    _library: library,
                })
            });

            pub fn load() -> Result<(), String> {
                FUNCTIONS.as_ref().map(drop).map_err(String::clone)
            }

            $(pub(super) unsafe fn $name($($arg: $type),*) -> Result<(), cuda_graph::BoxError> {
                let functions = FUNCTIONS.as_ref().map_err(String::as_str)?;
                // SAFETY: the caller keeps the library's rules for this function.
                match unsafe { (functions.$name)($($arg),*) } {
                    0 => Ok(()),
                    code => Err(format!("{} gave status {code}", stringify!($name)).into()),
                }
            })*
        }
    };
}

pub(crate) use library;

/// Opens the first of `files` that the loader finds.
pub fn open(files: &[&str]) -> Result<libloading::Library, String> {
    let mut reasons = Vec::new();
    for file in files {
        // SAFETY: NVIDIA's libraries are made to be loaded at any time.
        match unsafe { libloading::Library::new(*file) } {
            Ok(library) => return Ok(library),
            Err(error) => {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                reasons.push(cause.to_string());
            }
        }
    }
    let reasons = reasons.join("; ");
    Err(format!("{reasons}; put its folder on LD_LIBRARY_PATH"))
}
