//! Work as values, and the recording and lowering of it.

mod builtin;
mod check;
mod command;
mod compare;
mod divert;
mod enqueue;
mod kernel;
mod launch;
mod layout;
mod lower;
mod mirror;
mod program;
mod recorder;
mod replay;
mod side;
mod signature;
mod site;
mod value;
mod work;

pub(crate) use builtin::Builtin;
pub(crate) use divert::{diverted, refuse_diverted};
pub use enqueue::Enqueue;
pub(crate) use enqueue::{Sealed, Target, run};
pub use kernel::Kernel;
pub use launch::{Dims, Launch};
pub(crate) use layout::{Layout, Link};
pub(crate) use lower::Lowered;
pub use program::OpId;
pub(crate) use program::{Inherited, Program};
pub(crate) use recorder::{Position, Recorded, Recorder, raw_work};
pub(crate) use side::Side;
pub use signature::{Arg, Condition, Dynamic, In, InOut, Nullable, Out, Param, Signature};
pub(crate) use signature::{MAX_TYPED_ARGS, Value};
pub(crate) use site::Site;
pub use value::{Op, OpKind, Rows};
pub(crate) use work::{Control, ForeignWork, Form, KernelCall, Nested, Pending, Work};
