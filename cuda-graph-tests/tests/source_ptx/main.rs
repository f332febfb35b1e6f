//! Holds the PTX editor and the image checks against real compilers. It needs no GPU.

// The crate keeps these private, and they use nothing but `std`.
#[allow(dead_code)]
#[path = "../../../cuda-graph/src/plan/image.rs"]
mod image;
mod machine_code;
mod nvrtc;
#[path = "../../../cuda-graph/src/plan/ptx/mod.rs"]
mod ptx;
#[path = "../../../cuda-graph-sys/build/toolkit.rs"]
mod toolkit;
mod tools;

use std::fmt::Display;
use std::process::ExitCode;

use image::Image;
use libtest_mimic::{Arguments, Completion, Trial};
use machine_code::hazards_above_wait;
use ptx::{Refusal, Trigger, add_waits};
use tools::{Workbench, disassemble};

const TARGETS: [&str; 3] = ["sm_90", "sm_100", "sm_120"];
const TRIGGERS: [Trigger; 3] = [Trigger::None, Trigger::BeforeWait, Trigger::AfterWait];

/// What a fixture's kernel should get, by the first word of its name.
const VERDICTS: [(&str, Option<Refusal>); 4] = [
    ("edited_", None),
    ("globals_", Some(Refusal::UserGlobals)),
    ("hoisted_", Some(Refusal::HoistedLoads)),
    ("unknown_", Some(Refusal::UnknownCall)),
];

/// Why a test ended early.
enum Stop {
    Skipped(String),
    Failed(String),
}

impl<E: Display> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

type Result<T = ()> = std::result::Result<T, Stop>;
type Compiler = fn(&Workbench, &str, &[&str]) -> Result<Vec<u8>>;

