//! Reading other code's nodes back, and the allocations that they name.

use std::ffi::c_void;
use std::{ptr, slice};

use cuda_graph_sys::{
    self as sys, CUfunction, CUgraphNodeType as NodeType, CUlaunchAttributeID as AttributeId,
    CUmemorytype, CUpointer_attribute as PointerAttribute, CUresult,
};

use super::arguments::packed_block;
use super::status::check;
use super::{Endpoint, Geometry, GraphRef, RawContext, RawNode, Transfer, call};
use crate::error::{Error, Result};

/// What a node does.
pub(crate) enum NodeWork {
    Empty,
    Kernel(KernelNode),
    /// No end is said to be on the host, since a node need not tell.
    Copy(Transfer),
    Fill(sys::CUDA_MEMSET_NODE_PARAMS),
    /// An address and a size.
    Allocate(u64, usize),
    Free(u64),
}

pub(crate) struct KernelNode {
    pub(crate) function: CUfunction,
    /// Has no priority.
    pub(crate) geometry: Geometry,
    pub(crate) priority: i32,
    /// Where each argument starts among the launch's bytes, and its value.
    pub(crate) arguments: Vec<(usize, Vec<u8>)>,
}

/// An allocation that the driver knows.
#[derive(Clone, Copy)]
pub(crate) struct KnownMemory {
    pub(crate) address: u64,
    pub(crate) bytes: usize,
    pub(crate) id: u64,
    pub(crate) on_host: bool,
}

impl GraphRef<'_> {
    pub(crate) fn nodes(self) -> Result<Vec<RawNode>> {
        let mut count = self.node_count()?;
        let mut nodes = vec![RawNode::NONE; count];
        if count > 0 {
            let list = nodes.as_mut_ptr().cast();
            // SAFETY: the graph is alive, and `nodes` has room for `count` handles.
            unsafe { call!(cuGraphGetNodes(self.handle, list, &mut count)) }?;
        }
        Ok(nodes)
    }

    /// The nodes that `node` follows, by an edge of any kind. Asking for all of a graph's edges at
    /// once would take quadratic time.
    ///
    /// # Safety
    ///
    /// `node` is of this graph.
    pub(crate) unsafe fn dependencies(self, node: RawNode) -> Result<Vec<RawNode>> {
        let (node, mut count) = (node.get(), 0);
        let mut ask = |nodes, data| {
            // SAFETY: the caller's promise. The lists are null, or have room for `count`.
            unsafe { call!(cuGraphNodeGetDependencies_v2(node, nodes, data, &mut count)) }
                .map(|()| count)
        };
        let len = ask(ptr::null_mut(), ptr::null_mut())?;
        // The driver refuses to list a programmatic edge without its data.
        let mut data = vec![sys::CUgraphEdgeData::default(); len];
        let mut nodes = vec![RawNode::NONE; len];
        if len > 0 {
            ask(nodes.as_mut_ptr().cast(), data.as_mut_ptr())?;
        }
        Ok(nodes)
    }

    /// The graph inside `node`, if that is a child node.
    ///
    /// # Safety
    ///
    /// `node` is of this graph.
    pub(crate) unsafe fn child(self, node: RawNode) -> Result<Option<Self>> {
        let mut child = ptr::null_mut();
        // SAFETY: the caller's promise, and the second call fits the node's type.
        unsafe {
            if type_of(node)? != NodeType::CU_GRAPH_NODE_TYPE_GRAPH {
                return Ok(None);
            }
            call!(cuGraphChildGraphNodeGetGraph(node.get(), &mut child))?;
        }
        Ok(Some(Self::new(self.context, child)))
    }

    /// # Safety
    ///
    /// `node` is of this graph, and is no child node. If it is a kernel, its module is loaded.
    pub(crate) unsafe fn read(self, node: RawNode) -> Result<NodeWork> {
        let refuse = |what| {
            Err(Error::unsupported(format_args!(
                "it has {what}, which cannot be lifted; record that part in a `foreign` call of \
                 its own, marked opaque, or instantiate the graph as it is"
            )))
        };
        // SAFETY: the caller's promise. Each call fits the node's type, and the outputs are valid.
        unsafe {
            match type_of(node)? {
                NodeType::CU_GRAPH_NODE_TYPE_EMPTY => Ok(NodeWork::Empty),
                NodeType::CU_GRAPH_NODE_TYPE_KERNEL => {
                    read_kernel(self.context, node).map(NodeWork::Kernel)
                }
                NodeType::CU_GRAPH_NODE_TYPE_MEMCPY => {
                    let mut params = sys::CUDA_MEMCPY3D::default();
                    call!(cuGraphMemcpyNodeGetParams(node.get(), &mut params))?;
                    match transfer(&params) {
                        Some(transfer) => Ok(NodeWork::Copy(transfer)),
                        None => refuse("a copy in three dimensions or of an array"),
                    }
                }
                NodeType::CU_GRAPH_NODE_TYPE_MEMSET => {
                    let mut params = sys::CUDA_MEMSET_NODE_PARAMS::default();
                    call!(cuGraphMemsetNodeGetParams(node.get(), &mut params))?;
                    Ok(NodeWork::Fill(params))
                }
                NodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC => {
                    let mut params = sys::CUDA_MEM_ALLOC_NODE_PARAMS::default();
                    call!(cuGraphMemAllocNodeGetParams(node.get(), &mut params))?;
                    Ok(NodeWork::Allocate(params.dptr, params.bytesize))
                }
                NodeType::CU_GRAPH_NODE_TYPE_MEM_FREE => {
                    let mut address = 0;
                    call!(cuGraphMemFreeNodeGetParams(node.get(), &mut address))?;
                    Ok(NodeWork::Free(address))
                }
                NodeType::CU_GRAPH_NODE_TYPE_HOST => refuse("a host callback"),
                NodeType::CU_GRAPH_NODE_TYPE_EVENT_RECORD
                | NodeType::CU_GRAPH_NODE_TYPE_WAIT_EVENT => refuse("an event's node"),
                _ => refuse("a conditional or another rare kind of node"),
            }
        }
    }
}

