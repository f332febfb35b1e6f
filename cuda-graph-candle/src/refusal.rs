//! Why a step that ran eagerly cannot be recorded, in the terms of its author.

use std::ptr;

use candle_core::CudaDevice;
use cuda_graph::ErrorKind;
use cuda_graph::sys::{self, CUgraphNodeType, CUresult, CUstreamCaptureStatus};

const READS_BACK: &str = "it reads a tensor back to the host, or waits for the device. Return that \
    tensor from the step, and read it after the call";
const KEEPS: &str = "it keeps a tensor that it made, or drops an older one, as a KV cache that \
    grows does. Update state in place, as `FixedKvCache` and `Decoder` do";
const KEEPS_INPUT: &str = "it keeps an input, or a view of one, after it returns. Copy the values \
    with `slice_set` into a tensor that was made before the step, or use `FixedKvCache`";
const UPLOADS: &str = "it uploads more than 4,096 bytes from the host at once. Make that tensor \
    before the step, or pass it as an input";
const DISTURBED: &str = "its capture was broken, as happens if another thread waits for the whole \
    device. Call it again";
const VARIES: &str = "its work changes from one run to the next, as it does with a position kept on \
    the host, a KV cache that grows, or random numbers. Pass what changes as an input tensor; \
    `FixedKvCache` and `Decoder` take their positions so";

pub(crate) struct Refusal {
    pub message: String,
    pub reach: Reach,
}

/// Which calls a refusal holds for.
pub(crate) enum Reach {
    /// This one. The cause may pass.
    Call,
    /// Those with these input shapes.
    Shapes,
    /// All. The step may hold a tensor that was only recorded. That has no memory, and a kernel
    /// that used it would lose the context.
    Step,
}

impl Refusal {
    pub fn of_kept_input(input: usize) -> Self {
        Self {
            message: format!("cannot replay the step: {KEEPS_INPUT} (input {input})"),
            reach: Reach::Shapes,
        }
    }

    pub fn of_outputs(error: &candle_core::Error) -> Self {
        Self {
            message: first_line(&error.to_string()).into(),
            reach: Reach::Shapes,
        }
    }

    /// For a recording that had nothing wrong with it in candle's eyes.
    pub fn of_cache(error: &cuda_graph::Error) -> Self {
        let reach = match error.kind() {
            ErrorKind::InvalidGraph | ErrorKind::InvalidInput | ErrorKind::Unsupported => {
                Reach::Shapes
            }
            _ => Reach::Call,
        };
        Self {
            message: error.to_string(),
            reach,
        }
    }

    /// Judges a recording that has just ended with `result`, while its capture is still open.
    pub fn of_recording(device: &CudaDevice, result: candle_core::Result<()>) -> Option<Self> {
        // cudarc holds back the error of a free for its next call.
        let freed = device.cuda_stream().context().check_err();
        let unfreed = unfreed_allocations(device);
        let detail = match (result, freed, unfreed) {
            (Err(error), ..) => error.to_string(),
            (_, Err(error), _) => error.to_string(),
            (_, _, Some(0) | None) => return None,
            (_, _, Some(count)) => format!("tensors left over: {count}"),
        };
        // candle's errors have no kinds, so their words are all that there is to go by.
        let says = |words| detail.contains(words);
        let cause = if says("copies are not") || says("STREAM_CAPTURE_UNSUPPORTED") {
            READS_BACK
        } else if says("CUDA_ERROR_INVALID_VALUE") || unfreed.is_some_and(|count| count > 0) {
            KEEPS
        } else if says("STREAM_CAPTURE_INVALIDATED") {
            DISTURBED
        } else if says("cannot upload uncached") {
            UPLOADS
        } else {
            VARIES
        };
        let reach = match unfreed {
            Some(0) | None if cause == DISTURBED => Reach::Call,
            Some(0) => Reach::Shapes,
            _ => Reach::Step,
        };
        Some(Self {
            message: format!("cannot replay the step: {cause} ({})", first_line(&detail)),
            reach,
        })
    }
}

/// The rest of one of candle's errors is a backtrace.
fn first_line(error: &str) -> &str {
    error.lines().next().unwrap_or_default()
}

/// How many of the open capture's allocations it has not freed, or `None` if it is broken.
fn unfreed_allocations(device: &CudaDevice) -> Option<usize> {
    let succeeds = |status| (status == CUresult::CUDA_SUCCESS).then_some(());
    let stream = device.cuda_stream().cu_stream().cast();
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let (mut id, mut graph, mut len) = (0, ptr::null_mut(), 0);
    let (no_nodes, no_edges, no_len) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    // SAFETY: the device keeps its stream, and the outputs that are null are optional.
    succeeds(unsafe {
        sys::cuStreamGetCaptureInfo_v3(
            stream,
            &mut status,
            &mut id,
            &mut graph,
            no_nodes,
            no_edges,
            no_len,
        )
    })?;
    if status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE {
        return None;
    }
    // SAFETY: the graph lasts as long as this thread's capture. With no list, the call only counts.
    succeeds(unsafe { sys::cuGraphGetNodes(graph, ptr::null_mut(), &mut len) })?;
    let mut nodes = vec![ptr::null_mut(); len];
    if len > 0 {
        // SAFETY: the list has room for `len` nodes.
        succeeds(unsafe { sys::cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut len) })?;
    }
    let (mut made, mut freed) = (0usize, 0);
    for node in nodes {
        let mut kind = CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY;
        // SAFETY: the node is of that graph.
        succeeds(unsafe { sys::cuGraphNodeGetType(node, &mut kind) })?;
        made += usize::from(kind == CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC);
        freed += usize::from(kind == CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_FREE);
    }
    Some(made.saturating_sub(freed))
}
