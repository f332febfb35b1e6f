//! What planning knows of the device and the kernels, gathered beforehand so that it asks no driver.

use std::collections::HashMap;
use std::sync::Arc;

use super::FullEdgeReason;
use crate::error::Result;
use crate::op::{Builtin, Form, KernelCall, Memset, Op};
use crate::order::Touch;
use crate::raw::Device;
use crate::resource::{Context, Function};

/// The compute capabilities whose machine code the tests read, to see that no `.nc` load is moved
/// above the wait. That rests on how the assembler behaves, and not on what it promises.
const CHECKED_FOR_NC: [(u32, u32); 3] = [(9, 0), (10, 0), (12, 0)];

pub(super) struct Facts<'a> {
    pub(super) device: &'a Device,
    kernels: HashMap<*const Function, KernelFacts>,
    memset: Option<Memset>,
}

struct KernelFacts {
    /// Why no copy of it can be made to wait.
    refusal: Option<FullEdgeReason>,
    rereads: bool,
    variables: Vec<Touch>,
}

impl<'a> Facts<'a> {
    /// About `ops` and all inside them.
    pub(super) fn gather<'o>(
        context: &'a Context,
        ops: impl IntoIterator<Item = &'o Op>,
    ) -> Result<Self> {
        let (mut functions, mut has_fill) = (HashMap::new(), false);
        for op in ops {
            op.walk(&mut |op| {
                has_fill |= op.form() == Form::Fill;
                functions.extend(
                    op.kernel()
                        .map(|it| (Arc::as_ptr(&it.function), &it.function)),
                );
            });
        }
        let device = context.device();
        let memset = (has_fill && device.capability.0 >= 9).then(|| Builtin::memset(context));
        let memset = memset.transpose()?;
        let own = memset.map(|it| (Arc::as_ptr(it.function()), it.function()));
        let kernels = functions.into_iter().chain(own);
        let kernels = kernels.map(|(key, function)| Ok((key, KernelFacts::of(function, device)?)));
        Ok(Self {
            device,
            kernels: kernels.collect::<Result<_>>()?,
            memset: memset.cloned(),
        })
    }

    pub(super) fn memset(&self) -> Option<Memset> {
        self.memset.clone()
    }

    /// Notes that a copy of `function` did not compile.
    pub(super) fn rule_out(&mut self, function: &Arc<Function>) {
        if let Some(kernel) = self.kernels.get_mut(&Arc::as_ptr(function)) {
            kernel.refusal = Some(FullEdgeReason::EditFailed);
        }
    }

    /// Why `call` cannot run an edited copy of its kernel.
    pub(super) fn refusal(&self, call: &KernelCall) -> Option<FullEdgeReason> {
        match self.kernels.get(&Arc::as_ptr(&call.function)) {
            Some(kernel) => kernel.refusal,
            None => Some(FullEdgeReason::EditFailed),
        }
    }

    /// Whether the kernel of `call` seems to go over the same memory more than once.
    pub(super) fn rereads(&self, call: &KernelCall) -> bool {
        self.kernels
            .get(&Arc::as_ptr(&call.function))
            .is_some_and(|kernel| kernel.rereads)
    }

    /// Appends what `op` declares, and then what it is seen to reach besides: module variables, and
    /// buffers whose addresses are among its values.
    pub(super) fn touches(&self, op: &Op, all: &mut Vec<Touch>) {
        op.touches(all);
        op.walk(&mut |op| {
            let Some(call) = op.kernel() else { return };
            let kernel = self.kernels.get(&Arc::as_ptr(&call.function));
            all.extend(kernel.iter().flat_map(|kernel| &kernel.variables));
            let buffers = op.undeclared_buffers().into_iter();
            all.extend(buffers.map(|it| Touch::new(it.address..it.end(), true)));
        });
    }
}

impl KernelFacts {
    fn of(function: &Function, device: &Device) -> Result<Self> {
        let refusal = match function.verdict() {
            None => Some(FullEdgeReason::NoPtx),
            Some(Err(refusal)) => Some(FullEdgeReason::of(refusal)),
            Some(Ok(verdict)) => (verdict.has_nc_loads
                && !CHECKED_FOR_NC.contains(&device.capability))
            .then_some(FullEdgeReason::UncheckedDevice),
        };
        Ok(Self {
            refusal,
            rereads: matches!(function.verdict(), Some(Ok(verdict)) if verdict.rereads),
            variables: function.variables()?.into(),
        })
    }
}
