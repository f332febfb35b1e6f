//! Loads, stores and atomics, each checked and noted before it is done.

use std::ops::Range;

use super::paths::Path;
use super::warp::Running;
use super::{Launch, Outcome};
use crate::interpreter::code::{
    Access, Atomic, LOCAL_WINDOW, PARAMETER_WINDOW, RANK_SHIFT, SHARED_START, SHARED_WINDOW, Space,
    WINDOW,
};
use crate::interpreter::registers::{Integer, Mask, Registers, Row, members};
use crate::race::{Span, Strength};
use crate::types::CUresult;

const ILLEGAL_ADDRESS: CUresult = CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;

/// Generic addresses that a thread may use, and where the first of them is on the host.
pub struct Region {
    addresses: Range<u64>,
    host: u64,
}

impl Region {
    fn of(start: u64, bytes: &mut [u8]) -> Self {
        Self {
            addresses: start..start + bytes.len() as u64,
            host: bytes.as_mut_ptr().expose_provenance() as u64,
        }
    }

    #[inline]
    fn holds(&self, address: u64, bytes: u64) -> bool {
        self.addresses.contains(&address) && bytes <= self.addresses.end - address
    }

    #[inline]
    pub fn on_host(&self, address: u64) -> u64 {
        address - self.addresses.start + self.host
    }
}

/// # Safety
/// `host` must be the address of `bytes` readable bytes, which is 1, 2, 4 or 8.
#[inline(always)]
pub unsafe fn read(host: u64, bytes: usize) -> u64 {
    let mut value = [0; 8];
    // SAFETY: the caller vouches for the source, and `value` has room.
    unsafe {
        value
            .as_mut_ptr()
            .copy_from_nonoverlapping(host as *const u8, bytes)
    };
    u64::from_le_bytes(value)
}

/// # Safety
/// `host` must be the address of `bytes` writable bytes, which is 1, 2, 4 or 8.
#[inline(always)]
unsafe fn write(host: u64, bytes: usize, value: u64) {
    // SAFETY: the caller vouches for the destination, and `value` has that many bytes.
    unsafe { (host as *mut u8).copy_from_nonoverlapping(value.to_le_bytes().as_ptr(), bytes) };
}

/// Calls `work` with a size that the compiler knows.
#[inline(always)]
fn with_size(bytes: usize, mut work: impl FnMut(usize)) {
    match bytes {
        1 => work(1),
        2 => work(2),
        4 => work(4),
        _ => work(8),
    }
}

impl Running<'_, '_> {
    pub fn argument(
        &self,
        path: &Path,
        lane: usize,
        offset: u32,
        integer: Integer,
    ) -> Outcome<u64> {
        let (start, mut value) = (offset as usize, [0; 8]);
        let bytes = self
            .machine
            .launch
            .arguments
            .get(start..start + integer.bits as usize / 8);
        let bytes = bytes
            .ok_or_else(|| self.fault(ILLEGAL_ADDRESS, path, lane, "reads past its arguments"))?;
        value[..bytes.len()].copy_from_slice(bytes);
        Ok(integer.extend(u64::from_le_bytes(value)))
    }

    #[inline(always)]
    pub fn load(&mut self, path: &Path, lanes: Mask, access: &Access) -> Outcome {
        let hosts = self.locate(path, lanes, access)?;
        let (mut registers, element) = (self.registers(path.frame), access.element);
        with_size(
            access.element_bytes(),
            #[inline(always)]
            |bytes| {
                for (index, &reg) in access.values.iter().enumerate() {
                    let (row, offset) = (registers.row_mut(reg), (index * bytes) as u64);
                    // SAFETY: `locate` has checked that each active lane's bytes are live.
                    let value =
                        |lane: usize| unsafe { read(hosts[lane].wrapping_add(offset), bytes) };
                    match lanes {
                        Mask::MAX => (0..32).for_each(|lane| row[lane] = value(lane)),
                        _ => members(lanes).for_each(|lane| row[lane] = value(lane)),
                    }
                    if element.is_signed() {
                        members(lanes).for_each(|lane| row[lane] = element.extend(row[lane]));
                    }
                }
            },
        );
        Ok(())
    }

