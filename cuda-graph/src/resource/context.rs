//! The context: a device, and the root of everything made on it.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::{fmt, mem};

use cuda_graph_sys::CUcontext;

use super::slots::Slots;
use super::streams::Streams;
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{self, Block, BlockKind, Device, Heap, RawContext};
use crate::util::{Attempt, OnDrop, lock};

/// The live contexts, by driver handle.
static CONTEXTS: LazyLock<Mutex<HashMap<usize, Weak<Shared>>>> = LazyLock::new(Mutex::default);

/// A device's primary context, which other CUDA libraries in the process share.
///
/// Clones, and further calls of [`Context::new`] for the same device, are the same context. Each
/// call makes it current for as long as it needs, on any thread, and leaves the thread as it was.
///
/// Streams and graphs hold a clone. Dropping the last clone waits for the work that this crate
/// queued, and for any kernel that is running. No other drop waits, except that of the last buffer
/// or module to outlive it.
///
/// ```
/// let ctx = cuda_graph::Context::new(0)?;
/// let (major, minor) = ctx.compute_capability();
/// println!("{}: sm_{major}{minor}, {} MiB", ctx.name(), ctx.total_memory() >> 20);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
#[derive(Clone)]
pub struct Context(Arc<Shared>);

struct Shared {
    heap: Arc<Heap>,
    streams: Streams,
    slots: Slots,
}

impl Context {
    /// The context of this handle, made if no one has it yet.
    pub(crate) fn share(raw: &Arc<RawContext>) -> Result<Self> {
        let key = raw.handle().addr();
        let mut contexts = lock(&CONTEXTS);
        if let Some(shared) = contexts.get(&key).and_then(Weak::upgrade) {
            shared.heap.context().stand_for(raw);
            return Ok(Self(shared));
        }
        let shared = Arc::new(Shared {
            heap: Heap::new(raw)?,
            streams: Streams::default(),
            slots: Slots::default(),
        });
        contexts.retain(|_, shared| shared.strong_count() > 0);
        contexts.insert(key, Arc::downgrade(&shared));
        Ok(Self(shared))
    }

    /// The number of devices that the driver sees, which may be 0.
    #[doc(alias = "cuDeviceGetCount")]
    pub fn device_count() -> Result<usize> {
        raw::device_count().cannot("count the CUDA devices")
    }

    /// The device's number.
    pub fn ordinal(&self) -> usize {
        self.device().handle as usize
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        &self.device().name
    }

    /// The device's compute capability, as major and minor.
    pub fn compute_capability(&self) -> (u32, u32) {
        self.device().capability
    }

    /// The newest CUDA version that the driver supports, as major and minor.
    pub fn driver_version(&self) -> (u32, u32) {
        self.device().driver
    }

    /// The number of the device's multiprocessors.
    pub fn multiprocessors(&self) -> u32 {
        self.device().multiprocessors
    }

    /// The device's memory, in bytes.
    pub fn total_memory(&self) -> usize {
        self.device().memory
    }

    /// The bytes that the driver could still allocate. What our pool keeps counts as used.
    #[doc(alias = "cuMemGetInfo")]
    pub fn free_memory(&self) -> Result<usize> {
        self.raw().free_memory().cannot("read the free memory")
    }

    /// The memory behind the allocations that foreign code made inside graphs, on this device.
    #[doc(alias = "cuDeviceGetGraphMemAttribute")]
    pub fn graph_memory(&self) -> Result<GraphMemory> {
        let (used, reserved) = self
            .device()
            .graph_memory()
            .cannot("read the graph memory")?;
        Ok(GraphMemory { used, reserved })
    }

    /// Gives unused memory back to the driver: our pool's, cached pinned memory, and graph memory.
    ///
    /// This may wait for the device.
    #[doc(alias = "cuDeviceGraphMemTrim", alias = "cuMemPoolTrimTo")]
    pub fn trim_memory(&self) -> Result<()> {
        raw::refuse_in_callback()?;
        self.collect();
        self.heap()
            .trim()
            .and_then(|()| self.raw().trim_graph_memory())
            .cannot("trim memory")
    }

    /// The priorities that a stream or a launch can have. A lower number is more urgent.
    #[doc(alias = "cuCtxGetStreamPriorityRange")]
    pub fn priorities(&self) -> Result<RangeInclusive<i32>> {
        let (greatest, least) = self.raw().priorities().cannot("read the priorities")?;
        Ok(greatest..=least)
    }

