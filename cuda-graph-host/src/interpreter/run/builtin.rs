//! The functions that a driver supplies to kernels: `printf`, `assert` and graph conditions.

use std::ffi::{CStr, CString};
use std::io::Write;

use super::Outcome;
use super::call::number;
use super::paths::Path;
use super::warp::Running;
use crate::interpreter::code::{Call, Callee};
use crate::types::CUresult;

/// The most that one conversion prints.
const MAX_FIELD: usize = 4096;

impl Running<'_, '_> {
    pub fn call_builtin(&mut self, path: &Path, lane: usize, call: &Call) -> Outcome {
        let arguments = call.arguments.iter();
        let arguments =
            Vec::from_iter(arguments.map(|&it| number(&self.read_slot(path.frame, it, lane))));
        match (call.callee, &arguments[..]) {
            (Callee::SetCondition, &[handle, value]) => {
                if !self.machine.device.set_condition(handle, value as u32) {
                    let cause = format_args!("sets condition {handle:#x} of another graph");
                    return Err(self.fault(
                        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
                        path,
                        lane,
                        cause,
                    ));
                }
            }
            (Callee::AssertFail, &[condition, file, line, function, _]) => {
                let mut text = |address| {
                    Ok::<_, Box<_>>(
                        self.string(path, lane, address)?
                            .to_string_lossy()
                            .into_owned(),
                    )
                };
                let (condition, file, function) = (text(condition)?, text(file)?, text(function)?);
                let cause = format_args!(
                    "fails `assert({condition})`, in `{function}` at {file}:{}",
                    line as u32
                );
                return Err(self
                    .fault(CUresult::CUDA_ERROR_ASSERT, path, lane, cause)
                    .deliberate());
            }
            (Callee::Printf, &[format, values]) => {
                let format = self.string(path, lane, format)?;
                let (text, count) = self.format(path, lane, format.as_bytes(), values)?;
                // A closed stdout must not turn into a failure of the kernel.
                let _ = std::io::stdout()
                    .write_all(&text)
                    .and_then(|()| std::io::stdout().flush());
                if let Some(&result) = call.results.first() {
                    self.write_slot(path.frame, result, lane, &count.to_le_bytes());
                }
            }
            _ => unreachable!("the decoder counts the arguments"),
        }
        Ok(())
    }

    fn string(&mut self, path: &Path, lane: usize, address: u64) -> Outcome<CString> {
        if address == 0 {
            return Ok(c"(null)".into());
        }
        let mut bytes = Vec::new();
        loop {
            match self.peek(path, lane, address + bytes.len() as u64, 1)? {
                0 => return Ok(CString::new(bytes).unwrap_or_default()),
                byte => bytes.push(byte as u8),
            }
        }
    }

    /// The text, and how many values it took. They are at `next`, each aligned to its size.
    fn format(
        &mut self,
        path: &Path,
        lane: usize,
        mut format: &[u8],
        mut next: u64,
    ) -> Outcome<(Vec<u8>, u32)> {
        let (mut text, mut count) = (Vec::new(), 0);
        while let Some(start) = format.iter().position(|&it| it == b'%') {
            text.extend(&format[..start]);
            let rest = &format[start + 1..];
            let flags = rest
                .iter()
                .take_while(|it| b"#0- +.123456789".contains(it))
                .count();
            let sizes = rest[flags..]
                .iter()
                .take_while(|it| b"hlzjt".contains(it))
                .count();
            let (size, kind) = (
                &rest[flags..flags + sizes],
                rest.get(flags + sizes).copied(),
            );
            format = rest.get(flags + sizes + 1..).unwrap_or_default();
            let is_long = size.iter().any(|&it| it != b'h');
            let (bytes, size): (u64, &[u8]) = match kind {
                Some(b'd' | b'i' | b'o' | b'u' | b'x' | b'X') if is_long => (8, b"ll"),
                Some(b'd' | b'i' | b'o' | b'u' | b'x' | b'X') => (4, &size[..size.len().min(2)]),
                Some(b'c') => (4, b""),
                Some(b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'a' | b'A' | b'p' | b's') => {
                    (8, b"")
                }
                Some(b'%') => {
                    text.push(b'%');
                    continue;
                }
                _ => {
                    text.push(b'%');
                    format = rest;
                    continue;
                }
            };
            next = next.wrapping_add(next.wrapping_neg() % bytes);
            let value = self.peek(path, lane, next, bytes as usize)?;
            (next, count) = (next + bytes, count + 1);
            let string = (kind == Some(b's'))
                .then(|| self.string(path, lane, value))
                .transpose()?;
            let conversion = [b"%", &rest[..flags], size, kind.as_slice()].concat();
            text.extend(convert(
                &CString::new(conversion).unwrap_or_default(),
                value,
                string.as_deref(),
            ));
        }
        text.extend(format);
        Ok((text, count))
    }
}

/// Has the C library do one conversion that `format` has put together.
fn convert(conversion: &CStr, value: u64, string: Option<&CStr>) -> Vec<u8> {
    let mut field = vec![0u8; MAX_FIELD];
    let (to, format, letters) = (
        field.as_mut_ptr().cast(),
        conversion.as_ptr(),
        conversion.to_bytes(),
    );
    // SAFETY: the conversion takes one value, which is given with the type that it names. It has
    // no `*`, `$` or `n`, and `field` has the size that is given for it.
    let length = unsafe {
        match (string, letters) {
            (Some(string), _) => libc::snprintf(to, MAX_FIELD, format, string.as_ptr()),
            (_, [.., b'p']) => libc::snprintf(to, MAX_FIELD, format, value as *const u8),
            (_, [.., b'l', _]) => libc::snprintf(to, MAX_FIELD, format, value),
            (_, [.., b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'c']) => {
                libc::snprintf(to, MAX_FIELD, format, value as u32)
            }
            _ => libc::snprintf(to, MAX_FIELD, format, f64::from_bits(value)),
        }
    };
    field.truncate(usize::try_from(length).unwrap_or(0).min(MAX_FIELD - 1));
    field
}
