//! Where each allocation is in the lifted graph: temporaries in an arena, and the rest in place.

use std::sync::Arc;

use super::allocations::{ALIGNMENT, Allocation, Allocations, Life};
use super::uses::Use;
use super::{Kept, Lift, LiftReport};
use crate::error::Result;
use crate::order::{self, Dag, Tenant};
use crate::resource::{Buffer, Context, Span};

/// A table is no larger: 32 dimensions and their strides.
const MAX_TABLE_BYTES: usize = 512;

/// What an arena may take beyond twice the live peak, so that fills can run early.
const SLACK_BYTES: usize = 1 << 20;

/// The bytes of each allocation, or `None` for a temporary that nothing points into.
pub(super) type Homes = Vec<Option<Span>>;

pub(super) struct Mover<'a> {
    pub(super) context: &'a Context,
    pub(super) known: &'a Lift,
    pub(super) allocations: &'a Allocations<'a>,
    pub(super) uses: &'a [Use],
}

impl Mover<'_> {
    pub(super) fn run(
        &self,
        recorded: &Dag,
        kept: &Arc<Kept>,
        report: &mut LiftReport,
    ) -> Result<Homes> {
        let ((mut tenants, places), flow) = (self.tenants(), self.flow());
        let (mut offsets, mut bytes) = order::place(&tenants, recorded, &flow);
        if bytes.saturating_sub(SLACK_BYTES) / 2 > self.allocations.peak_bytes {
            // No data leads to a fill, so a temporary that begins with one could share with no
            // other such. Sharing makes the fill wait, but only for what its next user waits for.
            for tenant in tenants.iter_mut().filter(|it| it.first_users.len() == 1) {
                let mut users = tenant.users.iter().copied();
                let next = users.find(|&step| !self.uses[step as usize].is_fill());
                tenant.first_users[0] = next.unwrap_or(tenant.first_users[0]);
            }
            (offsets, bytes) = order::place(&tenants, recorded, &flow);
        }
        let arena = (bytes > 0).then(|| self.arena(bytes)).transpose()?;
        let mut homes = Homes::new();
        for (it, place) in self.allocations.all.iter().zip(places) {
            homes.push(match (it.life, place.zip(arena.as_ref())) {
                (Life::Older { on_host, .. }, _) => {
                    let (context, owner) = (self.context, kept.owner());
                    Some(Span::borrowed(
                        context, owner, it.address, it.bytes, on_host,
                    ))
                }
                (_, Some(((tenant, inside), arena))) => {
                    let start = offsets[tenant] + inside;
                    Some(arena.slice(start..start + it.bytes)?.span)
                }
                (_, None) => None,
            });
        }
        report.tables = self.find_tables(&homes)?;
        (report.arena, report.arena_bytes) = (arena, bytes);
        report.peak_bytes = self.allocations.peak_bytes;
        Ok(homes)
    }

    fn arena(&self, bytes: usize) -> Result<Buffer<u8>> {
        if let Some(given) = &self.known.arena {
            self.context
                .check_owns("arena", &given.span.memory.context)?;
            if given.len() >= bytes && given.span.address.is_multiple_of(ALIGNMENT as u64) {
                return Ok(given.clone());
            }
        }
        let arena = self.context.buffer_zeroed(bytes);
        let arena = arena.map_err(|error| error.note("that is for the graph's temporaries"))?;
        Ok(arena.label("temporaries"))
    }

    /// Also gives each temporary that is used its tenant, and its offset in that.
    fn tenants(&self) -> (Vec<Tenant>, Vec<Option<(usize, usize)>>) {
        let all = &self.allocations.all;
        // Joined temporaries form trees, each with the one of the lowest address at its root.
        let mut parents = Vec::from_iter(0..all.len());
        let root = |parents: &mut [usize], mut index: usize| {
            while parents[index] != index {
                parents[index] = parents[parents[index]];
                index = parents[index];
            }
            index
        };
        for pair in &self.allocations.joined {
            let [a, b] = pair.map(|it| root(&mut parents, it));
            let (low, high) = if all[a].address <= all[b].address {
                (a, b)
            } else {
                (b, a)
            };
            parents[high] = low;
        }

        let (mut tenants, mut places) = (Vec::new(), vec![None; all.len()]);
        let mut tenant_of = vec![None; all.len()];
        for (index, it) in all.iter().enumerate() {
            let (Life::Temporary(allocation, free), Some(&first)) = (it.life, it.users.first())
            else {
                continue;
            };
            let root = root(&mut parents, index);
            let at = *tenant_of[root].get_or_insert_with(|| {
                tenants.push(Tenant::default());
                tenants.len() - 1
            });
            let (tenant, inside) = (&mut tenants[at], (it.address - all[root].address) as usize);
            tenant.bytes = tenant
                .bytes
                .max((inside + it.bytes).next_multiple_of(ALIGNMENT));
            tenant.allocations.push(allocation);
            tenant.frees.push(free);
            tenant.first_users.push(first);
            tenant.users.extend(&it.users);
            places[index] = Some((at, inside));
        }
        (tenants, places)
    }

    /// The order that the steps would need if no two allocations shared a byte.
    fn flow(&self) -> Dag {
        let count = self.allocations.all.len();
        let (mut writers, mut readers) = (vec![None; count], vec![Vec::new(); count]);
        let (mut flow, mut barrier) = (Dag::default(), None);
        for (step, found) in (0..).zip(self.uses) {
            let mut preds = Vec::from_iter(barrier);
            if found.is_opaque {
                preds.extend(barrier.unwrap_or(0)..step);
                barrier = Some(step);
            }
            for pointer in &found.pointers {
                for index in pointer.allocations() {
                    preds.extend(writers[index]);
                    if pointer.writes {
                        preds.append(&mut readers[index]);
                        writers[index] = Some(step);
                    } else {
                        readers[index].push(step);
                    }
                }
            }
            preds.retain(|&pred| pred != step);
            flow.push(preds);
        }
        flow
    }

    /// Asks the user about each allocation that could be a table, and counts those that are.
    fn find_tables(&self, homes: &Homes) -> Result<usize> {
        let Some(is_constant) = &self.known.is_constant else {
            return Ok(0);
        };
        let (stream, mut count) = (self.context.stream()?, 0);
        let has_ptx = |&step: &u32| {
            let function = self.uses[step as usize].function.as_ref();
            function.is_some_and(|it| it.accesses().is_some())
        };
        let could_be = |it: &Allocation| {
            let is_steady = !it.is_temporary() && !it.is_on_host() && !it.is_written;
            is_steady && it.bytes <= MAX_TABLE_BYTES && it.users.iter().any(has_ptx)
        };
        for (it, home) in self.allocations.all.iter().zip(homes) {
            let Some(Span { memory, .. }) = home.as_ref().filter(|_| could_be(it)) else {
                continue;
            };
            let bytes = stream.read(&Buffer::whole(Arc::clone(memory)))?;
            if is_constant(it.address, &bytes) {
                memory.table.get_or_init(|| bytes.into());
                count += 1;
            }
        }
        Ok(count)
    }
}
