//! Finds an installed CUDA toolkit.
//!
//! Other build scripts and tools include this file by path, so it uses nothing but `std`.

// Each includer needs a different part.
#![allow(dead_code)]

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

/// The oldest toolkit and driver that work, written as `CUDA_VERSION` is.
pub const OLDEST_VERSION: u32 = 12_080;

/// Names a toolkit to use when the machine has no other.
pub const FALLBACK_VARIABLE: &str = "CUDA_GRAPH_FALLBACK_TOOLKIT";

const CHOICE_VARIABLES: [&str; 2] = ["CUDA_PATH", "CUDA_HOME"];
const PYTHON_VARIABLES: [&str; 2] = ["CONDA_PREFIX", "VIRTUAL_ENV"];

/// Every variable that names a toolkit.
pub const VARIABLES: [&str; 5] = [
    CHOICE_VARIABLES[0],
    CHOICE_VARIABLES[1],
    PYTHON_VARIABLES[0],
    PYTHON_VARIABLES[1],
    FALLBACK_VARIABLE,
];

/// A folder that holds `cuda.h`, and perhaps nvcc.
#[derive(Clone, Debug)]
pub struct Toolkit {
    root: PathBuf,
    include_dir: PathBuf,
    version: u32,
}

impl Toolkit {
    /// The toolkit in `folder`, laid out by NVIDIA's installer, by conda or by `pip --target`.
    pub fn at(folder: &Path) -> Option<Self> {
        let conda_include = format!("targets/{}-linux/include", conda_architecture());
        let roots = ["Library", "nvidia/cu13", "nvidia/cuda_runtime"].map(|sub| folder.join(sub));
        std::iter::once(folder.to_owned())
            .chain(roots)
            .find_map(|root| {
                ["include", &conda_include].into_iter().find_map(|sub| {
                    let include_dir = root.join(sub);
                    let version = header_version(&include_dir.join("cuda.h"))?;
                    Some(Self {
                        root: root.clone(),
                        include_dir,
                        version,
                    })
                })
            })
    }

    /// What `CUDA_PATH` would be for this toolkit.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder that holds `cuda.h`.
    pub fn include_dir(&self) -> &Path {
        &self.include_dir
    }

    /// The header's `CUDA_VERSION`: 12080 for 12.8.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The compiler, which an install of headers alone lacks.
    pub fn nvcc(&self) -> Option<PathBuf> {
        nvcc_in(&self.root.join("bin"))
    }
}

/// The toolkit that `CUDA_PATH` or `CUDA_HOME` names.
pub fn chosen() -> Option<Toolkit> {
    let mut folders = CHOICE_VARIABLES.into_iter().filter_map(folder_named_by);
    folders.find_map(|folder| Toolkit::at(&folder))
}

/// The toolkit that the user chose, or else the first complete and recent one on this machine, or
/// else the first with a recent header.
pub fn find() -> Option<Toolkit> {
    chosen().or_else(installed)
}

fn installed() -> Option<Toolkit> {
    usual_folders()
        .iter()
        .filter_map(|folder| Toolkit::at(folder))
        .filter(|toolkit| toolkit.version >= OLDEST_VERSION)
        .min_by_key(|toolkit| toolkit.nvcc().is_none())
}

/// Tells cargo to rerun the calling build script when the user picks another toolkit.
///
/// `PATH` is left out: it differs between a shell and an editor, which would rebuild in turns.
pub fn rerun_if_choice_changes() {
    for name in VARIABLES {
        println!("cargo::rerun-if-env-changed={name}");
    }
}

/// Writes 12080 as "12.8".
pub fn version_name(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

fn usual_folders() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders: Vec<PathBuf> = env::split_paths(&path)
        .filter_map(|bin| nvcc_in(&bin))
        .flat_map(|nvcc| {
            [
                fs::read_link(&nvcc).and_then(|_| nvcc.canonicalize()).ok(),
                Some(nvcc),
            ]
        })
        .filter_map(|nvcc| Some(nvcc?.parent()?.parent()?.to_owned()))
        .collect();
    for prefix in PYTHON_VARIABLES.into_iter().filter_map(folder_named_by) {
        folders.push(prefix.clone());
        folders.push(prefix.join("Lib/site-packages"));
        let pythons = subfolders(&prefix.join("lib"), "python");
        folders.extend(pythons.iter().map(|python| python.join("site-packages")));
    }
    folders.extend(subfolders(Path::new("/usr/local"), "cuda"));
    folders.extend(["/opt/cuda", "/usr/lib/cuda", "/usr"].map(PathBuf::from));
    if let Some(programs) = folder_named_by("ProgramFiles") {
        folders.extend(subfolders(
            &programs.join("NVIDIA GPU Computing Toolkit/CUDA"),
            "v",
        ));
    }
    folders.extend(folder_named_by(FALLBACK_VARIABLE));
    folders
}

/// Sorted, so that `cuda` comes before `cuda-13.0` and every run finds the same one.
fn subfolders(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let mut found: Vec<PathBuf> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    found.sort();
    found
}

fn folder_named_by(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

fn nvcc_in(bin: &Path) -> Option<PathBuf> {
    Some(bin.join(format!("nvcc{}", env::consts::EXE_SUFFIX))).filter(|nvcc| nvcc.is_file())
}

fn conda_architecture() -> &'static str {
    match env::consts::ARCH {
        "aarch64" => "sbsa",
        other => other,
    }
}

fn header_version(header: &Path) -> Option<u32> {
    let text = fs::read(header).ok()?;
    String::from_utf8_lossy(&text).lines().find_map(|line| {
        line.strip_prefix("#define CUDA_VERSION")?
            .trim()
            .parse()
            .ok()
    })
}
