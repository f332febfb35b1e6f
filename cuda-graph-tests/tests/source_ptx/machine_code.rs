//! Reads nvdisasm's listing.

use std::collections::{BTreeMap, BTreeSet};

/// What `griddepcontrol.wait` becomes.
const WAIT: &str = "ACQBULK";

const INSTRUCTION_BYTES: usize = 16;

/// The starts of opcodes that use a texture or a surface, or that go where a listing does not say.
const FORBIDDEN: [&str; 10] = [
    "TEX", "TLD", "TXD", "SU", "CALL", "RET", "EXIT", "JM", "BRX", "UBLK",
];

/// The constant banks of a launch's parameters, and of the addresses of a module's symbols.
const DRIVER_BANKS: [&str; 2] = ["c[0x0][", "c[0x4]["];

/// The opcodes that may write global memory.
const STORES: [&str; 6] = ["STG", "ST", "ATOMG", "ATOM", "REDG", "RED"];

/// One function's instructions, by address.
pub struct Code(BTreeMap<usize, String>);

/// How a kernel loads from global memory.
#[derive(Debug, PartialEq, Eq)]
pub struct Loads {
    /// The most loads that follow each other with no store between them.
    pub longest_batch: usize,
    /// How many go through the read-only cache.
    pub read_only: usize,
}

impl Code {
    /// Splits the listing of functions that were laid end to end, and have these sizes in bytes.
    pub fn split(listing: &str, sizes: impl Iterator<Item = usize>) -> Vec<Self> {
        let mut rest: BTreeMap<_, _> = listing.lines().filter_map(instruction).collect();
        let mut end = 0;
        let next = |size| {
            end += size;
            let after = rest.split_off(&end);
            let own = std::mem::replace(&mut rest, after);
            assert_eq!(own.len() * INSTRUCTION_BYTES, size, "a listing has gaps");
            Self(own)
        };
        sizes.map(next).collect()
    }

    /// The instructions that can run before the wait, and that use the user's memory or leave the
    /// kernel. `None` if it has no wait.
    ///
    /// It follows every path from the entry until that meets a wait. The back edge of a loop around
    /// the wait is on no such path, and a branch that gets round the wait leads to an `EXIT`.
    pub fn hazards_before_wait(&self) -> Option<Vec<&str>> {
        self.0.values().find(|text| opcode(text) == WAIT)?;
        let mut pending = Vec::from_iter(self.0.keys().next().copied());
        let (mut seen, mut hazards) = (BTreeSet::new(), Vec::new());
        while let Some(address) = pending.pop() {
            let Some(text) = self.0.get(&address) else {
                hazards.push("a path out of the function");
                continue;
            };
            // A wait with a predicate may not run, so it ends no path.
            if !seen.insert(address) || text == WAIT {
                continue;
            }
            if opcode(text) == "BRA" {
                pending.push(branch_target(text).unwrap_or(usize::MAX));
            } else if is_hazard(text) {
                hazards.push(text);
            }
            let always_leaves = text == "EXIT" || text.starts_with("BRA 0x");
            pending.extend((!always_leaves).then_some(address + INSTRUCTION_BYTES));
        }
        Some(hazards)
    }

    /// How many of its instructions have this opcode.
    pub fn count(&self, wanted: &str) -> usize {
        self.0.values().filter(|it| opcode(it) == wanted).count()
    }

    pub fn loads(&self) -> Loads {
        let (mut batch, mut longest_batch, mut read_only) = (0, 0, 0);
        for text in self.0.values() {
            if opcode(text) == "LDG" {
                batch += 1;
                longest_batch = longest_batch.max(batch);
                read_only += usize::from(text.contains(".CONSTANT"));
            } else if STORES.contains(&opcode(text)) {
                batch = 0;
            }
        }
        Loads {
            longest_batch,
            read_only,
        }
    }
}

/// The address and text of a line such as `/*0010*/  LDC R1, c[0x0][0x28] ;`.
fn instruction(line: &str) -> Option<(usize, String)> {
    let (address, rest) = line.trim().strip_prefix("/*")?.split_once("*/")?;
    let address = usize::from_str_radix(address, 16).ok()?;
    Some((address, rest.split_once(';')?.0.trim().to_owned()))
}

/// Its opcode and operands.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split([' ', ',']);
    words.filter(|word| !word.is_empty() && !word.starts_with('@'))
}

/// Without its modifiers.
fn opcode(text: &str) -> &str {
    let first = words(text).next().unwrap_or_default();
    first.split('.').next().unwrap_or_default()
}

fn branch_target(text: &str) -> Option<usize> {
    usize::from_str_radix(words(text).last()?.strip_prefix("0x")?, 16).ok()
}

fn is_hazard(text: &str) -> bool {
    let is_users = |operand: &str| {
        let operand = operand.trim_start_matches(['-', '|', '~']);
        operand.contains('[') && !DRIVER_BANKS.iter().any(|bank| operand.starts_with(bank))
    };
    FORBIDDEN
        .iter()
        .any(|start| opcode(text).starts_with(start))
        || words(text).any(is_users)
}
