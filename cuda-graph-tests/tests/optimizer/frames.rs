//! The two kernels around a graph that begins or ends with many side by side.

use cuda_graph::{
    Buffer, Context, Enqueue, Graph, GraphExec, In, InOut, InstantiateOptions, Launch, Op, OpId,
    OptimizeOptions, Out, Result, Stream, sys,
};
use cuda_graph_tests::fixture::{Basic, Gate, driver_nodes, setup};
use cuda_graph_tests::{cases, host_driver, raw, under_sanitizer};

use crate::rig::{add_with, assert_rebuilt, assert_updated, launched, words};

fn cell(cells: &Buffer<u32>, at: usize) -> Buffer<u32> {
    cells.slice(at..=at).unwrap()
}

/// An optimized graph with a chain for each list, and the ids of all ops.
fn chains(ctx: &Context, all: impl IntoIterator<Item = Vec<Op>>) -> Result<(Graph, Vec<OpId>)> {
    let (mut graph, mut ids) = (Graph::new(ctx), Vec::new());
    for ops in all {
        let mut last = None;
        for op in ops {
            last = Some(graph.add(op, last.as_slice())?);
            ids.extend(last);
        }
    }
    Ok((graph.optimize()?, ids))
}

/// Each cell gains `by` slowly, and is then doubled.
fn doubling(ctx: &Context, k: &Basic, cells: &Buffer<u32>, by: u32) -> Result<(Graph, Vec<OpId>)> {
    let steps = |x| vec![k.slow_add(&x, by, 200), k.mul(&x, 2)];
    chains(ctx, (0..cells.len()).map(|at| steps(cell(cells, at))))
}

/// How many kernel nodes the exec gets beyond those of the graph's ops.
fn extra_kernels(graph: Graph, options: InstantiateOptions) -> Result<u64> {
    assert!(graph.validate().errors().is_empty());
    let added = || host_driver::call_count(Some("cuGraphAddKernelNode_v2"));
    let before = added();
    graph.instantiate_with(options)?;
    Ok(added() - before)
}

fn only_a_graph_of_kernels_with_four_ends_is_framed() -> Result<()> {
    let (ctx, _, k) = setup()?;
    let (cells, plain) = (ctx.buffer_zeroed(40)?, InstantiateOptions::new());
    let add = |at| k.add(&cell(&cells, at), 1);
    let wide = |count| chains(&ctx, (0..count).map(|at| vec![add(at)])).map(|it| it.0);
    for (count, extra) in [(1, 0), (3, 0), (4, 2), (32, 2)] {
        assert_eq!(extra_kernels(wide(count)?, plain)?, extra, "{count} ends");
    }

    for (depth, extra) in [(1024, 2), (1025, 0)] {
        let (long, _) = chains(&ctx, (0..4).map(|at| vec![add(at); depth]))?;
        assert_eq!(extra_kernels(long, plain)?, extra, "{depth} deep");
    }

    let (mut joined, mut split) = (Graph::new(&ctx), Graph::new(&ctx));
    let firsts = Vec::from_iter((0..4).map(|at| joined.add(add(at), &[]).unwrap()));
    joined.add(add(4), &firsts)?;
    let first = split.add(add(4), &[])?;
    (0..4).try_for_each(|at| split.add(add(at), &[first]).map(drop))?;
    assert_eq!(extra_kernels(joined.try_clone()?, plain)?, 0);
    let off = OptimizeOptions::new().programmatic(false);
    let unlinked = joined.try_clone()?.optimize_with(off)?;
    assert_eq!(extra_kernels(unlinked, plain)?, 0);
    assert_eq!(extra_kernels(joined.optimize()?, plain)?, 1);
    assert_eq!(extra_kernels(split.optimize()?, plain)?, 1);

    let last = cell(&cells, 39);
    let urgent = add_with(&k, Launch::new(1, 1).priority(-1), &last, 1)?;
    for (odd, extra) in [
        (Op::fill(&last, 1), 0),
        (Op::upload(&[1], &last), 0),
        (urgent, 0),
        (add_with(&k, Launch::new(1, 1).cooperative(), &last, 1)?, 2),
    ] {
        let name = odd.to_string();
        let (graph, _) = chains(&ctx, [add(0), add(1), add(2), odd].map(|op| vec![op]))?;
        assert_eq!(extra_kernels(graph, plain)?, extra, "{name}");
    }
    for options in [plain.node_priority(true), plain.device_launch(true)] {
        assert_eq!(extra_kernels(wide(4)?, options)?, 0);
    }
    let exposed = wide(4)?;
    assert_eq!(driver_nodes(&exposed)?.len(), 4);
    assert_eq!(extra_kernels(exposed, plain)?, 0);
    Ok(())
}

