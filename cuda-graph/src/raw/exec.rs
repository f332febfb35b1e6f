//! A driver's executable graph.

use std::sync::Arc;
use std::{mem, ptr};

use cuda_graph_sys::{
    self as sys, CUgraphExecUpdateResult as UpdateResult, CUgraphInstantiate_flags as Flags,
    CUgraphInstantiateResult as InstantiateResult,
};

use super::release::release;
use super::{Command, Current, Handle, Heap, RawContext, RawGraph, RawNode, RawStream, call};
use crate::error::{Error, ErrorKind, Result};
use crate::util::lock;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ExecFlags {
    pub(crate) auto_free: bool,
    pub(crate) device_launch: bool,
    pub(crate) node_priority: bool,
}

impl ExecFlags {
    fn bits(self) -> u64 {
        let bit = |set: bool, flag: Flags| if set { u64::from(flag.0) } else { 0 };
        bit(
            self.auto_free,
            Flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH,
        ) | bit(
            self.device_launch,
            Flags::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH,
        ) | bit(
            self.node_priority,
            Flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY,
        )
    }
}

pub(crate) struct RawExec {
    handle: Handle<sys::CUgraphExec_st>,
    context: Arc<RawContext>,
    /// Where a drop parks it, if destroying it would wait for the device.
    pub(crate) heap: Option<Arc<Heap>>,
}

impl RawExec {
    /// An error comes with the node that the driver blames, or [`RawNode::NONE`].
    pub(crate) fn new(graph: &mut RawGraph, flags: ExecFlags) -> Result<Self, (Error, RawNode)> {
        let _entered = graph
            .context
            .enter()
            .map_err(|error| (error, RawNode::NONE))?;
        let mut params = sys::CUDA_GRAPH_INSTANTIATE_PARAMS {
            flags: flags.bits(),
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        // SAFETY: the graph is alive and ours alone, and the outputs are valid for a write.
        let Err(error) = (unsafe {
            call!(cuGraphInstantiateWithParams(
                &mut handle,
                graph.handle(),
                &mut params
            ))
        }) else {
            return Ok(Self {
                handle: Handle(handle),
                context: Arc::clone(&graph.context),
                heap: None,
            });
        };
        let reason = match params.result_out {
            InstantiateResult::CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE => {
                "the graph's structure is invalid"
            }
            InstantiateResult::CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED => {
                "a node is not supported where it stands, or with these options"
            }
            InstantiateResult::CUDA_GRAPH_INSTANTIATE_MULTIPLE_CTXS_NOT_SUPPORTED => {
                "the nodes are of several contexts"
            }
            InstantiateResult::CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED => {
                "a kernel sets a `Condition` that no branch or loop uses"
            }
            _ => "the driver gives no further reason",
        };
        Err((
            error.note(reason).with_kind(ErrorKind::InvalidGraph),
            RawNode::new(params.hErrNode_out),
        ))
    }

    #[inline]
    pub(crate) fn handle(&self) -> sys::CUgraphExec {
        self.handle.get()
    }

    /// # Safety
    ///
    /// All that the nodes name lives until the launch has finished.
    #[inline(always)]
    pub(crate) unsafe fn launch(&mut self, stream: &RawStream) -> Result<()> {
        // SAFETY: both handles are alive, and the caller vouches for the rest.
        stream.launch(|| unsafe { call!(cuGraphLaunch(self.handle(), stream.handle())) })
    }

    pub(crate) fn upload(&mut self, stream: &RawStream) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: both handles are alive. An upload runs no node.
        unsafe { call!(cuGraphUpload(self.handle(), stream.handle())) }
    }

    /// # Safety
    ///
    /// `node` is of the live graph that this exec was made from, and of the command's kind. The
    /// guard is of its context: with none current, the driver crashes.
    #[inline(always)]
    pub(crate) unsafe fn set(
        &mut self,
        _: &Current,
        node: RawNode,
        command: &Command<'_>,
    ) -> Result<()> {
        let (exec, node) = (self.handle(), node.get());
        if let Command::Kernel(launch) = command {
            // This is the hot path, and the call allocates nothing that would break a capture.
            // SAFETY: the caller's promise. The driver copies the parameters.
            return unsafe {
                call!(cuGraphExecKernelNodeSetParams_v2(
                    exec,
                    node,
                    &launch.params()
                ))
            };
        }
        // SAFETY: as above.
        unsafe { self.set_other(node, command) }
    }

