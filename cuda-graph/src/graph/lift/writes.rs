//! Which of its pointers a kernel writes through, by its PTX or by the user's word.

use std::ops::Range;

use cuda_graph_ptx::analysis::{Accesses, Source};

use super::Writes;
use super::allocations::Life;
use super::report::note;
use super::uses::{Pointer, Reader, Use, WORD, word_at};
use crate::error::{Error, ErrorKind, Result};
use crate::raw::KernelNode;

/// A number in here that a kernel reaches memory through is an address, and no offset.
const SURE_ADDRESSES: Range<u64> = 1 << 33..1 << 57;

impl Reader<'_> {
    pub(super) fn kernel(&mut self, node: &KernelNode) -> Result<Use> {
        let (function, images) = self.functions.of(node)?;
        let (name, mut pointers) = (&function.name, self.pointers(node)?);
        let (mut why_opaque, mut is_vouched) = (None, false);
        match (function.accesses(), self.known.vouch_for(name)) {
            (
                Some(Accesses {
                    opaque: Some(why), ..
                }),
                _,
            ) => why_opaque = Some(why.to_string()),
            (Some(accesses), _) => {
                if self.apply_ptx(accesses, node, name, &mut pointers)? {
                    why_opaque = Some("it stores a pointer to memory".into());
                }
            }
            (None, Some(vouch)) => {
                let writes = &self.known.vouched[vouch].1;
                self.check_vouch(writes, node, name, &pointers)?;
                self.apply_vouch(writes, &mut pointers);
                is_vouched = true;
                note(&mut self.report.vouched, name);
            }
            (None, None) if images > 1 => {
                why_opaque = Some(format!(
                    "{images} images have its PTX; register only its own"
                ));
            }
            (None, None) => {
                why_opaque = Some(
                    "no PTX that can be read has its name and parameters; give that to \
                     `Lift::ptx`, or use `Lift::vouch`"
                        .into(),
                );
            }
        }
        if images == 0 {
            for warning in self.functions.unreadable(name) {
                note(&mut self.report.warnings, warning);
            }
        }
        if let Some(why) = &why_opaque {
            self.refuse_unaligned(node, name)?;
            pointers.iter_mut().for_each(|it| it.writes = true);
            note(
                &mut self.report.opaque,
                format_args!("kernel `{name}`: {why}"),
            );
        }
        Ok(Use {
            pointers,
            function: Some(function),
            is_opaque: why_opaque.is_some(),
            is_vouched,
        })
    }

    /// Marks what the PTX may write, and tells whether it may store one of the pointers.
    fn apply_ptx(
        &mut self,
        accesses: &Accesses,
        node: &KernelNode,
        name: &str,
        pointers: &mut [Pointer],
    ) -> Result<bool> {
        let mut stores = false;
        for access in &accesses.sources {
            let Source::Parameter { index, offset } = access.source else {
                continue;
            };
            let (place, writes) = ((index, offset as usize), access.writes || access.atomics);
            let mut found = pointers.iter_mut();
            if let Some(pointer) = found.find(|it| (it.argument, it.offset) == place) {
                pointer.writes = writes;
                stores |= access.stored;
                continue;
            }
            let Some((start, bytes)) = node.arguments.get(index) else {
                continue;
            };
            let is_followed = writes || access.reads;
            // The code may put a packed struct's pointer together from this word and the next.
            let near = place.1.saturating_sub(WORD - 1)..place.1.saturating_add(WORD);
            let near = near.filter(|offset| is_followed && !(start + offset).is_multiple_of(WORD));
            for word in near.filter_map(|offset| word_at(bytes, offset)) {
                if self.allocations.holding(word)?.is_some() {
                    return Err(Error::unsupported(format_args!(
                        "argument {} of kernel `{name}` holds the pointer {word:#x} out of \
                         alignment; align that field to 8 bytes, or instantiate the graph as it is",
                        index + 1
                    )));
                }
            }
            let word = word_at(bytes, place.1).filter(|it| SURE_ADDRESSES.contains(it));
            if let Some(word) = word.filter(|_| is_followed) {
                return Err(self.dangling(index, name, word));
            }
        }
        Ok(stores)
    }

    /// The error for a pointer that leads into no allocation. It is never `Unsupported`, after
    /// which a cache would launch the graph as it is.
    fn dangling(&self, index: usize, name: &str, address: u64) -> Error {
        let (kind, cause) = match self.allocations.is_own(address) {
            true => (
                ErrorKind::MemoryFreed,
                "in an allocation of the graph's that is not live then; free it after its last use",
            ),
            // The driver gives the same answer for both.
            false => (
                ErrorKind::InvalidGraph,
                "which is pageable host memory or has been freed; use device or pinned memory, \
                 keep it alive, and capture the step again",
            ),
        };
        let number = index + 1;
        let message =
            format_args!("argument {number} of kernel `{name}` points at {address:#x}, {cause}");
        Error::new(kind, message)
    }

    /// Refuses arguments that are listed and cannot be pointers, and warns of others that may be
    /// stale ones. Without PTX, those cannot be told from integers.
    fn check_vouch(
        &mut self,
        writes: &Writes,
        node: &KernelNode,
        name: &str,
        pointers: &[Pointer],
    ) -> Result<()> {
        let listed = match writes {
            Writes::Arguments(listed) => &listed[..],
            _ => &[],
        };
        for &number in listed {
            let fault = match node.arguments.get(number.wrapping_sub(1)) {
                None => format!("it has arguments 1 to {}", node.arguments.len()),
                Some((_, bytes)) if bytes.len() < WORD => {
                    format!("that has {} bytes, too few for a pointer", bytes.len())
                }
                Some(_) => continue,
            };
            return Err(Error::invalid(format_args!(
                "`Writes::Arguments` lists argument {number} of kernel `{name}`, but {fault}; \
                 count the arguments from 1"
            )));
        }
        // A struct's padding may hold anything, so only whole arguments are looked at.
        let whole = node.arguments.iter().map(|it| it.1[..].try_into().ok());
        for (index, word) in whole.enumerate() {
            let is_stray = |word: &u64| {
                SURE_ADDRESSES.contains(word) && pointers.iter().all(|it| it.argument != index)
            };
            match word.map(u64::from_ne_bytes).filter(is_stray) {
                Some(word) if listed.contains(&(index + 1)) => {
                    return Err(self.dangling(index, name, word));
                }
                Some(_) => note(
                    &mut self.report.warnings,
                    format_args!(
                        "argument {} of kernel `{name}` looks like an address, but is in no \
                         allocation; if the kernel follows it, its memory was freed before \
                         lifting, which the guard cannot see",
                        index + 1
                    ),
                ),
                None => {}
            }
        }
        Ok(())
    }

    fn apply_vouch(&self, writes: &Writes, pointers: &mut [Pointer]) {
        let all = &self.allocations.all;
        let is_untouched = |it: usize| all[it].is_temporary() && all[it].users.is_empty();
        let is_fresh = |it: &Pointer| it.before.is_none() && is_untouched(it.allocation);
        let has_fresh = pointers.iter().any(is_fresh);
        for pointer in pointers {
            let target = &all[pointer.allocation];
            let is_workspace = matches!(
                target.life,
                Life::Older {
                    is_workspace: true,
                    ..
                }
            );
            pointer.writes = is_workspace
                || match writes {
                    Writes::All => true,
                    // cuBLAS clears a workspace with a fill, and then counts in it.
                    Writes::Fresh => !has_fresh || target.is_temporary() && !target.has_data,
                    Writes::Arguments(listed) => listed.contains(&(pointer.argument + 1)),
                };
        }
    }

    /// Warns of the vouches that counted for none of the kernels that were read.
    pub(super) fn note_unused_vouches(&mut self) {
        let names = self.report.vouched.iter();
        let used = Vec::from_iter(names.filter_map(|name| self.known.vouch_for(name)));
        let vouches = self.known.vouched.iter().enumerate();
        let unused = vouches.filter(|it| !used.contains(&it.0));
        let patterns = Vec::from_iter(unused.map(|(_, it)| format!("`{}`", it.0)));
        if !patterns.is_empty() {
            self.report.warnings.push(format!(
                "no kernel was taken on the vouch for {}; a pattern must match the whole mangled \
                 name of a kernel that has no PTX",
                patterns.join(", ")
            ));
        }
    }

    /// An opaque kernel may put a pointer together from a packed struct, where none is patched.
    fn refuse_unaligned(&self, node: &KernelNode, name: &str) -> Result<()> {
        for (argument, (start, bytes)) in node.arguments.iter().enumerate() {
            let offsets = (0..bytes.len()).filter(|offset| !(start + offset).is_multiple_of(WORD));
            let mut words = offsets.filter_map(|offset| word_at(bytes, offset));
            if words.any(|word| self.allocations.is_own(word)) {
                return Err(Error::unsupported(format_args!(
                    "argument {} of kernel `{name}` seems to hold the address of one of the graph's \
                     allocations, out of alignment; make that allocation before the capture",
                    argument + 1
                )));
            }
        }
        Ok(())
    }
}
