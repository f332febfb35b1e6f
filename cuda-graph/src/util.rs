//! Small things that every layer uses.

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use crate::Result;

/// Says what was being tried when a call failed.
pub(crate) trait Attempt {
    fn cannot(self, action: impl fmt::Display) -> Self;
}

impl<T> Attempt for Result<T> {
    #[inline]
    fn cannot(self, action: impl fmt::Display) -> Self {
        self.map_err(|error| error.cannot(action))
    }
}

/// Locks a mutex. No user code runs under our locks, so a poisoned one still holds whole data.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Like [`lock`], but gives `None` where that would wait.
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Reaches the contents of a mutex that no one else can hold.
pub(crate) fn unlocked<T>(mutex: &mut Mutex<T>) -> &mut T {
    mutex.get_mut().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a closure when dropped, also during a panic.
pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Opens a `tracing` span until the end of the block, if that feature is on.
macro_rules! span {
    ($($span:tt)*) => {
        #[cfg(feature = "tracing")]
        let _span = tracing::debug_span!($($span)*).entered();
    };
}
pub(crate) use span;