/// # Safety
///
/// `node` is of a live graph.
unsafe fn type_of(node: RawNode) -> Result<NodeType> {
    let mut kind = NodeType::CU_GRAPH_NODE_TYPE_EMPTY;
    // SAFETY: the caller's promise, and `kind` is valid for a write.
    unsafe { call!(cuGraphNodeGetType(node.get(), &mut kind)) }.map(|()| kind)
}

/// # Safety
///
/// `node` is a kernel of a graph that this thread has to itself, and its module is loaded.
unsafe fn read_kernel(context: &RawContext, node: RawNode) -> Result<KernelNode> {
    let mut params = sys::CUDA_KERNEL_NODE_PARAMS::default();
    let attribute = |id| {
        let mut value = sys::CUlaunchAttributeValue::default();
        // SAFETY: the caller's promise, and `value` is valid for a write.
        unsafe { call!(cuGraphKernelNodeGetAttribute(node.get(), id, &mut value)) }.map(|()| value)
    };
    // SAFETY: the caller's promise. The outputs are valid, and each field of an attribute's value
    // is read for its own id.
    unsafe {
        call!(cuGraphKernelNodeGetParams_v2(node.get(), &mut params))?;
        if !params.ctx.is_null() && params.ctx != context.handle() {
            return Err(Error::unsupported(
                "it has a kernel of another context; lift a graph for each device",
            ));
        } else if params.func.is_null() {
            call!(cuKernelGetFunction(&mut params.func, params.kern))?;
        }
        let mut cluster = None;
        if context.device.capability.0 >= 9 {
            let sides = attribute(AttributeId::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)?.clusterDim;
            let sides = [sides.x, sides.y, sides.z];
            // A cluster of one block would only bar programmatic edges.
            let matters = sides != [1; 3] || needs_cluster_size(params.func);
            cluster = (matters && !sides.contains(&0)).then_some(sides);
        }
        let cooperative = attribute(AttributeId::CU_LAUNCH_ATTRIBUTE_COOPERATIVE)?.cooperative;
        Ok(KernelNode {
            function: params.func,
            geometry: Geometry {
                grid: [params.gridDimX, params.gridDimY, params.gridDimZ],
                block: [params.blockDimX, params.blockDimY, params.blockDimZ],
                shared: params.sharedMemBytes,
                cluster,
                priority: None,
                cooperative: cooperative != 0,
            },
            priority: attribute(AttributeId::CU_LAUNCH_ATTRIBUTE_PRIORITY)?.priority,
            arguments: read_arguments(&params)?,
        })
    }
}

/// # Safety
///
/// `function` is alive.
unsafe fn needs_cluster_size(function: CUfunction) -> bool {
    let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET;
    let mut value = 0;
    // SAFETY: the caller's promise, and `value` is valid for a write.
    unsafe { call!(cuFuncGetAttribute(&mut value, attribute, function)) }.is_err() || value != 0
}

