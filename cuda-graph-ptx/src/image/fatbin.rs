//! The PTX inside a fatbin.

use super::{ELF_HEADER_SIZE, ENTRY_HEADER_SIZE, ENTRY_PTX, SECTION_HEADER_SIZE};
use super::{Image, Reader, clean_ptx};
use crate::Refusal;
use crate::rewrite::wait::MAX_BYTES;

const ENTRY_CUBIN: u64 = 2;

/// An entry's flags.
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const ONE_GPU: u64 = 0x10_0000;
const ONE_FAMILY: u64 = 0x20_0000;

/// The options that the assembler may have been given, and still make the code that it does with
/// none.
const HARMLESS: [&str; 5] = ["--generate-line-info", "-lineinfo", "--verbose", "-v", "-O3"];

/// The type of an ELF section of notes, and that of the note on what a cubin was made from.
const NOTES: u64 = 7;
const SOURCE_NOTE: u64 = 1000;

/// PTX from a fatbin, which has not been unpacked yet.
#[derive(Clone, Debug)]
pub struct EmbeddedPtx {
    ptx: Packed,
    architecture: u64,
    /// The machine code that the driver runs instead, if there is any.
    cubin: Option<Packed>,
}

#[derive(Clone, Debug)]
struct Packed {
    flags: u64,
    full_size: u64,
    bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Entry<'a> {
    whole: Reader<'a>,
    kind: u64,
    /// 90 for sm_90.
    architecture: u64,
    flags: u64,
}

/// The PTX that the driver would compile for a device of this compute capability, unless it could
/// be other code than the cubin that the driver prefers. It copies that entry, and unpacks nothing.
pub fn embedded_ptx(fatbin: &[u8], (major, minor): (u32, u32)) -> Option<EmbeddedPtx> {
    let entries = entries(Reader { bytes: fatbin, what: "fatbin" })?;
    let device = u64::from(major) * 10 + u64::from(minor);
    let best = |kind| {
        let fitting = || entries.iter().filter(|it| it.kind == kind && it.runs_on(device));
        let newest = fitting().map(|it| it.architecture).max();
        Vec::from_iter(fitting().filter(|it| Some(it.architecture) == newest))
    };
    // Which of two entries for one architecture the driver takes is not documented.
    let (ptx, cubin) = match (&best(ENTRY_PTX)[..], &best(ENTRY_CUBIN)[..]) {
        (&[ptx], []) => (ptx, None),
        (&[ptx], &[cubin]) if ptx.suffix() == cubin.suffix() => (ptx, Some(cubin.packed()?)),
        _ => return None,
    };
    let options = str::from_utf8(ptx.options()?).ok()?;
    let is_plain = options.split_whitespace().all(|it| HARMLESS.contains(&it));
    is_plain.then_some(EmbeddedPtx { ptx: ptx.packed()?, architecture: ptx.architecture, cubin })
}

impl EmbeddedPtx {
    /// Unpacks the text, and cleans it as [`inspect`](super::inspect) does.
    ///
    /// # Errors
    ///
    /// [`Refusal::TooLarge`], or [`Refusal::NoPtx`] if it is damaged, if it is compressed and the
    /// `compressed-fatbin` feature is off, or if the cubin was built for another `__CUDA_ARCH__`.
    pub fn unpack(&self) -> Result<String, Refusal> {
        if let Some(cubin) = &self.cubin
            && source_architecture(&cubin.unpack()?) != Some(self.architecture)
        {
            return Err(Refusal::NoPtx);
        }
        match clean_ptx(&self.ptx.unpack()?) {
            Ok(Image::Ptx { text, .. }) => Ok(text),
            _ => Err(Refusal::NoPtx),
        }
    }
}

