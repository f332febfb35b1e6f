//! Each library's launch between ops of our own.

use std::sync::Arc;

use cuda_graph::{
    Buffer, Context, CudarcExt, Enqueue, EnqueueExt, Error, Foreign, In, InOut, Launch, Op,
    ReplayCheck, Result, Scope, Update,
};
use cuda_graph_tests::fixture::{capture, setup};
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::cublas::Blas;
use crate::gemms::Gemm;
use crate::needs_cublas;

const SIDE: usize = 32;
const LEN: usize = SIDE * SIDE;

/// Checks `launch(q, by)`, which must set `output` to `by` times `unit` if `input` holds what it does
/// now. Our own ops restore `input` before it, and add `output` to a total after it.
fn check_between_our_ops(
    ctx: &Context,
    [input, output]: [&Buffer<f32>; 2],
    unit: &[f32],
    launch: impl Fn(&mut dyn Enqueue, f32) -> Result<()>,
) -> Result<()> {
    let mut stream = ctx.stream()?;
    let module = ctx.load_module(kernels::BASIC)?;
    let axpy = module.kernel::<(f32, In<f32>, InOut<f32>, u32)>("axpy")?;
    let (source, total) = (
        ctx.buffer_from(&stream.read(input)?)?,
        ctx.buffer_zeroed(LEN)?,
    );
    let step = |q: &mut dyn Enqueue, by: f32| {
        q.enqueue(Op::fill(output, 0.0))?;
        q.enqueue(Op::copy(&source, input))?;
        launch(q, by)?;
        // SAFETY: both buffers have that many elements.
        q.enqueue(unsafe { axpy.call(Launch::linear(LEN), (1.0, output, &total, LEN as u32)) })?;
        q.enqueue(Op::fill(input, -1.0)).map(drop)
    };
    let (handle, mut sum) = (stream.handle(), 0.0);
    let mut expect = |added: f32, when: &str| {
        sum += added;
        for (at, (found, unit)) in handle.read(&total)?.iter().zip(unit).enumerate() {
            assert_eq!(*found, sum * unit, "element {at}, {when}");
        }
        Ok::<(), Error>(())
    };

    step(&mut stream, 5.0)?;
    expect(5.0, "run eagerly")?;
    let plain = capture(&mut stream, |q| step(q, 2.0))?;
    let validation = plain.validate();
    assert!(
        validation.is_valid() && validation.warnings().is_empty(),
        "{validation}"
    );
    for graph in [plain.try_clone()?, plain.optimize()?] {
        let mut exec = graph.instantiate()?;
        (0..3).try_for_each(|_| exec.launch(&stream))?;
        expect(6.0, "after three launches")?;
        assert_eq!(exec.refresh(|q| step(q, 2.0))?, Update::Unchanged);
        let update = exec.refresh(|q| step(q, 7.0))?;
        exec.launch(&stream)?;
        expect(7.0, "after a refresh")?;
        assert_eq!(update.to_string(), "updated 1 node");
    }
    Ok(())
}

fn ramp() -> Vec<f32> {
    (0..LEN).map(|i| i as f32).collect()
}

fn scale_with_the_runtime(q: &mut (impl Enqueue + ?Sized), x: &Buffer<f32>, by: f32) -> Result<()> {
    let work = Foreign::new("scale").writes(x).key(by.to_bits().into());
    // SAFETY: the kernel updates the elements of `x`, and the key covers the scalar.
    unsafe {
        q.foreign(work, |stream| {
            Ok(static_library::scale(
                x.as_raw(),
                by,
                x.len() as u32,
                stream.cast(),
            )?)
        })
    }
    .map(drop)
}

fn cublas_gemm_replays_and_takes_a_new_scalar() -> Result<()> {
    let ctx = Context::new(0)?;
    let (Gemm { a, b, c, product }, blas) = (Gemm::new(&ctx, SIDE, 0)?, Blas::new(&ctx)?);
    check_between_our_ops(&ctx, [&a, &c], &product, |mut q, by| {
        blas.gemm(&mut q, by, [&a, &b, &c])
    })
}