    pub fn store(&mut self, path: &Path, lanes: Mask, access: &Access) -> Outcome {
        let hosts = self.locate(path, lanes, access)?;
        let registers = self.registers(path.frame);
        with_size(
            access.element_bytes(),
            #[inline(always)]
            |bytes| {
                for (index, &reg) in access.values.iter().enumerate() {
                    let (row, offset) = (registers.row(reg), (index * bytes) as u64);
                    // SAFETY: `locate` has checked that each active lane's bytes are live and writable.
                    members(lanes)
                        .for_each(|lane| unsafe { write(hosts[lane] + offset, bytes, row[lane]) });
                }
            },
        );
        Ok(())
    }

    /// The driver's lock is what makes it atomic.
    pub fn atomic(&mut self, path: &Path, lanes: Mask, atomic: &Atomic) -> Outcome {
        let (access, bytes) = (&atomic.access, atomic.access.element_bytes());
        let hosts = self.locate(path, lanes, access)?;
        let mut registers = self.registers(path.frame);
        let addresses = generic_addresses(&registers, access);
        for lane in members(lanes) {
            for (index, (&to, from)) in access.values.iter().zip(&atomic.operands).enumerate() {
                let [first, second] = from.map(|it| registers.row(it)[lane]);
                let (host, is_global) = (
                    hosts[lane] + (index * bytes) as u64,
                    addresses[lane] & WINDOW == 0,
                );
                // SAFETY: `locate` has checked that the lane's bytes are live and writable.
                unsafe {
                    let old = read(host, bytes);
                    write(host, bytes, (atomic.update)(old, first, second, is_global));
                    registers.row_mut(to)[lane] = access.element.extend(old);
                }
            }
        }
        Ok(())
    }

    /// Checks an access, notes it for the race checks, and gives each lane's address on the host.
    ///
    /// It takes the lanes in runs whose addresses are evenly spaced, of which there is mostly one.
    #[inline(always)]
    fn locate(&mut self, path: &Path, lanes: Mask, access: &Access) -> Outcome<Row> {
        let mut addresses = generic_addresses(&self.registers(path.frame), access);
        let (bytes, mut rest) = (access.bytes() as u64, lanes);
        while rest != 0 {
            let first = rest.trailing_zeros() as usize;
            let start = addresses[first];
            let region = self
                .region(start, first, access.usage.writes)
                .and_then(
                    |region| match (region.holds(start, bytes), start & (bytes - 1)) {
                        (true, 0) => Ok(region),
                        (true, _) => Err((
                            CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
                            "which is misaligned".into(),
                        )),
                        (false, _) => Err((ILLEGAL_ADDRESS, outside(&region, self.machine.launch))),
                    },
                );
            let region = region.map_err(|(code, problem)| {
                let verb = if access.usage.writes {
                    "writes"
                } else {
                    "reads"
                };
                let address = if start & WINDOW <= PARAMETER_WINDOW {
                    start & !WINDOW
                } else {
                    start
                };
                self.fault(
                    code,
                    path,
                    first,
                    format_args!("{verb} {bytes} bytes at {address:#x}, {problem}"),
                )
            })?;

            let most = if start & WINDOW == LOCAL_WINDOW {
                1
            } else {
                (rest >> first).trailing_ones() as usize
            };
            let (mut count, stride) = even_run(&addresses[first..first + most], bytes);
            while !region.holds(start.wrapping_add((count as u64 - 1) * stride), bytes) {
                count -= 1;
            }
            let run = Mask::MAX >> (32 - count) << first;
            let shift = region.host.wrapping_sub(region.addresses.start);
            addresses[first..first + count]
                .iter_mut()
                .for_each(|it| *it = it.wrapping_add(shift));
            self.note(path, access, run, (start, stride), &addresses)?;
            rest &= !run;
        }
        Ok(addresses)
    }

