//! Each reason for an edge to stay a full one, and kernels that wait by themselves.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::{ptr, slice};

use cuda_graph::{
    Buffer, Context, EarlyTrigger, FullEdgeReason, InOut, Kernel, Launch, Op, OptimizeOptions,
    Result, sys,
};
use cuda_graph_tests::fixture::setup;
use cuda_graph_tests::{cases, host_driver, raw};

use crate::options;
use crate::programmatic::in_the_driver;
use crate::rig::{chain, launched, put, words};

type Add = Kernel<(InOut<u32>, u32)>;

const ADD: &str = include_str!("add.ptx");

fn add_ptx(in_module: &str, in_kernel: &str) -> String {
    ADD.replace("// MODULE", in_module)
        .replace("// KERNEL", in_kernel)
}

fn waiting_ptx() -> String {
    add_ptx("", "griddepcontrol.wait;").replace("sm_70", "sm_90")
}

fn load(ctx: &Context, image: impl AsRef<[u8]>) -> Result<Add> {
    ctx.load_module(image)?.kernel("atomic_add_u32")
}

/// The kernel of `ptx` as other code would hand it over, with or without its text.
fn adopted(ctx: &Context, ptx: &str, with_text: bool) -> Result<Add> {
    let owner = load(ctx, ptx)?;
    // SAFETY: the owner keeps the function, which was loaded from `ptx`.
    unsafe { Kernel::from_raw(ctx, owner.as_raw(), with_text.then_some(ptx), owner) }
}

/// A kernel that cannot be edited.
pub fn without_ptx(ctx: &Context) -> Result<Add> {
    adopted(ctx, ADD, false)
}

/// `x[0] += 2`. The launch has one thread.
pub fn add_two(add: &Add, launch: Launch, x: &Buffer<u32>) -> Op {
    assert!(!x.is_empty());
    // SAFETY: the kernel updates one element. Code that a test adds to it never runs, or only waits.
    unsafe { add.call(launch, (x, 2)) }
}

/// Puts an op that adds 2 between two plain kernels, and checks its two edges and the result.
#[track_caller]
fn check_between(
    options: OptimizeOptions,
    expected: [Option<FullEdgeReason>; 2],
    middle: impl FnOnce(&Context, &Buffer<u32>) -> Result<Op>,
) -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let ops = [k.slow_add(&x, 1, 500), middle(&ctx, &x)?, k.mul(&x, 10)];
    let graph = chain(&mut stream, ops)?.0.optimize_with(options)?;
    assert_eq!(
        Vec::from_iter(graph.edges().iter().map(|edge| edge.full_because())),
        expected
    );
    let (report, full) = (graph.report().unwrap(), expected.iter().flatten().count());
    assert_eq!(
        (report.programmatic_edges(), in_the_driver(&graph)?),
        (2 - full, 2 - full)
    );
    assert_eq!(
        Vec::from_iter(report.full_edges()),
        expected[0].map(|reason| (reason, full)).as_slice()
    );
    if let Some(reason) = expected[0].map(|reason| reason.to_string()) {
        assert!(
            report.to_string().contains(&reason)
                && graph.to_dot().matches(&reason).count() == 1 + full
        );
    }
    let exec = graph.instantiate()?;
    for _ in 0..5 {
        put(&stream, &x, 0)?;
        assert_eq!(launched(&exec, &stream, &x)?, [30], "{report}");
    }
    Ok(())
}

/// A kernel that is left unedited keeps only the edge into it.
#[track_caller]
fn check_kernel(
    reason: Option<FullEdgeReason>,
    make: impl FnOnce(&Context) -> Result<Add>,
) -> Result<()> {
    check_between(options(), [reason, None], |ctx, x| {
        Ok(add_two(&make(ctx)?, Launch::new(1, 1), x))
    })
}

fn plain(ctx: &Context, x: &Buffer<u32>) -> Result<Op> {
    Ok(add_two(&load(ctx, ADD)?, Launch::new(1, 1), x))
}

fn hand_written_ptx_is_edited_also_with_crlf_or_when_adopted() -> Result<()> {
    check_kernel(None, |ctx| load(ctx, ADD))?;
    check_kernel(None, |ctx| load(ctx, ADD.replace('\n', "\r\n")))?;
    check_kernel(None, |ctx| load(ctx, waiting_ptx()))?;
    check_kernel(None, |ctx| adopted(ctx, ADD, true))
}

