//! Pools, and allocation in stream order.

use super::{Kind, OUT_OF_MEMORY, Usage};
use crate::driver::{Driver, Session};
use crate::handle::{Handle, Object};
use crate::status::{INVALID_VALUE, NOT_SUPPORTED, Outcome, require};
use crate::types::{CUmemAllocationType, CUmemLocationType, CUmemPoolProps};
use crate::work::{Action, Task};

/// A pool belongs to a device, so it survives a reset of the context.
pub struct Pool {
    pub release_threshold: u64,
    device: usize,
    /// Zero for no limit.
    max_size: usize,
}

impl Object for Pool {
    const KIND: &'static str = "pool";
}

impl Driver {
    /// The device that a pool or an allocation node asks for.
    pub fn device_of_properties(&self, properties: &CUmemPoolProps) -> Outcome<usize> {
        require(self.settings.pools, NOT_SUPPORTED)?;
        let on_device = properties.allocType == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED
            && properties.location.type_ == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        require(on_device, INVALID_VALUE)?;
        self.device(properties.location.id)
            .map_err(|_| INVALID_VALUE)
    }

    pub fn create_pool(&mut self, properties: &CUmemPoolProps) -> Outcome<Handle> {
        let device = self.device_of_properties(properties)?;
        self.check_unsafe_during_capture()?;
        let pool = Pool {
            release_threshold: 0,
            device,
            max_size: properties.maxSize,
        };
        let handle = self.pools.insert(pool);
        self.memory.pool_usage.insert(handle, Usage::default());
        Ok(handle)
    }

    /// Its allocations stay valid until they are freed.
    pub fn destroy_pool(&mut self, pool: Handle) -> Outcome {
        self.check_unsafe_during_capture()?;
        self.pools.remove(pool)?;
        self.memory.pool_usage.remove(&pool);
        Ok(())
    }

    pub fn pool_usage(&mut self, pool: Handle) -> Outcome<&mut Usage> {
        self.pools.get(pool)?;
        Ok(self.memory.pool_usage.entry(pool).or_default())
    }

    /// The device to allocate from, if the pool has room for `size` more bytes.
    fn pool_with_room(&mut self, pool: Handle, size: usize) -> Outcome<usize> {
        let Pool {
            device, max_size, ..
        } = *self.pools.get(pool)?;
        let needed = self.pool_usage(pool)?.used.saturating_add(size);
        require(max_size == 0 || needed <= max_size, OUT_OF_MEMORY).map(|()| device)
    }
}

impl Session {
    /// Allocates from `pool`, or from the default pool of the stream's device.
    pub fn allocate_async(
        &mut self,
        size: usize,
        pool: Option<Handle>,
        stream: Handle,
    ) -> Outcome<usize> {
        let mut address = 0;
        self.enqueue(stream, |driver, target| {
            require(driver.settings.pools, NOT_SUPPORTED)?;
            if !target.capturing {
                driver.check_unsafe_during_capture()?;
            }
            let device =
                pool.map_or(Ok(target.device), |pool| driver.pool_with_room(pool, size))?;
            if size == 0 {
                return Ok(None);
            }
            let kind = if target.capturing {
                Kind::Graph
            } else {
                Kind::Pool(pool.unwrap_or_default())
            };
            let reservation = driver.memory.reserve(size, device, kind)?;
            if !target.capturing {
                driver.memory.claim(&reservation);
            }
            address = reservation.address;
            Ok(Some(Action::Allocate(reservation)))
        })?;
        Ok(address)
    }

    pub fn free_async(&mut self, address: usize, stream: Handle) -> Outcome {
        require(self.settings.pools, NOT_SUPPORTED)?;
        let target = self.resolve_stream(stream)?;
        self.free_if_lost(target.device, address)?;
        self.use_stream(stream)?;
        self.check_capture_whole(target)?;
        if address == 0 {
            return Ok(());
        }
        // This does not go through `enqueue`, since a refused free leaves a capture whole.
        if target.capturing {
            let reservation = self.memory.graph_reservation(address)?;
            return self.record_action(target, Action::Free(reservation));
        }
        self.check_unsafe_during_capture()?;
        self.memory.claimed(address, false)?;
        let reservation = self.memory.release(address).ok_or(INVALID_VALUE)?;
        self.submit(target, Task::Action(Action::Free(reservation)), Vec::new());
        self.throttle(target);
        Ok(())
    }
}
