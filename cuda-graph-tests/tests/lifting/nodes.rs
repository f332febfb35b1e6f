//! Each kind of node, in graphs that raw driver calls made.

use std::ffi::c_void;
use std::ptr;

use cuda_graph::sys::{self, CUfunction, CUlaunchAttributeID as Id, CUstream};
use cuda_graph::{Context, FullEdgeReason, Graph, InstantiateOptions, Lift, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::raw::{self, check, output, param};

use crate::framework::{everything, lift};

fn adopt(ctx: &Context, graph: raw::Graph, known: &Lift) -> Result<Graph> {
    // SAFETY: the graph is of this context, and the tests keep its memory and modules.
    Ok(lift(
        unsafe { Graph::from_raw(ctx, graph.into_handle(), ()) }?,
        known,
    )?)
}

fn run(ctx: &Context, graph: Graph) -> Result<()> {
    let stream = ctx.stream()?;
    graph
        .optimize_with(everything())?
        .instantiate()?
        .launch(&stream)?;
    stream.synchronize()
}

fn basic() -> Lift {
    Lift::new().ptx(kernels::BASIC)
}

/// Launches `add_u32` or `mul_u32` on two words, in two blocks.
fn launch(
    function: CUfunction,
    stream: CUstream,
    x: u64,
    by: u32,
    attribute: Option<sys::CUlaunchAttribute>,
) {
    let mut attributes = Vec::from_iter(attribute);
    let config = sys::CUlaunchConfig {
        gridDimX: 2,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: 32,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        hStream: stream,
        attrs: attributes.as_mut_ptr(),
        numAttrs: attributes.len() as u32,
    };
    let mut params = [param(&x), param(&by), param(&2u32)];
    // SAFETY: those are the kernel's arguments, and `x` has two words.
    check(unsafe {
        sys::cuLaunchKernelEx(&config, function, params.as_mut_ptr(), ptr::null_mut())
    });
}

fn packed_arguments_are_read_and_patched() -> Result<()> {
    let (theirs, ctx) = (raw::Context::new(0), Context::new(0)?);
    let (stream, module, x) = (
        theirs.stream(),
        theirs.load_module(kernels::BASIC),
        theirs.zeroed(8),
    );
    let (set, on) = (module.function("set_u32"), stream.handle());
    // SAFETY: the block has the kernel's arguments, and all work stays within eight bytes.
    let graph = stream.capture(|| unsafe {
        let temporary = output(|it| sys::cuMemAllocAsync(it, 8, on));
        let (block, size) = ([temporary, 9 | 2 << 32], 16usize);
        let mut extra: [*mut c_void; 5] = [
            sys::CU_LAUNCH_PARAM_BUFFER_POINTER,
            param(&block),
            sys::CU_LAUNCH_PARAM_BUFFER_SIZE,
            param(&size),
            sys::CU_LAUNCH_PARAM_END,
        ];
        check(sys::cuLaunchKernel(
            set,
            1,
            1,
            1,
            32,
            1,
            1,
            0,
            on,
            ptr::null_mut(),
            extra.as_mut_ptr(),
        ));
        check(sys::cuMemcpyDtoDAsync_v2(x.address(), temporary, 8, on));
        check(sys::cuMemFreeAsync(temporary, on));
    });
    run(&ctx, adopt(&ctx, graph, &basic())?)?;
    assert_eq!(x.read::<u32>(), [9, 9]);
    Ok(())
}

fn fills_and_copies_of_rows_and_of_pinned_memory() -> Result<()> {
    let (theirs, ctx) = (raw::Context::new(0), Context::new(0)?);
    let (stream, input, result) = (
        theirs.stream(),
        ctx.pinned_from(&[5u32, 6])?,
        ctx.pinned_zeroed::<u32>(4)?,
    );
    let (on, x) = (stream.handle(), theirs.zeroed(16));
    // SAFETY: all work stays within the 32 bytes of the temporary, and the other buffers.
    let graph = stream.capture(|| unsafe {
        let temporary = output(|it| sys::cuMemAllocAsync(it, 32, on));
        check(sys::cuMemsetD16Async(temporary, 1, 16, on));
        check(sys::cuMemsetD2D32Async(temporary + 4, 16, 7, 1, 2, on));
        check(sys::cuMemcpyHtoDAsync_v2(
            temporary + 16,
            input.as_raw().cast(),
            4,
            on,
        ));
        let rows = sys::CUDA_MEMCPY2D {
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcDevice: temporary,
            srcPitch: 16,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstDevice: x.address(),
            dstPitch: 8,
            WidthInBytes: 8,
            Height: 2,
            ..Default::default()
        };
        check(sys::cuMemcpy2DAsync_v2(&rows, on));
        check(sys::cuMemcpyDtoHAsync_v2(
            result.as_raw().cast(),
            x.address(),
            16,
            on,
        ));
        check(sys::cuMemFreeAsync(temporary, on));
    });
    let graph = adopt(&ctx, graph, &Lift::new())?;
    assert!(graph.validate().is_valid());
    input.lock()?[0] = 8;
    run(&ctx, graph.tune(&*ctx.stream()?)?)?;
    assert_eq!(*result.lock()?, [0x1_0001, 7, 8, 7]);
    Ok(())
}

fn child_graphs_and_nodes_added_out_of_order() -> Result<()> {
    let (theirs, ctx) = (raw::Context::new(0), Context::new(0)?);
    let (stream, module) = (theirs.stream(), theirs.load_module(kernels::BASIC));
    let (x, graph) = (theirs.memory_from(&[1u32, 2]), theirs.graph());
    let child = |name, by| {
        let inner = stream.capture(|| {
            (0..2).for_each(|_| {
                launch(
                    module.function(name),
                    stream.handle(),
                    x.address(),
                    by,
                    None,
                )
            })
        });
        // SAFETY: both graphs are alive.
        output(|it| unsafe {
            sys::cuGraphAddChildGraphNode(it, graph.handle(), ptr::null(), 0, inner.handle())
        })
    };
    let (second, first) = (child("mul_u32", 3), child("add_u32", 10));
    // SAFETY: both are nodes of the graph.
    check(unsafe {
        sys::cuGraphAddDependencies_v2(graph.handle(), &first, &second, ptr::null(), 1)
    });
    let graph = adopt(&ctx, graph, &basic())?;
    assert_eq!(graph.lift_report().unwrap().ops(), 4);
    run(&ctx, graph)?;
    assert_eq!(x.read::<u32>(), [189, 198]);
    Ok(())
}

fn forks_stay_side_by_side_and_share_no_temporary() -> Result<()> {
    let (theirs, ctx) = (raw::Context::new(0), Context::new(0)?);
    let (streams, module) = (
        [theirs.stream(), theirs.stream()],
        theirs.load_module(kernels::BASIC),
    );
    let event = theirs.event(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING);
    let outs = [theirs.zeroed(8), theirs.zeroed(8)];
    // SAFETY: all handles are alive, and all work stays within eight bytes.
    let graph = streams[0].capture(|| unsafe {
        let [main, side] = [streams[0].handle(), streams[1].handle()];
        let follow = |late, early| {
            check(sys::cuEventRecord(event.handle(), early));
            check(sys::cuStreamWaitEvent(late, event.handle(), 0));
        };
        follow(side, main);
        for (on, out, value) in [(main, &outs[0], 1), (side, &outs[1], 2)] {
            let temporary = output(|it| sys::cuMemAllocAsync(it, 8, on));
            check(sys::cuMemsetD32Async(temporary, value, 2, on));
            launch(module.function("mul_u32"), on, temporary, 7, None);
            check(sys::cuMemcpyDtoDAsync_v2(out.address(), temporary, 8, on));
            check(sys::cuMemFreeAsync(temporary, on));
        }
        follow(main, side);
    });
    let graph = adopt(&ctx, graph, &basic())?;
    assert!(graph.validate().is_valid());
    run(&ctx, graph)?;
    assert_eq!(
        outs.each_ref().map(|it| it.read::<u32>()),
        [[7, 7], [14, 14]]
    );
    Ok(())
}

fn clusters_stay_and_programmatic_edges_still_order() -> Result<()> {
    let (theirs, ctx) = (raw::Context::new(0), Context::new(0)?);
    let (stream, module) = (theirs.stream(), theirs.load_module(kernels::BASIC));
    let (x, add, mul) = (
        theirs.memory_from(&[1u32, 2]),
        module.function("add_u32"),
        module.function("mul_u32"),
    );
    let attribute = |id| sys::CUlaunchAttribute {
        id,
        ..Default::default()
    };
    let mut early = attribute(Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
    early.value.programmaticStreamSerializationAllowed = 1;
    let mut cluster = attribute(Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
    (
        cluster.value.clusterDim.x,
        cluster.value.clusterDim.y,
        cluster.value.clusterDim.z,
    ) = (2, 1, 1);
    let graph = stream.capture(|| {
        launch(add, stream.handle(), x.address(), 1, None);
        launch(mul, stream.handle(), x.address(), 3, Some(early));
        launch(add, stream.handle(), x.address(), 10, Some(cluster));
    });
    let graph = adopt(&ctx, graph, &basic())?.optimize()?;
    let reasons = Vec::from_iter(graph.edges().iter().map(|it| it.full_because()));
    assert_eq!(reasons, [None, Some(FullEdgeReason::LaunchAttribute)]);
    run(&ctx, graph)?;
    assert_eq!(x.read::<u32>(), [16, 19]);
    Ok(())
}

fn an_update_that_rebuilds_takes_the_new_report_and_guard() -> Result<()> {
    let (theirs, ctx) = (raw::Context::new(0), Context::new(0)?);
    let (stream, module) = (theirs.stream(), theirs.load_module(kernels::BASIC));
    let [old, new] = [[1u32, 2], [3, 4]].map(|it| theirs.memory_from(&it));
    let lifted = |x, priority, known: &Lift| {
        let mut attribute = sys::CUlaunchAttribute {
            id: Id::CU_LAUNCH_ATTRIBUTE_PRIORITY,
            ..Default::default()
        };
        attribute.value.priority = priority;
        let add = module.function("add_u32");
        let graph = stream.capture(|| launch(add, stream.handle(), x, 1, Some(attribute)));
        adopt(&ctx, graph, known)
    };
    let options = InstantiateOptions::new().node_priority(true);
    let mut exec = lifted(old.address(), 0, &Lift::new())?.instantiate_with(options)?;
    let update = exec.update_or_rebuild(lifted(new.address(), -1, &basic())?)?;
    assert!(update.to_string().contains("priority"), "{update}");
    assert!(exec.lift_report().unwrap().opaque().is_empty());
    drop(old);
    exec.check_memory()?;
    drop(new);
    assert!(exec.check_memory().is_err());
    Ok(())
}

cases![
    packed_arguments_are_read_and_patched,
    fills_and_copies_of_rows_and_of_pinned_memory,
    child_graphs_and_nodes_added_out_of_order,
    forks_stay_side_by_side_and_share_no_temporary,
    clusters_stay_and_programmatic_edges_still_order: Capability(9, 0),
    an_update_that_rebuilds_takes_the_new_report_and_guard,
];
