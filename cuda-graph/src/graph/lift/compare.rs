//! How two recordings of one step differ.

use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;

use super::allocations::{Allocation, Life};
use super::uses::{Use, extent};
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::op::{Change, Op, Work};
use crate::raw::NodeWork;

/// Where the host's heap and stacks are. Counts, offsets and times seldom fall in here.
const HOST_ADDRESSES: Range<u64> = 1 << 44..1 << 48;

impl Graph {
    /// The first way in which the work of two recordings differs, the addresses of
    /// [lifted](Self::lift) temporaries aside. A step that differs from itself depends on state on
    /// the host, and cannot be replayed.
    ///
    /// A library's structs may have padding that is not initialized. So of a
    /// [vouched-for](crate::Lift::vouch) kernel it compares the pointers into allocations, and the
    /// arguments of 2, 4 or 8 bytes that do not look like an address on the host.
    ///
    /// ```
    /// use cuda_graph::{Context, Graph, Op};
    ///
    /// let ctx = Context::new(0)?;
    /// let position = ctx.buffer_zeroed::<u32>(1)?;
    /// let (mut first, mut second) = (Graph::new(&ctx), Graph::new(&ctx));
    /// first.add(Op::fill(&position, 1), &[])?;
    /// second.add(Op::fill(&position, 2), &[])?;
    /// assert!(first.difference(&second)?.is_some());
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Unsupported`, if a graph has foreign work that is not lifted, or a host callback that the
    /// other does not share. What those do cannot be seen.
    pub fn difference(&self, other: &Self) -> Result<Option<String>> {
        if let Some(op) = self.program.in_place().or(other.program.in_place()) {
            return Err(Error::unsupported(format_args!(
                "{op} was recorded in place, and cannot be compared until it is lifted; call \
                 `Graph::lift`, or `GraphCache::lift` for a cache"
            )));
        }
        let (ours, theirs) = (self.unlifted_ops(), other.unlifted_ops());
        for (ours, theirs) in ours.iter().zip(&theirs) {
            let of_leaves = |a: &Op, b: &Op| a.nested().is_none().then(|| op_difference(a, b))?;
            let innermost = ours.find_in_pairs(theirs, &of_leaves);
            if let Some(difference) = innermost.or_else(|| op_difference(ours, theirs)) {
                return difference.map(Some);
            }
        }
        let lifted = [self, other].map(|it| it.lift_report().map_or(&[][..], |it| &it.ops));
        let mut pairs = (1..).zip(lifted[0].iter().zip(lifted[1]));
        let unequal = pairs.find_map(|(number, (a, b))| a.difference(b, number));
        let counts = [
            ("", ours.len(), theirs.len()),
            ("lifted ", lifted[0].len(), lifted[1].len()),
        ];
        let (kind, ours, theirs) = counts[usize::from(ours.len() == theirs.len())];
        let uneven = || format!("one has {ours} {kind}ops, but the other {theirs}");
        Ok(unequal.or_else(|| (ours != theirs).then(uneven)))
    }

    fn unlifted_ops(&self) -> Vec<&Op> {
        let made = self.lift_report().map_or(&[][..], |it| &it.made);
        let ops = self.program.ops().enumerate();
        Vec::from_iter(ops.filter_map(|(at, op)| made.binary_search(&at).is_err().then_some(op)))
    }
}

fn op_difference(ours: &Op, theirs: &Op) -> Option<Result<String>> {
    Some(match (ours.change_to(theirs), &ours.work) {
        (Change::Same, _) => return None,
        (Change::Shape(how), _) => Ok(how),
        (_, Work::Foreign(_)) => Err(Error::unsupported(format_args!(
            "{ours} is foreign work that is not lifted, so it cannot be compared; declare nothing \
             for it, and lift it"
        ))),
        (_, Work::Host(_)) => Err(Error::unsupported(format_args!(
            "{ours} has a closure of its own in each recording, and those cannot be compared; \
             make the op once, and enqueue clones of it"
        ))),
        (Change::Values, _) => Ok(format!("{ours} has other values")),
        (Change::Resources, _) => Ok(format!("{ours} has other memory, sizes or values")),
    })
}

/// A lifted op, less the addresses of temporaries.
#[derive(Clone, Debug)]
pub(super) struct Fingerprint {
    name: String,
    /// Of its sizes, and then of each argument. A copy's are its two ends.
    hashes: Vec<u64>,
}

impl Fingerprint {
    pub(super) fn of(work: &NodeWork, found: &Use, allocations: &[Allocation]) -> Self {
        let (mut sizes, mut values) =
            (DefaultHasher::new(), vec![Vec::new(); found.pointers.len()]);
        let numbers = match work {
            NodeWork::Kernel(node) => {
                values = node.arguments.iter().map(|it| it.1.clone()).collect();
                let it = &node.geometry;
                let sides = it.grid.iter().chain(&it.block).chain([&it.shared]);
                sides.map(|&side| side as usize).collect()
            }
            NodeWork::Copy(it) => vec![
                it.width,
                it.rows,
                extent(0, it.rows, it.from.pitch),
                extent(0, it.rows, it.to.pitch),
            ],
            NodeWork::Fill(it) => vec![
                it.width,
                it.height,
                extent(0, it.height, it.pitch),
                it.value as usize,
            ],
            _ => Vec::new(),
        };
        numbers.into_iter().for_each(|it| sizes.write_usize(it));
        let mut hashes = vec![sizes.finish()];
        for (index, mut bytes) in values.into_iter().enumerate() {
            let mut hash = DefaultHasher::new();
            for pointer in found.pointers.iter().filter(|it| it.argument == index) {
                let place = bytes.iter_mut().skip(pointer.offset).take(size_of::<u64>());
                place.for_each(|byte| *byte = 0);
                let target = &allocations[pointer.allocation];
                let (step, start) = match target.life {
                    Life::Temporary(step, _) => (step, target.address),
                    Life::Older { .. } => (u32::MAX, 0),
                };
                hash.write_u32(step);
                hash.write_u64(pointer.address - start);
            }
            if !found.is_vouched || is_number(&bytes) {
                hash.write(&bytes);
            }
            hashes.push(hash.finish());
        }
        Self {
            name: found.name(),
            hashes,
        }
    }

    fn difference(&self, other: &Self, number: usize) -> Option<String> {
        let (name, mut pairs) = (&self.name, self.hashes.iter().zip(&other.hashes));
        if *name != other.name {
            return Some(format!(
                "lifted op {number} is {name} in one, but {} in the other",
                other.name
            ));
        }
        Some(match pairs.position(|(a, b)| a != b)? {
            0 => format!("lifted op {number}, {name}, has other sizes"),
            at => format!("lifted op {number}, {name}, differs in argument {at}"),
        })
    }
}

/// A single byte may be an empty struct, and a library may pass on the address of a local variable.
fn is_number(argument: &[u8]) -> bool {
    match argument.try_into() {
        Ok(word) => !HOST_ADDRESSES.contains(&u64::from_ne_bytes(word)),
        Err(_) => matches!(argument.len(), 2 | 4),
    }
}