fn clones_and_rebuilt_execs_are_framed_again() -> Result<()> {
    let (ctx, _, k) = setup()?;
    let (graph, ids) = doubling(&ctx, &k, &ctx.buffer_zeroed(4)?, 1)?;
    let mut exec = graph.instantiate()?;
    let had_frame = |exec: &GraphExec| {
        let made = || host_driver::call_count(Some("cuGraphInstantiateWithParams"));
        let before = made();
        exec.as_raw().unwrap();
        made() > before
    };
    assert_eq!([had_frame(&exec), had_frame(&exec)], [true, false]);
    assert!(had_frame(&exec.try_clone()?));
    assert_rebuilt(exec.set_enabled(ids[0], false)?, "programmatic");
    assert!(had_frame(&exec));
    Ok(())
}

/// As under `CUDA_DISABLE_PTX_JIT`, where a program of cubins still works.
fn a_context_opens_whichever_of_our_kernels_cannot_be_compiled() -> Result<()> {
    let mut loads = 0;
    for code in [
        sys::CUresult::CUDA_ERROR_JIT_COMPILATION_DISABLED,
        sys::CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
        sys::CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
    ] {
        for call in 0.. {
            host_driver::fail_after(call, code);
            let (opened, failed) = (Context::new(0), host_driver::last_injected());
            host_driver::stop_failing();
            match failed.as_deref() {
                Some("cuModuleLoadDataEx") => loads += opened.map(|_| 1)?,
                Some(_) => {}
                None => break,
            }
        }
    }
    assert_eq!(loads, 3 * 3);

    let disabled = sys::CUresult::CUDA_ERROR_JIT_COMPILATION_DISABLED;
    host_driver::fail_call("cuModuleLoadDataEx", disabled);
    let ctx = Context::new(0)?;
    let [x] = words(&ctx);
    host_driver::fail_call("cuModuleLoadDataEx", disabled);
    let (graph, _) = chains(&ctx, [vec![Op::fill(&x, 7)]])?;
    assert!(host_driver::last_injected().is_some());
    assert_eq!(launched(&graph.instantiate()?, &ctx.stream()?, &x)?, [7]);
    Ok(())
}

fn an_old_device_gets_no_frame() -> Result<()> {
    let (ctx, _, k) = setup()?;
    let (graph, _) = doubling(&ctx, &k, &ctx.buffer_zeroed(4)?, 1)?;
    assert_eq!(extra_kernels(graph, InstantiateOptions::new())?, 0);
    Ok(())
}

fn a_launch_lies_between_the_work_before_and_after_it() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    // The widest has full edges.
    for count in [4, 12, 32] {
        let cells = ctx.buffer_zeroed(count)?;
        let steps = |x| vec![k.mul(&x, 2), k.slow_add(&x, 1, 300)];
        let (graph, _) = chains(&ctx, (0..count).map(|at| steps(cell(&cells, at))))?;
        let exec = graph.instantiate()?;
        for at in 0..count {
            stream.enqueue(k.slow_add(&cell(&cells, at), 1, 100))?;
        }
        exec.launch(&stream)?;
        exec.launch(&stream)?;
        stream.enqueue(k.mul(&cells, 10))?;
        assert_eq!(stream.read(&cells)?, vec![70; count]);
    }
    Ok(())
}

