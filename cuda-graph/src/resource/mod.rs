//! What work uses: the context, memory, modules and events.

mod attributes;
mod buffer;
mod code;
mod companions;
mod context;
mod event;
mod exposed;
mod function;
mod generated;
mod guard;
mod jit;
mod memory;
mod module;
mod names;
mod pinned;
mod registered;
mod slots;
mod streams;
mod temporary;
mod variables;

pub use attributes::KernelAttributes;
pub use buffer::Buffer;
pub use context::{Context, GraphMemory};
pub use event::Event;

pub(crate) use code::Code;
pub(crate) use companions::{Companion, CompanionKey, Companions};
pub(crate) use function::{Entry, Function};
pub(crate) use generated::{MergedKernel, Part, Recipe, SpecialKernel};
pub(crate) use guard::{Guard, Watched};
pub use memory::Storage;
pub(crate) use memory::{Memory, RECORDING, Span, bytes_of};
pub use module::Module;
pub use pinned::{PinnedBuffer, PinnedGuard};
pub(crate) use registered::{Opened, Registered};
pub(crate) use streams::StreamCore;
pub(crate) use temporary::{Returns, Temporary};
pub(crate) use variables::UNLOCATED;
