//! Reads from PTX what a launch needs, and refuses text that plainly would not compile.
//!
//! This shares no code with the product's PTX editor, whose output it has to judge.

mod lexer;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::sync::LazyLock;

use rustc_hash::FxHashSet;

use crate::device::{DEFAULT_SHARED_BYTES, Settings};
use crate::types::CUresult;
use lexer::{Token, is_word_character, tokenize};

const MAX_PARAMETER_BYTES: usize = 32_764;
const ELF_MAGIC: &[u8] = b"\x7fELF";
const FATBIN_MAGIC: &[u8] = &0xBA55_ED50_u32.to_le_bytes();
const INSTRUCTIONS: &str = "abs activemask add addc alloca and applypriority atom bar barrier bfe \
    bfi bfind bmsk bra brev brkpt brx call clusterlaunchcontrol clz cnot copysign cos cp \
    createpolicy cvt cvta discard div dp2a dp4a elect ex2 exit fence fma fns getctarank \
    griddepcontrol isspacep istypep ld ldmatrix ldu lg2 lop3 mad mad24 madc mapa match max \
    mbarrier membar min mma mov movmatrix mul mul24 multimem nanosleep neg not or pmevent popc \
    prefetch prefetchu prmt rcp red redux rem ret rsqrt sad selp set setmaxnreg setp shf shfl shl \
    shr sin slct sqrt st stackrestore stacksave stmatrix sub subc suld suq sured sust szext tanh \
    tcgen05 tensormap testp tex tld4 trap txq vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 \
    vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vote vset vset2 vset4 vshl vshr vsub vsub2 vsub4 \
    wgmma wmma xor";

#[derive(Debug)]
pub struct Refusal {
    pub code: CUresult,
    pub log: String,
}

impl Refusal {
    fn at(line: usize, message: impl Display) -> Self {
        let log = format!("ptxas application ptx input, line {line}; error   : {message}");
        Self {
            code: CUresult::CUDA_ERROR_INVALID_PTX,
            log,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parameter {
    pub offset: usize,
    pub size: usize,
}

#[derive(Debug, Default)]
pub struct Entry {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub max_block: Option<[u32; 3]>,
    pub required_block: Option<[u32; 3]>,
    pub required_cluster: Option<[u32; 3]>,
    pub shared_bytes: u32,
    /// Whether its own body has a `griddepcontrol.wait`.
    pub waits: bool,
}

impl Entry {
    pub fn parameter_bytes(&self) -> usize {
        self.parameters
            .last()
            .map_or(0, |last| last.offset + last.size)
    }
}

#[derive(Debug, Default)]
pub struct Source {
    pub target: u32,
    pub entries: Vec<Entry>,
    version: (u32, u32),
}

pub fn parse(image: &[u8], settings: &Settings) -> Result<Source, Refusal> {
    if image.starts_with(ELF_MAGIC) || image.starts_with(FATBIN_MAGIC) {
        let log = "the host driver loads only PTX text".to_owned();
        return Err(Refusal {
            code: CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU,
            log,
        });
    }
    let text = String::from_utf8_lossy(image);
    if !text.contains(".version") {
        let refusal = Refusal::at(1, "missing .version directive at start of file");
        return Err(Refusal {
            code: CUresult::CUDA_ERROR_INVALID_IMAGE,
            ..refusal
        });
    }
    let tokens = tokenize(&text)?;
    let mut parser = Parser {
        rest: &tokens,
        line: 1,
        source: Source::default(),
    };
    parser.header(settings)?;
    while !parser.rest.is_empty() {
        parser.item()?;
    }
    Ok(parser.source)
}

struct Parser<'a> {
    rest: &'a [Token<'a>],
    line: usize,
    source: Source,
}

impl<'a> Parser<'a> {
    fn error(&self, message: impl Display) -> Refusal {
        Refusal::at(self.line, message)
    }

    fn unexpected(&self, text: &str) -> Refusal {
        self.error(format_args!("parsing error near '{text}': syntax error"))
    }

    fn peek(&self, ahead: usize) -> &'a str {
        self.rest.get(ahead).map_or("", |token| token.text)
    }