/// The first kernels start behind a programmatic edge, and do not wait.
fn first_kernels_find_no_stale_line_or_constant() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (stale, module) = (
        ctx.load_module(kernels::STALE)?,
        ctx.load_module(kernels::MODULES)?,
    );
    let write = stale.kernel::<(Out<u32>, u32)>("write_late")?;
    let read = stale.kernel::<(In<u32>, InOut<u32>, u32)>("count_wrong")?;
    let add_taps = module.kernel::<(InOut<u32>, u32)>("add_taps")?;
    let (taps, x) = (module.global::<u32>("taps")?, ctx.buffer_zeroed(32)?);
    let rounds = match host_driver::is_present() || under_sanitizer() {
        true => 2,
        false => 300,
    };
    for blocks in [2, 132] {
        let (launch, wrong) = (Launch::new(blocks, 32), ctx.buffer_zeroed(4)?);
        let sums = ctx.buffer_zeroed(4)?;
        // SAFETY: with blocks of 32 threads, it reads `x` and updates one element.
        let check = |at, value| unsafe { read.call(launch, (&x, &cell(&wrong, at), value)) };
        // SAFETY: the kernel updates one element, and the module has four taps.
        let tap = |at| unsafe { add_taps.call(launch, (&cell(&sums, at), 1)) };
        let ops = (0..4).map(|at| check(at, 0)).chain((0..4).map(tap));
        let (graph, ids) = chains(&ctx, ops.map(|op| vec![op]))?;
        let mut exec = graph.instantiate()?;
        for value in 1..=rounds {
            stream.enqueue(Op::fill(&taps, value))?;
            // SAFETY: it writes 32 elements.
            stream.enqueue(unsafe { write.call(launch, (&x, value)) })?;
            for (at, &id) in ids[..4].iter().enumerate() {
                assert_updated(exec.set(id, check(at, value))?, 1);
            }
            exec.launch(&stream)?;
        }
        assert_eq!(stream.read(&wrong)?, [0; 4]);
        assert_eq!(stream.read(&sums)?, [rounds * (rounds + 1) / 2; 4]);
    }
    Ok(())
}

/// What one launch makes of zeros.
fn from_zero(exec: &GraphExec, mut stream: &Stream, cells: &Buffer<u32>) -> Result<Vec<u32>> {
    stream.enqueue(Op::fill(cells, 0))?;
    launched(exec, stream, cells)
}

fn a_framed_exec_takes_each_kind_of_update() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let cells = ctx.buffer_zeroed(4)?;
    for is_exposed in [false, true] {
        let (graph, ids) = doubling(&ctx, &k, &cells, 1)?;
        let mut exec = graph.instantiate()?;
        assert_eq!(
            (exec.edges().len(), from_zero(&exec, &stream, &cells)?),
            (4, vec![2; 4])
        );
        assert_updated(exec.set(ids[1], k.mul(&cell(&cells, 0), 3))?, 1);
        if is_exposed {
            assert_eq!(exec.as_raw()?, exec.as_raw()?);
        }
        assert_updated(exec.set(ids[2], k.add(&cell(&cells, 1), 4))?, 1);
        assert_eq!(from_zero(&exec, &stream, &cells)?, [3, 8, 2, 2]);
        let (other, _) = doubling(&ctx, &k, &cells, 5)?;
        driver_nodes(&other)?;
        assert_updated(exec.update_or_rebuild(other)?, 8);
        assert_eq!(from_zero(&exec, &stream, &cells)?, [10; 4]);

        assert_rebuilt(exec.set_enabled(ids[7], false)?, "programmatic");
        assert_eq!(from_zero(&exec, &stream, &cells)?, [10, 10, 10, 5]);
        let clone = exec.try_clone()?;
        clone.as_raw()?;
        assert_eq!(from_zero(&clone, &stream, &cells)?, [10, 10, 10, 5]);
        assert_updated(exec.set_enabled(ids[7], true)?, 1);
        assert_eq!(from_zero(&exec, &stream, &cells)?, [10; 4]);
        exec.dispose()?;
    }
    Ok(())
}

fn a_cooperative_kernel_at_an_end_can_be_disabled() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (cells, launch) = (ctx.buffer_zeroed(4)?, Launch::new(1, 1).cooperative());
    let ops = (0..4).map(|at| vec![add_with(&k, launch, &cell(&cells, at), 1).unwrap()]);
    let (graph, ids) = chains(&ctx, ops)?;
    let mut exec = graph.instantiate()?;
    assert_eq!(from_zero(&exec, &stream, &cells)?, [1; 4]);
    assert_rebuilt(exec.set_enabled(ids[1], false)?, "cooperative");
    assert_eq!(from_zero(&exec, &stream, &cells)?, [1, 0, 1, 1]);
    exec.as_raw()?;
    assert_eq!(from_zero(&exec, &stream, &cells)?, [1, 0, 1, 1]);
    Ok(())
}

