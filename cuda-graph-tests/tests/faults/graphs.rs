//! Making, checking, launching and disposing of graphs.

use std::ptr;

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{
    CaptureMode, Dynamic, Enqueue, EnqueueExt, Error, FindingKind, Foreign, Graph,
    InstantiateOptions, LazyExec, Op, ReplayCheck, Result, Scope, StreamHandle, sys,
};
use cuda_graph_tests::cases;

use crate::pieces::{self, Piece, check};
use crate::sweep::{sweep, sweep_each};
use crate::trial::Trial;

fn each_kind_of_node_is_captured_and_launched() {
    sweep_each(&pieces::ALL, |t, piece| {
        t.arm();
        launch(t, t.attempt(|| piece.capture(t, 2))?, 2)
    });
}

fn each_kind_of_node_is_added_by_hand_and_optimized() {
    sweep_each(&pieces::ALL, |t, piece| {
        let mut graph = Graph::new(&t.ctx);
        let first = graph.add(t.basic.add(&t.scratch, 1), &[])?;
        t.arm();
        t.attempt(|| graph.record(&[first], |q| piece.enqueue(t, q, 2)))?;
        launch(t, t.consume(graph, Graph::optimize)?, 2)
    });
}

/// A capture that has lost an op, or half taken one, must refuse to end.
fn a_capture_that_goes_on_after_an_error_has_each_op_once() {
    use Piece::{Fill, ForeignApart, ForeignInPlace, Fork, If};
    sweep_each(
        &[Fill, Fork, If, ForeignApart, ForeignInPlace],
        |t, piece| {
            t.arm();
            let step = |q: &mut dyn Enqueue| {
                for amount in [1, 2] {
                    piece
                        .enqueue(t, q, amount)
                        .or_else(|_| piece.enqueue(t, q, amount))?;
                }
                Ok(())
            };
            launch(t, t.attempt(|| t.capture(step))?, 3)
        },
    );
}

fn an_aborted_capture_of_any_mode_runs_nothing() {
    sweep(|t| {
        let stream = t.stream.handle();
        t.arm();
        for mode in [
            CaptureMode::Global,
            CaptureMode::ThreadLocal,
            CaptureMode::Relaxed,
        ] {
            t.adds(1, || (&stream).enqueue(t.add(1)))?;
            t.attempt(|| {
                let mut capture = stream.begin_capture(mode)?;
                Piece::Copy.enqueue(t, &mut capture, 2)?;
                drop(t.ctx.buffer_zeroed::<u32>(1)?);
                capture.abort();
                Ok(())
            })?;
        }
        Ok(())
    });
}

fn a_graph_that_allocates_is_launched_twice() {
    sweep(|t| {
        let (word, options) = (
            t.scratch.slice(..1)?,
            InstantiateOptions::new().auto_free(true),
        );
        let step = |q: &mut dyn Enqueue| {
            Piece::ForeignApart.enqueue(t, q, 0)?;
            // SAFETY: the calls touch only the graph's own word and the one that is kept.
            unsafe {
                q.foreign(Foreign::new("allocate").keep(word.clone()), |raw| {
                    let mut own = 0;
                    check("cuMemAllocAsync", sys::cuMemAllocAsync(&mut own, 4, raw))?;
                    check("cuMemsetD32Async", sys::cuMemsetD32Async(own, 2, 1, raw))?;
                    check(
                        "cuMemcpyDtoDAsync_v2",
                        sys::cuMemcpyDtoDAsync_v2(word.as_raw(), own, 4, raw),
                    )?;
                    check("cuMemFreeAsync", sys::cuMemFreeAsync(own, raw))
                })
            }?;
            q.enqueue(t.basic.sum(&t.total, &t.total, &word))
        };
        t.arm();
        let graph = t.attempt(|| t.capture(step))?;
        validate(t, &graph)?;
        let exec = t.consume(graph, |graph| graph.instantiate_with(options))?;
        t.launch(&exec, 2)?;
        t.launch(&exec, 2)
    });
}

fn an_exec_is_uploaded_cloned_and_disposed_of_in_flight() {
    sweep_each(
        &[Piece::Upload, Piece::PinnedCopies, Piece::Host, Piece::If],
        |t, piece| {
            let graph = piece.capture(t, 2)?;
            t.arm();
            let exec = t.consume(t.attempt(|| graph.try_clone())?, Graph::instantiate)?;
            t.attempt(|| exec.upload(&t.stream))?;
            t.attempt(|| t.stream.synchronize())?;
            assert!(t.attempt(|| exec.is_ready())?);
            let mut both = vec![t.attempt(|| exec.try_clone())?, exec];
            while let Some(exec) = both.pop() {
                t.launch(&exec, 2)?;
                t.attempt(|| exec.is_ready())?;
                let mut exec = Some(exec);
                t.attempt(|| exec.take().map_or(Ok(()), |exec| exec.dispose()))?;
            }
            Ok(())
        },
    );
}

fn a_lazy_exec_launches_or_repeats_its_error() {
    sweep(|t| {
        let graph = Piece::If.capture(t, 2)?.try_clone()?;
        let lazy = LazyExec::new(graph);
        t.arm();
        if let Err(error) = lazy.exec() {
            t.assert_names_the_fault(&error);
            assert_eq!(
                lazy.launch(&t.stream).unwrap_err().to_string(),
                error.to_string()
            );
            return Ok(());
        }
        t.adds(2, || lazy.launch(&t.stream))
    });
}

fn validation_reports_the_failure_and_spares_the_graph() {
    sweep_each(
        &[Piece::Kernels, Piece::If, Piece::ForeignInPlace],
        |t, piece| {
            let graph = piece.capture(t, 2)?;
            t.arm();
            validate(t, &graph)?;
            launch(t, graph, 2)
        },
    );
}

