//! Each test makes a mistake with foreign work, reads the cure in the error, and follows it to the right value.

use cuda_graph::ErrorKind::{CaptureBroken, InvalidInput, Unsupported};
use cuda_graph::sys::{
    cuMemAllocAsync, cuMemFreeAsync, cuMemcpyDtoDAsync_v2, cuMemsetD32Async, cuStreamSynchronize,
};
use cuda_graph::{Buffer, Enqueue, EnqueueExt, Foreign, Lift, Result};
use cuda_graph_tests::fixture::{assert_refused, capture};

use crate::library::{rig, run, status, undeclared, writing};

/// Sets `x` to 7 by way of a word of the library's: the workspace, or one that it allocates.
fn set_seven(
    q: &mut impl Enqueue,
    work: Foreign,
    x: &Buffer<u32>,
    workspace: Option<&Buffer<u32>>,
) -> Result<()> {
    // SAFETY: the work touches the two words, which the tests keep.
    unsafe {
        q.foreign(work, |raw| {
            let mut word = workspace.map_or(0, Buffer::as_raw);
            if workspace.is_none() {
                status(cuMemAllocAsync(&mut word, 4, raw))?;
            }
            status(cuMemsetD32Async(word, 7, 1, raw))?;
            status(cuMemcpyDtoDAsync_v2(x.as_raw(), word, 4, raw))?;
            workspace.map_or_else(|| status(cuMemFreeAsync(word, raw)), |_| Ok(()))
        })
    }
    .map(drop)
}

fn work_that_allocates_is_optimized_once_it_is_lifted() -> Result<()> {
    let (it, mut stream) = rig()?;
    let opaque = capture(&mut stream, |q| {
        set_seven(q, undeclared().opaque(), &it.x, None)
    });
    assert_refused(
        opaque,
        InvalidInput,
        &["with nothing declared, and use `Graph::lift`"],
    );
    let graph = capture(&mut stream, |q| set_seven(q, undeclared(), &it.x, None))?;
    let refused = graph.optimize().unwrap_err();
    let message = refused.error().to_string();
    assert!(
        message.contains("use `Graph::lift` or, if the work does not allocate"),
        "{message}"
    );
    // SAFETY: the graph has no kernels, and the rig outlives it.
    let lifted = unsafe { refused.into_inner().lift(&Lift::new()) }?;
    assert_eq!(run(lifted.optimize()?, &stream, &it.x)?, 7);
    Ok(())
}

fn work_that_allocates_is_optimized_once_it_has_a_workspace() -> Result<()> {
    let (it, mut stream) = rig()?;
    let declared = capture(&mut stream, |q| set_seven(q, writing(&it.x), &it.x, None));
    assert_refused(declared, InvalidInput, &["give the library a workspace"]);
    let graph = capture(&mut stream, |q| {
        let workspace = q.temporary(1)?;
        set_seven(
            q,
            writing(&it.x).writes(&workspace),
            &it.x,
            Some(&workspace),
        )
    })?;
    assert_eq!(run(graph.optimize()?, &stream, &it.x)?, 7);
    Ok(())
}

fn work_in_place_is_optimized_once_it_has_ranges_or_is_opaque() -> Result<()> {
    let (it, mut stream) = rig()?;
    let graph = capture(&mut stream, |q| it.library.add(q, undeclared(), &it.x, 1))?;
    assert_refused(
        graph.optimize(),
        Unsupported,
        &["declare its ranges or mark it opaque"],
    );
    for (work, expected) in [(writing(&it.x), 2), (undeclared().opaque(), 3)] {
        let graph = capture(&mut stream, |q| it.library.add(q, work, &it.x, 1))?;
        assert_eq!(run(graph.optimize()?, &stream, &it.x)?, expected);
    }
    Ok(())
}

fn raw_work_in_a_body_runs_once_it_is_foreign() -> Result<()> {
    let (it, mut stream) = rig()?;
    let raw = stream.as_raw();
    let bare = capture(&mut stream, |q| {
        q.if_then(&it.x, |_| {
            // SAFETY: the graph is never launched.
            unsafe { it.library.launch(raw, (it.x.as_raw(), 1), 1) }
                .map_err(cuda_graph::Error::other)
        })
    });
    assert_refused(bare, CaptureBroken, &["use `foreign`"]);
    let graph = capture(&mut stream, |q| {
        q.if_then(&it.x, |q| it.library.add(q, undeclared(), &it.x, 1))
    })?;
    assert_eq!(run(graph, &stream, &it.x)?, 2);
    Ok(())
}

fn a_library_that_waits_on_first_use_is_captured_once_it_is_warm() -> Result<()> {
    let ((it, mut stream), mut is_warm) = (rig()?, false);
    let call = |mut q: &mut dyn Enqueue, is_warm: &mut bool| {
        // SAFETY: the rig outlives the work.
        let output = unsafe {
            (&mut q).foreign(undeclared(), |raw| {
                *is_warm = *is_warm || status(cuStreamSynchronize(raw)).is_ok();
                let _ = it.library.launch(raw, (it.x.as_raw(), 1), 1);
                Ok(())
            })
        };
        output.map(drop)
    };
    assert_refused(
        capture(&mut stream, |q| call(q, &mut is_warm)),
        CaptureBroken,
        &["warm that code up"],
    );
    call(&mut stream, &mut is_warm)?;
    let graph = capture(&mut stream, |q| call(q, &mut is_warm))?;
    assert_eq!(run(graph, &stream, &it.x)?, 3);
    Ok(())
}

cuda_graph_tests::cases![
    work_that_allocates_is_optimized_once_it_is_lifted,
    work_that_allocates_is_optimized_once_it_has_a_workspace,
    work_in_place_is_optimized_once_it_has_ranges_or_is_opaque,
    raw_work_in_a_body_runs_once_it_is_foreign,
    a_library_that_waits_on_first_use_is_captured_once_it_is_warm,
];
