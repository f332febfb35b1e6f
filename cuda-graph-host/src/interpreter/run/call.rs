//! Calls of device functions.

use super::Outcome;
use super::paths::{Frame, Path};
use super::warp::Running;
use crate::interpreter::code::{Action, Call, Callee, Slot};
use crate::interpreter::registers::{Aligned, Mask, members};
use crate::memory::JUNK;
use crate::types::CUresult;

/// A GPU's stack of 1 KiB allows far fewer.
const MAX_DEPTH: usize = 1024;
/// What a GPU lets a thread have of local memory, in all of its frames.
const MAX_STACK_BYTES: u32 = 512 << 10;

impl Running<'_, '_> {
    /// Grows the warp's registers and local memory to what a frame needs.
    pub fn make_room(&mut self, frame: Frame) {
        let function = &self.program().functions[frame.function as usize];
        let rows = (frame.first_row + function.registers) as usize;
        if self.warp.rows.len() < rows {
            self.warp
                .rows
                .resize(rows, Aligned([u64::from_le_bytes([JUNK; 8]); 32]));
        }
        let bytes = (frame.first_byte + function.frame_bytes) as usize;
        if self.warp.locals.first().map_or(0, Vec::len) < bytes {
            self.warp.locals.resize_with(32, Vec::new);
            self.warp
                .locals
                .iter_mut()
                .for_each(|it| it.resize(bytes, JUNK));
        }
    }

    pub fn call(&mut self, path: &mut Path, lanes: Mask, call: &Call) -> Outcome {
        match call.callee {
            Callee::Function(function) => self.enter(path, lanes, call, function)?,
            Callee::Pointer(pointer) => {
                let addresses = *self.registers(path.frame).row(pointer);
                for lane in members(lanes) {
                    let mut functions = self.program().functions.iter();
                    let found = functions.position(|it| it.address == addresses[lane]);
                    let function = found.filter(|&it| it > 0).ok_or_else(|| {
                        let cause = "calls an address that is no function of its module";
                        self.fault(CUresult::CUDA_ERROR_INVALID_PC, path, lane, cause)
                    })?;
                    self.enter(path, 1 << lane, call, function)?;
                }
            }
            _ => members(lanes).try_for_each(|lane| self.call_builtin(path, lane, call))?,
        }
        path.step += 1;
        Ok(())
    }

    fn enter(&mut self, path: &mut Path, lanes: Mask, call: &Call, function: usize) -> Outcome {
        self.check_budget(path)?;
        let functions = &self.program().functions;
        let (outer, caller) = (path.frame, &functions[path.frame.function as usize]);
        let inner = Frame {
            function: function as u32,
            first_row: outer.first_row + caller.registers,
            first_byte: (outer.first_byte + caller.frame_bytes).next_multiple_of(128),
        };
        let bytes = inner.first_byte + functions[function].frame_bytes;
        if path.callers.len() == MAX_DEPTH || bytes > MAX_STACK_BYTES {
            let (lane, cause) = (lanes.trailing_zeros() as usize, "overflows its stack");
            return Err(self.fault(CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR, path, lane, cause));
        }
        self.make_room(inner);
        self.pass(
            lanes,
            (outer, &call.arguments),
            (inner, &functions[function].parameters),
        );
        let mut callee = path.split_off(lanes);
        callee.callers.push((path.step, outer));
        (callee.step, callee.frame) = (functions[function].first_step, inner);
        self.warp.paths.push(callee);
        Ok(())
    }

    /// Returns from a device function.
    pub fn leave(&mut self, path: &mut Path, lanes: Mask) {
        let (program, mut caller) = (self.program(), path.split_off(lanes));
        if let Some((step, outer)) = caller.callers.pop()
            && let Action::Call(call) = &program.steps[step as usize].action
        {
            let results = &program.functions[path.frame.function as usize].results;
            self.pass(lanes, (path.frame, results), (outer, &call.results));
            (caller.step, caller.frame) = (step + 1, outer);
            self.warp.paths.push(caller);
        }
        path.step += 1;
    }

    fn pass(&mut self, lanes: Mask, from: (Frame, &[Slot]), to: (Frame, &[Slot])) {
        for (&source, &target) in from.1.iter().zip(to.1) {
            for lane in members(lanes) {
                let bytes = self.read_slot(from.0, source, lane);
                self.write_slot(to.0, target, lane, &bytes);
            }
        }
    }

    pub fn read_slot(&mut self, frame: Frame, slot: Slot, lane: usize) -> Vec<u8> {
        match slot {
            Slot::Register(reg) => self.registers(frame).row(reg)[lane].to_le_bytes().into(),
            Slot::Frame { offset, size } => self.frame_bytes(frame, lane, offset, size).into(),
        }
    }

    pub fn write_slot(&mut self, frame: Frame, slot: Slot, lane: usize, bytes: &[u8]) {
        match slot {
            Slot::Register(reg) => self.registers(frame).row_mut(reg)[lane] = number(bytes),
            Slot::Frame { offset, size } => {
                let place = self.frame_bytes(frame, lane, offset, size);
                place
                    .iter_mut()
                    .zip(bytes)
                    .for_each(|(to, from)| *to = *from);
            }
        }
    }

    fn frame_bytes(&mut self, frame: Frame, lane: usize, offset: u32, size: u32) -> &mut [u8] {
        let start = (frame.first_byte + offset) as usize;
        let bytes = self.warp.locals.get_mut(lane);
        bytes.map_or(&mut [], |it| &mut it[start..start + size as usize])
    }
}

/// The first eight bytes at most, lowest first.
pub fn number(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .take(8)
        .rev()
        .fold(0, |all, &byte| all << 8 | u64::from(byte))
}
