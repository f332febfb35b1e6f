//! Device and pinned memory, and the frees that would stall.
//!
//! Pool memory is freed at once, in stream order. `cuMemFree`, `cuMemFreeHost`, `cuModuleUnload`
//! and destroying an exec that has a conditional wait for everything on the device. So what needs
//! them is parked: reused if it can be, and freed when the context has nothing to do.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use cuda_graph_sys::{self as sys, CUmemPool_attribute};

use super::release::{OpenRecording, release};
use super::{Handle, RawContext, RawStream, call};
use crate::error::Result;
use crate::util::{lock, unlocked};

const MIB: usize = 1 << 20;
/// A pool that holds more than this gives its free memory back to the driver.
const POOL_THRESHOLD: u64 = 1 << 30;
/// This much idle pinned memory is worth keeping, since every read and upload needs some.
const PINNED_CACHE: usize = 64 * MIB;
/// Past these, the next allocation frees what is parked even if that has to wait.
const MAX_PARKED_BYTES: usize = 1024 * MIB;
const MAX_PARKED_HANDLES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum BlockKind {
    Pooled,
    Plain,
    Pinned,
}

pub(crate) struct Heap {
    /// Never captures, so allocating on it adds no node to any graph.
    stream: Arc<RawStream>,
    pool: Option<Handle<sys::CUmemPoolHandle_st>>,
    parked: Mutex<Parked>,
    /// Whether an exec is parked, or memory that is not worth keeping.
    wants_flush: AtomicBool,
    has_modules: AtomicBool,
}

#[derive(Default)]
struct Parked {
    blocks: HashMap<(BlockKind, usize), Vec<u64>>,
    bytes: usize,
    execs: Vec<Handle<sys::CUgraphExec_st>>,
    modules: Vec<Handle<sys::CUmod_st>>,
}

impl Heap {
    pub(crate) fn new(context: &Arc<RawContext>) -> Result<Arc<Self>> {
        let _entered = context.enter()?;
        let stream = Arc::new(RawStream::new(context, 0)?);
        let mut heap = Self {
            stream,
            pool: None,
            parked: Mutex::default(),
            wants_flush: false.into(),
            has_modules: false.into(),
        };
        if context.device.has_pools {
            let mut properties = sys::CUmemPoolProps {
                allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
                ..Default::default()
            };
            properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
            properties.location.id = context.device.handle;
            let (mut pool, mut threshold) = (ptr::null_mut(), POOL_THRESHOLD);
            // SAFETY: `pool` is valid for a write, and `properties` for a read.
            unsafe { call!(cuMemPoolCreate(&mut pool, &properties)) }?;
            heap.pool = Some(Handle(pool));
            let attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            // SAFETY: the attribute is a 64-bit count.
            unsafe {
                call!(cuMemPoolSetAttribute(
                    pool,
                    attribute,
                    (&raw mut threshold).cast()
                ))
            }?;
        }
        Ok(Arc::new(heap))
    }

    pub(crate) fn context(&self) -> &Arc<RawContext> {
        &self.stream.context
    }

    /// Allocates at least `bytes`, which is not zero. Device memory needs [`Block::initialize`].
    pub(crate) fn allocate(self: &Arc<Self>, kind: BlockKind, bytes: usize) -> Result<Block> {
        let kind = if kind == BlockKind::Pooled && self.pool.is_none() {
            BlockKind::Plain
        } else {
            kind
        };
        // Size classes let pinned blocks be reused.
        let bytes = match kind {
            BlockKind::Pinned if bytes < MIB => bytes.next_power_of_two().max(256),
            BlockKind::Pinned => bytes.next_multiple_of(MIB),
            _ => bytes,
        };
        let block = |address| Block {
            heap: Arc::clone(self),
            kind,
            address,
            bytes,
            was_zeroed: false,
        };
        if let Some(address) = lock(&self.parked).take(kind, bytes) {
            return Ok(block(address));
        }
        let _entered = self.context().enter()?;
        let (mut address, mut host) = (0, ptr::null_mut());
        // SAFETY: the outputs are valid for a write, and the pool and the stream are alive.
        unsafe {
            match (kind, self.pool) {
                (BlockKind::Pooled, Some(pool)) => call!(cuMemAllocFromPoolAsync(
                    &mut address,
                    bytes,
                    pool.get(),
                    self.stream.handle()
                ))?,
                (BlockKind::Pinned, _) => {
                    call!(cuMemHostAlloc(&mut host, bytes, 0))?;
                    address = host.expose_provenance() as u64;
                }
                _ => call!(cuMemAlloc_v2(&mut address, bytes))?,
            }
        }
        Ok(block(address))
    }

    pub(super) fn park_module(&self, module: Handle<sys::CUmod_st>) {
        lock(&self.parked).modules.push(module);
        self.has_modules.store(true, Ordering::Relaxed);
    }

    pub(super) fn park_exec(&self, exec: Handle<sys::CUgraphExec_st>) {
        lock(&self.parked).execs.push(exec);
        self.wants_flush.store(true, Ordering::Relaxed);
    }

    /// Whether [`Self::tidy`] is worth a wait for the device.
    pub(crate) fn is_untidy(&self) -> bool {
        self.wants_flush.load(Ordering::Relaxed)
            || self.has_modules.load(Ordering::Relaxed) && !OpenRecording::any()
    }

