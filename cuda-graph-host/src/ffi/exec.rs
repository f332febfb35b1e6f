//! Instantiating, launching and updating execs.

use super::call::{call, release};
use super::parameters;
use super::pointer::{Out, required};
use crate::driver::Driver;
use crate::graph::exec::UPLOAD;
use crate::handle::Handle;
use crate::status::{INVALID_VALUE, Outcome, require};
use crate::types::{
    CUDA_GRAPH_INSTANTIATE_PARAMS, CUDA_HOST_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D,
    CUDA_MEMSET_NODE_PARAMS, CUgraphExecUpdateResult, CUgraphExecUpdateResultInfo,
    CUgraphInstantiateResult, CUresult,
};
use crate::work::{Action, Callback};

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(
    exec: Out<Handle>,
    graph: Handle,
    flags: u64,
) -> CUresult {
    call("cuGraphInstantiateWithFlags")
        .inside(graph)
        .run(|driver| {
            require(flags & UPLOAD == 0, INVALID_VALUE)?;
            exec.make(|| {
                driver
                    .instantiate(graph, flags)
                    .map_err(|rejection| rejection.code)
            })
        })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithParams(
    exec: Out<Handle>,
    graph: Handle,
    options: Option<&mut CUDA_GRAPH_INSTANTIATE_PARAMS>,
) -> CUresult {
    call("cuGraphInstantiateWithParams")
        .inside(graph)
        .run(|driver| {
            let options = required(options)?;
            options.result_out = CUgraphInstantiateResult::CUDA_GRAPH_INSTANTIATE_ERROR;
            options.hErrNode_out = std::ptr::null_mut();
            if options.flags & UPLOAD != 0 {
                driver.use_stream_uncaptured(options.hUploadStream.into())?;
            }
            exec.make(|| {
                driver
                    .instantiate(graph, options.flags)
                    .map_err(|rejection| {
                        (options.result_out, options.hErrNode_out) =
                            (rejection.reason, rejection.node.pointer());
                        rejection.code
                    })
            })?;
            options.result_out = CUgraphInstantiateResult::CUDA_GRAPH_INSTANTIATE_SUCCESS;
            Ok(())
        })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphUpload(exec: Handle, stream: Handle) -> CUresult {
    call("cuGraphUpload")
        .inside(exec)
        .run(|driver| driver.upload_exec(exec, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(exec: Handle, stream: Handle) -> CUresult {
    call("cuGraphLaunch")
        .inside(exec)
        .run(|driver| driver.launch_exec(exec, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(exec: Handle) -> CUresult {
    release("cuGraphExecDestroy")
        .inside(exec)
        .run(|driver| driver.destroy_exec(exec))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecUpdate_v2(
    exec: Handle,
    graph: Handle,
    report: Out<CUgraphExecUpdateResultInfo>,
) -> CUresult {
    call("cuGraphExecUpdate_v2")
        .inside(exec)
        .inside(graph)
        .run(|driver| {
            let result = CUgraphExecUpdateResult::CU_GRAPH_EXEC_UPDATE_SUCCESS;
            report.set(CUgraphExecUpdateResultInfo {
                result,
                ..Default::default()
            })?;
            driver.update_exec(exec, graph).map_err(|mismatch| {
                report.offer(CUgraphExecUpdateResultInfo {
                    result: mismatch.reason,
                    errorNode: mismatch.node.pointer(),
                    errorFromNode: mismatch.from_node.pointer(),
                });
                mismatch.code
            })
        })
}

fn set(
    name: &'static str,
    exec: Handle,
    node: Handle,
    make: impl FnOnce(&mut Driver, &Action) -> Outcome<Action>,
) -> CUresult {
    call(name)
        .inside(exec)
        .run(|driver| driver.set_action(exec, node, make))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphExecKernelNodeSetParams_v2(
    exec: Handle,
    node: Handle,
    launch: Option<&CUDA_KERNEL_NODE_PARAMS>,
) -> CUresult {
    set(
        "cuGraphExecKernelNodeSetParams_v2",
        exec,
        node,
        |driver, old| {
            let Action::Kernel(old) = old else {
                return Err(INVALID_VALUE);
            };
            // SAFETY: the API's contract covers the arguments.
            let mut new =
                unsafe { parameters::unchecked_kernel(driver, required(launch)?, old.attributes) }?;
            // A node that has a cluster size keeps it, whatever the new function requires.
            new.attributes.cluster = old.attributes.cluster.or(new.function.required_cluster());
            new.within_limits(driver.settings.capability)
                .map(Action::Kernel)
        },
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphExecMemcpyNodeSetParams(
    exec: Handle,
    node: Handle,
    copy: Option<&CUDA_MEMCPY3D>,
    context: Handle,
) -> CUresult {
    set("cuGraphExecMemcpyNodeSetParams", exec, node, |driver, _| {
        driver.device_or_current(context)?;
        // SAFETY: the API's contract covers pageable memory.
        unsafe { parameters::copy(driver, required(copy)?) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecMemsetNodeSetParams(
    exec: Handle,
    node: Handle,
    fill: Option<&CUDA_MEMSET_NODE_PARAMS>,
    context: Handle,
) -> CUresult {
    set("cuGraphExecMemsetNodeSetParams", exec, node, |driver, _| {
        driver.device_or_current(context)?;
        parameters::fill(driver, required(fill)?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphExecHostNodeSetParams(
    exec: Handle,
    node: Handle,
    host: Option<&CUDA_HOST_NODE_PARAMS>,
) -> CUresult {
    set("cuGraphExecHostNodeSetParams", exec, node, |_, _| {
        let host = required(host)?;
        // SAFETY: the API's contract covers the function and its data.
        unsafe { Callback::new(host.fn_, host.userData) }.map(Action::Host)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecEventRecordNodeSetEvent(
    exec: Handle,
    node: Handle,
    event: Handle,
) -> CUresult {
    set(
        "cuGraphExecEventRecordNodeSetEvent",
        exec,
        node,
        |driver, _| driver.live_event(event).map(Action::Record),
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecEventWaitNodeSetEvent(
    exec: Handle,
    node: Handle,
    event: Handle,
) -> CUresult {
    set(
        "cuGraphExecEventWaitNodeSetEvent",
        exec,
        node,
        |driver, _| driver.live_event(event).map(Action::Wait),
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecChildGraphNodeSetParams(
    exec: Handle,
    node: Handle,
    child: Handle,
) -> CUresult {
    call("cuGraphExecChildGraphNodeSetParams")
        .inside(exec)
        .inside(child)
        .run(|driver| driver.set_child(exec, node, child))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphNodeSetEnabled(exec: Handle, node: Handle, enabled: u32) -> CUresult {
    call("cuGraphNodeSetEnabled")
        .inside(exec)
        .run(|driver| driver.set_enabled(exec, node, enabled != 0))
}
