//! Makes one kernel of several launches.
//!
//! [`side_by_side`] gives each block of independent launches a real block. [`in_one_block`] runs
//! dependent launches in a single block, with barriers between them. Neither makes one real block
//! wait for another. The arguments go in one array of bytes, so the text does not depend on them.

mod body;
mod checks;
mod module;
mod one_block;
mod side_by_side;
mod stages;

pub use one_block::in_one_block;
pub use side_by_side::side_by_side;

use super::kernel::Kernel;
use crate::Refusal;
use crate::analysis::{Analysis, Source};
use crate::ir::Text;

/// One launch.
#[derive(Clone, Debug)]
pub struct Member<'a> {
    /// The kernel's module. Members share code only if they borrow the same one.
    pub analysis: &'a Analysis,
    /// The kernel's name.
    pub kernel: &'a str,
    /// The blocks along each axis.
    pub grid: [u32; 3],
    /// The threads of a block along each axis.
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory.
    pub dynamic_shared: u32,
    /// Its sources whose bytes some member of the same merged kernel may write.
    pub changed: Vec<Source>,
}

/// The two ways to merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// As [`side_by_side`] does.
    SideBySide,
    /// As [`in_one_block`] does.
    InOneBlock,
}

/// What a member adds to a merged kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost {
    /// The instructions of one copy of its body, with its callees.
    pub instructions: usize,
    /// The static and dynamic shared memory of one of its blocks.
    pub shared_bytes: u32,
    /// The most that it adds to [`Merged::parameters`]. A merged kernel needs 32 bytes besides.
    pub parameter_bytes: usize,
    /// Why it cannot be merged after all, if bytes that it writes can be reached through two of its
    /// sources.
    pub if_aliased: Option<Refusal>,
}

/// A module with one kernel, and how to launch it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Merged {
    /// Its PTX.
    pub text: String,
    /// The kernel's name, which is made from those of its members.
    pub name: String,
    /// The blocks along each axis.
    pub grid: [u32; 3],
    /// The threads of a block along each axis.
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory, which also holds the members' static shared memory.
    pub dynamic_shared: u32,
    /// Its one argument, in which the slots are still zero.
    pub parameters: Vec<u8>,
    /// For each member in the order given, its slots.
    pub slots: Vec<Slots>,
}

/// Where in [`Merged::parameters`] the values of one member go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slots {
    /// The offset of each argument.
    pub arguments: Vec<usize>,
    /// Variables of the member's module, and the offset of the eight bytes for each one's address.
    pub variables: Vec<(Text, usize)>,
}

/// Judges whether a launch can be merged. The answer does not depend on [`Member::changed`].
///
/// # Errors
///
/// If a merged kernel might not give the launch's results, bit for bit.
pub fn check(member: &Member<'_>, form: Form) -> Result<Cost, Refusal> {
    let kernel = Kernel::new(member.analysis, member.kernel)?;
    let body = body::Body::new(kernel, &[], form)?;
    checks::launch(&body, member, form)?;
    let aliased = (form == Form::InOneBlock).then(|| checks::waits(&body, member, true));
    Ok(Cost {
        if_aliased: aliased.and_then(Result::err),
        instructions: body.size,
        shared_bytes: body.shared_bytes(member),
        parameter_bytes: body.row_bytes + if form == Form::SideBySide { 4 } else { 0 },
    })
}

impl Member<'_> {
    /// Saturates, as does [`Self::blocks`].
    fn threads(&self) -> u32 {
        self.block.into_iter().fold(1, u32::saturating_mul)
    }

    fn blocks(&self) -> u32 {
        self.grid.into_iter().fold(1, u32::saturating_mul)
    }
}