    /// Flushes, but leaves the modules while a capture is open. Under compute-sanitizer, unloading
    /// one breaks a capture even in relaxed mode.
    pub(crate) fn tidy(&self) -> Result<()> {
        self.flush(!OpenRecording::any())
    }

    /// Flushes if too much is parked.
    pub(crate) fn keep_within_bounds(&self) -> Result<()> {
        let parked = lock(&self.parked);
        let is_over = parked.bytes > MAX_PARKED_BYTES
            || parked.modules.len() + parked.execs.len() > MAX_PARKED_HANDLES;
        drop(parked);
        if is_over { self.flush(true) } else { Ok(()) }
    }

    /// Frees what is parked, which waits for the device.
    fn flush(&self, with_modules: bool) -> Result<()> {
        let _entered = self.context().enter()?;
        let mut parked = lock(&self.parked);
        let mut taken = mem::take(&mut *parked);
        if !with_modules {
            parked.modules = mem::take(&mut taken.modules);
        }
        self.wants_flush.store(false, Ordering::Relaxed);
        self.has_modules
            .store(!parked.modules.is_empty(), Ordering::Relaxed);
        drop(parked);
        taken.free()
    }

    /// Gives all unused memory back to the driver.
    pub(crate) fn trim(&self) -> Result<()> {
        self.flush(true)?;
        self.stream.synchronize()?;
        let _entered = self.context().enter()?;
        // SAFETY: the pool is alive.
        self.pool.map_or(Ok(()), |pool| unsafe {
            call!(cuMemPoolTrimTo(pool.get(), 0))
        })
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        let mut parked = mem::take(unlocked(&mut self.parked));
        let (stream, pool) = (Arc::clone(&self.stream), self.pool);
        release(self.context(), move || {
            let freed = parked.free().and(stream.synchronize());
            // SAFETY: we own the pool, and every block from it has been freed.
            pool.map_or(Ok(()), |pool| unsafe {
                call!(cuMemPoolDestroy(pool.get()))
            })
            .and(freed)
        });
    }
}

impl Parked {
    fn take(&mut self, kind: BlockKind, bytes: usize) -> Option<u64> {
        let address = self.blocks.get_mut(&(kind, bytes))?.pop()?;
        self.bytes -= bytes;
        Some(address)
    }

    /// Frees everything, whatever fails on the way.
    fn free(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for ((kind, _), addresses) in mem::take(&mut self.blocks) {
            for address in addresses {
                // SAFETY: a parked block is ours, and nothing uses it.
                outcome = outcome.and(unsafe {
                    match kind {
                        BlockKind::Pinned => call!(cuMemFreeHost(
                            ptr::with_exposed_provenance_mut(address as usize)
                        )),
                        _ => call!(cuMemFree_v2(address)),
                    }
                });
            }
        }
        for exec in self.execs.drain(..) {
            // SAFETY: a parked exec is ours. Queued launches still complete.
            outcome = outcome.and(unsafe { call!(cuGraphExecDestroy(exec.get())) });
        }
        for module in self.modules.drain(..) {
            // SAFETY: a parked module is ours, and nothing uses it.
            outcome = outcome.and(unsafe { call!(cuModuleUnload(module.get())) });
        }
        outcome
    }
}

/// One allocation. Whoever gives it to the device keeps it until that work has finished.
pub(crate) struct Block {
    heap: Arc<Heap>,
    kind: BlockKind,
    pub(crate) address: u64,
    bytes: usize,
    /// Whether it was initialized with zeros.
    pub(crate) was_zeroed: bool,
}

impl Block {
    /// Sets device memory to `contents`, or to zero, and waits until any stream may use it.
    pub(crate) fn initialize(mut self, contents: Option<&[u8]>) -> Result<Self> {
        self.was_zeroed = contents.is_none();
        let stream = &self.heap.stream;
        let written = stream.context.enter().and_then(|_entered| {
            // SAFETY: both calls stay inside the block, and `contents` outlives the wait below.
            unsafe {
                match contents {
                    Some(bytes) => {
                        let len = bytes.len().min(self.bytes);
                        call!(cuMemcpyHtoDAsync_v2(
                            self.address,
                            bytes.as_ptr().cast(),
                            len,
                            stream.handle()
                        ))
                    }
                    None => call!(cuMemsetD8Async(
                        self.address,
                        0,
                        self.bytes,
                        stream.handle()
                    )),
                }
            }
        });
        // After a failure the block is freed, or next initialized, behind this write on one stream.
        written.and_then(|()| stream.synchronize()).map(|()| self)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let (heap, address) = (&self.heap, self.address);
        if self.kind == BlockKind::Pooled {
            let owner = Arc::clone(heap);
            // SAFETY: we own the block, and no work uses it any more.
            let free = move || unsafe { call!(cuMemFreeAsync(address, owner.stream.handle())) };
            return release(heap.context(), free);
        }
        let mut parked = lock(&heap.parked);
        parked
            .blocks
            .entry((self.kind, self.bytes))
            .or_default()
            .push(address);
        parked.bytes += self.bytes;
        if self.kind == BlockKind::Plain || parked.bytes > PINNED_CACHE {
            heap.wants_flush.store(true, Ordering::Relaxed);
        }
    }
}
