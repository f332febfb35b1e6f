//! What planning knows of the device and the kernels, gathered beforehand so that it asks no driver.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use cuda_graph_ptx::analysis::Source;

use super::written::Written;
use super::{FullEdgeReason, OptimizeOptions};
use crate::error::Result;
use crate::op::{Builtin, KernelCall, Op, Program, Transfers};
use crate::order::Touch;
use crate::raw::Device;
use crate::resource::{Context, Function, Span};

/// The compute capabilities whose machine code the tests read, to see that no `.nc` load is moved
/// above the wait. That rests on how the assembler behaves, and not on what it promises.
const CHECKED_FOR_NC: [(u32, u32); 3] = [(9, 0), (10, 0), (12, 0)];

pub(super) struct Facts<'a> {
    pub(super) device: &'a Device,
    kernels: HashMap<*const Function, KernelFacts>,
    transfers: Option<Transfers>,
    /// All that the graph's ops may write, if that is known and a late wait needs it.
    written: Option<Written>,
}

struct KernelFacts {
    /// Why no copy of it can be made to wait.
    refusal: Option<FullEdgeReason>,
    rereads: bool,
    may_merge: bool,
    variables: Vec<(usize, Touch)>,
}

impl<'a> Facts<'a> {
    /// About `ops` and all inside them.
    pub(super) fn gather<'o>(
        context: &'a Context,
        ops: impl IntoIterator<Item = &'o Op>,
    ) -> Result<Self> {
        let (mut functions, mut has_transfer) = (HashMap::new(), false);
        for op in ops {
            op.walk(&mut |op| {
                has_transfer |= op.transfer_bytes().is_some();
                functions.extend(
                    op.kernel()
                        .map(|it| (Arc::as_ptr(&it.function), &it.function)),
                );
            });
        }
        let device = context.device();
        let transfers =
            (has_transfer && device.capability.0 >= 7).then(|| Builtin::transfers(context));
        let transfers = transfers.transpose()?.flatten();
        let own = transfers
            .into_iter()
            .flat_map(Transfers::functions)
            .map(|it| (Arc::as_ptr(it), it));
        let kernels = functions.into_iter().chain(own);
        let kernels = kernels.map(|(key, function)| Ok((key, KernelFacts::of(function, device)?)));
        Ok(Self {
            device,
            kernels: kernels.collect::<Result<_>>()?,
            transfers: transfers.cloned(),
            written: None,
        })
    }

    pub(super) fn transfers(&self) -> Option<Transfers> {
        self.transfers.clone()
    }

    /// `op` as a kernel call, if it is one or can be run as one.
    pub(super) fn as_call<'o>(&self, op: &'o Op) -> Cow<'o, Op> {
        let call = self.transfers.as_ref().and_then(|it| it.op_for(op));
        call.map_or(Cow::Borrowed(op), Cow::Owned)
    }

    /// About a whole graph.
    pub(super) fn of_graph(
        context: &'a Context,
        top: &Program,
        options: OptimizeOptions,
    ) -> Result<Self> {
        let mut facts = Self::gather(context, top.ops())?;
        // What a kernel polls for may tell it that the host or another stream has written more.
        let polls = |call: &KernelCall| call.function.accesses().is_some_and(|it| it.polls);
        let is_unknown = |op: &Op| {
            op.is_opaque() || op.hidden_accesses().is_some() || op.kernel().is_some_and(polls)
        };
        if options.late_wait && top.find(is_unknown).is_none() {
            let mut touches = Vec::new();
            top.ops().for_each(|op| facts.touches(op, &mut touches));
            facts.written = Some(Written::new(touches.iter()));
        }
        Ok(facts)
    }

    /// Whether the options ask for late waits, and all that changes while the graph runs is known.
    pub(super) fn allows_late_waits(&self) -> bool {
        self.written.is_some()
    }

    /// Whether no op of the graph may write any of these bytes.
    pub(super) fn is_steady(&self, ranges: &[Touch]) -> bool {
        self.written.as_ref().is_some_and(|it| !it.meets(ranges))
    }

    /// The sources of a kernel call's addresses, for whose ranges `test` holds.
    pub(super) fn sources(&self, op: &Op, test: impl Fn(&[Touch]) -> bool) -> Vec<Source> {
        let Some((call, accesses)) = op
            .kernel()
            .and_then(|it| Some((it, it.function.accesses()?)))
        else {
            return Vec::new();
        };
        let whole = |span: &Span| Touch::new(span.address..span.end(), false);
        // A pointer may lead on from its own buffer into any range that is declared besides.
        let extras = op.extras.iter().flat_map(|it| &it.spans);
        let declared = Vec::from_iter(extras.map(|it| whole(&it.0)));
        let mut behind_values = declared.clone();
        behind_values.extend(op.aliased_arguments().map(whole));
        let undeclared = op.undeclared_buffers().into_iter();
        behind_values.extend(undeclared.map(|it| Touch::new(it.address..it.end(), false)));
        let variables = self
            .kernels
            .get(&Arc::as_ptr(&call.function))
            .map_or(&[][..], |it| &it.variables);
        let holds = |source: &Source| match *source {
            Source::Parameter { index, offset } => {
                let arg = call.args.get(index);
                match arg.and_then(|arg| arg.span_at(offset as usize)) {
                    Some(span) => test(&[&[whole(span)], &declared[..]].concat()),
                    // The word may be part of a pointer that is not aligned, or of a tensor map.
                    None => {
                        let near = arg.iter().flat_map(|arg| arg.pointees());
                        let near = Vec::from_iter(near.map(|it| whole(&it.span)));
                        test(&[&near[..], &behind_values[..]].concat())
                    }
                }
            }
            Source::Variable(id) => test(
                variables
                    .iter()
                    .find(|it| it.0 == id)
                    .map(|it| it.1)
                    .as_slice(),
            ),
        };
        accesses
            .sources
            .iter()
            .map(|it| it.source)
            .filter(holds)
            .collect()
    }

    /// Whether the op keeps its place against every other, by its own word or by its PTX.
    pub(super) fn is_barrier(&self, op: &Op) -> bool {
        op.is_barrier() || op.find(|op| op.hidden_accesses().is_some()).is_some()
    }

    /// Notes that a merged kernel with `function` in it did not compile.
    pub(super) fn rule_out_merging(&mut self, function: &Arc<Function>) {
        if let Some(kernel) = self.kernels.get_mut(&Arc::as_ptr(function)) {
            kernel.may_merge = false;
        }
    }

    pub(super) fn may_merge(&self, function: &Arc<Function>) -> bool {
        self.kernels
            .get(&Arc::as_ptr(function))
            .is_some_and(|it| it.may_merge)
    }

    /// Notes that a copy of `function` did not compile.
    pub(super) fn rule_out(&mut self, function: &Arc<Function>) {
        if let Some(kernel) = self.kernels.get_mut(&Arc::as_ptr(function)) {
            kernel.refusal = Some(FullEdgeReason::EditFailed);
        }
    }

    /// Why `call` cannot run an edited copy of its kernel.
    pub(super) fn refusal(&self, call: &KernelCall) -> Option<FullEdgeReason> {
        self.refusal_of(&call.function)
    }

    pub(super) fn refusal_of(&self, function: &Arc<Function>) -> Option<FullEdgeReason> {
        match self.kernels.get(&Arc::as_ptr(function)) {
            Some(kernel) => kernel.refusal,
            None => Some(FullEdgeReason::EditFailed),
        }
    }

    /// Whether the kernel seems to go over the same memory more than once.
    pub(super) fn rereads(&self, function: &Arc<Function>) -> bool {
        self.kernels
            .get(&Arc::as_ptr(function))
            .is_some_and(|kernel| kernel.rereads)
    }

    /// Appends what `op` declares, and then what it is seen to reach besides: module variables,
    /// buffers whose addresses are among its values, and those that it writes though it says not.
    pub(super) fn touches(&self, op: &Op, all: &mut Vec<Touch>) {
        op.touches(all);
        op.walk(&mut |op| {
            let Some(call) = op.kernel() else { return };
            let kernel = self.kernels.get(&Arc::as_ptr(&call.function));
            all.extend(
                kernel
                    .iter()
                    .flat_map(|kernel| &kernel.variables)
                    .map(|it| it.1),
            );
            all.extend(
                op.hidden_writes()
                    .map(|(_, it)| Touch::new(it.address..it.end(), true)),
            );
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
            // A copy reads constants as global memory, which a loop would pay for at each turn.
            Some(Ok(verdict)) if verdict.constants_in_loop => Some(FullEdgeReason::HoistedLoads),
            Some(Ok(verdict)) => (verdict.has_nc_loads
                && !CHECKED_FOR_NC.contains(&device.capability))
            .then_some(FullEdgeReason::UncheckedDevice),
        };
        Ok(Self {
            refusal,
            rereads: matches!(function.verdict(), Some(Ok(verdict)) if verdict.rereads),
            may_merge: true,
            variables: function.variables()?.into(),
        })
    }
}
