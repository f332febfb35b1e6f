//! A context's list of streams, which outlives their handles until their work has finished.

use std::mem;
use std::sync::{Arc, Mutex, Weak};
use std::thread::ThreadId;

use super::Context;
use super::slots::Slots;
use crate::error::Result;
use crate::raw::{self, Owned, RawStream};
use crate::timeline::Timeline;
use crate::util::lock;

/// What all handles of one stream share.
#[expect(
    missing_debug_implementations,
    reason = "public only for a sealed trait"
)]
pub struct StreamCore {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) slots: Arc<Slots>,
    pub(crate) context: Context,
}

impl StreamCore {
    pub(crate) fn new(context: &Context, priority: i32) -> Result<Arc<Self>> {
        raw::refuse_in_callback()?;
        context.collect();
        let timeline = Timeline::new(RawStream::new(context.raw(), priority)?, None);
        Ok(Entry::add(
            &mut lock(&context.streams().0),
            context,
            timeline,
            false,
        ))
    }

    /// Two adoptions of one stream must share one lock and one state. `owns` tells whether dropping
    /// the owner in `raw` does anything.
    pub(crate) fn adopt(
        context: &Context,
        raw: RawStream,
        home: Option<ThreadId>,
        owns: bool,
    ) -> Arc<Self> {
        let timeline = Timeline::new(raw, home);
        let mut entries = lock(&context.streams().0);
        let same = |entry: &&mut Entry| {
            entry.timeline.raw().handle() == timeline.raw().handle() && entry.timeline.is_at_home()
        };
        let known = entries.iter_mut().filter(same).find_map(|entry| {
            let core = entry.core.upgrade()?;
            // The first adoption may be a borrow that ends before this one.
            if owns && entry.timeline.raw().is_adopted() {
                entry.twins.push(Arc::clone(&timeline));
            }
            Some(core)
        });
        known.unwrap_or_else(|| Entry::add(&mut entries, context, Arc::clone(&timeline), false))
    }

    /// A stream that no one else has, to record on. It is reused once the result is dropped.
    pub(crate) fn scratch(context: &Context) -> Result<Arc<Self>> {
        raw::refuse_in_callback()?;
        // While one has work of a user's to track, housekeeping could record into a capture of it.
        let free = |entry: &&mut Entry| {
            entry.scratch && entry.core.strong_count() == 0 && entry.timeline.is_known_idle()
        };
        if let Some(entry) = lock(&context.streams().0).iter_mut().find(free) {
            return Ok(entry.lend(context));
        }
        let timeline = Timeline::new(RawStream::new(context.raw(), 0)?, None);
        Ok(Entry::add(
            &mut lock(&context.streams().0),
            context,
            timeline,
            true,
        ))
    }
}

impl Drop for StreamCore {
    fn drop(&mut self) {
        self.timeline.close();
    }
}

struct Entry {
    slots: Arc<Slots>,
    timeline: Arc<Timeline>,
    /// Later adoptions of the stream, kept for their owners.
    twins: Vec<Arc<Timeline>>,
    core: Weak<StreamCore>,
    scratch: bool,
}

impl Entry {
    fn add(
        entries: &mut Vec<Self>,
        context: &Context,
        timeline: Arc<Timeline>,
        scratch: bool,
    ) -> Arc<StreamCore> {
        let mut entry = Self {
            slots: Arc::default(),
            timeline,
            twins: Vec::new(),
            core: Weak::new(),
            scratch,
        };
        let core = entry.lend(context);
        entries.push(entry);
        core
    }

    fn lend(&mut self, context: &Context) -> Arc<StreamCore> {
        let (timeline, slots) = (Arc::clone(&self.timeline), Arc::clone(&self.slots));
        let core = Arc::new(StreamCore {
            timeline,
            slots,
            context: context.clone(),
        });
        self.core = Arc::downgrade(&core);
        core
    }

    fn is_dropped(&self) -> bool {
        !self.scratch && self.core.strong_count() == 0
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

#[derive(Default)]
pub(super) struct Streams(Mutex<Vec<Entry>>);

impl Streams {
    /// Visits the timelines outside the lock, since releasing runs users' destructors.
    fn each(&self, mut visit: impl FnMut(&Timeline, bool)) {
        let get = |index: usize| {
            lock(&self.0)
                .get(index)
                .map(|entry| (Arc::clone(&entry.timeline), entry.core.strong_count() == 0))
        };
        for (timeline, unused) in (0..).map_while(get) {
            visit(&timeline, unused);
        }
    }

    pub(super) fn tidy(&self, thorough: bool) {
        self.each(|timeline, unused| timeline.tidy(thorough || unused));
    }

    pub(super) fn drain(&self, wanted: impl Fn(&Timeline) -> bool) {
        self.each(|timeline, _| {
            if wanted(timeline) {
                // A timeline that could not be waited for keeps what it holds.
                let _ = timeline.drain();
            }
        });
    }

    pub(super) fn any_dropped(&self) -> bool {
        lock(&self.0).iter().any(Entry::is_dropped)
    }

    /// Destroys dropped streams whose work has finished, and tells whether all streams are idle.
    pub(super) fn remove_dropped(&self) -> bool {
        let mut entries = lock(&self.0);
        let idle = entries.iter().all(|entry| entry.timeline.is_known_idle());
        // Destroying a library's handle may wait for the whole device.
        let finished = |entry: &mut Entry| {
            entry.is_dropped() && entry.timeline.is_known_idle() && (idle || entry.slots.is_empty())
        };
        let removed: Vec<Entry> = entries.extract_if(.., finished).collect();
        drop(entries);
        drop(removed);
        idle
    }
}
