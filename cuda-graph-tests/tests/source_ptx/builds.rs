//! The ways in which the fixtures are compiled.

use std::sync::OnceLock;

use cuda_graph_ptx::image::{self, Image};

use crate::tools::Workbench;
use crate::{Result, nvrtc};

#[derive(Clone, Copy)]
enum Compiler {
    Nvcc,
    Nvrtc,
    Clang,
}
use Compiler::*;

#[derive(Clone, Copy)]
pub struct Build {
    pub name: &'static str,
    compiler: Compiler,
    source: &'static str,
    flags: &'static str,
}

pub const NVCC_LINEINFO: Build = build(
    "nvcc_lineinfo",
    Nvcc,
    "portable.cu",
    "-arch=sm_80 -lineinfo",
);
pub const NVCC_DEBUG: Build = build("nvcc_debug", Nvcc, "portable.cu", "-arch=sm_75 -G");

pub const ALL: [Build; 10] = [
    build("nvcc", Nvcc, "portable.cu", "-arch=sm_75"),
    NVCC_LINEINFO,
    NVCC_DEBUG,
    build("nvcc_library", Nvcc, "toolkit.cu", "-arch=sm_75"),
    build(
        "nvcc_library_lineinfo",
        Nvcc,
        "toolkit.cu",
        "-arch=sm_90 -lineinfo",
    ),
    build("nvcc_library_debug", Nvcc, "toolkit.cu", "-arch=sm_80 -G"),
    build("nvrtc", Nvrtc, "portable.cu", "-arch=compute_75"),
    build(
        "nvrtc_lineinfo",
        Nvrtc,
        "portable.cu",
        "-arch=compute_90 -lineinfo",
    ),
    build("clang", Clang, "portable.cu", "-O2"),
    build("clang_debug", Clang, "portable.cu", "-O0 -g"),
];

const fn build(
    name: &'static str,
    compiler: Compiler,
    source: &'static str,
    flags: &'static str,
) -> Build {
    Build {
        name,
        compiler,
        source,
        flags,
    }
}

impl Build {
    /// Its PTX, as a module's loader would pass it on.
    pub fn ptx(self, bench: &Workbench) -> Result<String> {
        static COMPILED: [OnceLock<Result<String>>; ALL.len()] =
            [const { OnceLock::new() }; ALL.len()];
        let index = ALL.iter().position(|it| it.name == self.name);
        let compiled = &COMPILED[index.expect("a listed build")];
        compiled.get_or_init(|| self.compile(bench)).clone()
    }

    fn compile(self, bench: &Workbench) -> Result<String> {
        let flags: Vec<_> = self.flags.split(' ').collect();
        let bytes = match self.compiler {
            Nvcc => bench.nvcc(self.source, &[&["-ptx"], &flags[..]].concat())?,
            Nvrtc => nvrtc::compile(self.source, &flags)?,
            Clang => bench.clang(self.source, &flags)?,
        };
        match image::inspect(&bytes)? {
            Image::Ptx { text, .. } => Ok(text),
            _ => Err("the compiler wrote no PTX".into()),
        }
    }
}
