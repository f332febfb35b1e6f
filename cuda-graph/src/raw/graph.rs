//! A driver graph.

use std::marker::PhantomData;
use std::sync::Arc;
use std::{mem, ptr, slice};

use cuda_graph_sys::{
    self as sys, CUgraph, CUgraphConditionalNodeType as ConditionalType, CUgraphNode,
    CUgraphNodeType as NodeType,
};

use super::release::release;
use super::{Command, Geometry, Handle, RawContext, call, callback};
use crate::error::Result;
use crate::util::lock;

/// A node of some graph. It is only a name: the graph's holder keeps it valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub(crate) struct RawNode(usize);

impl RawNode {
    pub(crate) const NONE: Self = Self(0);

    pub(super) fn new(node: CUgraphNode) -> Self {
        Self(node.expose_provenance())
    }

    pub(super) fn get(self) -> CUgraphNode {
        ptr::with_exposed_provenance_mut(self.0)
    }

    /// Lends nodes to the driver, which only reads them.
    pub(super) fn list(nodes: &[Self]) -> *mut CUgraphNode {
        if nodes.is_empty() {
            ptr::null_mut()
        } else {
            nodes.as_ptr().cast_mut().cast()
        }
    }
}

pub(crate) struct RawGraph {
    handle: Handle<sys::CUgraph_st>,
    pub(super) context: Arc<RawContext>,
}