fn runtime_launch_replays_and_takes_a_new_scalar() -> Result<()> {
    let ctx = Context::new(0)?;
    let x = ctx.buffer_from(&ramp())?;
    check_between_our_ops(&ctx, [&x, &x], &ramp(), |q, by| {
        scale_with_the_runtime(q, &x, by)
    })
}

fn cudarc_kernel_replays_and_takes_a_new_scalar() -> Result<()> {
    let theirs = CudaContext::new(0).map_err(Error::other)?;
    let ctx = Context::from_cudarc(&theirs)?;
    let module = theirs.load_module(Ptx::from_src(kernels::BASIC));
    let axpy = module
        .and_then(|it| it.load_function("axpy"))
        .map_err(Error::other)?;
    let slice = || theirs.default_stream().clone_htod(&ramp()).map(Arc::new);
    let slices = (
        slice().map_err(Error::other)?,
        slice().map_err(Error::other)?,
    );
    let x = Buffer::from_cudarc(&ctx, Arc::clone(&slices.0))?;
    let y = Buffer::from_cudarc(&ctx, Arc::clone(&slices.1))?;
    check_between_our_ops(&ctx, [&x, &y], &ramp(), |q, by| {
        let work = Foreign::new("axpy").reads(&x).writes(&y).keep(axpy.clone());
        let len = LEN as u32;
        // SAFETY: axpy reads `x` and updates `y`, which are that long. The key covers the scalar.
        unsafe {
            q.foreign_cudarc(&theirs, work.key(by.to_bits().into()), |stream| {
                let mut launch = stream.launch_builder(&axpy);
                launch.arg(&by).arg(&*slices.0).arg(&*slices.1).arg(&len);
                Ok(launch.launch(LaunchConfig::for_num_elems(len)).map(drop)?)
            })
        }
        .map(drop)
    })
}

/// Checks a step that is right, and one whose scalar changes. Returns the allocations noted.
fn check_replay(
    output: &Buffer<f32>,
    launch: impl Fn(&mut Scope<'_>, f32) -> Result<()>,
) -> Result<usize> {
    let (_ctx, stream, _) = setup()?;
    let check = || ReplayCheck::new(&stream).watch(output);
    let steady = check().run(2, |q, _| launch(q, 2.0))?;
    assert!(steady.is_clean(), "{steady}");
    let baked_in = check().run(2, |q, round| launch(q, 2.0 + round as f32))?;
    assert_eq!(
        baked_in.difference().and_then(|it| it.round()),
        Some(1),
        "{baked_in}"
    );
    // Whatever cannot be read must be owned up to.
    let noted = steady.allocations_noted();
    assert!(
        noted > 0 || steady.to_string().contains("note:"),
        "{steady}"
    );
    println!("{noted} allocations noted; {steady}");
    Ok(noted)
}

fn replay_check_finds_a_scalar_that_cublas_baked_in() -> Result<()> {
    let ctx = Context::new(0)?;
    let (Gemm { a, b, c, .. }, blas) = (Gemm::new(&ctx, SIDE, 0)?, Blas::new(&ctx)?);
    check_replay(&c, |q, by| blas.gemm(q, by, [&a, &b, &c])).map(drop)
}

fn replay_check_reads_the_arguments_of_a_runtime_launch() -> Result<()> {
    let ctx = Context::new(0)?;
    let x = ctx.buffer_from(&ramp())?;
    assert_eq!(
        check_replay(&x, |q, by| scale_with_the_runtime(q, &x, by))?,
        1
    );
    Ok(())
}

cuda_graph_tests::cases![
    cublas_gemm_replays_and_takes_a_new_scalar: needs_cublas(),
    runtime_launch_replays_and_takes_a_new_scalar: Gpu,
    cudarc_kernel_replays_and_takes_a_new_scalar,
    replay_check_finds_a_scalar_that_cublas_baked_in: needs_cublas(),
    replay_check_reads_the_arguments_of_a_runtime_launch: Gpu,
];
