//! The driver's whole state, and the lock around it.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::capture::Capture;
use crate::context::Context;
use crate::device::Settings;
use crate::event::Event;
use crate::graph::exec::Exec;
use crate::graph::user_object::{self, UserReferences};
use crate::graph::{Condition, Graph};
use crate::handle::{Handle, Object, Table};
use crate::interpreter::Scratch;
use crate::memory::pool::Pool;
use crate::memory::{Kind, Memory};
use crate::module::{Function, Module};
use crate::ptx;
use crate::stream::Stream;
use crate::thread::{ThreadKey, ThreadState};
use crate::work::queue::Scheduler;

/// Every kind of handle that tests can count.
pub const HANDLE_KINDS: [&str; 10] = [
    "context",
    "stream",
    "event",
    "module",
    "memory",
    "pinned",
    "pool",
    "graph",
    "exec",
    "user object",
];

#[derive(Default)]
pub struct Driver {
    pub settings: Settings,
    /// One for each device; empty until `cuInit` has succeeded.
    pub contexts: Vec<Context>,
    pub threads: FxHashMap<ThreadKey, ThreadState>,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    pub captures: FxHashMap<Handle, Capture>,
    pub modules: Table<Module>,
    pub images: ptx::Cache,
    pub functions: Table<Arc<Function>>,
    pub pools: Table<Pool>,
    pub graphs: Table<Graph>,
    pub conditions: Table<Condition>,
    pub execs: Table<Exec>,
    pub user_objects: Table<UserReferences>,
    pub memory: Memory,
    pub scheduler: Scheduler,
    pub scratch: Scratch,
    /// What timing events read: the interpreter's steps, and a fixed number for each piece of work.
    pub ticks: u64,
    /// While a test traces them, the ranges that kernels have touched, and whether they wrote.
    pub touched: Option<Vec<(Range<u64>, bool)>>,
    /// Handles that their owners never destroyed, and that a context's reset swept away.
    pub leaked: FxHashMap<&'static str, usize>,
}

impl Driver {
    /// How many handles of `kind` callers have made and not destroyed.
    pub fn live(&self, kind: &str) -> Option<usize> {
        let live = match kind {
            "context" => self.contexts.iter().map(|context| context.retains).sum(),
            Stream::KIND => self.streams.count(|stream| !stream.implicit),
            Event::KIND => self.events.live.len(),
            Module::KIND => self.modules.live.len(),
            "memory" => self
                .memory
                .count(|kind| !matches!(kind, Kind::Pinned | Kind::Variable)),
            "pinned" => self.memory.count(|kind| kind == Kind::Pinned),
            Pool::KIND => self.pools.live.len(),
            Graph::KIND => self.graphs.count(|graph| graph.owner.is_none()),
            Exec::KIND => self.execs.live.len(),
            UserReferences::KIND => user_object::live(),
            _ => return None,
        };
        Some(live + self.leaked.get(kind).unwrap_or(&0))
    }
}

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
static PROGRESS: Condvar = Condvar::new();

/// The driver, locked. Methods that may wait, and so let other threads in, are on this type.
pub struct Session(Option<MutexGuard<'static, Driver>>);

impl Session {
    pub fn open() -> Self {
        Self(Some(DRIVER.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Releases the lock until a callback returns, or for `limit`.
    pub fn pause(&mut self, limit: Duration) {
        self.0 = self.0.take().map(|guard| {
            let woken = PROGRESS.wait_timeout(guard, limit);
            woken.unwrap_or_else(PoisonError::into_inner).0
        });
    }

    pub fn wake_all() {
        PROGRESS.notify_all();
    }
}

impl Deref for Session {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.0.as_ref().expect("only `pause` takes the guard")
    }
}

impl DerefMut for Session {
    fn deref_mut(&mut self) -> &mut Driver {
        self.0.as_mut().expect("only `pause` takes the guard")
    }
}
