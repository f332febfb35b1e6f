//! The driver is opened once in a process, so each test runs again as a child that finds a fake.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

const IN_CHILD: &str = "CUDA_GRAPH_SYS_FAKE_DRIVER";

/// Runs `check` in a process whose driver is the file that `make_library` writes.
pub fn with_driver(make_library: impl FnOnce(&Path), check: impl FnOnce()) {
    if env::var_os(IN_CHILD).is_some() {
        return check();
    }
    let test = thread::current()
        .name()
        .expect("libtest names the thread")
        .to_owned();
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(&test);
    fs::create_dir_all(&folder).unwrap();
    make_library(&folder.join("libcuda.so.1"));
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", &test])
        .env(IN_CHILD, "1")
        .env("LD_LIBRARY_PATH", folder)
        // A linked symbol is then needed at the start, even if it is never called.
        .env("LD_BIND_NOW", "1")
        .output()
        .unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(printed.contains("ok. 1 passed"), "{printed}");
}

/// Makes a driver that has this version, and no other functions than those of the C `code`.
pub fn compiled(version: u32, code: &str) -> impl FnOnce(&Path) {
    let get_version = format!("int cuDriverGetVersion(int *out) {{ *out = {version}; return 0; }}");
    move |library| compile(&(get_version + code), library)
}

pub fn compile(code: &str, library: &Path) {
    let source = library.with_extension("c");
    fs::write(&source, code).unwrap();
    let status = Command::new("cc")
        .args(["-shared", "-fPIC", "-o"])
        .arg(library)
        .arg(source)
        .status();
    assert!(status.unwrap().success());
}
