//! A test and its registration.

use std::fmt::{Debug, Display};

use super::Needs;

/// Defines `pub fn cases() -> Vec<Case>` from a module's tests, each with its optional
/// [needs](crate::Need): `cases![a, b: Gpu, c: HostDriver + Env("HOST_DRIVER_POOLS", "0")];`
#[macro_export]
macro_rules! cases {
    ($($test:ident $(: $needs:expr)?),* $(,)?) => {
        pub fn cases() -> ::std::vec::Vec<$crate::Case> {
            #[allow(unused_imports)]
            use $crate::Need::*;
            ::std::vec![$($crate::Case::new(
                ::std::concat!(::std::module_path!(), "::", ::std::stringify!($test)),
                $crate::Needs::default() $(+ $needs)?,
                || $crate::Verdict::into_result($test()),
            )),*]
        }
    };
}

/// One test, as made by [`cases!`](crate::cases).
pub struct Case {
    pub(super) name: &'static str,
    pub(super) needs: Needs,
    pub(super) body: fn() -> Result<(), String>,
}

impl Case {
    #[doc(hidden)]
    pub fn new(path: &'static str, needs: Needs, body: fn() -> Result<(), String>) -> Self {
        let name = path.split_once("::").map_or(path, |(_crate, name)| name);
        Self { name, needs, body }
    }
}

/// What a test may return.
pub trait Verdict {
    /// Why the test failed, if it did.
    fn into_result(self) -> Result<(), String>;
}

impl Verdict for () {
    fn into_result(self) -> Result<(), String> {
        Ok(())
    }
}

impl<E: Debug + Display> Verdict for Result<(), E> {
    fn into_result(self) -> Result<(), String> {
        self.map_err(|error| format!("{error}\n{error:?}"))
    }
}
