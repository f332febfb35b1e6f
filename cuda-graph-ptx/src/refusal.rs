//! Why a rewrite is not made.

use std::fmt;

use crate::rewrite::wait::MAX_BYTES;

/// Why a kernel, or a whole module, is not rewritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Refusal {
    /// The text is longer than [`MAX_BYTES`].
    TooLarge,
    /// A fatbin has no PTX that can be unpacked and is known to be the code that the driver runs.
    NoPtx,
    /// The module does not parse, or the kernel reaches a statement whose effect is not known.
    NotUnderstood,
    /// The module targets a GPU before sm_70.
    OldTarget,
    /// The module defines no kernel of that name.
    NoSuchKernel,
    /// It uses a variable whose address cannot be passed to a second module.
    UserGlobals,
    /// It reads memory in a way that the assembler may move above any wait.
    HoistedLoads,
    /// It takes a function's address, calls through a pointer, or calls out of its module.
    UnknownCall,
    /// It must be launched in clusters.
    Cluster,
    /// The module was compiled for debugging, so the assembler does not optimize it.
    DebugTarget,
    /// Its calls recurse, or the new code or the work of making it would pass a bound.
    TooComplex,
    /// The assembler might round the new code in another way than the original.
    Rounding,
    /// It waits in a loop for memory or a clock to change.
    Polls,
    /// It depends on its place on the GPU or in its grid in a way that merging would change.
    OwnLaunch,
    /// Some threads may leave, or be missing from a warp, while others wait for them.
    EarlyExit,
    /// It uses numbered barriers, or asynchronous work that belongs to a whole block.
    OwnBlock,
    /// A launch is empty or too large, or its block does not suit the others.
    Geometry,
    /// The parameters or the shared memory would not fit one launch.
    NoRoom,
    /// The modules are for GPUs that have no target in common.
    MixedTargets,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooLarge => return write!(f, "its PTX is over {} MiB", MAX_BYTES >> 20),
            Self::NoPtx => "its fatbin has no readable PTX of the code that the driver runs",
            Self::NotUnderstood => "its PTX holds text that the editor does not understand",
            Self::OldTarget => "its PTX targets a GPU before sm_70, whose warps run in step",
            Self::NoSuchKernel => "its PTX defines no kernel of that name",
            Self::UserGlobals => "it uses module variables, which an edited copy would not share",
            Self::HoistedLoads => {
                "it uses a texture, a surface or constant memory, which may be read before the wait"
            }
            Self::UnknownCall => "it uses a function pointer, or calls code outside its module",
            Self::Cluster => "it runs in clusters",
            Self::DebugTarget => "its PTX was compiled for debugging",
            Self::TooComplex => "it is recursive, or the new code would be too large",
            Self::Rounding => "the new code might round its floating-point results differently",
            Self::Polls => "it waits in a loop for memory or a clock to change",
            Self::OwnLaunch => "it reads a special register that only a launch of its own can set",
            Self::EarlyExit => {
                "some of its threads may be gone while others wait at a barrier or a shuffle"
            }
            Self::OwnBlock => "it uses numbered barriers or asynchronous work, which need a block",
            Self::Geometry => "its grid or block is empty, too large, or unlike the others",
            Self::NoRoom => "the parameters or the shared memory would not fit one launch",
            Self::MixedTargets => "the kernels were compiled for different architectures",
        })
    }
}

impl std::error::Error for Refusal {}
