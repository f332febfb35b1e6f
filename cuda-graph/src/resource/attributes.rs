//! A function's attributes, and how the kernels that are generated from it come to share them.

use std::sync::{Arc, Weak};

use cuda_graph_sys::CUfunction_attribute as Attribute;

use super::{Entry, Function};
use crate::error::{Error, Result};
use crate::raw::{Geometry, RawModule};
use crate::util::lock;

const CARVEOUT: Attribute = Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
const LARGE_CLUSTERS: Attribute = Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;

/// Every device with clusters has them of this many blocks.
const PORTABLE_CLUSTER: u64 = 8;

/// What a kernel needs of the device, and what has been set on it: see
/// [`Kernel::attributes`](crate::Kernel::attributes).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelAttributes {
    max_threads: u32,
    registers: u32,
    local_memory: u32,
    static_shared_memory: u32,
    max_shared_memory: u32,
    carveout: Option<u32>,
    required_cluster: Option<[u32; 3]>,
    allows_large_clusters: bool,
}

impl KernelAttributes {
    /// The most threads that a block may have.
    pub fn max_threads(&self) -> u32 {
        self.max_threads
    }

    /// The registers of each thread.
    pub fn registers(&self) -> u32 {
        self.registers
    }

    /// The bytes of local memory of each thread, for its arrays and spilled registers.
    pub fn local_memory(&self) -> u32 {
        self.local_memory
    }

    /// The bytes of each block's `__shared__` variables.
    pub fn static_shared_memory(&self) -> u32 {
        self.static_shared_memory
    }

    /// The most bytes that [`Launch::shared_memory`](crate::Launch::shared_memory) may add to those.
    pub fn max_shared_memory(&self) -> u32 {
        self.max_shared_memory
    }

    /// What [`Kernel::set_carveout`](crate::Kernel::set_carveout) has set.
    pub fn carveout(&self) -> Option<u32> {
        self.carveout
    }

    /// The size of cluster that every launch runs in, as `__cluster_dims__` gives it.
    pub fn required_cluster(&self) -> Option<[u32; 3]> {
        self.required_cluster
    }

    /// Whether [`Kernel::allow_large_clusters`](crate::Kernel::allow_large_clusters) was called.
    pub fn allows_large_clusters(&self) -> bool {
        self.allows_large_clusters
    }
}

/// A generated kernel. None runs in clusters, and each has the shared memory that its launches
/// need, so the carveout is all that it must take from the kernels that it stands for.
#[derive(Clone)]
pub(super) struct Follower {
    module: Weak<RawModule>,
    name: String,
    /// The members of a merged kernel.
    members: Arc<[Weak<Function>]>,
}

impl Function {
    pub(crate) fn attributes(&self) -> Result<KernelAttributes> {
        let raw = &self.entry.raw;
        let count = |attribute| raw.attribute(attribute).map(|it| it as u32);
        let cluster = self.required_cluster()?.map(u32::from);
        Ok(KernelAttributes {
            max_threads: raw.max_threads,
            registers: count(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            local_memory: count(Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            static_shared_memory: raw.static_shared,
            max_shared_memory: self.entry.max_shared(),
            carveout: raw.attribute(CARVEOUT)?.try_into().ok(),
            required_cluster: (cluster != [0; 3]).then_some(cluster),
            allows_large_clusters: raw.has_clusters() && raw.attribute(LARGE_CLUSTERS)? != 0,
        })
    }

    pub(crate) fn set_carveout(&self, percent: Option<u32>) -> Result<()> {
        let value = match percent {
            None => -1,
            Some(percent @ ..=100) => percent as i32,
            Some(more) => return Err(Error::invalid(format_args!("{more}% is over 100%"))),
        };
        self.entry.raw.set_attribute(CARVEOUT, value)?;
        let followers = lock(&self.followers).clone();
        for follower in followers {
            let Some(module) = follower.module.upgrade() else {
                continue;
            };
            let value = self.largest_carveout(&follower.members)?;
            let copy = module.function(&follower.name)?;
            copy.set_attribute(CARVEOUT, value)?;
        }
        Ok(())
    }

    /// Gives `copy`, which is called `name`, this kernel's carveout, now and whenever that is set.
    /// If it is merged from `members`, it gets the largest of theirs.
    pub(super) fn lead(
        &self,
        copy: &Entry,
        name: &str,
        members: &Arc<[Weak<Function>]>,
    ) -> Result<()> {
        let module = copy.module.as_ref().map_or_else(Weak::new, Arc::downgrade);
        let mut followers = lock(&self.followers);
        followers.retain(|it| it.module.strong_count() > 0 && !it.module.ptr_eq(&module));
        followers.push(Follower {
            module,
            name: name.into(),
            members: Arc::clone(members),
        });
        drop(followers);
        let value = self.largest_carveout(members)?;
        match copy.raw.attribute(CARVEOUT)? == value {
            true => Ok(()),
            false => copy.raw.set_attribute(CARVEOUT, value),
        }
    }

    fn largest_carveout(&self, members: &[Weak<Function>]) -> Result<i32> {
        let mut members = members.iter().filter_map(Weak::upgrade);
        members.try_fold(self.entry.raw.attribute(CARVEOUT)?, |most, it| {
            Ok(most.max(it.entry.raw.attribute(CARVEOUT)?))
        })
    }

    pub(crate) fn allow_large_clusters(&self) -> Result<()> {
        match self.entry.raw.has_clusters() {
            true => self.entry.raw.set_attribute(LARGE_CLUSTERS, 1),
            false => Err(Error::unsupported("clusters need compute capability 9.0")),
        }
    }

    /// Refuses a launch whose clusters have more blocks than this kernel's may.
    pub(crate) fn check_cluster_size(&self, geometry: &Geometry) -> Result<()> {
        let (raw, name, blocks) = (&self.entry.raw, &self.name, geometry.cluster_blocks());
        if blocks <= PORTABLE_CLUSTER {
            return Ok(());
        } else if raw.attribute(LARGE_CLUSTERS)? == 0 {
            return Err(Error::invalid(format_args!(
                "cluster of {blocks} blocks, but `{name}` allows at most {PORTABLE_CLUSTER} blocks; \
                 for more, call `Kernel::allow_large_clusters` first"
            )));
        }
        match raw.largest_cluster(geometry)? {
            most if blocks <= most => Ok(()),
            most => Err(Error::invalid(format_args!(
                "cluster of {blocks} blocks, but this device has room for {most} of `{name}` in one"
            ))),
        }
    }

    pub(crate) fn occupancy(&self, threads: u32, shared: u32) -> Result<u32> {
        if threads == 0 {
            return Err(Error::invalid("a block needs at least one thread"));
        } else if threads > self.entry.raw.max_threads || shared > self.entry.max_shared() {
            return Ok(0);
        }
        self.entry.allow_shared(shared)?;
        self.entry.raw.occupancy(threads, shared)
    }

    pub(crate) fn suggested_block_size(&self, shared: u32) -> Result<u32> {
        let (name, most) = (&self.name, self.entry.max_shared());
        if shared > most {
            return Err(Error::invalid(format_args!(
                "{shared} bytes of shared memory, but `{name}` allows {most} on this device"
            )));
        }
        self.entry.allow_shared(shared)?;
        self.entry.raw.fullest_block(shared)
    }
}
