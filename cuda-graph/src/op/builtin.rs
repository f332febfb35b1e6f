//! The kernels that this crate brings, as PTX text, so that users need no nvcc for them.

use cuda_graph_sys::CUresult;

use super::{Arg, Condition, Dynamic, Kernel, KernelCall, Launch, Op, Transfers, Value, Work};
use crate::error::{ErrorKind, Result};
use crate::resource::{Buffer, Context, Span};

const LOOP_TURN: &str = "cuda_graph_loop_turn";

pub(crate) struct Builtin;

struct FillKernels {
    repeat: Kernel<Dynamic>,
    transfers: Transfers,
}

/// Apart from the fill, since code that sets a condition runs only in a graph.
struct ConditionKernels {
    set: Kernel<Dynamic>,
    turn: Kernel<Dynamic>,
}

/// Apart from the others, since it needs compute capability 9.0.
struct FrameKernel(Option<Kernel<()>>);

/// `None` if the device is too old for a kernel, or the driver is not to compile PTX.
fn if_compiled<T>(loaded: Result<T>) -> Result<Option<T>> {
    const NO_COMPILER: [u32; 2] = [
        CUresult::CUDA_ERROR_JIT_COMPILATION_DISABLED.0,
        CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND.0,
    ];
    loaded
        .map(Some)
        .or_else(|error| match (error.kind(), error.driver_code()) {
            (ErrorKind::Unsupported | ErrorKind::InvalidInput, _) => Ok(None),
            (_, Some(code)) if NO_COMPILER.contains(&code) => Ok(None),
            _ => Err(error),
        })
}

impl Builtin {
    /// Loads every kernel. At its first use, a load would wait for the kernels that are running, and
    /// one of those may be waiting for the host.
    pub(super) fn load(context: &Context) -> Result<()> {
        // Such a context can do all else, and a use of the kernel gives the error again.
        if_compiled(Self::fills(context))?;
        if_compiled(Self::conditions(context))?;
        Self::frame(context).map(drop)
    }

    /// A kernel call that repeats `pattern` over `to`, if the pattern is up to four aligned words.
    pub(super) fn fill(context: &Context, to: &Span, pattern: &[u8]) -> Result<Option<KernelCall>> {
        const MAX_THREADS: usize = 1 << 20;
        let mut words = [0u32; 4];
        if !(8..=size_of_val(&words)).contains(&pattern.len())
            || !pattern.len().is_multiple_of(4)
            || !to.address.is_multiple_of(4)
        {
            return Ok(None);
        }
        bytemuck::cast_slice_mut(&mut words)[..pattern.len()].copy_from_slice(pattern);
        let kernel = Self::fills(context)?;
        let count = to.bytes / pattern.len();
        let mut args = vec![
            Arg(Value::Memory {
                span: to.clone(),
                reads: false,
                writes: true,
            }),
            Arg::value(count as u64),
            Arg::value(pattern.len() as u32 / 4),
        ];
        args.extend(words.map(Arg::value));
        // SAFETY: the kernel writes `count` patterns from the start of `to`, and nothing else.
        match unsafe {
            kernel
                .repeat
                .call(Launch::linear(count.min(MAX_THREADS)), args)
        }
        .work
        {
            Work::Kernel(call) => Ok(Some(call)),
            _ => Ok(None),
        }
    }

    pub(crate) fn transfers(context: &Context) -> Result<Option<&Transfers>> {
        if_compiled(Self::fills(context).map(|kernels| &kernels.transfers))
    }

    fn fills(context: &Context) -> Result<&FillKernels> {
        context.slot(|| {
            let module = context.load_module(include_str!("fill.ptx"))?;
            Ok(FillKernels {
                repeat: module.kernel("cuda_graph_fill")?,
                transfers: Transfers {
                    memset: module.kernel("cuda_graph_memset")?,
                    copy: module.kernel("cuda_graph_copy")?,
                },
            })
        })
    }

    fn conditions(context: &Context) -> Result<&ConditionKernels> {
        context.slot(|| {
            let module = context.load_module(include_str!("condition.ptx"))?;
            Ok(ConditionKernels {
                set: module.kernel("cuda_graph_set_condition")?,
                turn: module.kernel(LOOP_TURN)?,
            })
        })
    }

    /// A kernel that only waits for those before it, if the device has programmatic edges.
    pub(crate) fn frame(context: &Context) -> Result<Option<Op>> {
        if context.device().capability.0 < 9 {
            return Ok(None);
        }
        let FrameKernel(kernel) = context.slot(|| {
            let module = context.load_module(include_str!("frame.ptx"));
            if_compiled(module.and_then(|it| it.kernel("cuda_graph_frame"))).map(FrameKernel)
        })?;
        // SAFETY: the kernel touches no memory.
        let call = |kernel: &Kernel<()>| unsafe { kernel.call(Launch::new(1, 1), ()) };
        Ok(kernel.as_ref().map(call))
    }

    /// Sets the enclosing condition to `value`, which has one element.
    pub(crate) fn set_condition(context: &Context, value: &Buffer<u32>) -> Result<Op> {
        let args = vec![Arg::condition(Condition::ENCLOSING), Arg::read(value)];
        // SAFETY: the kernel reads one element.
        Ok(unsafe { Self::conditions(context)?.set.call(Launch::new(1, 1), args) })
    }

    pub(crate) fn is_loop_turn(op: &Op) -> bool {
        op.kernel_name() == Some(LOOP_TURN)
    }

    /// Counts a turn in `state`, which has two elements, and decides on the next one: by `value`
    /// and the limit or, with no value, by leaving `condition` alone until the limit.
    pub(crate) fn loop_turn(
        context: &Context,
        condition: Condition,
        value: Option<&Buffer<u32>>,
        state: &Buffer<u32>,
        limit: u32,
        first: bool,
    ) -> Result<Op> {
        let value = value.map_or_else(Arg::null, Arg::read);
        let args = vec![
            Arg::condition(condition),
            value,
            Arg::write(state),
            Arg::value(limit),
            Arg::value(u32::from(first)),
        ];
        // SAFETY: the kernel reads one element of `value`, and updates two of `state`.
        Ok(unsafe {
            Self::conditions(context)?
                .turn
                .call(Launch::new(1, 1), args)
        }
        .label("next turn?"))
    }
}
