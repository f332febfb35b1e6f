//! Copies and fills, of one row, of several, or of planes of them.

use std::ops::Range;
use std::sync::Arc;

use super::{Kind, Memory};
use crate::device::MAX_PITCH;
use crate::driver::Session;
use crate::handle::Handle;
use crate::race::Footprint;
use crate::status::{ILLEGAL_ADDRESS, INVALID_VALUE, Outcome, require, violation};
use crate::work::Action;

/// What a caller says an address is.
#[derive(Clone, Copy, PartialEq)]
pub enum Declared {
    Host,
    Device,
    Unified,
}

/// What an address turned out to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Pageable,
    Pinned,
    Device(usize),
}

/// One end of a copy, as the caller gave it.
#[derive(Clone, Copy)]
pub struct End {
    pub address: usize,
    pub pitch: usize,
    /// How many rows apart its planes start.
    pub height: usize,
    pub declared: Declared,
}

impl End {
    pub fn host(address: usize) -> Self {
        Self {
            address,
            pitch: 0,
            height: 0,
            declared: Declared::Host,
        }
    }

    pub fn device(address: usize) -> Self {
        Self {
            address,
            pitch: 0,
            height: 0,
            declared: Declared::Device,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Extent {
    pub row_bytes: usize,
    /// Of all planes together.
    pub rows: usize,
    pub planes: usize,
}

impl Extent {
    pub fn plane(row_bytes: usize, rows: usize) -> Self {
        Self {
            row_bytes,
            rows,
            planes: 1,
        }
    }

    /// The rows of one plane.
    pub fn height(self) -> usize {
        self.rows / self.planes
    }

    /// How far from the start of `end` a row starts.
    fn offset(self, end: End, row: usize) -> Option<usize> {
        let rows_before = (row / self.height()).checked_mul(end.height)?;
        rows_before
            .checked_add(row % self.height())?
            .checked_mul(end.pitch)
    }

    pub fn is_empty(self) -> bool {
        self.row_bytes == 0 || self.rows == 0
    }

    /// The distance from the first byte to just past the last.
    fn span(self, end: End) -> Outcome<usize> {
        require(!self.is_empty(), INVALID_VALUE)?;
        require(
            self.rows == 1 || (self.row_bytes..=MAX_PITCH).contains(&end.pitch),
            INVALID_VALUE,
        )?;
        require(
            self.planes == 1 || end.height >= self.height(),
            INVALID_VALUE,
        )?;
        self.offset(end, self.rows - 1)
            .and_then(|start| start.checked_add(self.row_bytes))
            .ok_or(INVALID_VALUE)
    }
}

/// An end whose range has been checked.
#[derive(Clone, Copy)]
pub struct Region {
    pub end: End,
    pub place: Place,
    extent: Extent,
    span: usize,
}

impl Region {
    fn new(memory: &Memory, end: End, extent: Extent) -> Outcome<Self> {
        let span = extent.span(end)?;
        require(end.address != 0, INVALID_VALUE)?;
        let place = if end.declared != Declared::Device && memory.find(end.address, 1).is_none() {
            Place::Pageable
        } else {
            let allocation = memory.known(end.address, span)?;
            match allocation.kind {
                Kind::Pinned => Place::Pinned,
                _ => Place::Device(allocation.device),
            }
        };
        Ok(Self {
            end,
            place,
            extent,
            span,
        })
    }

    fn check_live(&self, memory: &Memory, work: &str) -> Outcome {
        let (address, span) = (self.end.address, self.span);
        if self.place == Place::Pageable || memory.mapped(address, span).is_some() {
            return Ok(());
        }
        let cause = format_args!("{work} touches {span} bytes at {address:#x}, which are not live");
        Err(violation(ILLEGAL_ADDRESS, cause))
    }

    fn rows(self) -> impl Iterator<Item = Range<u64>> {
        let extent = self.extent;
        let starts = (0..extent.rows).map(move |index| self.row(index).addr() as u64);
        starts.map(move |start| start..start + extent.row_bytes as u64)
    }

    fn row(&self, index: usize) -> *mut u8 {
        let offset = self.extent.offset(self.end, index);
        (self.end.address + offset.expect("the last row is in range")) as *mut u8
    }
}

pub struct Transfer {
    pub source: Region,
    pub destination: Region,
    pub extent: Extent,
    /// The rows of a pageable source, as they were when the copy was queued.
    staged: Option<Box<[u8]>>,
}

impl Transfer {
    /// # Safety
    /// An end in pageable memory must be valid whenever the copy is staged or run.
    pub unsafe fn new(memory: &Memory, from: End, to: End, extent: Extent) -> Outcome<Self> {
        let (source, destination) = (
            Region::new(memory, from, extent)?,
            Region::new(memory, to, extent)?,
        );
        Ok(Self {
            source,
            destination,
            extent,
            staged: None,
        })
    }

    pub fn places(&self) -> [Place; 2] {
        [self.source.place, self.destination.place]
    }

    pub fn footprint(&self) -> Footprint {
        let [read, written] = [self.source, self.destination].map(|it| it.rows());
        Footprint::of_transfer("a copy", read, written)
    }

    fn stage(&mut self) {
        let Extent {
            row_bytes, rows, ..
        } = self.extent;
        let mut staged = vec![0; row_bytes * rows].into_boxed_slice();
        for (index, row) in staged.chunks_exact_mut(row_bytes).enumerate() {
            // SAFETY: the caller of `new` vouched for a pageable source.
            unsafe {
                row.as_mut_ptr()
                    .copy_from(self.source.row(index), row_bytes)
            };
        }
        self.staged = Some(staged);
    }

    pub fn run(&self, memory: &Memory) -> Outcome {
        self.source.check_live(memory, "a copy's source")?;
        self.destination
            .check_live(memory, "a copy's destination")?;
        let Extent {
            row_bytes, rows, ..
        } = self.extent;
        for index in 0..rows {
            let from = match &self.staged {
                Some(staged) => staged[index * row_bytes..].as_ptr(),
                None => self.source.row(index),
            };
            let to = self.destination.row(index);
            if from.addr().abs_diff(to.addr()) < row_bytes {
                violation(
                    INVALID_VALUE,
                    format_args!("a copy to {to:p} overlaps its source"),
                );
            }
            // SAFETY: each end is live memory, or pageable memory that the caller vouched for.
            unsafe { to.copy_from(from, row_bytes) };
        }
        Ok(())
    }
}

/// A fill as the caller gave it. `width` counts elements.
#[derive(Clone, Copy)]
pub struct FillRequest {
    pub address: usize,
    pub pitch: usize,
    pub value: u32,
    pub element_bytes: usize,
    pub width: usize,
    pub rows: usize,
}

#[derive(Clone, Copy)]
pub struct Fill {
    pub region: Region,
    pub extent: Extent,
    pub element_bytes: usize,
    pub value: u32,
}

impl Fill {
    pub fn new(memory: &Memory, request: FillRequest) -> Outcome<Self> {
        let FillRequest {
            address,
            pitch,
            value,
            element_bytes,
            width,
            rows,
        } = request;
        require(matches!(element_bytes, 1 | 2 | 4), INVALID_VALUE)?;
        let aligned = |bytes: usize| bytes.is_multiple_of(element_bytes);
        require(
            aligned(address) && (rows == 1 || aligned(pitch)),
            INVALID_VALUE,
        )?;
        let row_bytes = width.checked_mul(element_bytes).ok_or(INVALID_VALUE)?;
        let extent = Extent::plane(row_bytes, rows);
        let region = Region::new(
            memory,
            End {
                pitch,
                ..End::device(address)
            },
            extent,
        )?;
        Ok(Self {
            region,
            extent,
            element_bytes,
            value,
        })
    }

    pub fn footprint(&self) -> Footprint {
        Footprint::of_transfer("a fill", [], self.region.rows())
    }

    pub fn run(&self, memory: &Memory) -> Outcome {
        self.region.check_live(memory, "a fill")?;
        let element = &self.value.to_le_bytes()[..self.element_bytes];
        let pattern: [u8; 256] = std::array::from_fn(|index| element[index % element.len()]);
        for index in 0..self.extent.rows {
            let start = self.region.row(index);
            // SAFETY: the row is inside live memory, which was initialised when it was mapped.
            let row = unsafe { std::slice::from_raw_parts_mut(start, self.extent.row_bytes) };
            for chunk in row.chunks_mut(pattern.len()) {
                chunk.copy_from_slice(&pattern[..chunk.len()]);
            }
        }
        Ok(())
    }
}

impl Session {
    /// Queues a copy on `stream`, or makes a synchronous one if there is none.
    ///
    /// # Safety
    /// An end in pageable memory must be valid during the call or, if the stream is capturing,
    /// during each launch.
    pub unsafe fn copy(
        &mut self,
        from: End,
        to: End,
        extent: Extent,
        stream: Option<Handle>,
    ) -> Outcome {
        if stream.is_none() {
            let legacy = self.use_stream(Handle::NULL)?;
            self.finish(legacy)?;
        }
        let mut waits = false;
        let target = self.enqueue(stream.unwrap_or_default(), |driver, target| {
            if extent.is_empty() {
                return Ok(None);
            }
            // SAFETY: outside a capture, a pageable source is staged and a pageable destination
            // is written before this call returns.
            let mut transfer = unsafe { Transfer::new(&driver.memory, from, to, extent) }?;
            match transfer.places() {
                _ if target.capturing => {}
                // Even a synchronous copy returns once its pageable source is staged.
                [Place::Pageable, Place::Device(_)] => transfer.stage(),
                places => waits = stream.is_none() || places.contains(&Place::Pageable),
            }
            Ok(Some(Action::Copy(Arc::new(transfer))))
        })?;
        if waits { self.finish(target) } else { Ok(()) }
    }

    pub fn fill(&mut self, request: FillRequest, stream: Handle) -> Outcome {
        self.enqueue(stream, |driver, _| {
            let has_work = request.width != 0 && request.rows != 0;
            has_work
                .then(|| Fill::new(&driver.memory, request).map(Action::Fill))
                .transpose()
        })
        .map(drop)
    }
}
