//! Work as values: ops, kernels and programs.

mod builtin;
mod callback;
mod change;
mod check;
mod copies;
mod kernel;
mod launch;
pub(crate) mod limits;
mod open;
mod packed;
mod pointers;
mod program;
mod ranges;
mod reading;
mod signature;
mod slices;
mod tensor_map;
mod transfers;
mod value;
mod work;

pub(crate) use builtin::Builtin;
pub(crate) use change::Change;
pub(crate) use copies::CopyWork;
pub use copies::{Planes, Rows};
pub use kernel::Kernel;
pub use launch::{Dims, Launch};
pub use packed::Struct;
pub use pointers::{Access, Atomic, Mapped, Region, Strided};
pub use program::OpId;
pub(crate) use program::{Inherited, Program};
pub use signature::{Arg, Condition, Dynamic, In, InOut, Nullable, Out, Param, Signature};
pub(crate) use signature::{MAX_TYPED_ARGS, Value};
pub use slices::PinnedSlices;
pub use tensor_map::{TensorMap, Tiled, Tiling};
pub(crate) use transfers::Transfers;
pub use value::{Op, OpKind};
pub(crate) use work::{
    Captured, Control, Fill, ForeignWork, Form, KernelCall, Nested, Pending, Work,
};