fn main() -> ExitCode {
    let nvcc: Compiler = |bench, source, flags| bench.nvcc(source, &[&["-ptx"], flags].concat());
    let nvrtc: Compiler = |_, source, flags| nvrtc::compile(source, flags);
    let clang: Compiler = Workbench::clang;
    let builds: [(&str, Compiler, &str, &[&str]); 10] = [
        ("nvcc", nvcc, "portable.cu", &["-arch=sm_75"]),
        (
            "nvcc_lineinfo",
            nvcc,
            "portable.cu",
            &["-arch=sm_80", "-lineinfo"],
        ),
        ("nvcc_debug", nvcc, "portable.cu", &["-arch=sm_75", "-G"]),
        ("nvcc_library", nvcc, "toolkit.cu", &["-arch=sm_75"]),
        (
            "nvcc_library_lineinfo",
            nvcc,
            "toolkit.cu",
            &["-arch=sm_90", "-lineinfo"],
        ),
        (
            "nvcc_library_debug",
            nvcc,
            "toolkit.cu",
            &["-arch=sm_80", "-G"],
        ),
        ("nvrtc", nvrtc, "portable.cu", &["-arch=compute_75"]),
        (
            "nvrtc_lineinfo",
            nvrtc,
            "portable.cu",
            &["-arch=compute_90", "-lineinfo"],
        ),
        ("clang", clang, "portable.cu", &["-O2"]),
        ("clang_debug", clang, "portable.cu", &["-O0", "-g"]),
    ];

    let mut trials = Vec::new();
    for (turn, (name, compiler, source, flags)) in builds.into_iter().enumerate() {
        let name = format!("{name}_output_uses_no_memory_above_the_wait");
        trials.push(trial(&name, move |bench| {
            check_fixture(bench, &clean_text(&compiler(bench, source, flags)?)?, turn)
        }));
    }
    trials.extend([
        trial("benchmark_kernels_all_take_the_wait", benchmark_kernels),
        trial("a_load_that_keeps_its_nc_is_seen_above_the_wait", kept_nc),
        trial("real_images_pass_whole_and_fail_cut", real_images),
    ]);
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn trial(name: &str, test: impl FnOnce(&Workbench) -> Result + Send + 'static) -> Trial {
    let folder = name.to_owned();
    Trial::ignorable_test(name, move || {
        match Workbench::new(&folder).and_then(|bench| test(&bench)) {
            Ok(()) => Ok(Completion::Completed),
            Err(Stop::Skipped(reason)) => Ok(Completion::ignored_with(reason)),
            Err(Stop::Failed(reason)) => Err(reason.into()),
        }
    })
}

fn clean_text(bytes: &[u8]) -> Result<String> {
    match image::inspect(bytes)? {
        Image::Ptx { text, .. } => Ok(text),
        _ => Err("the compiler wrote no PTX".into()),
    }
}

/// Finds the kernels without the editor's help.
fn kernel_names(text: &str) -> Vec<&str> {
    let headers = text.lines().filter_map(|line| line.split_once(".entry "));
    let names = headers.filter_map(|(_, rest)| rest.split('(').next());
    names.map(str::trim).collect()
}

fn check_fixture(bench: &Workbench, text: &str, turn: usize) -> Result {
    let edited = add_waits(text, Trigger::BeforeWait)?;
    let mut accepted = Vec::new();
    for kernel in kernel_names(text) {
        let expected = VERDICTS.iter().find(|(word, _)| kernel.contains(word));
        let &(_, expected) = expected.ok_or(format!("{kernel} names no verdict"))?;
        assert_eq!(edited.kernel(kernel).err(), expected, "{kernel}");
        accepted.extend(expected.is_none().then_some(kernel));
    }
    assert!(accepted.len() >= 6, "only {accepted:?}");

    let crlf = add_waits(&text.replace('\n', "\r\n"), Trigger::BeforeWait)?.text;
    assert_eq!(crlf, edited.text.replace('\n', "\r\n"));
    bench.assemble("crlf", &crlf, TARGETS[0])?;
    check_machine_code(bench, text, &accepted, turn)
}

/// Each target gets another trigger, and `turn` rotates them, so three builds cover every pair.
fn check_machine_code(bench: &Workbench, text: &str, kernels: &[&str], turn: usize) -> Result {
    for (target, &trigger) in TARGETS.iter().zip(TRIGGERS.iter().cycle().skip(turn)) {
        let edited = add_waits(text, trigger)?;
        let listing = disassemble(&bench.assemble("edited", &edited.text, target)?)?;
        for kernel in kernels {
            assert_eq!(edited.kernel(kernel), Ok(()), "{kernel}");
            let hazards = hazards_above_wait(&listing, kernel);
            assert_eq!(hazards, Some(vec![]), "{kernel}, {target}, {trigger:?}");
        }
    }
    Ok(())
}

fn benchmark_kernels(bench: &Workbench) -> Result {
    for text in [kernels::BENCH, kernels::SOLVER] {
        let kernels = kernel_names(text);
        assert!(!kernels.is_empty());
        check_machine_code(bench, text, &kernels, 0)?;
    }
    Ok(())
}

/// The control: without it, a check that sees nothing would pass every other test.
fn kept_nc(bench: &Workbench) -> Result {
    let text = clean_text(&bench.nvcc("portable.cu", &["-ptx", "-arch=sm_75"])?)?;
    let edited = add_waits(&text, Trigger::BeforeWait)?.text;
    let undone = edited.replace("ld.global.f32", "ld.global.nc.f32");
    for target in TARGETS {
        let listing = disassemble(&bench.assemble("undone", &undone, target)?)?;
        let hazards = hazards_above_wait(&listing, "edited_restrict").unwrap_or_default();
        let is_load = |text: &&str| text.contains("LDG") && text.contains("CONSTANT");
        assert!(hazards.iter().any(is_load), "{target}: {hazards:?}");
        assert_eq!(hazards_above_wait(&listing, "hoisted_texture"), None);
    }
    Ok(())
}

fn real_images(bench: &Workbench) -> Result {
    for flags in [
        &["-cubin", "-arch=sm_90", "-rdc=true"][..],
        &["-cubin", "-arch=sm_120", "-lineinfo"],
        &["-fatbin", "-arch=sm_90", "-Xfatbin=-compress-all"],
        &["-fatbin", "-arch=sm_100", "-Xfatbin=-compress=false"],
    ] {
        let bytes = bench.nvcc("portable.cu", flags)?;
        let expected = match flags[0] {
            "-cubin" => Image::Cubin(&bytes),
            _ => Image::Fatbin(&bytes),
        };
        assert!(image::inspect(&bytes)? == expected, "{flags:?}");
        let accepted = (0..bytes.len()).find(|&size| image::inspect(&bytes[..size]).is_ok());
        assert_eq!(accepted, None, "{flags:?} cut from {} bytes", bytes.len());
    }
    Ok(())
}
