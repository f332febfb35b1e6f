//! Ops and their edges: the truth about a graph.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{self, AtomicU64, Ordering};

use super::{Form, Op, Work};
use crate::error::{Error, Result};
use crate::order::Dag;
use crate::raw::RawContext;
use crate::resource::{Companions, Guard, Span};
use crate::timeline::Claims;

/// Names a recorded op, in its graph and in the execs made from it.
///
/// An op that ran at once on a stream has an id that names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OpId {
    /// The recording that the op is of.
    pub(crate) serial: u64,
    /// Counts the recording's ops. Those in a body come before their conditional.
    pub(crate) number: u32,
}

impl OpId {
    pub(crate) const EAGER: Self = Self {
        serial: 0,
        number: 0,
    };
}

/// The ids that a program has from graphs that it was a clone of: for each, its serial and how many
/// numbers had been given out when the two parted. Those counts ascend.
#[derive(Clone, Default)]
pub(crate) struct Inherited(Vec<(u64, u32)>);

impl Inherited {
    #[inline]
    fn serial_of(&self, number: u32) -> Option<u64> {
        let (serial, _) = self
            .0
            .get(self.0.partition_point(|&(_, end)| end <= number))?;
        Some(*serial)
    }

    pub(crate) fn contains(&self, id: OpId) -> bool {
        self.serial_of(id.number) == Some(id.serial)
    }
}

#[derive(Clone)]
pub(crate) struct Program {
    pub(crate) context: Arc<RawContext>,
    /// Shared by a graph and its bodies, but not its children.
    pub(crate) serial: u64,
    pub(crate) inherited: Inherited,
    /// That of the stream that it was captured on, which ops that come later get too.
    pub(crate) priority: i32,
    /// The index of the first op that was recorded in place.
    in_place: Option<usize>,
    /// In recorded order, each with its [`OpId::number`].
    nodes: Vec<(u32, Op)>,
    /// How many ops were inside those when they were added.
    inner_ops: usize,
    /// At the top of a graph, the symbol of each of the user's conditions that was recorded to decide
    /// a branch or a loop, at any depth but not in children.
    pub(crate) decided: BTreeSet<u64>,
    /// The edges as recorded.
    pub(crate) order: Dag,
    /// Those of them that the user asked for by name.
    pub(crate) requested: Dag,
    /// The indices of the ops at which streams meet: waits that have become edges, and the ops that a
    /// wait for an internal event follows.
    pub(crate) meetings: BTreeSet<u32>,
    pub(crate) branches: Branches,
    /// Watches the memory of lifted ops.
    pub(crate) guard: Option<Arc<Guard>>,
}

/// How a program's foreign calls are sorted into branches, each of which has a stream of its own.
#[derive(Clone, Default)]
pub(crate) struct Branches {
    /// The streams that the calls were given, and that later ones get.
    pub(crate) companions: Option<Arc<Companions>>,
    pub(crate) count: usize,
    /// Each branch, by the number of its last call.
    pub(crate) ends: BTreeMap<u32, usize>,
    /// By an op's number, how many of its predecessors, from the first, may still lead back to one
    /// of those calls. All of them may if it is not listed.
    pub(crate) leads: BTreeMap<u32, u32>,
}

impl Program {
    pub(crate) fn new(context: &Arc<RawContext>) -> Self {
        Self::empty(context, Self::new_serial())
    }

    pub(crate) fn new_serial() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn empty(context: &Arc<RawContext>, serial: u64) -> Self {
        Self {
            context: Arc::clone(context),
            serial,
            inherited: Inherited::default(),
            priority: 0,
            in_place: None,
            nodes: Vec::new(),
            inner_ops: 0,
            decided: BTreeSet::new(),
            order: Dag::default(),
            requested: Dag::default(),
            meetings: BTreeSet::new(),
            branches: Branches::default(),
            guard: None,
        }
    }