    /// `hosts` has the checked address of each lane of `run`.
    #[inline(always)]
    fn note(
        &mut self,
        path: &Path,
        access: &Access,
        run: Mask,
        (start, stride): (u64, u64),
        hosts: &Row,
    ) -> Outcome {
        let is_global = start & WINDOW == 0;
        let is_kept = is_global && self.machine.launch.keeps_global_accesses();
        let is_own_shared = start >> RANK_SHIFT == SHARED_WINDOW >> RANK_SHIFT;
        let is_logged = self.block.log.is_some() && (is_global || is_own_shared);
        if !is_kept && !is_logged {
            return Ok(());
        }
        let lane = run.trailing_zeros();
        let count = if stride == 0 { 1 } else { run.count_ones() };
        let changes = if !(is_logged && access.usage.writes) {
            0
        } else if access.usage.strength == Strength::Atomic {
            Mask::MAX
        } else {
            // SAFETY: `locate` has checked that these lanes' bytes are live.
            let lanes = unsafe { changing(&self.registers(path.frame), access, run, hosts) };
            // Lanes with one address are one access.
            match stride {
                0 => (lanes != 0).into(),
                _ => lanes >> lane,
            }
        };
        let span = Span {
            start,
            stride: stride as u32,
            count: count as u8,
            bytes: access.bytes() as u8,
            usage: access.usage,
            is_early: run & !self.warp.past_wait != 0,
            step: path.step,
            thread: (32 * self.warp.index + lane) as u16,
            block: self.block.index,
        };
        if is_kept && !self.workspace().contains(&start) {
            self.machine.scratch.accesses.add(span);
        }
        if is_logged
            && self
                .block
                .log
                .as_mut()
                .is_some_and(|log| log.add(span, changes))
        {
            self.block.check(self.machine)?;
        }
        Ok(())
    }

    pub fn workspace(&mut self) -> Range<u64> {
        let words = self.machine.workspace.as_mut_ptr_range();
        words.start.expose_provenance() as u64..words.end.addr() as u64
    }

    /// The memory that a generic address belongs to, or is meant to.
    #[inline]
    pub fn region(
        &mut self,
        address: u64,
        lane: usize,
        writes: bool,
    ) -> Result<Region, (CUresult, String)> {
        let illegal = |problem: &str| (ILLEGAL_ADDRESS, format!("which {problem}"));
        match address & WINDOW {
            SHARED_WINDOW => {
                let other = (address >> RANK_SHIFT & 0xFF).checked_sub(1);
                let rank = other.map_or(self.block.rank, |it| it as usize);
                let bytes = self.cluster.shared.get_mut(rank);
                let bytes = bytes.ok_or_else(|| illegal("is outside the block's shared memory"))?;
                Ok(Region::of(
                    address >> RANK_SHIFT << RANK_SHIFT | u64::from(SHARED_START),
                    bytes,
                ))
            }
            LOCAL_WINDOW => {
                let bytes = self
                    .warp
                    .locals
                    .get_mut(lane)
                    .map_or(&mut [][..], Vec::as_mut_slice);
                Ok(Region::of(LOCAL_WINDOW, bytes))
            }
            PARAMETER_WINDOW if writes => Err(illegal("is among the kernel's arguments")),
            PARAMETER_WINDOW => {
                let arguments = self.machine.launch.arguments;
                Ok(Region {
                    addresses: PARAMETER_WINDOW..PARAMETER_WINDOW + arguments.len() as u64,
                    host: arguments.as_ptr().expose_provenance() as u64,
                })
            }
            _ => {
                let known = self
                    .machine
                    .recent
                    .iter()
                    .find(|it| it.contains(&address))
                    .cloned();
                let addresses = match known {
                    Some(addresses) => addresses,
                    None if self.workspace().contains(&address) => self.workspace(),
                    None => {
                        let found = self.machine.device.allocation(address).map_err(illegal)?;
                        self.machine.recent.rotate_right(1);
                        self.machine.recent[0] = found.clone();
                        found
                    }
                };
                let host = addresses.start;
                Ok(Region { addresses, host })
            }
        }
    }

