//! What the tests share.

mod accesses;
mod analysis;
mod golden;
mod growth;
mod image;
mod preamble;
mod random;
mod refusals;
mod syntax;
mod verify;
mod wait;

use std::cell::Cell;

use crate::analysis::Analysis;
use crate::parse;

const HEAD: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";

thread_local! {
    /// The bytes that the lexer has scanned and the symbols that have been visited: a measure of
    /// work that does not depend on the machine.
    static STEPS: Cell<usize> = const { Cell::new(0) };
}

pub(crate) fn count_steps(steps: usize) {
    STEPS.set(STEPS.get() + steps);
}

/// A module with `items`, and then a kernel `k` with `body`.
fn with_kernel(items: &str, body: &str) -> String {
    format!("{HEAD}{items}\n.visible .entry k(.param .u64 p)\n{{\n{body}\nret;\n}}\n")
}

fn analyse(text: &str) -> Analysis {
    Analysis::new(parse(text).unwrap()).unwrap()
}
