//! A context's streams, which outlive their handles until their work has finished.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::ThreadId;
use std::{iter, mem};

use super::slots::Slots;
use super::{Companions, Context};
use crate::error::Result;
use crate::raw::{self, Owned, RawStream};
use crate::timeline::{Holders, Timeline, TimelineId};
use crate::util::lock;

/// How many streams each allocation, or new stream, pays for looking at. If more have work queued,
/// several such calls share one look, or making many would take quadratic time.
const VISITS_PER_CALL: usize = 16;

/// What all handles of one stream share.
#[expect(
    missing_debug_implementations,
    reason = "public only for a sealed trait"
)]
pub struct StreamCore {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) slots: Arc<Slots>,
    pub(crate) companions: Arc<Companions>,
    pub(crate) context: Context,
}

impl StreamCore {
    pub(crate) fn new(context: &Context, priority: i32) -> Result<Arc<Self>> {
        raw::refuse_in_callback()?;
        context.collect_if_due();
        Self::make(context, priority, false)
    }

    fn make(context: &Context, priority: i32, scratch: bool) -> Result<Arc<Self>> {
        let (streams, raw) = (context.streams(), RawStream::new(context.raw(), priority)?);
        let timeline = Timeline::new(raw, None, &streams.holders);
        Ok(lock(&streams.table).add(context, timeline, scratch.then_some(priority)))
    }

    /// Two adoptions of one stream must share one lock and one state. `owns` tells whether dropping
    /// the owner in `raw` does anything.
    pub(crate) fn adopt(
        context: &Context,
        raw: RawStream,
        home: Option<ThreadId>,
        owns: bool,
    ) -> Arc<Self> {
        let streams = context.streams();
        // Streams that are adopted and given back must not pile up either.
        if is_due(&streams.adoptions, streams.dropped_count()) {
            streams.remove_finished();
        }
        let timeline = Timeline::new(raw, home, &streams.holders);
        let mut table = lock(&streams.table);
        let id = table.by_handle.get(&handle_of(&timeline)).copied();
        let known = id.and_then(|id| {
            let entry = table.entries.get_mut(&id)?;
            let core = entry.core.upgrade()?;
            // The first adoption may be a borrow that ends before this one.
            if owns && entry.timeline.raw().is_adopted() {
                entry.twins.push(Arc::clone(&timeline));
            }
            Some(core)
        });
        known.unwrap_or_else(|| table.add(context, Arc::clone(&timeline), None))
    }

    /// A stream that no one else has, to record on. It is reused once the result is dropped.
    pub(crate) fn scratch(context: &Context, priority: i32) -> Result<Arc<Self>> {
        raw::refuse_in_callback()?;
        let spare = lock(&context.streams().table).lend_spare(context, priority);
        spare.map_or_else(|| Self::make(context, priority, true), Ok)
    }

    /// Every so many submissions, releases what finished work held.
    #[inline(always)]
    pub(crate) fn after_submission(&self, number: u64) {
        if self.timeline.takes_look(number) {
            self.look();
        }
    }

    #[cold]
    fn look(&self) {
        // A stream that holds nothing still has events to retire.
        if self.timeline.holds_nothing() {
            self.timeline.read_marks();
        }
        self.context.release_finished();
    }
}

impl Drop for StreamCore {
    fn drop(&mut self) {
        self.timeline.close();
        lock(&self.context.streams().table).take_back(self.timeline.id());
    }
}

struct Entry {
    slots: Arc<Slots>,
    timeline: Arc<Timeline>,
    /// Later adoptions of the stream, kept for their owners.
    twins: Vec<Arc<Timeline>>,
    core: Weak<StreamCore>,
    /// Its priority, if it is a scratch stream.
    scratch: Option<i32>,
}

impl Entry {
    fn lend(&mut self, context: &Context) -> Arc<StreamCore> {
        let (timeline, slots) = (Arc::clone(&self.timeline), Arc::clone(&self.slots));
        let core = Arc::new(StreamCore {
            timeline,
            slots,
            companions: Arc::default(),
            context: context.clone(),
        });
        self.core = Arc::downgrade(&core);
        core
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // We could not see its work end, and a ticket of a timeline that is gone counts as done.
        if !self.timeline.holds_nothing() && !self.timeline.is_known_idle() {
            mem::forget(Arc::clone(&self.timeline));
        }
        // An open capture puts off the slots' values, so it must put off their stream too.
        if !self.slots.is_empty() {
            let (slots, twins) = (mem::take(&mut self.slots), mem::take(&mut self.twins));
            drop(Owned::new((slots, Arc::clone(&self.timeline), twins), None));
        }
    }
}

/// A driver's handle, and the thread on which it means that stream, if there is only one.
type Handle = (usize, Option<ThreadId>);

fn handle_of(timeline: &Timeline) -> Handle {
    (timeline.raw().handle().addr(), timeline.home())
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<TimelineId, Entry>,
    /// The entry that was lent last for each handle.
    by_handle: HashMap<Handle, TimelineId>,
    /// Streams with no handle left, which go once their work has finished.
    dropped: BTreeSet<TimelineId>,
    /// Scratch streams that no one has, by their priorities.
    spare: BTreeSet<(i32, TimelineId)>,
}