    /// Reads memory for a built-in function.
    pub fn peek(&mut self, path: &Path, lane: usize, address: u64, bytes: usize) -> Outcome<u64> {
        match self.region(address, lane, false) {
            Ok(region) if region.holds(address, bytes as u64) => {
                // SAFETY: the region is live, and holds those bytes.

                Ok(unsafe { read(region.on_host(address), bytes) })
            }
            _ => Err(self.fault(
                ILLEGAL_ADDRESS,
                path,
                lane,
                format_args!("passes the bad address {address:#x}"),
            )),
        }
    }
}

#[inline(always)]
fn generic_addresses(registers: &Registers<'_>, access: &Access) -> Row {
    let (kept, window) = match access.space {
        Space::Generic | Space::Global => (u64::MAX, 0),
        Space::Shared => (u32::MAX.into(), SHARED_WINDOW),
        Space::Local => (u32::MAX.into(), LOCAL_WINDOW),
        Space::Parameter => (u32::MAX.into(), PARAMETER_WINDOW),
    };
    let bases = registers.row(access.base);
    std::array::from_fn(|lane| bases[lane].wrapping_add(access.offset) & kept | window)
}

/// Which of `lanes` are about to store what the memory does not hold already.
///
/// # Safety
/// For each of `lanes`, `hosts` must have the address of as many readable bytes as `access` has.
#[inline(always)]
unsafe fn changing(registers: &Registers<'_>, access: &Access, lanes: Mask, hosts: &Row) -> Mask {
    let mut changing = 0;
    with_size(
        access.element_bytes(),
        #[inline(always)]
        |bytes| {
            for (index, &reg) in access.values.iter().enumerate() {
                let (row, offset) = (registers.row(reg), (index * bytes) as u64);
                for lane in members(lanes) {
                    // SAFETY: the caller vouches for the address.
                    let old = unsafe { read(hosts[lane] + offset, bytes) };
                    changing |= Mask::from(old != row[lane] & access.element.mask) << lane;
                }
            }
        },
    );
    changing
}

/// How many of the addresses, from the first, rise in equal steps that keep them aligned; and the step.
#[inline(always)]
fn even_run(addresses: &[u64], bytes: u64) -> (usize, u64) {
    let stride = addresses.get(1).map(|next| next.wrapping_sub(addresses[0]));
    let Some(stride) = stride.filter(|&it| it < 1 << 31 && it & (bytes - 1) == 0) else {
        return (1, 0);
    };
    let steps = addresses
        .windows(2)
        .map(|pair| pair[1].wrapping_sub(pair[0]));
    match steps.clone().fold(0, |all, step| all | step ^ stride) {
        0 => (addresses.len(), stride),
        _ => (1 + steps.take_while(|&step| step == stride).count(), stride),
    }
}

fn outside(region: &Region, launch: &Launch<'_>) -> String {
    let Range { start, end } = region.addresses;
    let what = match start & WINDOW {
        SHARED_WINDOW => "the block's shared memory",
        LOCAL_WINDOW => "the thread's local memory",
        PARAMETER_WINDOW => "the kernel's arguments",
        _ => "the nearest allocation",
    };
    let place = format!(
        "outside {what}, which has {} bytes at {:#x}",
        end - start,
        start & !WINDOW
    );
    if start & WINDOW != SHARED_WINDOW || !launch.program.has_dynamic_shared {
        return place;
    }
    format!(
        "{place}; the launch gives its `extern __shared__` array {} bytes, which \
         `Launch::shared_memory` or the driver's `sharedMemBytes` sets",
        launch.shared_bytes
    )
}