    /// # Safety
    ///
    /// As for [`Self::set`].
    unsafe fn set_other(&mut self, node: sys::CUgraphNode, command: &Command<'_>) -> Result<()> {
        let (exec, context, _entered) =
            (self.handle(), self.context.handle(), self.context.enter()?);
        // SAFETY: the caller's promise. The driver copies the parameters.
        unsafe {
            match command {
                Command::Empty | Command::Kernel(_) => Ok(()),
                Command::Copy(copy) => call!(cuGraphExecMemcpyNodeSetParams(
                    exec,
                    node,
                    &copy.params(),
                    context
                )),
                Command::Fill(fill) => {
                    call!(cuGraphExecMemsetNodeSetParams(exec, node, fill, context))
                }
                Command::Host(host) => call!(cuGraphExecHostNodeSetParams(exec, node, host)),
                Command::Record(event) => call!(cuGraphExecEventRecordNodeSetEvent(
                    exec,
                    node,
                    event.handle()
                )),
                Command::Wait(event) => {
                    call!(cuGraphExecEventWaitNodeSetEvent(exec, node, event.handle()))
                }
                Command::Child(child) => {
                    let child = lock(child);
                    call!(cuGraphExecChildGraphNodeSetParams(
                        exec,
                        node,
                        child.handle()
                    ))
                }
            }
        }
    }

    /// # Safety
    ///
    /// `node` is of the live graph that this exec was made from.
    pub(crate) unsafe fn set_enabled(&mut self, node: RawNode, enabled: bool) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the caller's promise.
        unsafe {
            call!(cuGraphNodeSetEnabled(
                self.handle(),
                node.get(),
                enabled.into()
            ))
        }
    }

    /// Takes all parameters from `graph`, or changes nothing. An error comes with a node of `graph`.
    pub(crate) fn update(&mut self, graph: &mut RawGraph) -> Result<(), (Error, RawNode)> {
        let _entered = self
            .context
            .enter()
            .map_err(|error| (error, RawNode::NONE))?;
        let mut info = sys::CUgraphExecUpdateResultInfo::default();
        // SAFETY: both handles are alive and ours alone, and `info` is valid for a write.
        unsafe {
            call!(cuGraphExecUpdate_v2(
                self.handle(),
                graph.handle(),
                &mut info
            ))
        }
        .map_err(|error| {
            let reason = match info.result {
                UpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED => "the shape changed",
                UpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED => {
                    "a node's type changed"
                }
                UpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE => {
                    "a kernel cannot replace the old one"
                }
                UpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED => {
                    "a node's parameters changed too much"
                }
                UpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED => {
                    "a launch attribute changed"
                }
                UpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED => {
                    "a node cannot be updated"
                }
                _ => "the driver gives no further reason",
            };
            (
                error.note(reason).with_kind(ErrorKind::UpdateRefused),
                RawNode::new(info.errorNode),
            )
        })
    }

    /// Destroys the exec now, and reports a failure. Nothing but `drop` may follow.
    pub(crate) fn destroy(&mut self) -> Result<()> {
        let _entered = self.context.enter()?;
        let handle = mem::replace(&mut self.handle, Handle(ptr::null_mut()));
        // SAFETY: we own the exec, and `drop` now leaves it alone. Queued launches still complete.
        unsafe { call!(cuGraphExecDestroy(handle.get())) }
    }
}

impl Drop for RawExec {
    fn drop(&mut self) {
        let handle = self.handle;
        match &self.heap {
            _ if handle.get().is_null() => {}
            Some(heap) => heap.park_exec(handle),
            // SAFETY: we own the exec. Queued launches still complete.
            None => release(&self.context, move || unsafe {
                call!(cuGraphExecDestroy(handle.get()))
            }),
        }
    }
}
