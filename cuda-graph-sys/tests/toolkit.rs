//! The layouts in which the build script recognises a toolkit.

#[path = "../build/toolkit.rs"]
mod toolkit;

use std::fs;
use std::path::{Path, PathBuf};

use toolkit::Toolkit;

const HEADER: &str = "#pragma once\n#define CUDA_VERSION 12090\n";

fn folder_with(name: &str, files: &[(&str, &str)]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("toolkits")
        .join(name);
    for (file, text) in files {
        let path = folder.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

#[test]
fn an_installed_toolkit_has_its_version_and_compiler() {
    let nvcc = format!("bin/nvcc{}", std::env::consts::EXE_SUFFIX);
    let folder = folder_with("installer", &[("include/cuda.h", HEADER), (&nvcc, "")]);
    let toolkit = Toolkit::at(&folder).unwrap();
    assert_eq!(toolkit::version_name(toolkit.version()), "12.9");
    assert_eq!(toolkit.nvcc(), Some(folder.join(nvcc)));
}

#[test]
fn the_root_of_a_wheel_is_below_the_folder_it_was_installed_in() {
    for (name, root) in [
        ("wheel-13", "nvidia/cu13"),
        ("wheel-12", "nvidia/cuda_runtime"),
    ] {
        let folder = folder_with(name, &[(&format!("{root}/include/cuda.h"), HEADER)]);
        let toolkit = Toolkit::at(&folder).unwrap();
        assert_eq!(toolkit.root(), folder.join(root));
        assert_eq!(toolkit.nvcc(), None);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn conda_keeps_headers_in_a_folder_for_the_target() {
    let folder = folder_with("conda", &[("targets/x86_64-linux/include/cuda.h", HEADER)]);
    let toolkit = Toolkit::at(&folder).unwrap();
    assert_eq!(
        toolkit.include_dir(),
        folder.join("targets/x86_64-linux/include")
    );
}

#[test]
fn another_project_s_cuda_h_is_no_toolkit() {
    let folder = folder_with("other", &[("include/cuda.h", "int unrelated;\n")]);
    assert!(Toolkit::at(&folder).is_none());
}