    /// [`Arc::make_mut`] without its atomic exchange, which only guards against a `Weak`.
    #[inline(always)]
    pub(crate) fn make_mut(shared: &mut Arc<Self>) -> &mut Self {
        if Arc::strong_count(shared) > 1 {
            return Arc::make_mut(shared);
        }
        debug_assert_eq!(Arc::weak_count(shared), 0);
        atomic::fence(Ordering::Acquire);
        // SAFETY: this is the only `Arc`, it is borrowed exclusively, and no `Weak` of a program is
        // ever made. The fence orders us after the uses of those that were dropped.
        unsafe { &mut *Arc::as_ptr(shared).cast_mut() }
    }

    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Counts the ops at every depth, as they were added.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.nodes.len() + self.inner_ops
    }

    pub(crate) fn ops(&self) -> impl Iterator<Item = &Op> {
        self.nodes.iter().map(|node| &node.1)
    }

    #[inline]
    pub(crate) fn op(&self, index: usize) -> &Op {
        &self.nodes[index].1
    }

    #[inline]
    pub(crate) fn number(&self, index: usize) -> u32 {
        self.nodes[index].0
    }

    #[inline]
    pub(crate) fn id(&self, index: usize) -> OpId {
        let number = self.number(index);
        let serial = self.inherited.serial_of(number).unwrap_or(self.serial);
        OpId { serial, number }
    }

    /// Makes the ids of later ops differ from those that a copy of this program gives out.
    pub(crate) fn part_from_copies(&mut self) {
        self.inherited.0.push((self.serial, self.next_number()));
        self.serial = Self::new_serial();
    }

    /// Those of the recordings that its ops are from.
    pub(crate) fn serials(&self) -> impl Iterator<Item = u64> {
        self.inherited.0.iter().map(|it| it.0).chain([self.serial])
    }

    pub(crate) fn next_number(&self) -> u32 {
        self.nodes.last().map_or(0, |node| node.0 + 1)
    }

    /// Appends a prepared op. `order` includes `requested`.
    pub(crate) fn push(&mut self, number: u32, op: Op, order: &[u32], requested: &[u32]) {
        if op.foreign().is_some() && op.form() == Form::InPlace {
            self.in_place.get_or_insert(self.nodes.len());
        }
        self.inner_ops += op.size() - 1;
        self.nodes.push((number, op));
        self.order.push(order.iter().copied());
        self.requested.push(requested.iter().copied());
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.nodes.shrink_to_fit();
        self.order.shrink_to_fit();
        self.requested.shrink_to_fit();
        self.branches.leads.clear();
    }

    /// The index of an op of this very level, in the recording `serial`.
    pub(crate) fn resolve(&self, id: OpId, serial: u64) -> Result<u32> {
        let is_ours = id.serial == serial || self.inherited.contains(id);
        match self.step_towards(id.number).filter(|_| is_ours) {
            Some((index, None)) => Ok(index as u32),
            _ if id == OpId::EAGER => Err(Error::invalid(
                "it depends on an id that names no op of a graph, as that of eager work or of an internal event does",
            )),
            _ => Err(Error::invalid(
                "it depends on an op of another graph or body",
            )),
        }
    }

    /// The index of the op with this number, or of the conditional and its body that may hold it.
    #[inline]
    pub(crate) fn step_towards(&self, number: u32) -> Option<(usize, Option<usize>)> {
        if self
            .nodes
            .get(number as usize)
            .is_some_and(|node| node.0 == number)
        {
            return Some((number as usize, None));
        }
        let index = self.nodes.partition_point(|node| node.0 < number);
        let (found, op) = self.nodes.get(index)?;
        if *found == number {
            return Some((index, None));
        }
        op.control()?;
        op.bodies()
            .iter()
            .position(|body| body.next_number() > number)
            .map(|body| (index, Some(body)))
    }

    /// The level that holds the op with this number, and its index there.
    pub(crate) fn locate(&self, number: u32) -> Option<(&Self, usize)> {
        match self.step_towards(number)? {
            (index, None) => Some((self, index)),
            (index, Some(body)) => self.op(index).bodies()[body].locate(number),
        }
    }

    pub(crate) fn get(&self, number: u32) -> Option<&Op> {
        self.locate(number).map(|(level, index)| level.op(index))
    }

    #[inline]
    pub(crate) fn op_mut(&mut self, index: usize) -> &mut Op {
        &mut self.nodes[index].1
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, number: u32) -> Option<&mut Op> {
        let (index, body) = self.step_towards(number)?;
        let op = self.op_mut(index);
        let Some(body) = body else { return Some(op) };
        let Work::Nested(nested) = &mut op.work else {
            return None;
        };
        Arc::make_mut(nested).bodies[body].get_mut(number)
    }

    /// The first op, at any depth, that passes `test`.
    pub(crate) fn find(&self, test: impl Fn(&Op) -> bool) -> Option<&Op> {
        self.ops().find_map(|op| op.find(&test))
    }

    /// Visits the ranges of its ops and of those in its bodies, but not those of a child graph.
    pub(crate) fn spans_outside_children(&self, visit: &mut impl FnMut(&Span)) {
        for op in self.ops() {
            op.own_spans(|span, _| visit(span));
            for body in op.bodies().iter().filter(|_| op.control().is_some()) {
                body.spans_outside_children(visit);
            }
        }
    }

    pub(crate) fn claims(&self) -> Claims {
        let mut claims = Claims::default();
        self.ops().for_each(|op| op.claims(|it| claims.add(it)));
        self.guard.iter().for_each(|it| claims.add(it));
        claims
    }

    /// Its guard, and those of the child graphs in it.
    pub(crate) fn guards(&self) -> Vec<&Guard> {
        let mut all = Vec::from_iter(self.guard.as_deref());
        for op in self.ops() {
            op.walk(&mut |op| all.extend(op.bodies().iter().filter_map(|it| it.guard.as_deref())));
        }
        all
    }

    pub(crate) fn check_memory(&self) -> Result<()> {
        self.guards().into_iter().try_for_each(Guard::check)
    }

    /// A copy in which `replace` gives the op for each index that was recorded in place.
    pub(crate) fn with_in_place_replaced(
        &self,
        replace: &mut dyn FnMut(usize) -> Result<Op>,
    ) -> Result<Self> {
        let mut copy = self.clone();
        for (index, (_, op)) in copy.nodes.iter_mut().enumerate() {
            if op.form() == Form::InPlace {
                *op = replace(index)?;
                copy.inner_ops += op.size() - 1;
            }
        }
        copy.in_place = None;
        Ok(copy)
    }

    /// The first op that was recorded in place. With one, the program is in one driver graph only.
    pub(crate) fn in_place(&self) -> Option<&Op> {
        self.in_place.map(|index| self.op(index))
    }

    /// Refuses a program that exists in one driver graph only.
    pub(crate) fn check_lowerable(&self) -> Result<()> {
        match self.in_place() {
            None => Ok(()),
            Some(op) => Err(Error::unsupported(format_args!(
                "{op} was recorded in place, and the driver cannot copy or rewire it; use \
                 `Graph::lift` or, if the work does not allocate, record it with `foreign`, and \
                 declare its ranges or mark it opaque"
            ))),
        }
    }
}
