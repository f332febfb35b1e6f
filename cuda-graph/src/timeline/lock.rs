//! The lock that a launch takes twice.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::RefUnwindSafe;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{hint, thread};

use crate::util::lock;

/// A lock that is released by a plain store, and so costs a third of a `Mutex`.
///
/// The price is that a release wakes no one. One waiter polls, and the others sleep behind it.
#[derive(Default)]
pub(crate) struct QuickLock<T> {
    held: AtomicBool,
    /// Keeps newcomers from overtaking the waiter for ever.
    awaited: AtomicBool,
    queue: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that holds the lock reaches the value.
unsafe impl<T: Send> Sync for QuickLock<T> {}

// No user code runs under our locks, so a panic leaves whole data.
impl<T> RefUnwindSafe for QuickLock<T> {}

impl<T> QuickLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            held: false.into(),
            awaited: false.into(),
            queue: Mutex::new(()),
            value: value.into(),
        }
    }

    /// Gives `None` if another thread holds the lock, or is waiting for it.
    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        match self.awaited.load(Ordering::Relaxed) {
            false => self.take(),
            true => None,
        }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.wait())
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    #[inline(always)]
    fn take(&self) -> Option<Guard<'_, T>> {
        let was_held = self.held.swap(true, Ordering::Acquire);
        // A guard that is made and not needed would release the lock.
        (!was_held).then(|| Guard(self, PhantomData))
    }

    #[cold]
    fn wait(&self) -> Guard<'_, T> {
        let _first = lock(&self.queue);
        self.awaited.store(true, Ordering::Relaxed);
        let mut tries = 0u32;
        loop {
            if !self.held.load(Ordering::Relaxed)
                && let Some(guard) = self.take()
            {
                self.awaited.store(false, Ordering::Relaxed);
                return guard;
            }
            // A launch takes microseconds, unless the device's queue is full.
            match tries {
                0..200 => hint::spin_loop(),
                200..250 => thread::yield_now(),
                _ => thread::sleep(Duration::from_micros(50)),
            }
            tries = tries.saturating_add(1);
        }
    }
}

pub(crate) struct Guard<'a, T>(&'a QuickLock<T>, PhantomData<&'a mut T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: there is one guard at a time.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: there is one guard at a time.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.held.store(false, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_lose_no_update_and_all_get_their_turns() {
        let counter = QuickLock::new(0u32);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for turn in 0..2000 {
                        let mut guard = counter.lock();
                        let seen = *guard;
                        if turn % 500 == 0 {
                            thread::sleep(Duration::from_millis(1));
                        }
                        *guard = seen + 1;
                    }
                });
            }
        });
        assert_eq!(*counter.lock(), 8000);
    }

    #[test]
    fn a_failed_try_leaves_the_lock_held() {
        let lock = QuickLock::new(());
        let guard = lock.lock();
        assert!(lock.try_lock().is_none() && lock.try_lock().is_none());
        drop(guard);
        assert!(lock.try_lock().is_some());
    }
}
