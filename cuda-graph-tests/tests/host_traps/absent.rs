//! The functions that the host driver does not implement.

use std::ffi::CString;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};

use cuda_graph_tests::host_driver;

use crate::rig::*;

#[path = "../../../cuda-graph-sys/build/declarations.rs"]
mod declarations;

fn every_declared_function_is_exported() {
    let declared = include_str!("../../../cuda-graph-sys/src/generated/functions.rs");
    let driver = cu!(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY));
    let is_exported = |name: &&str| {
        let name = CString::new(*name).unwrap();
        !cu!(libc::dlsym(driver, name.as_ptr())).is_null()
    };
    let names = declarations::functions(declared).map(|(name, _)| name);
    let (exported, missing): (Vec<_>, Vec<_>) = names.partition(is_exported);
    assert_eq!(missing, [""; 0]);
    assert_eq!(exported.len(), declared.matches("-> CUresult").count());
}

fn stderr_of(work: impl FnOnce()) -> String {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let original = std::io::stderr().as_fd().try_clone_to_owned().unwrap();
    assert_eq!(cu!(libc::dup2(writer.as_raw_fd(), 2)), 2);
    work();
    assert_eq!(cu!(libc::dup2(original.as_raw_fd(), 2)), 2);
    drop(writer);
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    text
}

fn an_absent_function_is_not_supported_and_is_named_once() {
    let rig = Rig::new();
    let mut answers = Vec::new();
    let printed = stderr_of(|| {
        for _ in 0..2 {
            answers.push(cu!(cuTexObjectDestroy(1)));
            answers.push(cu!(cuSurfObjectDestroy(1)));
        }
    });
    assert_eq!(answers, [NOT_SUPPORTED; 4]);
    let named: Vec<_> = printed.lines().map(|it| it.split(' ').nth(2)).collect();
    assert_eq!(
        named,
        [Some("cuTexObjectDestroy"), Some("cuSurfObjectDestroy")]
    );
    assert!(host_driver::last_message().starts_with("cuSurfObjectDestroy is not implemented"));
    assert_eq!(rig.value_after(&rig.chain(&[Add(2)]).instantiate()), 2);
}

cases![
    every_declared_function_is_exported: HostDriver,
    an_absent_function_is_not_supported_and_is_named_once: HostDriver + Isolated,
];
