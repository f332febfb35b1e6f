//! Checks on a module's bytes before the driver sees them.
//!
//! `cuModuleLoadData` takes no length: it reads as far as the image's own headers say, or up to a
//! NUL. These checks keep that inside the slice. They do not vouch for the machine code.

mod fatbin;

use std::fmt;

pub use fatbin::{EmbeddedPtx, embedded_ptx};

const ELF_MAGIC: &[u8] = b"\x7fELF";
const ELF_HEADER_SIZE: u64 = 64;
const SECTION_HEADER_SIZE: u64 = 64;
const SEGMENT_HEADER_SIZE: u64 = 56;
const MACHINE_CUDA: u64 = 190;
/// Section types whose size is of memory, not of the file: `SHT_NULL`, `SHT_NOBITS`, and CUDA's
/// own for global, local, shared and reserved shared variables.
const SECTIONS_WITHOUT_BYTES: [u64; 6] = [0, 8, 0x7000_0007, 0x7000_0009, 0x7000_000a, 0x7000_0015];

const FATBIN_MAGIC: &[u8] = &0xba55_ed50_u32.to_le_bytes();
const FATBIN_HEADER_SIZE: u64 = 16;
const ENTRY_HEADER_SIZE: u64 = 48;
const ENTRY_PTX: u64 = 1;

/// A module's code, in a form that the driver can read without leaving it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Image<'a> {
    /// PTX text, cleaned for the assembler.
    Ptx {
        /// ASCII with LF line ends, and with no byte-order mark or NUL.
        text: String,
        /// The major and minor number of its `.version`, if they can be read.
        version: Option<(u32, u32)>,
    },
    /// Machine code for one architecture.
    Cubin(&'a [u8]),
    /// A container of cubins and PTX.
    Fatbin(&'a [u8]),
}

/// Why bytes cannot be loaded as a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageError {
    /// It has no bytes, or only blanks.
    Empty,
    /// A header points past its end.
    CutOff {
        /// The part that is too short.
        what: &'static str,
        /// The size that its headers ask for, in bytes.
        needs: u64,
        /// The size that it has.
        has: usize,
    },
    /// The driver would stop reading the text early.
    InteriorNul {
        /// Where the first NUL is.
        offset: usize,
    },
    /// The text is in an encoding that the driver cannot read.
    Utf16,
    /// Its headers break the format's rules.
    Malformed(&'static str),
    /// It seems to be PTX, but something other than a comment comes before its `.version`.
    BeforeVersion {
        /// Where that starts, counted from 1.
        line: usize,
    },
    /// It is in none of the formats.
    Unrecognized,
}

impl fmt::Display for ImageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("the image is empty"),
            Self::CutOff { what, needs, has } => {
                write!(
                    f,
                    "the {what} is cut off: it needs {needs} bytes, but has {has}"
                )
            }
            Self::InteriorNul { offset } => {
                write!(f, "the PTX has a NUL at byte {offset}, before its end")
            }
            Self::Utf16 => f.write_str("the text is UTF-16; save the PTX as ASCII or UTF-8"),
            Self::Malformed(problem) => write!(f, "the image is malformed: {problem}"),
            Self::BeforeVersion { line } => write!(
                f,
                "line {line} of the PTX is no comment, but stands before `.version`; remove it"
            ),
            Self::Unrecognized => f.write_str(
                "the image is not PTX (which starts with `.version`), a cubin or a fatbin",
            ),
        }
    }
}

impl std::error::Error for ImageError {}

