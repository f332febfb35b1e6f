//! Adding nodes to graphs.

use super::call::call;
use super::parameters::{self, dependencies};
use super::pointer::{Out, required};
use crate::driver::Driver;
use crate::graph::{Branching, Dependency, Link, NodeKind};
use crate::handle::Handle;
use crate::kernel::Attributes;
use crate::memory::Kind;
use crate::status::{INVALID_VALUE, NOT_SUPPORTED, Outcome, require};
use crate::types::{
    CU_GRAPH_COND_ASSIGN_DEFAULT, CUDA_CONDITIONAL_NODE_PARAMS, CUDA_HOST_NODE_PARAMS,
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUgraphConditionalNodeType,
    CUgraphNodeParams, CUgraphNodeType, CUresult,
};
use crate::work::{Action, Callback};

/// Adds the node whose action `make` returns.
///
/// # Safety
/// `after` must point to `count` nodes.
unsafe fn add(
    name: &'static str,
    node: Out<Handle>,
    graph: Handle,
    (after, count): (*const Handle, usize),
    make: impl FnOnce(&mut Driver) -> Outcome<Action>,
) -> CUresult {
    call(name).inside(graph).run(|driver| {
        // SAFETY: the caller vouches for the list.
        let after = unsafe { dependencies(after, std::ptr::null(), count) }?;
        let action = make(driver)?;
        node.make(|| driver.add_node(graph, &after, NodeKind::Action(action)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddKernelNode_v2(
    node: Out<Handle>,
    graph: Handle,
    after: *const Handle,
    count: usize,
    launch: Option<&CUDA_KERNEL_NODE_PARAMS>,
) -> CUresult {
    // SAFETY: the API's contract.
    unsafe {
        add(
            "cuGraphAddKernelNode_v2",
            node,
            graph,
            (after, count),
            |driver| {
                parameters::kernel(driver, required(launch)?, Attributes::default())
                    .map(Action::Kernel)
            },
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddMemcpyNode(
    node: Out<Handle>,
    graph: Handle,
    after: *const Handle,
    count: usize,
    copy: Option<&CUDA_MEMCPY3D>,
    context: Handle,
) -> CUresult {
    // SAFETY: the API's contract.
    unsafe {
        add(
            "cuGraphAddMemcpyNode",
            node,
            graph,
            (after, count),
            |driver| {
                driver.device_or_current(context)?;
                parameters::copy(driver, required(copy)?)
            },
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddMemsetNode(
    node: Out<Handle>,
    graph: Handle,
    after: *const Handle,
    count: usize,
    fill: Option<&CUDA_MEMSET_NODE_PARAMS>,
    context: Handle,
) -> CUresult {
    // SAFETY: the API's contract.
    unsafe {
        add(
            "cuGraphAddMemsetNode",
            node,
            graph,
            (after, count),
            |driver| {
                driver.device_or_current(context)?;
                parameters::fill(driver, required(fill)?)
            },
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddHostNode(
    node: Out<Handle>,
    graph: Handle,
    after: *const Handle,
    count: usize,
    host: Option<&CUDA_HOST_NODE_PARAMS>,
) -> CUresult {
    // SAFETY: the API's contract.
    unsafe {
        add("cuGraphAddHostNode", node, graph, (after, count), |_| {
            let host = required(host)?;
            Callback::new(host.fn_, host.userData).map(Action::Host)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddEmptyNode(
    node: Out<Handle>,
    graph: Handle,
    after: *const Handle,
    count: usize,
) -> CUresult {
    // SAFETY: the API's contract.
    unsafe {
        add("cuGraphAddEmptyNode", node, graph, (after, count), |_| {
            Ok(Action::Empty)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddEventRecordNode(
    node: Out<Handle>,
    graph: Handle,
    after: *const Handle,
    count: usize,
    event: Handle,
) -> CUresult {
    // SAFETY: the API's contract.
    unsafe {
        add(
            "cuGraphAddEventRecordNode",
            node,
            graph,
            (after, count),
            |driver| driver.live_event(event).map(Action::Record),
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddEventWaitNode(
    node: Out<Handle>,
    graph: Handle,
    after: *const Handle,
    count: usize,
    event: Handle,
) -> CUresult {
    // SAFETY: the API's contract.
    unsafe {
        add(
            "cuGraphAddEventWaitNode",
            node,
            graph,
            (after, count),
            |driver| driver.live_event(event).map(Action::Wait),
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddChildGraphNode(
    node: Out<Handle>,
    graph: Handle,
    after: *const Handle,
    count: usize,
    child: Handle,
) -> CUresult {
    call("cuGraphAddChildGraphNode")
        .inside(graph)
        .inside(child)
        .run(|driver| {
            // SAFETY: the API's contract covers the list.
            let after = unsafe { dependencies(after, std::ptr::null(), count) }?;
            node.make(|| driver.add_child(graph, &after, child))
        })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddNode_v2(
    node: Out<Handle>,
    graph: Handle,
    after: *const Handle,
    links: *const Link,
    count: usize,
    description: Option<&mut CUgraphNodeParams>,
) -> CUresult {
    // SAFETY: the API's contract covers the lists and the description.
    call("cuGraphAddNode_v2")
        .inside(graph)
        .run(|driver| unsafe {
            let after = dependencies(after, links, count)?;
            node.make(|| add_described(driver, graph, &after, required(description)?))
        })
}

/// # Safety
/// `description` must hold the parameters that its type names, valid as the API asks.
unsafe fn add_described(
    driver: &mut Driver,
    graph: Handle,
    after: &[Dependency],
    description: &mut CUgraphNodeParams,
) -> Outcome<Handle> {
    type Type = CUgraphNodeType;
    require(
        description.reserved0 == [0; 3] && description.reserved2 == 0,
        INVALID_VALUE,
    )?;
    let any = &mut description.__bindgen_anon_1;
    // SAFETY: each arm reads the field that goes with its type. The kernel and memset fields
    // begin with the layouts of their older versions.
    let action = unsafe {
        match description.type_ {
            Type::CU_GRAPH_NODE_TYPE_KERNEL => {
                let launch = &*(&raw const any.kernel).cast();
                Action::Kernel(parameters::kernel(driver, launch, Attributes::default())?)
            }
            Type::CU_GRAPH_NODE_TYPE_MEMCPY => {
                driver.device_or_current(any.memcpy.copyCtx.into())?;
                parameters::copy(driver, &any.memcpy.copyParams)?
            }
            Type::CU_GRAPH_NODE_TYPE_MEMSET => {
                driver.device_or_current(any.memset.ctx.into())?;
                parameters::fill(driver, &*(&raw const any.memset).cast())?
            }
            Type::CU_GRAPH_NODE_TYPE_HOST => {
                Action::Host(Callback::new(any.host.fn_, any.host.userData)?)
            }
            Type::CU_GRAPH_NODE_TYPE_EMPTY => Action::Empty,
            Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD => {
                Action::Record(driver.live_event(any.eventRecord.event.into())?)
            }
            Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT => {
                Action::Wait(driver.live_event(any.eventWait.event.into())?)
            }
            Type::CU_GRAPH_NODE_TYPE_MEM_ALLOC => {
                let device = driver.device_of_properties(&any.alloc.poolProps)?;
                let memory = driver
                    .memory
                    .reserve(any.alloc.bytesize, device, Kind::Graph)?;
                any.alloc.dptr = memory.address as u64;
                Action::Allocate(memory)
            }
            Type::CU_GRAPH_NODE_TYPE_MEM_FREE => {
                Action::Free(driver.memory.graph_reservation(any.free.dptr as usize)?)
            }
            Type::CU_GRAPH_NODE_TYPE_GRAPH => {
                return driver.add_child(graph, after, any.graph.graph.into());
            }
            Type::CU_GRAPH_NODE_TYPE_CONDITIONAL => {
                return add_conditional(driver, graph, after, &mut any.conditional);
            }
            _ => return Err(NOT_SUPPORTED),
        }
    };
    driver.add_node(graph, after, NodeKind::Action(action))
}

fn add_conditional(
    driver: &mut Driver,
    graph: Handle,
    after: &[Dependency],
    description: &mut CUDA_CONDITIONAL_NODE_PARAMS,
) -> Outcome<Handle> {
    let branching = match description.type_ {
        CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_IF => Branching::If,
        CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE => Branching::While,
        CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_SWITCH => Branching::Switch,
        _ => return Err(INVALID_VALUE),
    };
    driver
        .device_of_context(description.ctx.into())
        .map_err(|_| INVALID_VALUE)?;
    let condition = Handle(description.handle as usize);
    let (node, bodies) =
        driver.add_conditional(graph, after, condition, branching, description.size)?;
    description.phGraph_out = bodies.as_ptr().cast_mut().cast();
    Ok(node)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphConditionalHandleCreate(
    condition: Out<Handle>,
    graph: Handle,
    context: Handle,
    default: u32,
    flags: u32,
) -> CUresult {
    call("cuGraphConditionalHandleCreate")
        .inside(graph)
        .run(|driver| {
            require(flags <= CU_GRAPH_COND_ASSIGN_DEFAULT, INVALID_VALUE)?;
            driver.check_fault(driver.device_of_context(context)?)?;
            condition.make(|| driver.create_condition(graph, (flags != 0).then_some(default)))
        })
}