    fn next(&mut self) -> Result<&'a str, Refusal> {
        let ended = || self.error("unexpected end of file: syntax error");
        let (token, rest) = self.rest.split_first().ok_or_else(ended)?;
        (self.rest, self.line) = (rest, token.line);
        Ok(token.text)
    }

    fn accept(&mut self, text: &str) -> bool {
        self.peek(0) == text && self.next().is_ok()
    }

    fn expect(&mut self, text: &str) -> Result<&'a str, Refusal> {
        let found = self.next()?;
        if found == text {
            Ok(found)
        } else {
            Err(self.unexpected(found))
        }
    }

    fn number(&mut self) -> Result<u32, Refusal> {
        let text = self.next()?;
        text.parse().map_err(|_| self.unexpected(text))
    }

    fn skip_line(&mut self) {
        let line = self.line;
        self.rest = &self.rest[self
            .rest
            .iter()
            .take_while(|token| token.line == line)
            .count()..];
    }

    /// Skips to just past `end`, over balanced braces.
    fn skip_past(&mut self, end: &str) -> Result<(), Refusal> {
        let mut depth = 0usize;
        loop {
            match self.next()? {
                text if text == end && depth == 0 => return Ok(()),
                "{" => depth += 1,
                "}" => depth = depth.checked_sub(1).ok_or_else(|| self.unexpected("}"))?,
                _ => {}
            }
        }
    }

    fn header(&mut self, settings: &Settings) -> Result<(), Refusal> {
        self.expect(".version")?;
        let text = self.next()?;
        let parts = text.split_once('.');
        let version = parts.and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
        self.source.version = version.ok_or_else(|| self.unexpected(text))?;
        let newest @ (major, minor) = settings.newest_ptx();
        if self.source.version > newest {
            let log = format!("Unsupported .version {text}; current version is '{major}.{minor}'");
            let code = CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
            return Err(Refusal {
                code,
                ..self.error(log)
            });
        }

        self.expect(".target")?;
        let text = self.next()?;
        let digits = text.trim_start_matches("sm_").trim_end_matches(['a', 'f']);
        let target = digits.parse().map_err(|_| self.unexpected(text))?;
        if target > settings.capability || (text.ends_with('a') && target != settings.capability) {
            return Err(self.error(format_args!("this device cannot run .target {text}")));
        }
        if target >= 90 && self.source.version < (7, 8) {
            return Err(self.error(format_args!(".target {text} requires PTX ISA .version 7.8")));
        }
        self.source.target = target;
        while self.accept(",") {
            self.next()?;
        }
        Ok(())
    }

    fn item(&mut self) -> Result<(), Refusal> {
        match self.next()? {
            ".visible" | ".extern" | ".weak" | ".common" => {}
            ".address_size" => drop(self.number()?),
            ".file" => self.skip_line(),
            ".section" => self.skip_past("{").and_then(|()| self.skip_past("}"))?,
            ".entry" => self.entry()?,
            ".func" => {
                while !matches!(self.peek(0), "{" | ";") {
                    self.next()?;
                }
                if self.next()? == "{" {
                    self.body(&mut Entry::default())?;
                }
            }
            directive if directive.starts_with('.') => self.skip_past(";")?,
            other => return Err(self.unexpected(other)),
        }
        Ok(())
    }

    fn entry(&mut self) -> Result<(), Refusal> {
        let mut entry = Entry {
            name: self.next()?.to_owned(),
            ..Entry::default()
        };
        if self.accept("(") && !self.accept(")") {
            loop {
                let (size, alignment) = self.variable()?;
                let offset = entry.parameter_bytes().next_multiple_of(alignment);
                entry.parameters.push(Parameter { offset, size });
                if entry.parameter_bytes() > MAX_PARAMETER_BYTES {
                    return Err(self.error("the entry uses too much parameter space"));
                }
                if self.accept(")") {
                    break;
                }
                self.expect(",")?;
            }
        }
        loop {
            match self.next()? {
                ".maxntid" => entry.max_block = Some(self.dimensions()?),
                ".reqntid" => entry.required_block = Some(self.dimensions()?),
                ".reqnctapercluster" => entry.required_cluster = Some(self.dimensions()?),
                ".pragma" => self.skip_past(";")?,
                ";" => return Ok(()),
                "{" => break,
                _ => {}
            }
        }
        self.body(&mut entry)?;
        if self
            .source
            .entries
            .iter()
            .any(|known| known.name == entry.name)
        {
            return Err(self.error(format_args!("duplicate definition of '{}'", entry.name)));
        }
        self.source.entries.push(entry);
        Ok(())
    }

    fn dimensions(&mut self) -> Result<[u32; 3], Refusal> {
        let mut dimensions = [self.number()?, 1, 1];
        for dimension in &mut dimensions[1..] {
            if self.accept(",") {
                *dimension = self.number()?;
            }
        }
        Ok(dimensions)
    }

    /// Reads a declaration such as `.param .align 8 .b8 name[24]`, for its size and alignment.
    fn variable(&mut self) -> Result<(usize, usize), Refusal> {
        let (mut size, mut lanes, mut alignment, mut is_pointer) = (0, 1, 1, false);
        while self.peek(0).starts_with('.') {
            for word in self.next()?.split('.') {
                match word {
                    "ptr" => is_pointer = true,
                    // After `.ptr`, the alignment is that of the memory pointed to.
                    "align" if is_pointer => drop(self.number()?),
                    "align" => alignment = self.number()? as usize,
                    "v2" => lanes = 2,
                    "v4" => lanes = 4,
                    "f16x2" => size = 4,
                    "texref" | "surfref" | "samplerref" => size = 8,
                    _ => {
                        let bits = word.trim_start_matches(['b', 'u', 's', 'f']).parse::<u8>();
                        size = bits.map_or(size, |bits| usize::from(bits / 8));
                    }
                }
            }
        }
        let name = self.next()?;
        if size == 0 || !name.starts_with(is_word_character) {
            return Err(self.unexpected(name));
        }
        size *= lanes;
        let alignment = alignment.max(size);
        while self.accept("[") {
            let count = if self.peek(0) == "]" {
                0
            } else {
                self.number()?
            };
            size = size.saturating_mul(count as usize).min(u32::MAX as usize);
            self.expect("]")?;
        }
        Ok((size, alignment))
    }

    /// Reads statements up to the brace that closes a function.
    fn body(&mut self, entry: &mut Entry) -> Result<(), Refusal> {
        let mut depth = 1;
        while depth > 0 {
            if self.peek(0) == ".shared" {
                entry.shared_bytes = entry.shared_bytes.saturating_add(self.variable()?.0 as u32);
                if entry.shared_bytes > DEFAULT_SHARED_BYTES {
                    return Err(self.error("the entry uses too much shared data"));
                }
                self.skip_past(";")?;
                continue;
            }
            match self.next()? {
                "{" => depth += 1,
                "}" => depth -= 1,
                ";" => {}
                ".loc" => self.skip_line(),
                "@" => {
                    self.accept("!");
                    self.next()?;
                }
                _label if self.peek(0) == ":" && self.peek(1) != ":" => drop(self.next()?),
                directive if directive.starts_with('.') => self.skip_past(";")?,
                instruction => {
                    self.check_instruction(instruction)?;
                    entry.waits |= instruction == "griddepcontrol.wait";
                    self.skip_past(";")?;
                }
            }
        }
        Ok(())
    }

    fn check_instruction(&self, instruction: &str) -> Result<(), Refusal> {
        static KNOWN: LazyLock<FxHashSet<&str>> =
            LazyLock::new(|| INSTRUCTIONS.split_whitespace().collect());
        let name = instruction.split('.').next().unwrap_or_default();
        if !KNOWN.contains(name) {
            return Err(self.error(format_args!(
                "Not a name of any known instruction: '{name}'"
            )));
        }
        // The header's check ties this target to PTX 7.8, which the instruction needs as well.
        if name == "griddepcontrol" && self.source.target < 90 {
            return Err(self.error("Instruction 'griddepcontrol' requires .target sm_90 or higher"));
        }
        Ok(())
    }
}