impl RawGraph {
    pub(crate) fn new(context: &Arc<RawContext>) -> Result<Self> {
        let _entered = context.enter()?;
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` is valid for a write, and then names a graph that is ours.
        unsafe {
            call!(cuGraphCreate(&mut handle, 0))?;
            Ok(Self::adopt(context, handle))
        }
    }

    /// # Safety
    ///
    /// `handle` is a graph that no one else uses or destroys.
    pub(crate) unsafe fn adopt(context: &Arc<RawContext>, handle: CUgraph) -> Self {
        Self {
            handle: Handle(handle),
            context: Arc::clone(context),
        }
    }

    pub(crate) fn handle(&self) -> CUgraph {
        self.handle.get()
    }

    pub(crate) fn try_clone(&mut self) -> Result<Self> {
        let _entered = self.context.enter()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the graph is alive and ours alone, and so is the clone.
        unsafe {
            call!(cuGraphClone(&mut handle, self.handle()))?;
            Ok(Self::adopt(&self.context, handle))
        }
    }

    pub(crate) fn node_count(&mut self) -> Result<usize> {
        let _entered = self.context.enter()?;
        self.edit().node_count()
    }

    pub(crate) fn edit(&mut self) -> GraphRef<'_> {
        GraphRef::new(&self.context, self.handle())
    }

    /// Destroys the graph now, and reports a failure. Nothing but `drop` may follow.
    pub(crate) fn destroy(&mut self) -> Result<()> {
        let _entered = self.context.enter()?;
        let handle = mem::replace(&mut self.handle, Handle(ptr::null_mut()));
        // SAFETY: we own the graph, and `drop` now leaves it alone.
        unsafe { call!(cuGraphDestroy(handle.get())) }
    }
}

impl Drop for RawGraph {
    fn drop(&mut self) {
        let handle = self.handle;
        if !handle.get().is_null() {
            // SAFETY: we own the graph.
            release(&self.context, move || unsafe {
                call!(cuGraphDestroy(handle.get()))
            });
        }
    }
}

/// How a conditional node picks among its bodies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Branching {
    If,
    Switch,
    While,
}

/// When an edge lets its later node start.
#[derive(Clone, Copy)]
pub(crate) enum Link {
    /// When the earlier one has finished.
    Full,
    /// When each block of the earlier kernel has run its trigger or ended.
    Programmatic,
    /// A programmatic edge that needs no trigger: when each of those blocks has begun.
    OnceBegun,
}

/// What a graph holds, its children included.
#[derive(Default)]
pub(crate) struct Census {
    pub(crate) nodes: usize,
    /// Allocation and free nodes.
    pub(crate) memory_nodes: usize,
    /// The address and size of each allocation that the graph does not free.
    pub(crate) unfreed: Vec<(u64, usize)>,
    /// Host and event nodes, and others that a conditional body may not hold.
    pub(crate) unfit_for_body: usize,
    pub(crate) kernels: Vec<RawNode>,
    pub(crate) copies: Vec<RawNode>,
}

/// One thread's exclusive access to a graph: an owned one, that of an open capture, or a body.
///
/// The context must be current for its calls.
#[derive(Clone, Copy)]
pub(crate) struct GraphRef<'a> {
    pub(super) handle: CUgraph,
    pub(super) context: &'a RawContext,
    _exclusive: PhantomData<&'a mut ()>,
}

impl<'a> GraphRef<'a> {
    pub(super) fn new(context: &'a RawContext, handle: CUgraph) -> Self {
        Self {
            handle,
            context,
            _exclusive: PhantomData,
        }
    }

    /// Adds a node. A kernel still needs [`Self::set_attributes`].
    ///
    /// # Safety
    ///
    /// `after` are nodes of this graph. For every launch, as for [`Command::submit`].
    pub(crate) unsafe fn add(self, command: &Command<'_>, after: &[RawNode]) -> Result<RawNode> {
        let (graph, context) = (self.handle, self.context.handle());
        let (deps, count) = (RawNode::list(after), after.len());
        let mut handle = ptr::null_mut();
        let node = &mut handle;
        // SAFETY: the caller's promise. The driver copies the parameters, and clones a child.
        unsafe {
            match command {
                Command::Empty => call!(cuGraphAddEmptyNode(node, graph, deps, count)),
                Command::Kernel(launch) => call!(cuGraphAddKernelNode_v2(
                    node,
                    graph,
                    deps,
                    count,
                    &launch.params()
                )),
                Command::Copy(copy) => call!(cuGraphAddMemcpyNode(
                    node,
                    graph,
                    deps,
                    count,
                    &copy.params(),
                    context
                )),
                Command::Fill(fill) => call!(cuGraphAddMemsetNode(
                    node, graph, deps, count, fill, context
                )),
                Command::Host(host) => call!(cuGraphAddHostNode(node, graph, deps, count, host)),
                Command::Record(event) => call!(cuGraphAddEventRecordNode(
                    node,
                    graph,
                    deps,
                    count,
                    event.handle()
                )),
                Command::Wait(event) => call!(cuGraphAddEventWaitNode(
                    node,
                    graph,
                    deps,
                    count,
                    event.handle()
                )),
                Command::Child(child) => {
                    let child = lock(child);
                    call!(cuGraphAddChildGraphNode(
                        node,
                        graph,
                        deps,
                        count,
                        child.handle()
                    ))
                }
            }
        }?;
        Ok(RawNode::new(handle))
    }

    /// # Safety
    ///
    /// `node` was added to this graph from `command`.
    pub(crate) unsafe fn set_attributes(self, node: RawNode, command: &Command<'_>) -> Result<()> {
        if let Command::Kernel(launch) = command
            && (launch.geometry.has_attributes() || launch.stream_priority != 0)
        {
            let inherited = Some(launch.stream_priority).filter(|&it| it != 0);
            let geometry = Geometry {
                priority: launch.geometry.priority.or(inherited),
                ..*launch.geometry
            };
            for attribute in geometry.attributes() {
                // SAFETY: the caller's promise, and each value is of its attribute's type.
                unsafe {
                    call!(cuGraphKernelNodeSetAttribute(
                        node.get(),
                        attribute.id,
                        &attribute.value
                    ))
                }?;
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// Both are nodes of this graph. Unless the link is full, they are kernels, and `to` waits before
    /// it touches memory that `from` or the nodes before it use.
    pub(crate) unsafe fn add_edge(self, from: RawNode, to: RawNode, link: Link) -> Result<()> {
        let early = |port: u32| sys::CUgraphEdgeData {
            from_port: port as u8,
            type_: sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC.0 as u8,
            ..Default::default()
        };
        let data = match link {
            Link::Full => sys::CUgraphEdgeData::default(),
            Link::Programmatic => early(sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC),
            Link::OnceBegun => early(sys::CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER),
        };
        // SAFETY: the caller's promise. Each list has one element.
        unsafe {
            call!(cuGraphAddDependencies_v2(
                self.handle,
                &from.get(),
                &to.get(),
                &data,
                1
            ))
        }
    }

    /// Makes a condition that has the value `initial` at the start of each launch.
    pub(crate) fn add_condition(self, initial: u32) -> Result<u64> {
        let (mut handle, context) = (0, self.context.handle());
        // SAFETY: the graph is alive, and `handle` is valid for a write.
        unsafe {
            call!(cuGraphConditionalHandleCreate(
                &mut handle,
                self.handle,
                context,
                initial,
                sys::CU_GRAPH_COND_ASSIGN_DEFAULT
            ))
        }?;
        Ok(handle)
    }

    /// Adds a conditional node, and returns it with its empty bodies.
    ///
    /// # Safety
    ///
    /// `after` are nodes of this graph, and `condition` is of this graph or one around it.
    pub(crate) unsafe fn add_conditional(
        self,
        branching: Branching,
        condition: u64,
        bodies: usize,
        after: &[RawNode],
    ) -> Result<(RawNode, Vec<Self>)> {
        let mut params = sys::CUgraphNodeParams {
            type_: NodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL,
            ..Default::default()
        };
        params.__bindgen_anon_1.conditional = sys::CUDA_CONDITIONAL_NODE_PARAMS {
            handle: condition,
            type_: match branching {
                Branching::If => ConditionalType::CU_GRAPH_COND_TYPE_IF,
                Branching::Switch => ConditionalType::CU_GRAPH_COND_TYPE_SWITCH,
                Branching::While => ConditionalType::CU_GRAPH_COND_TYPE_WHILE,
            },
            size: bodies as u32,
            phGraph_out: ptr::null_mut(),
            ctx: self.context.handle(),
        };
        let mut node = ptr::null_mut();
        // SAFETY: the caller's promise. On success the driver points `phGraph_out` at `size` graphs,
        // which live as long as this one.
        let graphs = unsafe {
            call!(cuGraphAddNode_v2(
                &mut node,
                self.handle,
                RawNode::list(after),
                ptr::null(),
                after.len(),
                &mut params
            ))?;
            let conditional = params.__bindgen_anon_1.conditional;
            slice::from_raw_parts(conditional.phGraph_out, conditional.size as usize)
        };
        Ok((
            RawNode::new(node),
            graphs
                .iter()
                .map(|&body| Self::new(self.context, body))
                .collect(),
        ))
    }

    /// Keeps `value` until the graph, its clones and execs, and their launches are all gone.
    pub(crate) fn keep<T: Send + 'static>(self, value: T) -> Result<()> {
        let data = Box::into_raw(Box::new(value));
        let flags = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0;
        let mut object = ptr::null_mut();
        // SAFETY: the object owns `data` once it exists; until then we do. The graph takes a
        // reference of its own, and we give ours up either way.
        unsafe {
            call!(cuUserObjectCreate(
                &mut object,
                data.cast(),
                Some(callback::destroy::<T>),
                1,
                flags
            ))
            .inspect_err(|_| drop(Box::from_raw(data)))?;
            let retained = call!(cuGraphRetainUserObject(self.handle, object, 1, 0));
            retained.and(call!(cuUserObjectRelease(object, 1)))
        }
    }

    pub(crate) fn node_count(self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the graph is alive, and with no list the driver only writes the count.
        unsafe { call!(cuGraphGetNodes(self.handle, ptr::null_mut(), &mut count)) }?;
        Ok(count)
    }

    pub(crate) fn census(self) -> Result<Census> {
        let (mut census, mut freed) = (Census::default(), Vec::new());
        let mut graphs = vec![self];
        while let Some(graph) = graphs.pop() {
            let mut count = graph.node_count()?;
            let mut nodes = vec![ptr::null_mut(); count];
            if count > 0 {
                // SAFETY: `nodes` has room for `count` handles.
                unsafe {
                    call!(cuGraphGetNodes(
                        graph.handle,
                        nodes.as_mut_ptr(),
                        &mut count
                    ))
                }?;
            }
            census.nodes += count;
            for node in nodes {
                let mut kind = NodeType::CU_GRAPH_NODE_TYPE_EMPTY;
                // SAFETY: the node is alive, each call fits its type, and the outputs are valid.
                unsafe {
                    call!(cuGraphNodeGetType(node, &mut kind))?;
                    match kind {
                        NodeType::CU_GRAPH_NODE_TYPE_KERNEL => {
                            census.kernels.push(RawNode::new(node))
                        }
                        NodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC => {
                            let mut params = sys::CUDA_MEM_ALLOC_NODE_PARAMS::default();
                            call!(cuGraphMemAllocNodeGetParams(node, &mut params))?;
                            census.unfreed.push((params.dptr, params.bytesize));
                        }
                        NodeType::CU_GRAPH_NODE_TYPE_MEM_FREE => {
                            let mut address = 0;
                            call!(cuGraphMemFreeNodeGetParams(node, &mut address))?;
                            freed.push(address);
                        }
                        NodeType::CU_GRAPH_NODE_TYPE_GRAPH => {
                            let mut child = ptr::null_mut();
                            call!(cuGraphChildGraphNodeGetGraph(node, &mut child))?;
                            graphs.push(Self::new(self.context, child));
                        }
                        NodeType::CU_GRAPH_NODE_TYPE_MEMCPY => {
                            census.copies.push(RawNode::new(node))
                        }
                        NodeType::CU_GRAPH_NODE_TYPE_MEMSET
                        | NodeType::CU_GRAPH_NODE_TYPE_EMPTY => {}
                        _ => census.unfit_for_body += 1,
                    }
                }
            }
        }
        census.memory_nodes = census.unfreed.len() + freed.len();
        // A graph reuses an address after freeing it, so each free cancels one allocation.
        census.unfreed.sort_unstable_by_key(|&(address, _)| address);
        freed.sort_unstable();
        let mut freed = freed.into_iter().peekable();
        census.unfreed.retain(|&(address, _)| {
            while freed.next_if(|&other| other < address).is_some() {}
            freed.next_if_eq(&address).is_none()
        });
        Ok(census)
    }
}
