//! The pointers that callers pass.

use std::ffi::{CStr, c_char, c_void};

use crate::status::{INVALID_VALUE, Outcome, require};

/// Where a caller wants a result, or null. Only a C caller can make one, and it vouches for it.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// For a result that the caller need not ask for.
    pub fn offer(&self, value: T) {
        if !self.is_null() {
            // SAFETY: by the API's contract, a pointer that is not null can be written.
            unsafe { self.0.write_unaligned(value) };
        }
    }

    pub fn set(&self, value: T) -> Outcome {
        self.make(|| Ok(value))
    }

    /// Calls `make` only if there is somewhere to put what it makes.
    pub fn make(&self, make: impl FnOnce() -> Outcome<T>) -> Outcome {
        require(!self.is_null(), INVALID_VALUE)?;
        make().map(|value| self.offer(value))
    }
}

impl Out<c_void> {
    /// # Safety
    /// The caller must have made room for a `T`.
    pub unsafe fn set_as<T>(&self, value: T) -> Outcome {
        Out(self.0.cast::<T>()).set(value)
    }
}

pub fn required<T>(argument: Option<T>) -> Outcome<T> {
    argument.ok_or(INVALID_VALUE)
}

/// # Safety
/// `start` must be null or point to `count` values that outlive the slice.
pub unsafe fn array<'a, T>(start: *const T, count: usize) -> Outcome<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    require(!start.is_null(), INVALID_VALUE)?;
    // SAFETY: the caller vouches for the range.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// # Safety
/// `start` must be null or point to a string that outlives the result.
pub unsafe fn text<'a>(start: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller vouches for the string.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) })
}

/// Writes as much of `text` as fits before a NUL, and returns how many bytes that was.
///
/// # Safety
/// `buffer` must be null or have room for `capacity` bytes.
pub unsafe fn write_text(text: &str, buffer: *mut c_char, capacity: usize) -> usize {
    if buffer.is_null() || capacity == 0 {
        return 0;
    }
    let length = text.len().min(capacity - 1);
    // SAFETY: the text and its NUL fit in the buffer.
    unsafe {
        buffer.copy_from(text.as_ptr().cast(), length);
        buffer.add(length).write(0);
    }
    length
}

/// Fills a caller's list from `values`, and its spare room with the default.
///
/// # Safety
/// `list` must be null or have room for `capacity` values.
pub unsafe fn write_list<T: Default>(
    list: *mut T,
    capacity: usize,
    mut values: impl Iterator<Item = T>,
) {
    for index in 0..if list.is_null() { 0 } else { capacity } {
        // SAFETY: the index is below the capacity.
        unsafe { list.add(index).write(values.next().unwrap_or_default()) };
    }
}
