//! What `dynamic-loading` does with a driver that it cannot use, or that lacks a function.

#![cfg(target_os = "linux")]

mod fake;

use std::fs;
use std::path::Path;

use cuda_graph_sys::{CUresult, cuCtxSynchronize, cuInit, load};

fn assert_refused(make_library: impl FnOnce(&Path), phrases: &[&str]) {
    fake::with_driver(make_library, || {
        // SAFETY: cuInit takes no pointer.
        assert_eq!(unsafe { cuInit(0) }, CUresult::CUDA_ERROR_NOT_INITIALIZED);
        let message = load().unwrap_err().to_string();
        assert!(
            phrases.iter().all(|phrase| message.contains(phrase)),
            "{message}"
        );
    });
}

#[test]
fn a_library_that_does_not_open_is_named_with_the_cure() {
    let make = |library: &Path| fs::write(library, "not a library").unwrap();
    assert_refused(make, &["libcuda.so.1", "install NVIDIA's driver"]);
}

#[test]
fn an_old_driver_is_refused_with_both_versions() {
    assert_refused(fake::compiled(12_040, ""), &["CUDA 12.4", "12.8 or later"]);
}

#[test]
fn a_library_that_cannot_tell_its_version_is_refused() {
    assert_refused(
        |library| fake::compile("int cuInit(unsigned flags) { return 0; }", library),
        &["has no function cuDriverGetVersion"],
    );
}

#[test]
fn a_missing_function_fails_only_its_own_calls() {
    let code = "int cuInit(unsigned flags) { return flags; }";
    fake::with_driver(fake::compiled(12_080, code), || {
        assert_eq!(load(), Ok(()));
        for flags in 0..2 {
            // SAFETY: neither takes a pointer.
            let answers = unsafe { [cuCtxSynchronize(), cuInit(flags)] };
            assert_eq!(answers[0], CUresult::CUDA_ERROR_NOT_SUPPORTED);
            assert_eq!(answers[1].0, flags);
        }
    });
}
