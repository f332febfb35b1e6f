//! What `dynamic-loading` does with a driver that it cannot use.
//!
//! The driver is opened once in a process, so each test runs again as a child that finds a fake.

#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use cuda_graph_sys::{CUresult, cuInit, load};

const IN_CHILD: &str = "CUDA_GRAPH_SYS_FAKE_DRIVER";

fn assert_refused(make_library: impl FnOnce(&Path), phrases: &[&str]) {
    if env::var_os(IN_CHILD).is_some() {
        // SAFETY: cuInit takes no pointer.
        assert_eq!(unsafe { cuInit(0) }, CUresult::CUDA_ERROR_NOT_INITIALIZED);
        let message = load().unwrap_err().to_string();
        assert!(
            phrases.iter().all(|phrase| message.contains(phrase)),
            "{message}"
        );
        return;
    }
    let test = thread::current()
        .name()
        .expect("libtest names the thread")
        .to_owned();
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(&test);
    fs::create_dir_all(&folder).unwrap();
    make_library(&folder.join("libcuda.so.1"));
    let mut child = Command::new(env::current_exe().unwrap());
    child
        .args(["--exact", &test])
        .env(IN_CHILD, "1")
        .env("LD_LIBRARY_PATH", folder);
    let printed = String::from_utf8(child.output().unwrap().stdout).unwrap();
    assert!(printed.contains("ok. 1 passed"), "{printed}");
}

fn compile_driver_of_version(version: u32, library: &Path) {
    let source = library.with_extension("c");
    let code = format!("int cuDriverGetVersion(int *out) {{ *out = {version}; return 0; }}");
    fs::write(&source, code).unwrap();
    let status = Command::new("cc")
        .args(["-shared", "-fPIC", "-o"])
        .arg(library)
        .arg(source)
        .status();
    assert!(status.unwrap().success());
}

#[test]
fn a_library_that_does_not_open_is_named_with_the_cure() {
    let make = |library: &Path| fs::write(library, "not a library").unwrap();
    assert_refused(make, &["libcuda.so.1", "install NVIDIA's driver"]);
}

#[test]
fn an_old_driver_is_refused_with_both_versions() {
    assert_refused(
        |library| compile_driver_of_version(12_040, library),
        &["CUDA 12.4", "12.8 or later"],
    );
}

#[test]
fn a_missing_function_is_named() {
    assert_refused(
        |library| compile_driver_of_version(12_080, library),
        &["has no function cu"],
    );
}