/// # Safety
///
/// `params` are those of a live node, and name its function.
unsafe fn read_arguments(params: &sys::CUDA_KERNEL_NODE_PARAMS) -> Result<Vec<(usize, Vec<u8>)>> {
    // SAFETY: the node owns the list, if it has one.
    let (block, block_size) = unsafe { packed_block(params.extra) };
    let mut arguments = Vec::new();
    loop {
        let (index, mut offset, mut size) = (arguments.len(), 0, 0);
        // SAFETY: the function is alive, and the outputs are valid for a write.
        match unsafe { sys::cuFuncGetParamInfo(params.func, index, &mut offset, &mut size) } {
            CUresult::CUDA_ERROR_INVALID_VALUE => return Ok(arguments),
            status => check("cuFuncGetParamInfo", status)?,
        }
        let (start, present): (*const c_void, _) = if !params.kernelParams.is_null() {
            // SAFETY: the node has one entry for each parameter.
            (unsafe { *params.kernelParams.add(index) }, size)
        } else {
            // A packed block may end before the padding of its last argument.
            let present = block_size.saturating_sub(offset).min(size);
            (block.wrapping_byte_add(offset), present)
        };
        if present == 0 && size > 0 {
            return Err(Error::unsupported(
                "the driver does not show a kernel's arguments; instantiate the graph as it is",
            ));
        }
        let mut value = vec![0; size];
        if present > 0 {
            // SAFETY: the node owns that many bytes there.
            value[..present]
                .copy_from_slice(unsafe { slice::from_raw_parts(start.cast(), present) });
        }
        arguments.push((offset, value));
    }
}

/// `None` unless the copy is of rows in linear memory.
fn transfer(copy: &sys::CUDA_MEMCPY3D) -> Option<Transfer> {
    let end = |kind, host: usize, device: u64, pitch: usize, [x, y]: [usize; 2]| {
        let base = match kind {
            CUmemorytype::CU_MEMORYTYPE_ARRAY => return None,
            CUmemorytype::CU_MEMORYTYPE_HOST => host as u64,
            _ => device,
        };
        Some(Endpoint {
            address: base.checked_add(y.checked_mul(pitch)?.checked_add(x)? as u64)?,
            pitch,
            on_host: false,
        })
    };
    let corners = ([copy.srcXInBytes, copy.srcY], [copy.dstXInBytes, copy.dstY]);
    let hosts = (copy.srcHost.addr(), copy.dstHost.addr());
    let transfer = Transfer {
        from: end(
            copy.srcMemoryType,
            hosts.0,
            copy.srcDevice,
            copy.srcPitch,
            corners.0,
        )?,
        to: end(
            copy.dstMemoryType,
            hosts.1,
            copy.dstDevice,
            copy.dstPitch,
            corners.1,
        )?,
        width: copy.WidthInBytes,
        rows: copy.Height.max(1),
    };
    (copy.Depth <= 1 && copy.srcZ == 0 && copy.dstZ == 0).then_some(transfer)
}

impl RawContext {
    /// The allocation that holds `address`, if the driver knows one.
    pub(crate) fn memory_at(&self, address: u64) -> Result<Option<KnownMemory>> {
        let _entered = self.enter()?;
        let Some(id) = self.allocation_id(address)? else {
            return Ok(None);
        };
        let (mut start, mut bytes) = (0, 0);
        let mut kind = CUmemorytype::CU_MEMORYTYPE_DEVICE;
        // SAFETY: the driver only looks the address up, and each output is of its attribute's type.
        unsafe {
            let ask = |to: *mut c_void, what| call!(cuPointerGetAttribute(to, what, address));
            ask(
                (&raw mut kind).cast(),
                PointerAttribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            )?;
            if kind == CUmemorytype::CU_MEMORYTYPE_HOST {
                ask(
                    (&raw mut start).cast(),
                    PointerAttribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                )?;
                ask(
                    (&raw mut bytes).cast(),
                    PointerAttribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                )?;
            } else {
                // For device memory, those attributes may tell of all that was reserved around it.
                match sys::cuMemGetAddressRange_v2(&mut start, &mut bytes, address) {
                    CUresult::CUDA_ERROR_NOT_FOUND | CUresult::CUDA_ERROR_INVALID_VALUE => {
                        return Ok(None);
                    }
                    status => check("cuMemGetAddressRange_v2", status)?,
                }
            }
        }
        Ok(Some(KnownMemory {
            address: start,
            bytes,
            id,
            on_host: kind == CUmemorytype::CU_MEMORYTYPE_HOST,
        }))
    }
}