fn entries(fatbin: Reader<'_>) -> Option<Vec<Entry<'_>>> {
    let mut offset = fatbin.number(6, 2).ok()?;
    let end = offset.checked_add(fatbin.number(8, 8).ok()?)?;
    let mut entries = Vec::new();
    while offset < end {
        let header = fatbin.part(offset, ENTRY_HEADER_SIZE).ok()?;
        let field = |at, size| header.number(at, size).ok();
        let size = field(4, 4).filter(|&it| it >= ENTRY_HEADER_SIZE)?.checked_add(field(8, 8)?)?;
        entries.push(Entry {
            whole: fatbin.part(offset, size).ok()?,
            kind: field(0, 2)?,
            architecture: field(28, 4)?,
            flags: field(40, 8)?,
        });
        offset += size;
    }
    Some(entries)
}

impl<'a> Entry<'a> {
    fn suffix(&self) -> u64 {
        self.flags & (ONE_GPU | ONE_FAMILY)
    }

    fn runs_on(&self, device: u64) -> bool {
        let is_portable = self.kind == ENTRY_PTX && self.suffix() == 0;
        match self.flags & ONE_GPU {
            0 => self.architecture <= device && (is_portable || self.architecture / 10 == device / 10),
            _ => self.architecture == device,
        }
    }

    /// What the driver passes to the assembler.
    fn options(&self) -> Option<&'a [u8]> {
        let field = |at| self.whole.number(at, 4).ok();
        match field(20)? {
            0 => Some(&[]),
            at => Some(self.whole.part(field(at)?, field(at + 4)?).ok()?.bytes),
        }
    }

    fn packed(&self) -> Option<Packed> {
        let field = |at, size| self.whole.number(at, size).ok();
        let (size, full_size) = match self.flags & (LZ4 | ZSTD) {
            0 => (field(8, 8)?, field(8, 8)?),
            _ => (field(16, 4)?, field(56, 8)?),
        };
        let bytes = self.whole.part(field(4, 4)?, size).ok()?.bytes.to_vec();
        Some(Packed { flags: self.flags, full_size, bytes })
    }
}

impl Packed {
    fn unpack(&self) -> Result<Vec<u8>, Refusal> {
        if self.full_size > MAX_BYTES as u64 {
            return Err(Refusal::TooLarge);
        }
        let bytes = match self.flags & (LZ4 | ZSTD) {
            0 => Some(self.bytes.clone()),
            #[cfg(feature = "compressed-fatbin")]
            method => self.decompress(method),
            #[cfg(not(feature = "compressed-fatbin"))]
            _ => None,
        };
        bytes.ok_or(Refusal::NoPtx)
    }

    /// Fails unless it comes to just the size that its header gives.
    #[cfg(feature = "compressed-fatbin")]
    fn decompress(&self, method: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; self.full_size as usize];
        let size = match method {
            LZ4 => lz4_flex::block::decompress_into(&self.bytes, &mut bytes).ok()?,
            ZSTD => ruzstd::decoding::FrameDecoder::new().decode_all(&self.bytes, &mut bytes).ok()?,
            _ => return None,
        };
        (size == bytes.len()).then_some(bytes)
    }
}

/// The architecture of the PTX that a cubin was assembled from.
fn source_architecture(cubin: &[u8]) -> Option<u64> {
    let elf = Reader { bytes: cubin, what: "cubin" };
    let header = elf.part(0, ELF_HEADER_SIZE).ok()?;
    let field = |at, size| header.number(at, size).ok();
    // Up to version 7 of the format it is among the header's flags.
    if field(8, 1)? <= 7 {
        return field(50, 1);
    }
    let mut sections = elf.table(field(40, 8)?, field(60, 2)?, SECTION_HEADER_SIZE).ok()?;
    sections.find_map(|section| {
        let field = |at, size| section.number(at, size).ok();
        let note = elf.part(field(24, 8)?, field(32, 8)?).ok()?;
        let is_it = field(4, 4)? == NOTES && note.number(8, 4).ok()? == SOURCE_NOTE;
        // After three sizes and the owner's name, the note has its version and then the number.
        let name_size = note.number(0, 4).ok()?.next_multiple_of(4);
        note.number(12 + name_size + 2, 2).ok().filter(|_| is_it)
    })
}
