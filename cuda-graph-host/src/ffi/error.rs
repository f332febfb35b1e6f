//! The names and descriptions of result codes.

use std::ffi::{CString, c_char};
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::call::infallible;
use super::pointer::Out;
use crate::status::{INVALID_VALUE, Outcome};
use crate::types::CUresult;

const TYPES: &str = include_str!("../../../cuda-graph-sys/src/generated/types.rs");

struct Description {
    name: CString,
    sentence: CString,
}

/// Read from the generated constants, so that every code of the header has its name.
static DESCRIPTIONS: LazyLock<FxHashMap<u32, Description>> =
    LazyLock::new(|| TYPES.split("pub const ").filter_map(describe).collect());

/// Reads a declaration such as `CUDA_ERROR_NOT_READY: CUresult = CUresult(600);`.
fn describe(declaration: &str) -> Option<(u32, Description)> {
    let (name, rest) = declaration.split_once(':')?;
    let words = if name == "CUDA_SUCCESS" {
        "NO_ERROR"
    } else {
        name.strip_prefix("CUDA_ERROR_")?
    };
    let code = rest
        .split(['(', ')'])
        .nth(1)?
        .trim()
        .trim_end_matches(',')
        .parse()
        .ok()?;
    let sentence = CString::new(words.replace('_', " ").to_lowercase()).ok()?;
    Some((
        code,
        Description {
            name: CString::new(name).ok()?,
            sentence,
        },
    ))
}

fn answer(code: CUresult, text: Out<*const c_char>, part: fn(&Description) -> &CString) -> Outcome {
    let known = DESCRIPTIONS.get(&code.0);
    text.set(known.map_or(std::ptr::null(), |description| part(description).as_ptr()))?;
    known.map(drop).ok_or(INVALID_VALUE)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: CUresult, text: Out<*const c_char>) -> CUresult {
    infallible("cuGetErrorName")
        .before_init()
        .run(|_| answer(code, text, |known| &known.name))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: CUresult, text: Out<*const c_char>) -> CUresult {
    infallible("cuGetErrorString")
        .before_init()
        .run(|_| answer(code, text, |known| &known.sentence))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_generated_code_has_its_name() {
        assert_eq!(
            DESCRIPTIONS.len(),
            TYPES.matches("pub const CUDA_ERROR_").count() + 1
        );
        let description = &DESCRIPTIONS[&CUresult::CUDA_ERROR_OUT_OF_MEMORY.0];
        assert_eq!(&*description.name, c"CUDA_ERROR_OUT_OF_MEMORY");
        assert_eq!(&*description.sentence, c"out of memory");
    }
}