fn the_option_turns_programmatic_edges_off() -> Result<()> {
    check_between(
        options().programmatic(false),
        [Some(FullEdgeReason::TurnedOff); 2],
        plain,
    )
}

fn an_older_device_keeps_full_edges() -> Result<()> {
    check_between(options(), [Some(FullEdgeReason::OldDevice); 2], plain)
}

fn other_nodes_and_opaque_kernels_keep_both_edges() -> Result<()> {
    check_between(options(), [Some(FullEdgeReason::NotKernel); 2], |ctx, x| {
        Ok(Op::copy(&ctx.buffer_from(&[3])?, x))
    })?;
    check_between(options(), [Some(FullEdgeReason::Opaque); 2], |ctx, x| {
        Ok(plain(ctx, x)?.opaque())
    })
}

fn cooperative_and_cluster_launches_keep_both_edges() -> Result<()> {
    for launch in [
        Launch::new(1, 1).cooperative(),
        Launch::new(1, 1).cluster(1),
    ] {
        check_between(
            options(),
            [Some(FullEdgeReason::LaunchAttribute); 2],
            |ctx, x| Ok(add_two(&load(ctx, ADD)?, launch, x)),
        )?;
    }
    Ok(())
}

fn ptx_that_cannot_be_edited_safely_is_left_alone() -> Result<()> {
    let texture = "@%never tex.1d.v4.u32.s32 {%by, %unused0, %unused1, %unused2}, [%x, {%by}];";
    let looped = "again: ld.const.u32 %old, [step]; @%never st.u32 [%x], %old; @%never bra again;";
    for (reason, ptx) in [
        (
            FullEdgeReason::UserGlobals,
            add_ptx(
                ".const .u32 step;",
                "mov.u64 %function, step; @%never st.u64 [%x], %function;",
            ),
        ),
        (
            FullEdgeReason::HoistedLoads,
            add_ptx(".const .u32 step;", looped),
        ),
        (FullEdgeReason::HoistedLoads, add_ptx("", texture)),
        (
            FullEdgeReason::UnknownCall,
            add_ptx(".func helper() { ret; }", "mov.u64 %function, helper;"),
        ),
        (
            FullEdgeReason::NotUnderstood,
            add_ptx(".global .u32 cell<2>;", ""),
        ),
        (FullEdgeReason::OldTarget, ADD.replace("sm_70", "sm_60")),
    ] {
        check_kernel(Some(reason), |ctx| load(ctx, ptx))?;
    }
    Ok(())
}

fn kernels_with_module_variables_are_edited() -> Result<()> {
    for (variable, access) in [
        (".global .u32 total;", "@%never st.global.u32 [total], %by;"),
        (".const .u32 step = 2;", "ld.const.u32 %by, [step];"),
    ] {
        check_kernel(None, |ctx| load(ctx, add_ptx(variable, access)))?;
    }
    Ok(())
}

fn a_register_may_have_the_name_of_its_kernel() -> Result<()> {
    // The assembly of `hexp` has such a register `h`.
    let scoped =
        "{ .reg .b32 atomic_add_u32; mov.b32 atomic_add_u32, %by; mov.b32 %by, atomic_add_u32; }";
    check_kernel(None, |ctx| load(ctx, add_ptx("", scoped)))
}

fn a_huge_module_is_left_alone() -> Result<()> {
    let comments = format!("// {}\n", "-".repeat(1020)).repeat(64 << 10);
    check_kernel(Some(FullEdgeReason::TooLarge), |ctx| {
        load(ctx, add_ptx(&comments, ""))
    })
}

