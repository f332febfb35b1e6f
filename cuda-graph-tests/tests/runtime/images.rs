//! Loading PTX, cubins and fatbins, whole and damaged.

use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::LazyLock;
use std::{env, fs};

use cuda_graph::{Context, Enqueue, ErrorKind, In, InOut, Launch, Result};
use cuda_graph_tests::fixture::{assert_refused, capture, without_leaks};
use cuda_graph_tests::{cases, raw};

const AXPY: &str = include_str!("../../../examples/axpy.ptx");

fn nvcc() -> Option<PathBuf> {
    let roots = ["CUDA_PATH", "CUDA_GRAPH_FALLBACK_TOOLKIT"]
        .into_iter()
        .filter_map(env::var_os);
    let toolkit =
        roots.flat_map(|root| ["bin", "nvidia/cu13/bin"].map(|bin| PathBuf::from(&root).join(bin)));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(toolkit);
    folders
        .map(|folder| folder.join("nvcc"))
        .find(|file| file.is_file())
}

fn has_nvcc() -> bool {
    nvcc().is_some()
}

/// `outside.cu` in each format, for the first device.
static OUTSIDE: LazyLock<[(&str, Vec<u8>); 3]> = LazyLock::new(|| {
    let folder = env::temp_dir().join(format!("cuda-graph-images-{}", process::id()));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("outside.cu"), include_str!("outside.cu")).unwrap();
    let (major, minor) = raw::compute_capability(0);
    let compilers = ["ptx", "cubin", "fatbin"].map(|format| {
        let mut command = Command::new(nvcc().unwrap());
        command.args([format!("-{format}"), format!("-arch=sm_{major}{minor}")]);
        command
            .args(["outside.cu", "-o", format])
            .current_dir(&folder);
        (format, command.spawn().unwrap())
    });
    let images = compilers.map(|(format, mut compiler)| {
        assert!(compiler.wait().unwrap().success(), "nvcc made no {format}");
        (format, fs::read(folder.join(format)).unwrap())
    });
    fs::remove_dir_all(folder).unwrap();
    images
});

fn a_users_kernel_replays_as_ptx_cubin_and_fatbin() -> Result<()> {
    let ctx = Context::new(0)?;
    let mut stream = ctx.stream()?;
    for (format, image) in &*OUTSIDE {
        // `include_bytes!` promises no alignment.
        let shifted = [&[0], &image[..]].concat();
        let kernel = ctx
            .load_module(&shifted[1..])?
            .kernel::<(InOut<u32>,)>("mirror_and_step")?;
        drop(shifted);
        let x = ctx.buffer_from(&[1, 2, 3, 4])?;
        // SAFETY: four threads update four elements, and the op is opaque for the global.
        let op = unsafe { kernel.call(Launch::new(1, 4), (&x,)) }.opaque();
        let exec = capture(&mut stream, |q| q.enqueue(op))?.instantiate()?;
        exec.launch(&stream)?;
        exec.launch(&stream)?;
        assert_eq!(stream.read(&x)?, [1003, 122, 213, 2005], "{format}");
    }
    Ok(())
}

fn a_cubin_or_fatbin_cut_off_anywhere_is_refused() -> Result<()> {
    let ctx = Context::new(0)?;
    for (format, image) in &OUTSIDE[1..] {
        for len in 1..image.len() {
            let outcome = ctx.load_module(&image[..len]);
            assert_refused(outcome, ErrorKind::InvalidInput, &[format, "cut off"]);
        }
    }
    Ok(())
}

fn ptx_loads_however_it_was_saved() -> Result<()> {
    let ctx = Context::new(0)?;
    let mut stream = ctx.stream()?;
    let crlf = AXPY.replace('\n', "\r\n");
    for text in [
        AXPY.to_owned(),
        AXPY.trim_end().to_owned(),
        AXPY.replace('\n', "\r"),
        format!("{AXPY}\0"),
        format!("{AXPY}\0\0\0"),
        format!("\u{feff}{AXPY}"),
        format!("// C:\\Users\\Zoë\\axpy.cu\n{AXPY}"),
        format!("\u{feff}{crlf}\0"),
        crlf,
    ] {
        let axpy = ctx
            .load_module(&text)?
            .kernel::<(f32, In<f32>, InOut<f32>, u32)>("axpy")?;
        let (x, y) = (ctx.buffer_from(&[3.0])?, ctx.buffer_from(&[1.0])?);
        // SAFETY: both buffers have one element.
        stream.enqueue(unsafe { axpy.call(Launch::linear(1), (2.0, &x, &y, 1)) })?;
        assert_eq!(stream.read(&y)?, [7.0], "{text:?}");
    }
    Ok(())
}

fn bytes_that_are_no_module_are_refused() -> Result<()> {
    let ctx = Context::new(0)?;
    let utf16: Vec<u8> = AXPY.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let split = AXPY.replacen(".target", "\0.target", 1);
    let images: [(&[u8], &str); 7] = [
        (b"", "empty"),
        (b"\0", "empty"),
        (b"\x7fELF", "cubin is cut off"),
        (b"\x50\xed\x55\xba", "fatbin is cut off"),
        (include_bytes!("outside.cu"), "not PTX"),
        (&utf16, "UTF-16"),
        (split.as_bytes(), "NUL at byte"),
    ];
    for (image, cause) in images {
        assert_refused(
            ctx.load_module(image),
            ErrorKind::InvalidInput,
            &["load a module", cause],
        );
    }
    Ok(())
}

fn ptx_that_does_not_compile_is_refused_with_the_log() -> Result<()> {
    without_leaks(|| {
        let outcome = Context::new(0)?.load_module(AXPY.replace("ret;", "frobnicate;"));
        assert_refused(
            outcome,
            ErrorKind::InvalidInput,
            &["the compiler said", "frobnicate"],
        );
        Ok(())
    })
}

fn ptx_newer_than_the_driver_names_the_toolkit_to_use() -> Result<()> {
    let ctx = Context::new(0)?;
    let version = AXPY
        .lines()
        .find(|line| line.starts_with(".version"))
        .unwrap();
    let outcome = ctx.load_module(AXPY.replace(version, ".version 99.9"));
    let (major, minor) = ctx.driver_version();
    let advice = format!("toolkit {major}.{minor} or older");
    assert_refused(outcome, ErrorKind::Unsupported, &["PTX 99.9", &advice]);
    Ok(())
}

cases![
    a_users_kernel_replays_as_ptx_cubin_and_fatbin: Gpu + When("nvcc", has_nvcc),
    a_cubin_or_fatbin_cut_off_anywhere_is_refused: When("nvcc", has_nvcc) + NotUnderSanitizer,
    ptx_loads_however_it_was_saved,
    bytes_that_are_no_module_are_refused,
    ptx_that_does_not_compile_is_refused_with_the_log,
    ptx_newer_than_the_driver_names_the_toolkit_to_use,
];