    /// The context's one value of type `T`, such as a library's handle, made by `init` on first use.
    ///
    /// `init` and the value's destructor run with the context current, and the value is dropped
    /// before the context. If threads race, each may run `init`, and all get the same value. A
    /// value that holds a `Context` or a stream is never dropped.
    pub fn slot<T: Send + Sync + 'static>(&self, init: impl FnOnce() -> Result<T>) -> Result<&T> {
        self.0.slots.get_or_init(self.raw(), init)
    }

    /// Runs `body` with this context current, for calls into the driver or another library.
    pub fn with_current<R>(&self, body: impl FnOnce() -> R) -> Result<R> {
        let _current = self
            .raw()
            .make_current()
            .cannot("make the context current")?;
        Ok(body())
    }

    /// The driver's handle, valid while this context lives.
    pub fn as_raw(&self) -> CUcontext {
        self.raw().handle()
    }

    pub(crate) fn raw(&self) -> &Arc<RawContext> {
        self.0.heap.context()
    }

    pub(crate) fn device(&self) -> &Device {
        &self.raw().device
    }

    pub(crate) fn heap(&self) -> &Arc<Heap> {
        &self.0.heap
    }

    pub(super) fn streams(&self) -> &Streams {
        &self.0.streams
    }

    /// Refuses a resource of another context.
    #[inline]
    pub(crate) fn check_owns(&self, what: &str, home: &RawContext) -> Result<()> {
        if self.raw().is(home) {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "the {what} belongs to another context, on device {}, but this is device {}",
            home.device.handle,
            self.ordinal(),
        )))
    }

    pub(crate) fn check_priority(&self, priority: i32) -> Result<()> {
        match self.priorities()? {
            range if range.contains(&priority) => Ok(()),
            range => Err(Error::invalid(format_args!(
                "priority {priority} is outside this device's {range:?}"
            ))),
        }
    }

    /// Releases what finished work held, on every stream. It waits for none of them.
    pub(super) fn release_finished(&self) {
        self.streams().holders().for_each(|it| it.look());
        self.streams().remove_finished();
        raw::drop_deferred();
    }

    /// Releases what finished work held and, if no stream is busy, what would otherwise stall.
    pub(crate) fn after_wait(&self) {
        self.release_finished();
        if self.heap().is_untidy() && self.streams().are_idle() {
            // Nothing can be done about a failed free, and the caller asked for something else.
            let _ = self.heap().tidy();
        }
    }

    /// The housekeeping before an allocation or a new stream.
    pub(super) fn collect_if_due(&self) {
        if self.streams().takes_look() {
            self.collect();
        }
    }

    /// All the housekeeping that waits for no stream.
    pub(crate) fn collect(&self) {
        self.after_wait();
        // A loop that allocates at each step should get its memory back step by step.
        self.streams().holders().for_each(|it| it.ask_for_mark());
    }

    /// Allocates `bytes`, which is not zero, making room first if it has to.
    pub(crate) fn allocate(&self, kind: BlockKind, bytes: usize) -> Result<Block> {
        raw::refuse_in_callback()?;
        let heap = self.heap();
        heap.keep_within_bounds()?;
        heap.allocate(kind, bytes).or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory || bytes > self.total_memory() {
                return Err(error);
            }
            // Queued work may be all that holds dropped buffers.
            self.streams().drain_holders();
            self.release_finished();
            heap.trim()?;
            heap.allocate(kind, bytes)
        })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let mut remains = Some((mem::take(&mut self.streams), mem::take(&mut self.slots)));
        let finish = OnDrop(move || {
            if let Some((streams, _)) = &remains {
                streams.drain_all();
            }
            remains = None;
            raw::drop_deferred();
        });
        if raw::in_callback() {
            raw::defer(Box::new(finish));
        }
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.raw().is(other.raw())
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("ordinal", &self.ordinal())
            .field("name", &self.name())
            .finish()
    }
}

/// The device memory behind graphs' allocation nodes: see [`Context::graph_memory`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GraphMemory {
    used: usize,
    reserved: usize,
}

impl GraphMemory {
    /// The bytes that graphs use.
    pub fn used(&self) -> usize {
        self.used
    }

    /// The bytes that the driver keeps for graphs, used or not.
    pub fn reserved(&self) -> usize {
        self.reserved
    }
}
