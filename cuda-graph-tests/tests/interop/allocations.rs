//! Memory that foreign code allocates inside a capture.

use cuda_graph::sys::{self, CUdeviceptr};
use cuda_graph::{
    Buffer, Enqueue, EnqueueExt, ErrorKind, FindingKind, Foreign, ForeignOutput,
    InstantiateOptions, Op, Result,
};
use cuda_graph_tests::fixture::{assert_refused, capture, without_leaks};

use crate::library::{Rig, allocate, rig, run, status, undeclared, writing};

const BYTES: usize = 1 << 20;

/// A framework's output, which frees its memory when it is dropped.
#[derive(Debug)]
struct Tensor(CUdeviceptr);

impl Drop for Tensor {
    fn drop(&mut self) {
        // SAFETY: we own the memory. If no launch has allocated it, the driver refuses.
        unsafe {
            let _ = sys::cuMemFreeAsync(self.0, sys::CU_STREAM_LEGACY);
            let _ = sys::cuStreamSynchronize(sys::CU_STREAM_LEGACY);
        }
    }
}

/// Allocates a tensor whose first word is `x + by`.
fn forward(
    it: &Rig,
    q: &mut impl Enqueue,
    work: Foreign,
    by: u32,
) -> Result<ForeignOutput<Tensor>> {
    // SAFETY: the work reads `x`, which the rig keeps, and writes its own result.
    unsafe {
        q.foreign(work, |raw| {
            let mut address = 0;
            status(sys::cuMemAllocAsync(&mut address, BYTES, raw))?;
            status(sys::cuMemcpyDtoDAsync_v2(address, it.x.as_raw(), 4, raw))?;
            it.library.launch(raw, (address, 1), by)?;
            Ok(Tensor(address))
        })
    }
}

fn first_word(it: &Rig, tensor: ForeignOutput<Tensor>) -> Result<Buffer<u32>> {
    // SAFETY: the tests use the buffer only after a launch, and it keeps the tensor.
    unsafe { Buffer::from_raw(&it.ctx, tensor.0, 1, tensor) }
}

fn auto_free() -> InstantiateOptions {
    InstantiateOptions::new().auto_free(true)
}

fn with_auto_free_every_replay_works_and_the_output_outlives_the_exec() -> Result<()> {
    without_leaks(|| {
        let (it, mut stream) = rig()?;
        it.ctx.trim_memory()?;
        let (mut tensor, before) = (None, it.ctx.graph_memory()?);
        let graph = capture(&mut stream, |q| {
            q.enqueue(it.basic.mul(&it.x, 2))?;
            forward(&it, q, undeclared(), 100).map(|it| tensor = Some(it))
        })?;
        let validation = graph.validate_with(auto_free());
        assert!(validation.is_valid(), "{validation}");
        let exec = graph.instantiate_with(auto_free())?;
        exec.launch(&stream)?;
        let output = first_word(&it, tensor.unwrap())?;
        for expected in [102, 104, 108] {
            assert_eq!(stream.read(&output)?, [expected]);
            exec.launch(&stream)?;
        }
        drop(exec);
        assert_eq!(stream.read(&output)?, [116]);
        drop(output);
        it.ctx.trim_memory()?;
        assert_eq!(it.ctx.graph_memory()?, before);
        Ok(())
    })
}

fn without_auto_free_validate_foretells_that_the_second_launch_fails() -> Result<()> {
    let (it, mut stream) = rig()?;
    let graph = capture(&mut stream, |q| forward(&it, q, undeclared(), 1))?;
    let validation = graph.validate();
    let [error] = validation.errors() else {
        panic!("{validation}");
    };
    assert_eq!(error.kind(), FindingKind::UnfreedAllocation);
    assert!(
        error.to_string().contains(&format!("{BYTES} bytes")),
        "{error}"
    );
    let exec = graph.instantiate()?;
    exec.launch(&stream)?;
    assert_refused(exec.launch(&stream), ErrorKind::Driver, &["cuGraphLaunch"]);
    assert_eq!(stream.read(&it.x)?, [1]);
    Ok(())
}

fn a_temporary_needs_no_auto_free_and_its_memory_can_be_trimmed() -> Result<()> {
    let (it, mut stream) = rig()?;
    it.ctx.trim_memory()?;
    let before = it.ctx.graph_memory()?;
    // SAFETY: the work updates `x`, which the rig keeps, through memory of its own.
    let graph = capture(&mut stream, |q| unsafe {
        q.foreign(undeclared(), |raw| {
            let mut temporary = 0;
            status(sys::cuMemAllocAsync(&mut temporary, BYTES, raw))?;
            status(sys::cuMemcpyDtoDAsync_v2(temporary, it.x.as_raw(), 4, raw))?;
            it.library.launch(raw, (temporary, 1), 5)?;
            status(sys::cuMemcpyDtoDAsync_v2(it.x.as_raw(), temporary, 4, raw))?;
            status(sys::cuMemFreeAsync(temporary, raw))
        })
    })?;
    let validation = graph.validate();
    assert!(validation.is_valid(), "{validation}");
    let exec = graph.instantiate()?;
    (0..3).try_for_each(|_| exec.launch(&stream))?;
    assert_eq!(stream.read(&it.x)?, [16]);
    let during = it.ctx.graph_memory()?;
    assert!(during.reserved() >= BYTES.max(during.used()), "{during:?}");
    drop(exec);
    it.ctx.trim_memory()?;
    assert_eq!(it.ctx.graph_memory()?, before);
    Ok(())
}

fn a_refresh_gives_a_new_output() -> Result<()> {
    let (it, mut stream) = rig()?;
    let graph = capture(&mut stream, |q| forward(&it, q, undeclared(), 10))?;
    let mut exec = graph.instantiate_with(auto_free())?;
    exec.launch(&stream)?;
    let mut tensor = None;
    exec.refresh(|q| forward(&it, q, undeclared(), 20).map(|it| tensor = Some(it)))?;
    (0..2).try_for_each(|_| exec.launch(&stream))?;
    assert_eq!(stream.read(&first_word(&it, tensor.unwrap())?)?, [21]);
    Ok(())
}

fn work_with_ranges_or_in_a_body_may_not_allocate() -> Result<()> {
    let (it, mut stream) = rig()?;
    let graph = capture(&mut stream, |q| {
        let words = ["allocates", "workspace"];
        assert_refused(allocate(q, writing(&it.x)), ErrorKind::InvalidInput, &words);
        let in_body = q.if_then(&it.x, |q| allocate(q, undeclared()));
        assert_refused(in_body, ErrorKind::InvalidInput, &words);
        q.enqueue(Op::fill(&it.x, 9))
    })?;
    assert_eq!(run(graph, &stream, &it.x)?, 9);
    Ok(())
}

cuda_graph_tests::cases![
    a_temporary_needs_no_auto_free_and_its_memory_can_be_trimmed,
    with_auto_free_every_replay_works_and_the_output_outlives_the_exec,
    without_auto_free_validate_foretells_that_the_second_launch_fails,
    a_refresh_gives_a_new_output,
    work_with_ranges_or_in_a_body_may_not_allocate,
];