/// Tells what kind of image `bytes` is, and checks that it is whole.
///
/// # Errors
///
/// If the driver could not read it, or would read past its end.
pub fn inspect(bytes: &[u8]) -> Result<Image<'_>, ImageError> {
    let starts_like = |magic: &[u8]| bytes.iter().zip(magic).all(|(ours, theirs)| ours == theirs);
    if bytes.is_empty() {
        Err(ImageError::Empty)
    } else if starts_like(ELF_MAGIC) {
        let what = "cubin";
        check_elf(Reader { bytes, what }).map(|()| Image::Cubin(bytes))
    } else if starts_like(FATBIN_MAGIC) {
        let what = "fatbin";
        check_fatbin(Reader { bytes, what }).map(|()| Image::Fatbin(bytes))
    } else {
        clean_ptx(bytes)
    }
}

/// Bounds-checked access to little-endian fields.
#[derive(Clone, Copy)]
struct Reader<'a> {
    bytes: &'a [u8],
    what: &'static str,
}

impl Reader<'_> {
    fn part(self, offset: u64, size: u64) -> Result<Self, ImageError> {
        let (what, needs, has) = (self.what, offset.saturating_add(size), self.bytes.len());
        if needs > has as u64 {
            return Err(ImageError::CutOff { what, needs, has });
        }
        let bytes = &self.bytes[offset as usize..needs as usize];
        Ok(Self { bytes, what })
    }

    fn named(self, what: &'static str) -> Self {
        Self { what, ..self }
    }

    fn number(self, offset: u64, size: u64) -> Result<u64, ImageError> {
        let highest_first = self.part(offset, size)?.bytes.iter().rev();
        Ok(highest_first.fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn table(
        self,
        offset: u64,
        count: u64,
        row_size: u64,
    ) -> Result<impl Iterator<Item = Self> + Clone, ImageError> {
        let table = self.part(offset, count.saturating_mul(row_size))?;
        let rows = table.bytes.chunks(row_size as usize);
        Ok(rows.map(move |bytes| Self { bytes, ..self }))
    }
}

fn require(holds: bool, problem: &'static str) -> Result<(), ImageError> {
    holds.then_some(()).ok_or(ImageError::Malformed(problem))
}

fn check_elf(elf: Reader<'_>) -> Result<(), ImageError> {
    let header = elf.part(0, ELF_HEADER_SIZE)?;
    require(
        header.bytes[4..6] == [2, 1] && header.number(18, 2)? == MACHINE_CUDA,
        "it is an ELF file, but not for a 64-bit CUDA device",
    )?;
    let (segments_at, sections_at) = (header.number(32, 8)?, header.number(40, 8)?);
    let (segment_count, mut section_count) = (header.number(56, 2)?, header.number(60, 2)?);
    let mut names_index = header.number(62, 2)?;
    require(
        header.number(58, 2)? == SECTION_HEADER_SIZE
            && (segment_count == 0 || header.number(54, 2)? == SEGMENT_HEADER_SIZE),
        "its ELF tables have rows of the wrong size",
    )?;

    // Numbers too large for the header's 16 bits are kept in the first section's header.
    if section_count == 0 {
        section_count = elf.part(sections_at, SECTION_HEADER_SIZE)?.number(32, 8)?;
    }
    if names_index == 0xffff {
        names_index = elf.part(sections_at, SECTION_HEADER_SIZE)?.number(40, 4)?;
    }

    // The segment table comes last in a cubin, so checking it first names the full size.
    for segment in elf.table(segments_at, segment_count, SEGMENT_HEADER_SIZE)? {
        elf.part(segment.number(8, 8)?, segment.number(32, 8)?)?;
    }
    let sections = elf.table(sections_at, section_count, SECTION_HEADER_SIZE)?;
    let contents = |section: Reader<'_>| elf.part(section.number(24, 8)?, section.number(32, 8)?);
    let names = sections.clone().nth(names_index as usize);
    let names = contents(names.ok_or(ImageError::Malformed("it has no section names"))?)?.bytes;
    let last_nul = names.iter().rposition(|&byte| byte == 0);
    for section in sections {
        let name_at = section.number(0, 4)?;
        require(
            last_nul.is_some_and(|nul| name_at <= nul as u64),
            "a section's name lies outside the table of names",
        )?;
        if !SECTIONS_WITHOUT_BYTES.contains(&section.number(4, 4)?) {
            contents(section)?;
        }
    }
    Ok(())
}

fn check_fatbin(fatbin: Reader<'_>) -> Result<(), ImageError> {
    let header = fatbin.part(0, FATBIN_HEADER_SIZE)?;
    let (mut offset, size) = (header.number(6, 2)?, header.number(8, 8)?);
    require(offset >= FATBIN_HEADER_SIZE, "its header is too short")?;
    require(size > 0, "the fatbin holds no code")?;
    let fatbin = fatbin.part(0, offset.saturating_add(size))?;

    while offset < fatbin.bytes.len() as u64 {
        let header = fatbin.part(offset, ENTRY_HEADER_SIZE)?;
        let (header_size, size) = (header.number(4, 4)?, header.number(8, 8)?);
        require(
            header_size >= ENTRY_HEADER_SIZE,
            "an entry's header is too short",
        )?;
        let payload = fatbin.part(offset + header_size, size)?;
        let entry = fatbin.part(offset, header_size + size)?;
        let entry = entry.named("entry in the fatbin");

        // The header points at the source's name, and at the place of the compiler's options.
        entry.part(header.number(32, 4)?, header.number(36, 4)?)?;
        let options_at = header.number(20, 4)?;
        if options_at != 0 {
            let options = entry.part(options_at, 8)?;
            entry.part(options.number(0, 4)?, options.number(4, 4)?)?;
        }

        let compressed_size = header.number(16, 4)?;
        entry.part(header_size, compressed_size)?;
        if payload.bytes.starts_with(ELF_MAGIC) {
            check_elf(payload.named("cubin in the fatbin"))?;
        } else if compressed_size == 0 && header.number(0, 2)? == ENTRY_PTX {
            require(payload.bytes.contains(&0), "its PTX has no final NUL")?;
        }
        offset += header_size + size;
    }
    Ok(())
}

fn clean_ptx(bytes: &[u8]) -> Result<Image<'static>, ImageError> {
    if let [0xff, 0xfe, ..]
    | [0xfe, 0xff, ..]
    | [b'/' | b'.', 0, 1..=255, 0, ..]
    | [0, b'/' | b'.', 0, ..] = bytes
    {
        return Err(ImageError::Utf16);
    }
    let end = bytes.iter().rposition(|&byte| byte != 0);
    let bytes = &bytes[..end.map_or(0, |last| last + 1)];
    let body = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);

    // The assembler refuses anything but ASCII, even in a comment or a file's name. Nowhere else
    // can such a byte be valid, so replacing it changes no program.
    let ascii = |&byte: &u8| if byte.is_ascii() { byte.into() } else { '?' };
    let mut text: String = body.iter().map(ascii).collect();
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    if text.trim().is_empty() {
        return Err(ImageError::Empty);
    }

    let code = skip_comments(&text);
    let version = match code.strip_prefix(".version") {
        Some(rest) => read_version(rest),
        None if code.lines().any(|it| it.starts_with(".version")) && !bytes.contains(&0) => {
            let line = 1 + text[..text.len() - code.len()].matches('\n').count();
            return Err(ImageError::BeforeVersion { line });
        }
        None => return Err(ImageError::Unrecognized),
    };
    match bytes.iter().position(|&byte| byte == 0) {
        Some(offset) => Err(ImageError::InteriorNul { offset }),
        None => Ok(Image::Ptx { text, version }),
    }
}

fn skip_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        let end = match text.get(..2) {
            Some("//") => "\n",
            Some("/*") => "*/",
            _ => return text,
        };
        text = text[2..].split_once(end).map_or("", |(_, rest)| rest);
    }
}

fn read_version(text: &str) -> Option<(u32, u32)> {
    let (major, rest) = skip_comments(text).split_once('.')?;
    let minor = rest.split(|c: char| !c.is_ascii_digit()).next()?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}
