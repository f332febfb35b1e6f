//! The sections of a cubin.

use std::collections::BTreeMap;

const NO_BITS: usize = 8;

pub struct Cubin {
    sections: BTreeMap<String, Vec<u8>>,
}

impl Cubin {
    /// Reads a 64-bit ELF file that ptxas wrote, and panics on anything else.
    pub fn new(bytes: &[u8]) -> Self {
        let number = |at: usize, size: usize| {
            let digits = bytes[at..at + size].iter().rev();
            digits.fold(0, |sum, &digit| sum << 8 | usize::from(digit))
        };
        let header = |index: usize| number(0x28, 8) + index * number(0x3a, 2);
        let start = |index: usize| number(header(index) + 0x18, 8);
        let section = |index: usize| {
            let name = &bytes[start(number(0x3e, 2)) + number(header(index), 4)..];
            let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
            let size = number(header(index) + 0x20, 8);
            let contents = match number(header(index) + 4, 4) {
                NO_BITS => vec![0; size],
                _ => bytes[start(index)..][..size].to_vec(),
            };
            (String::from_utf8_lossy(name).into_owned(), contents)
        };
        let sections = (0..number(0x3c, 2)).map(section).collect();
        Self { sections }
    }

    /// The machine code of one function.
    pub fn code(&self, function: &str) -> Option<&[u8]> {
        self.sections
            .get(&format!(".text.{function}"))
            .map(|it| &**it)
    }

    /// The sections that a launch depends on, and that are not the same in both.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let kinds = [
            ".text.",
            ".rela.text.",
            ".nv.info",
            ".nv.constant",
            ".nv.global",
            ".nv.shared",
        ];
        let names = self.sections.keys().chain(other.sections.keys());
        names
            .filter(|name| kinds.iter().any(|kind| name.starts_with(kind)))
            .filter(|&name| self.sections.get(name) != other.sections.get(name))
            .map(String::as_str)
            .collect()
    }
}