fn a_profile_times_every_op() {
    sweep(|t| {
        let graph = t.capture(|q| {
            q.enqueue(Op::fill(&t.scratch, 1))?;
            q.enqueue(t.basic.add(&t.scratch, 2))
        })?;
        t.arm();
        assert_eq!(
            t.attempt(|| graph.profile(&t.stream, 2))?.times().count(),
            2
        );
        assert_eq!(t.attempt(|| t.stream.read(&t.scratch))?, [3; 4]);
        Ok(())
    });
}

fn a_replay_check_finds_the_value_that_was_baked_in() {
    sweep(|t| {
        let add = t.basic.module.kernel::<Dynamic>("add_u32")?;
        let step = |q: &mut Scope<'_>, mut round: u32| {
            let work = Foreign::new("raw add").writes(&t.scratch).keep(add.clone());
            let (mut words, mut len) = (t.scratch.as_raw(), 4u32);
            let mut args = [
                (&raw mut words).cast(),
                (&raw mut round).cast(),
                (&raw mut len).cast(),
            ];
            // SAFETY: the arguments are the kernel's, which updates the four words.
            unsafe {
                q.foreign(work, |raw| {
                    let (args, extra) = (args.as_mut_ptr(), ptr::null_mut());
                    check(
                        "cuLaunchKernel",
                        sys::cuLaunchKernel(add.as_raw(), 1, 1, 1, 4, 1, 1, 0, raw, args, extra),
                    )
                })
            }
        };
        t.arm();
        let report = t.attempt(|| {
            let check = ReplayCheck::new(&t.stream).watch(&t.scratch);
            check.run(2, step)
        })?;
        assert_eq!(report.difference().unwrap().round(), Some(1));
        Ok(())
    });
}

/// Captures what `add` gives a stream, as other code would, and launches that.
fn through_a_raw_capture(
    t: &Trial,
    amount: u32,
    mut add: impl FnMut(&StreamHandle) -> Result<()>,
) -> Result<()> {
    let stream = t.ctx.stream()?;
    let (raw, relaxed) = (
        stream.as_raw(),
        sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
    );
    t.has_embedded.set(true);
    t.arm();
    // SAFETY: the stream is this thread's alone, and the graph that it yields is handed over.
    let outer = t.attempt(|| unsafe {
        check(
            "cuStreamBeginCapture_v2",
            sys::cuStreamBeginCapture_v2(raw, relaxed),
        )
        .map_err(Error::other)?;
        let (added, mut graph) = (add(&stream), ptr::null_mut());
        check(
            "cuStreamEndCapture",
            sys::cuStreamEndCapture(raw, &mut graph),
        )
        .map_err(Error::other)?;
        let graph = Graph::from_raw(&t.ctx, graph, ());
        added.and(graph)
    })?;
    launch(t, outer, amount)
}

fn a_graph_goes_through_a_raw_capture_and_back() {
    for piece in [Piece::Host, Piece::NestedLoop] {
        sweep(|t| {
            let inner = piece.capture(t, 2)?;
            // SAFETY: the stream is this thread's alone.
            through_a_raw_capture(t, 2, |stream| unsafe { inner.add_to_capture(stream) })
        });
    }
}

fn an_op_and_a_cached_step_go_into_a_raw_capture() {
    sweep(|t| {
        let mut cache = GraphCache::new(&t.ctx, CacheOptions::new())?;
        // SAFETY: the stream is this thread's alone.
        through_a_raw_capture(t, 3, |stream| unsafe {
            stream.run_or_add_with(Some(Default::default()), |q| {
                let output = t.ctx.buffer_from(&[1, 2])?;
                q.enqueue(Op::fill(&output.slice(1..)?, 3))?;
                q.enqueue(t.add(1))
            })?;
            cache
                .run_or_add(stream, &(), 1, |q, step| {
                    q.enqueue(Op::fill(&step.scratch(1)?, 1u32))?;
                    q.enqueue(t.add(2))
                })
                .map(drop)
        })
    });
}

/// Finds nothing wrong with `graph`, unless the driver fails.
fn validate(t: &Trial, graph: &Graph) -> Result<()> {
    t.attempt(|| match graph.validate().errors() {
        [] => Ok(()),
        [finding] if finding.kind() == FindingKind::Refused => {
            Err(Error::other(finding.to_string()))
        }
        findings => panic!("{findings:?}"),
    })
}

/// Instantiates `graph`, launches it, and drops the exec while that launch is queued.
fn launch(t: &Trial, graph: Graph, amount: u32) -> Result<()> {
    t.launch(&t.consume(graph, Graph::instantiate)?, amount)
}

cases![
    an_op_and_a_cached_step_go_into_a_raw_capture: HostDriver,
    each_kind_of_node_is_captured_and_launched: HostDriver,
    each_kind_of_node_is_added_by_hand_and_optimized: HostDriver,
    a_capture_that_goes_on_after_an_error_has_each_op_once: HostDriver,
    an_aborted_capture_of_any_mode_runs_nothing: HostDriver,
    a_graph_that_allocates_is_launched_twice: HostDriver,
    an_exec_is_uploaded_cloned_and_disposed_of_in_flight: HostDriver,
    a_lazy_exec_launches_or_repeats_its_error: HostDriver,
    validation_reports_the_failure_and_spares_the_graph: HostDriver,
    a_profile_times_every_op: HostDriver,
    a_replay_check_finds_the_value_that_was_baked_in: HostDriver,
    a_graph_goes_through_a_raw_capture_and_back: HostDriver,
];