impl Table {
    fn add(
        &mut self,
        context: &Context,
        timeline: Arc<Timeline>,
        scratch: Option<i32>,
    ) -> Arc<StreamCore> {
        let id = timeline.id();
        self.by_handle.insert(handle_of(&timeline), id);
        let entry = Entry {
            slots: Arc::default(),
            timeline,
            twins: Vec::new(),
            core: Weak::new(),
            scratch,
        };
        self.entries.entry(id).or_insert(entry).lend(context)
    }

    fn lend_spare(&mut self, context: &Context, priority: i32) -> Option<Arc<StreamCore>> {
        let mut spare = self
            .spare
            .range((priority, 0)..=(priority, TimelineId::MAX));
        // While one has work of a user's to track, housekeeping could break a capture of it.
        let &(_, id) = spare.find(|it| self.timeline(it.1).is_some_and(|it| it.is_at_rest()))?;
        self.spare.remove(&(priority, id));
        let entry = self.entries.get_mut(&id)?;
        self.by_handle.insert(handle_of(&entry.timeline), id);
        Some(entry.lend(context))
    }

    fn take_back(&mut self, id: TimelineId) {
        match self.entries.get(&id).and_then(|entry| entry.scratch) {
            Some(priority) => self.spare.insert((priority, id)),
            None => self.dropped.insert(id),
        };
    }

    fn timeline(&self, id: TimelineId) -> Option<&Arc<Timeline>> {
        self.entries.get(&id).map(|entry| &entry.timeline)
    }

    fn remove(&mut self, id: TimelineId) -> Option<Entry> {
        self.dropped.remove(&id);
        let entry = self.entries.remove(&id)?;
        let handle = handle_of(&entry.timeline);
        if self.by_handle.get(&handle) == Some(&id) {
            self.by_handle.remove(&handle);
        }
        Some(entry)
    }
}

/// Timelines are visited outside the locks, since releasing runs users' destructors.
#[derive(Default)]
pub(super) struct Streams {
    table: Mutex<Table>,
    holders: Arc<Holders>,
    /// The stream that was last found busy, and so most likely still is.
    busy: AtomicU64,
    /// The allocations and new streams since the last of them that took a look.
    allocations: AtomicUsize,
    /// The same for adoptions, which look only at the dropped streams.
    adoptions: AtomicUsize,
}

impl Streams {
    /// Counts an allocation or a new stream, and tells whether it is the one to look.
    pub(super) fn takes_look(&self) -> bool {
        is_due(
            &self.allocations,
            self.holders.count().max(self.dropped_count()),
        )
    }

    fn dropped_count(&self) -> usize {
        lock(&self.table).dropped.len()
    }

    /// The timelines of a set of ids that may change meanwhile, from `start` on.
    fn walk(
        &self,
        mut start: TimelineId,
        first_from: impl Fn(TimelineId) -> Option<TimelineId>,
    ) -> impl Iterator<Item = Arc<Timeline>> {
        let ids = iter::from_fn(move || first_from(start).inspect(|id| start = id + 1));
        ids.filter_map(|id| lock(&self.table).timeline(id).cloned())
    }

    fn all_from(&self, start: TimelineId) -> impl Iterator<Item = Arc<Timeline>> {
        self.walk(start, |id| {
            Some(*lock(&self.table).entries.range(id..).next()?.0)
        })
    }

    pub(super) fn holders(&self) -> impl Iterator<Item = Arc<Timeline>> {
        self.walk(0, |id| self.holders.first_from(id))
    }

    fn dropped(&self) -> impl Iterator<Item = Arc<Timeline>> {
        self.walk(0, |id| {
            lock(&self.table).dropped.range(id..).next().copied()
        })
    }

    /// Destroys the dropped streams whose work has finished, and the values in their slots.
    pub(super) fn remove_finished(&self) {
        for timeline in self.dropped().filter(|it| has_finished(it)) {
            let entry = lock(&self.table).remove(timeline.id());
            drop(entry);
        }
    }

    /// Whether all work that we have queued has finished.
    pub(super) fn are_idle(&self) -> bool {
        let suspect = self.all_from(self.busy.load(Ordering::Relaxed)).take(1);
        let busy = suspect.chain(self.all_from(0)).find(|it| !has_finished(it));
        busy.inspect(|it| self.busy.store(it.id(), Ordering::Relaxed))
            .is_none()
    }

    /// Waits for the streams that may be keeping memory which no one else has.
    pub(super) fn drain_holders(&self) {
        let has_slots = |timeline: &Arc<Timeline>| {
            let entries = &lock(&self.table).entries;
            (entries.get(&timeline.id())).is_some_and(|entry| !entry.slots.is_empty())
        };
        drain(self.holders().chain(self.dropped().filter(has_slots)));
    }

    pub(super) fn drain_all(&self) {
        drain(self.all_from(0));
    }
}

/// Adds one to `calls`, and spends them if they now pay for this many visits.
fn is_due(calls: &AtomicUsize, visits: usize) -> bool {
    let is_due = calls.fetch_add(1, Ordering::Relaxed) + 1 >= visits.div_ceil(VISITS_PER_CALL);
    if is_due {
        calls.store(0, Ordering::Relaxed);
    }
    is_due
}

fn has_finished(timeline: &Timeline) -> bool {
    if !timeline.is_known_idle() {
        timeline.look();
    }
    timeline.is_known_idle()
}

fn drain(timelines: impl Iterator<Item = Arc<Timeline>>) {
    for timeline in timelines {
        // A timeline that could not be waited for keeps what it holds.
        let _ = timeline.drain();
    }
}
