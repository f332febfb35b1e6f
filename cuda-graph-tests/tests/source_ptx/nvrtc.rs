//! NVRTC, loaded at run time so that a machine without it can skip its tests.

use std::ffi::{CString, c_char, c_int, c_void};
use std::{fs, ptr};

use libloading::Library;

use crate::{Result, tools};

type Program = *mut c_void;
type Strings = *const *const c_char;
type Create = unsafe extern "C" fn(
    *mut Program,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type GetText = unsafe extern "C" fn(Program, *mut u8) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;

/// Compiles a fixture to PTX, which ends in a NUL.
pub fn compile(source: &str, flags: &[&str]) -> Result<Vec<u8>> {
    let [_builtins, nvrtc] = load().ok_or_else(|| tools::missing("NVRTC"))?;
    let text = CString::new(fs::read(tools::fixture(source))?)?;
    let name = CString::new(source)?;
    let flags = flags.iter().map(|&flag| CString::new(flag));
    let flags = flags.collect::<std::result::Result<Vec<_>, _>>()?;
    let flag_pointers: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();

    // SAFETY: the signatures are those of nvrtc.h, every string outlives the call that reads it,
    // and the output has the size that NVRTC asked for.
    unsafe {
        let create = nvrtc.get::<Create>(b"nvrtcCreateProgram")?;
        let compile = nvrtc.get::<Compile>(b"nvrtcCompileProgram")?;
        let destroy = nvrtc.get::<Destroy>(b"nvrtcDestroyProgram")?;
        let (mut program, none) = (ptr::null_mut(), ptr::null());
        let status = create(&mut program, text.as_ptr(), name.as_ptr(), 0, none, none);
        assert_eq!(status, 0, "nvrtcCreateProgram");
        let compiled = compile(program, flags.len() as c_int, flag_pointers.as_ptr()) == 0;

        let getter = if compiled {
            "nvrtcGetPTX"
        } else {
            "nvrtcGetProgramLog"
        };
        let get_size = nvrtc.get::<GetSize>(format!("{getter}Size").as_bytes())?;
        let get_text = nvrtc.get::<GetText>(getter.as_bytes())?;
        let mut size = 0;
        assert_eq!(get_size(program, &mut size), 0, "{getter}Size");
        let mut output = vec![0; size];
        assert_eq!(get_text(program, output.as_mut_ptr()), 0, "{getter}");
        destroy(&mut program);
        if compiled {
            Ok(output)
        } else {
            Err(String::from_utf8_lossy(&output).into())
        }
    }
}

/// NVRTC asks the loader for its built-ins by name alone, so they are loaded first, by path.
fn load() -> Option<[Library; 2]> {
    tools::folders(&["lib64", "lib"])
        .into_iter()
        .find_map(|folder| {
            let open = |prefix: &str| {
                let mut files = fs::read_dir(&folder).ok()?.flatten();
                let file =
                    files.find(|file| file.file_name().to_string_lossy().starts_with(prefix))?;
                // SAFETY: NVIDIA's libraries may be loaded at any time, and from any thread.
                unsafe { Library::new(file.path()) }.ok()
            };
            Some([open("libnvrtc-builtins.so")?, open("libnvrtc.so")?])
        })
}
