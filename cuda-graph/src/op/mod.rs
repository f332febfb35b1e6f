//! Work as values: ops, kernels and programs.

mod builtin;
mod callback;
mod change;
mod check;
mod kernel;
mod launch;
pub(crate) mod limits;
mod open;
mod program;
mod ranges;
mod reading;
mod signature;
mod transfers;
mod value;
mod work;

pub(crate) use builtin::Builtin;
pub(crate) use change::Change;
pub use kernel::Kernel;
pub use launch::{Dims, Launch};
pub use program::OpId;
pub(crate) use program::{Inherited, Program};
pub use signature::{Arg, Condition, Dynamic, In, InOut, Nullable, Out, Param, Signature};
pub(crate) use signature::{MAX_TYPED_ARGS, Value};
pub(crate) use transfers::Transfers;
pub use value::{Op, OpKind, Rows};
pub(crate) use work::{
    Captured, Control, Fill, ForeignWork, Form, KernelCall, Nested, Pending, Work,
};