fn the_driver_updates_the_raw_exec_from_a_raw_graph() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let cells = ctx.buffer_zeroed(4)?;
    let exec = doubling(&ctx, &k, &cells, 1)?.0.instantiate()?;
    let (other, _) = doubling(&ctx, &k, &cells, 3)?;
    let (handle, graph, _current) = (exec.as_raw()?, other.as_raw()?, raw::Context::new(0));
    // SAFETY: both are alive, and the new graph uses only what the exec keeps.
    raw::output(|info| unsafe { sys::cuGraphExecUpdate_v2(handle, graph, info) });
    assert_eq!(launched(&exec, &stream, &cells)?, [6; 4]);
    Ok(())
}

fn a_node_of_the_raw_graph_holds_for_the_raw_exec() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let all: [_; 4] = words(&ctx);
    let (graph, _) = chains(&ctx, all.iter().map(|x| vec![k.add(x, 1)]))?;
    let nodes = driver_nodes(&graph)?;
    let exec = graph.instantiate()?;
    let (handle, _current) = (exec.as_raw()?, raw::Context::new(0));
    // SAFETY: the exec keeps the graph that it was made from.
    raw::check(unsafe { sys::cuGraphNodeSetEnabled(handle, nodes[0], 0) });
    exec.launch(&stream)?;
    let sum: u32 = all.iter().map(|x| stream.read(x).unwrap()[0]).sum();
    assert_eq!(sum, 3);
    Ok(())
}

fn a_raw_launch_follows_those_from_before_the_handle_was_taken() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (other, cells) = (ctx.stream()?, ctx.buffer_zeroed(4)?);
    let exec = doubling(&ctx, &k, &cells, 1)?.0.instantiate()?;
    let gate = Gate::shut(&stream)?;
    exec.launch(&stream)?;
    // SAFETY: the exec lives until the launch has been waited for.
    raw::check(unsafe { sys::cuGraphLaunch(exec.as_raw()?, other.as_raw()) });
    std::thread::sleep(std::time::Duration::from_millis(50));
    assert_eq!(ctx.stream()?.read(&cells)?, [0; 4]);
    drop(gate);
    assert_eq!(other.read(&cells)?, [6; 4]);
    Ok(())
}

fn taking_the_handle_leaves_the_stream_of_the_last_launch_alone() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (other, cells) = (ctx.stream()?, ctx.buffer_zeroed(4)?);
    let exec = doubling(&ctx, &k, &cells, 1)?.0.instantiate()?;
    let clone = exec.try_clone()?;
    exec.launch(&stream)?;
    let gate = Gate::shut(&stream)?;
    exec.as_raw()?;
    assert_eq!(launched(&exec, &other, &cells)?, [6; 4]);
    drop(gate);

    clone.launch(&stream)?;
    let (handle, _current) = (stream.as_raw(), raw::Context::new(0));
    let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    // SAFETY: the stream is alive, and the graph that the capture gives is ours to destroy.
    let taken = unsafe {
        raw::check(sys::cuStreamBeginCapture_v2(handle, mode));
        let taken = clone.as_raw();
        let graph = raw::output(|graph| sys::cuStreamEndCapture(handle, graph));
        raw::check(sys::cuGraphDestroy(graph));
        taken
    };
    taken?;
    assert_eq!(launched(&clone, &other, &cells)?, [30; 4]);
    Ok(())
}

cases![
    only_a_graph_of_kernels_with_four_ends_is_framed: HostDriver + Isolated,
    clones_and_rebuilt_execs_are_framed_again: HostDriver + Isolated,
    a_context_opens_whichever_of_our_kernels_cannot_be_compiled: HostDriver + Isolated,
    an_old_device_gets_no_frame: HostDriver + Env("HOST_DRIVER_CAPABILITY", "80"),
    a_launch_lies_between_the_work_before_and_after_it,
    first_kernels_find_no_stale_line_or_constant,
    a_framed_exec_takes_each_kind_of_update: Capability(9, 0),
    a_cooperative_kernel_at_an_end_can_be_disabled,
    the_driver_updates_the_raw_exec_from_a_raw_graph,
    a_node_of_the_raw_graph_holds_for_the_raw_exec,
    a_raw_launch_follows_those_from_before_the_handle_was_taken: NotUnderSanitizer,
    taking_the_handle_leaves_the_stream_of_the_last_launch_alone: NotUnderSanitizer,
];