fn an_edit_that_does_not_compile_falls_back_to_the_users_kernel() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let (graph, _) = chain(&mut stream, [k.add(&x, 1), k.mul(&x, 10)])?;
    host_driver::fail_call("cuModuleLoadDataEx", sys::CUresult::CUDA_ERROR_INVALID_PTX);
    let (again, options) = (
        graph.try_clone()?,
        options().early_trigger(EarlyTrigger::Never),
    );
    let graph = graph.optimize_with(options)?;
    let report = graph.report().unwrap();
    assert_eq!(
        Vec::from_iter(report.full_edges()),
        [(FullEdgeReason::EditFailed, 1)]
    );
    for words in ["kernel `mul_u32` runs unedited", "INVALID_PTX"] {
        assert!(report.to_string().contains(words), "{report}");
    }
    // The failure is not remembered.
    assert_eq!(in_the_driver(&again.optimize_with(options)?)?, 1);
    assert_eq!(launched(&graph.instantiate()?, &stream, &x)?, [10]);
    Ok(())
}

/// The kernel has no PTX, and waits by itself.
fn check_declaring(make: impl Fn(&Context) -> Result<Add>) -> Result<()> {
    check_kernel(Some(FullEdgeReason::NoPtx), &make)?;
    check_kernel(None, |ctx| {
        // SAFETY: the kernel waits before its one load, which is a plain one.
        make(ctx).map(|add| unsafe { add.assume_waits() })
    })
}

fn a_kernel_without_ptx_starts_early_only_if_declared_to_wait() -> Result<()> {
    check_declaring(|ctx| adopted(ctx, &waiting_ptx(), false))
}

fn a_cubin_starts_early_only_if_declared_to_wait() -> Result<()> {
    check_declaring(|ctx| load(ctx, ctx.with_current(|| cubin(&waiting_ptx()))?))
}

/// Has the driver's linker compile `ptx` for the current context, so that no toolkit is needed.
fn cubin(ptx: &str) -> Vec<u8> {
    const INPUT_PTX: c_int = 1;
    type Any = *mut c_void;
    type Create = unsafe extern "C" fn(c_uint, Any, Any, *mut Any) -> sys::CUresult;
    type AddData = unsafe extern "C" fn(
        Any,
        c_int,
        *const u8,
        usize,
        *const c_char,
        c_uint,
        Any,
        Any,
    ) -> sys::CUresult;
    type Complete = unsafe extern "C" fn(Any, *mut *const u8, *mut usize) -> sys::CUresult;
    type Destroy = unsafe extern "C" fn(Any) -> sys::CUresult;
    let (text, none) = (format!("{ptx}\0"), ptr::null_mut());
    let (mut linker, mut image, mut len) = (none, ptr::null(), 0);
    // SAFETY: the signatures are those of cuda.h, and the image is copied while its linker lives.
    unsafe {
        let driver = libloading::Library::new("libcuda.so.1").unwrap();
        raw::check(driver.get::<Create>(b"cuLinkCreate_v2").unwrap()(
            0,
            none,
            none,
            &mut linker,
        ));
        let add_data = driver.get::<AddData>(b"cuLinkAddData_v2").unwrap();
        raw::check(add_data(
            linker,
            INPUT_PTX,
            text.as_ptr(),
            text.len(),
            c"add".as_ptr(),
            0,
            none,
            none,
        ));
        raw::check(driver.get::<Complete>(b"cuLinkComplete").unwrap()(
            linker, &mut image, &mut len,
        ));
        let cubin = slice::from_raw_parts(image, len).to_vec();
        raw::check(driver.get::<Destroy>(b"cuLinkDestroy").unwrap()(linker));
        cubin
    }
}

cases![
    hand_written_ptx_is_edited_also_with_crlf_or_when_adopted: Capability(9, 0),
    the_option_turns_programmatic_edges_off,
    an_older_device_keeps_full_edges: HostDriver + Env("HOST_DRIVER_CAPABILITY", "80"),
    other_nodes_and_opaque_kernels_keep_both_edges: Capability(9, 0),
    cooperative_and_cluster_launches_keep_both_edges: Capability(9, 0),
    ptx_that_cannot_be_edited_safely_is_left_alone: Capability(9, 0),
    kernels_with_module_variables_are_edited: Capability(9, 0),
    a_register_may_have_the_name_of_its_kernel: Capability(9, 0),
    a_huge_module_is_left_alone: Capability(9, 0) + NotUnderSanitizer,
    an_edit_that_does_not_compile_falls_back_to_the_users_kernel: HostDriver,
    a_kernel_without_ptx_starts_early_only_if_declared_to_wait: Capability(9, 0),
    a_cubin_starts_early_only_if_declared_to_wait: Gpu + Capability(9, 0),
];
