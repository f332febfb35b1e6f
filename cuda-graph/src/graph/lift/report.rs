//! What lifting found.

use std::fmt;

use crate::resource::Buffer;

/// What [`Graph::lift`](crate::Graph::lift) made of a graph. `Display` lists all of it.
#[derive(Clone, Debug, Default)]
pub struct LiftReport {
    pub(super) ops: Vec<Fingerprint>,
    pub(super) opaque: Vec<String>,
    pub(super) vouched: Vec<String>,
    pub(super) tables: usize,
    pub(super) arena: Option<Buffer<u8>>,
    pub(super) arena_bytes: usize,
    pub(super) peak_bytes: usize,
}

/// An op, less the addresses of temporaries.
#[derive(Clone, Debug)]
pub(super) struct Fingerprint {
    pub(super) name: String,
    /// Of its sizes, and then of each argument. A copy's are its two ends.
    pub(super) hashes: Vec<u64>,
}

impl LiftReport {
    /// How many kernels, copies and fills became ops.
    pub fn ops(&self) -> usize {
        self.ops.len()
    }

    /// For each kernel that is opaque, its name, the reason and the cure. Its launches keep their
    /// places, and [`tune`](crate::Graph::tune) cannot undo them.
    pub fn opaque(&self) -> &[String] {
        &self.opaque
    }

    /// The names of the kernels that were taken on the user's [word](crate::Lift::vouch).
    pub fn vouched(&self) -> &[String] {
        &self.vouched
    }

    /// How many allocations are [constant tables](crate::Lift::tables).
    pub fn tables(&self) -> usize {
        self.tables
    }

    /// Where the temporaries are, if there are any. It may be larger than this graph needs.
    pub fn arena(&self) -> Option<&Buffer<u8>> {
        self.arena.as_ref()
    }

    /// The bytes that the graph uses of its arena.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    /// The most bytes of temporaries that were live at once in recorded order, each rounded up to
    /// 256. The arena is larger where sharing bytes would keep ops from running side by side.
    pub fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }

    /// The first way in which the work of two recordings differs, the temporaries' addresses aside.
    /// A step that differs from itself depends on state on the host, and cannot be replayed.
    ///
    /// A library's structs may have padding that is not initialized. So of a vouched-for kernel's
    /// arguments, only the pointers and those of four bytes are compared.
    pub fn difference(&self, other: &Self) -> Option<String> {
        for (index, (ours, theirs)) in self.ops.iter().zip(&other.ops).enumerate() {
            let (name, mut pairs) = (&ours.name, ours.hashes.iter().zip(&theirs.hashes));
            return Some(match pairs.position(|(a, b)| a != b) {
                _ if *name != theirs.name => {
                    format!(
                        "op {index} is {name} in one, but {} in the other",
                        theirs.name
                    )
                }
                None => continue,
                Some(0) => format!("op {index}, {name}, has other sizes"),
                Some(at) => format!("op {index}, {name}, differs in argument {at}"),
            });
        }
        let (ours, theirs) = (self.ops(), other.ops());
        (ours != theirs).then(|| format!("one has {ours} ops, but the other {theirs}"))
    }
}

impl fmt::Display for LiftReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ops: {}; constant tables: {}; arena: {} bytes, for a live peak of {}",
            self.ops(),
            self.tables,
            self.arena_bytes,
            self.peak_bytes
        )?;
        for name in &self.vouched {
            write!(f, "\nvouched for: `{name}`")?;
        }
        (self.opaque.iter()).try_for_each(|why| write!(f, "\nopaque: {why}"))
    }
}
