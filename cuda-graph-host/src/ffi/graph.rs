//! Graphs, their edges and user objects, and reading nodes back.

use std::ffi::c_void;

use super::call::{call, query, release};
use super::parameters::{dependencies, get_attribute, set_attribute};
use super::pointer::{Out, array, required, write_list};
use crate::driver::Driver;
use crate::graph::{Dependency, Link, NodeKind};
use crate::handle::Handle;
use crate::memory::transfer::{Place, Region};
use crate::status::{INVALID_VALUE, Outcome, require};
use crate::types::{
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEM_ALLOC_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS,
    CUgraphNodeType, CUhostFn, CUlaunchAttributeID, CUlaunchAttributeValue, CUmemAllocationType,
    CUmemLocationType, CUmemorytype, CUresult,
};
use crate::work::{Action, Callback};

#[unsafe(no_mangle)]
extern "C" fn cuGraphCreate(graph: Out<Handle>, flags: u32) -> CUresult {
    call("cuGraphCreate").run(|driver| {
        require(flags == 0, INVALID_VALUE)?;
        graph.make(|| Ok(driver.graphs.insert(Default::default())))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> CUresult {
    release("cuGraphDestroy")
        .inside(graph)
        .run(|driver| driver.destroy_graph(graph))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphClone(copy: Out<Handle>, graph: Handle) -> CUresult {
    call("cuGraphClone")
        .inside(graph)
        .run(|driver| copy.make(|| driver.clone_graph(graph)))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroyNode(node: Handle) -> CUresult {
    release("cuGraphDestroyNode")
        .inside(node)
        .run(|driver| driver.destroy_node(node))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphAddDependencies_v2(
    graph: Handle,
    from: *const Handle,
    to: *const Handle,
    links: *const Link,
    count: usize,
) -> CUresult {
    call("cuGraphAddDependencies_v2")
        .inside(graph)
        .run(|driver| {
            // SAFETY: the API's contract covers the lists.
            let (from, to) = unsafe { (dependencies(from, links, count)?, array(to, count)?) };
            from.into_iter()
                .zip(to)
                .try_for_each(|(from, &to)| driver.add_edge(graph, from, to))
        })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphRemoveDependencies_v2(
    graph: Handle,
    from: *const Handle,
    to: *const Handle,
    links: *const Link,
    count: usize,
) -> CUresult {
    call("cuGraphRemoveDependencies_v2")
        .inside(graph)
        .run(|driver| {
            // SAFETY: the API's contract covers the lists.
            let (from, to) = unsafe { (dependencies(from, links, count)?, array(to, count)?) };
            from.into_iter()
                .zip(to)
                .try_for_each(|(from, &to)| driver.remove_edge(graph, from, to))
        })
}

/// Answers a query for a list: its length if `nodes` is null, or else as much of it as fits.
/// Returns the room that the caller gave.
///
/// # Safety
/// `count` must be null or writable. If `nodes` is not null, `count` must hold the room in it,
/// and in `links` unless that is null.
unsafe fn list(
    all: &[Dependency],
    nodes: *mut Handle,
    links: *mut Link,
    count: *mut usize,
) -> Outcome<usize> {
    require(
        !count.is_null() && (links.is_null() || !nodes.is_null()),
        INVALID_VALUE,
    )?;
    let lossless =
        nodes.is_null() || !links.is_null() || all.iter().all(|from| from.link == Link::default());
    require(lossless, CUresult::CUDA_ERROR_LOSSY_QUERY)?;
    // SAFETY: the caller vouches for all three.
    unsafe {
        let room = if nodes.is_null() {
            all.len()
        } else {
            count.read()
        };
        write_list(nodes, room, all.iter().map(|from| from.node));
        write_list(links, room, all.iter().map(|from| from.link));
        count.write(room.min(all.len()));
        Ok(room)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphGetNodes(
    graph: Handle,
    nodes: *mut Handle,
    count: *mut usize,
) -> CUresult {
    call("cuGraphGetNodes").inside(graph).run(|driver| {
        let entry = |(slot, _)| Dependency {
            node: graph.node(slot),
            link: Link::default(),
        };
        let all: Vec<_> = driver.graph(graph)?.nodes().map(entry).collect();
        // SAFETY: the API's contract covers the list.
        unsafe { list(&all, nodes, std::ptr::null_mut(), count) }.map(drop)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphGetEdges_v2(
    graph: Handle,
    from: *mut Handle,
    to: *mut Handle,
    links: *mut Link,
    count: *mut usize,
) -> CUresult {
    call("cuGraphGetEdges_v2").inside(graph).run(|driver| {
        require(from.is_null() == to.is_null(), INVALID_VALUE)?;
        let (sources, sinks): (Vec<_>, Vec<_>) = driver
            .graph(graph)?
            .nodes()
            .flat_map(|(slot, node)| {
                node.dependencies(graph)
                    .map(move |from| (from, graph.node(slot)))
            })
            .unzip();
        // SAFETY: the API's contract covers the lists.
        unsafe { write_list(to, list(&sources, from, links, count)?, sinks.into_iter()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphNodeGetDependencies_v2(
    node: Handle,
    nodes: *mut Handle,
    links: *mut Link,
    count: *mut usize,
) -> CUresult {
    call("cuGraphNodeGetDependencies_v2")
        .inside(node)
        .run(|driver| {
            let all: Vec<_> = driver.node(node)?.dependencies(node.graph()).collect();
            // SAFETY: the API's contract covers the lists.
            unsafe { list(&all, nodes, links, count) }.map(drop)
        })
}

/// Answers with what `read` finds in a node; `None` means that it is of another kind.
fn read_node<T>(
    name: &'static str,
    node: Handle,
    answer: Out<T>,
    read: impl FnOnce(&Driver, &NodeKind) -> Option<T>,
) -> CUresult {
    call(name)
        .inside(node)
        .run(|driver| answer.set(required(read(driver, &driver.node(node)?.kind))?))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphNodeGetType(node: Handle, node_type: Out<CUgraphNodeType>) -> CUresult {
    type Type = CUgraphNodeType;
    read_node("cuGraphNodeGetType", node, node_type, |_, kind| {
        Some(match kind {
            NodeKind::Action(Action::Empty) => Type::CU_GRAPH_NODE_TYPE_EMPTY,
            NodeKind::Action(Action::Kernel(_)) => Type::CU_GRAPH_NODE_TYPE_KERNEL,
            NodeKind::Action(Action::Copy(_)) => Type::CU_GRAPH_NODE_TYPE_MEMCPY,
            NodeKind::Action(Action::Fill(_)) => Type::CU_GRAPH_NODE_TYPE_MEMSET,
            NodeKind::Action(Action::Host(_)) => Type::CU_GRAPH_NODE_TYPE_HOST,
            NodeKind::Action(Action::Allocate(_)) => Type::CU_GRAPH_NODE_TYPE_MEM_ALLOC,
            NodeKind::Action(Action::Free(_)) => Type::CU_GRAPH_NODE_TYPE_MEM_FREE,
            NodeKind::Action(Action::Record(_)) => Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD,
            NodeKind::Action(Action::Wait(_)) => Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT,
            NodeKind::Child(_) => Type::CU_GRAPH_NODE_TYPE_GRAPH,
            NodeKind::Conditional { .. } => Type::CU_GRAPH_NODE_TYPE_CONDITIONAL,
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphChildGraphNodeGetGraph(node: Handle, graph: Out<Handle>) -> CUresult {
    read_node("cuGraphChildGraphNodeGetGraph", node, graph, |_, kind| {
        let NodeKind::Child(child) = kind else {
            return None;
        };
        Some(*child)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphKernelNodeGetParams_v2(
    node: Handle,
    launch: Out<CUDA_KERNEL_NODE_PARAMS>,
) -> CUresult {
    read_node(
        "cuGraphKernelNodeGetParams_v2",
        node,
        launch,
        |driver, kind| {
            let NodeKind::Action(Action::Kernel(kernel)) = kind else {
                return None;
            };
            let (grid, block) = (kernel.geometry.grid, kernel.geometry.block);
            Some(CUDA_KERNEL_NODE_PARAMS {
                func: kernel.function.handle.pointer(),
                gridDimX: grid[0],
                gridDimY: grid[1],
                gridDimZ: grid[2],
                blockDimX: block[0],
                blockDimY: block[1],
                blockDimZ: block[2],
                sharedMemBytes: kernel.geometry.shared_bytes,
                kernelParams: kernel.arguments.table().cast_mut().cast(),
                ctx: driver.contexts[kernel.function.device].handle.pointer(),
                ..CUDA_KERNEL_NODE_PARAMS::default()
            })
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphMemcpyNodeGetParams(node: Handle, copy: Out<CUDA_MEMCPY3D>) -> CUresult {
    let describe = |region: Region| match region.place {
        Place::Device(_) => (
            CUmemorytype::CU_MEMORYTYPE_DEVICE,
            0,
            region.end.address as u64,
        ),
        Place::Pinned | Place::Pageable => {
            (CUmemorytype::CU_MEMORYTYPE_HOST, region.end.address, 0)
        }
    };
    read_node("cuGraphMemcpyNodeGetParams", node, copy, |_, kind| {
        let NodeKind::Action(Action::Copy(transfer)) = kind else {
            return None;
        };
        let (from, to) = (describe(transfer.source), describe(transfer.destination));
        Some(CUDA_MEMCPY3D {
            srcMemoryType: from.0,
            srcHost: from.1 as *const c_void,
            srcDevice: from.2,
            srcPitch: transfer.source.end.pitch,
            dstMemoryType: to.0,
            dstHost: to.1 as *mut c_void,
            dstDevice: to.2,
            dstPitch: transfer.destination.end.pitch,
            WidthInBytes: transfer.extent.row_bytes,
            Height: transfer.extent.height(),
            Depth: transfer.extent.planes,
            srcHeight: transfer.source.end.height,
            dstHeight: transfer.destination.end.height,
            ..CUDA_MEMCPY3D::default()
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphMemsetNodeGetParams(
    node: Handle,
    fill: Out<CUDA_MEMSET_NODE_PARAMS>,
) -> CUresult {
    read_node("cuGraphMemsetNodeGetParams", node, fill, |_, kind| {
        let NodeKind::Action(Action::Fill(fill)) = kind else {
            return None;
        };
        Some(CUDA_MEMSET_NODE_PARAMS {
            dst: fill.region.end.address as u64,
            pitch: fill.region.end.pitch,
            value: fill.value,
            elementSize: fill.element_bytes as u32,
            width: fill.extent.row_bytes / fill.element_bytes,
            height: fill.extent.rows,
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphMemAllocNodeGetParams(
    node: Handle,
    allocation: Out<CUDA_MEM_ALLOC_NODE_PARAMS>,
) -> CUresult {
    read_node(
        "cuGraphMemAllocNodeGetParams",
        node,
        allocation,
        |_, kind| {
            let NodeKind::Action(Action::Allocate(memory)) = kind else {
                return None;
            };
            let (bytesize, dptr) = (memory.size, memory.address as u64);
            let mut description = CUDA_MEM_ALLOC_NODE_PARAMS {
                bytesize,
                dptr,
                ..Default::default()
            };
            description.poolProps.allocType = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            description.poolProps.location.type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
            description.poolProps.location.id = memory.device as i32;
            Some(description)
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphMemFreeNodeGetParams(node: Handle, address: Out<usize>) -> CUresult {
    read_node("cuGraphMemFreeNodeGetParams", node, address, |_, kind| {
        let NodeKind::Action(Action::Free(memory)) = kind else {
            return None;
        };
        Some(memory.address)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphKernelNodeGetAttribute(
    node: Handle,
    id: CUlaunchAttributeID,
    value: Out<CUlaunchAttributeValue>,
) -> CUresult {
    query("cuGraphKernelNodeGetAttribute")
        .inside(node)
        .run(|driver| {
            let NodeKind::Action(Action::Kernel(kernel)) = &driver.node(node)?.kind else {
                return Err(INVALID_VALUE);
            };
            value.set(get_attribute(&kernel.attributes, id)?)
        })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGraphKernelNodeSetAttribute(
    node: Handle,
    id: CUlaunchAttributeID,
    value: Option<&CUlaunchAttributeValue>,
) -> CUresult {
    call("cuGraphKernelNodeSetAttribute")
        .inside(node)
        .run(|driver| {
            let for_streams =
                CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            require(id != for_streams, INVALID_VALUE)?;
            // SAFETY: the API's contract covers the value.
            driver.edit_kernel_node(node, |kernel| unsafe {
                set_attribute(&mut kernel.attributes, id, required(value)?)
            })
        })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuUserObjectCreate(
    object: Out<Handle>,
    data: *mut c_void,
    destructor: CUhostFn,
    count: u32,
    flags: u32,
) -> CUresult {
    const NO_DESTRUCTOR_SYNC: u32 = 1;
    call("cuUserObjectCreate").run(|driver| {
        require(flags == NO_DESTRUCTOR_SYNC, INVALID_VALUE)?;
        // SAFETY: the API's contract covers the destructor and its data.
        let destructor = unsafe { Callback::new(destructor, data) }?;
        object.make(|| driver.create_user_object(destructor, count))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuUserObjectRelease(object: Handle, count: u32) -> CUresult {
    release("cuUserObjectRelease").run(|driver| driver.release_user_object(object, count))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphRetainUserObject(
    graph: Handle,
    object: Handle,
    count: u32,
    flags: u32,
) -> CUresult {
    const MOVE: u32 = 1;
    call("cuGraphRetainUserObject").inside(graph).run(|driver| {
        require(flags <= MOVE, INVALID_VALUE)?;
        driver.retain_user_object(graph, object, count, flags == MOVE)
    })
}
