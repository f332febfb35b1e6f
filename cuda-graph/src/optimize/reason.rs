//! Why an edge is not programmatic, and why a launch is not merged.

use std::fmt;

use cuda_graph_ptx::rewrite::wait::Refusal;

const DEBUG_BUILD: &str =
    "the kernel was compiled for debugging (use `-lineinfo` in place of `-G`)";

/// Why an edge of an optimized graph is not programmatic, so that its second op starts only after
/// its first has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum FullEdgeReason {
    /// The options turn programmatic edges off.
    TurnedOff,
    /// The device is older than compute capability 9.0.
    OldDevice,
    /// One end is not a kernel.
    NotKernel,
    /// One end is opaque.
    Opaque,
    /// One end is a cooperative or a cluster launch.
    LaunchAttribute,
    /// One end is disabled, or has been.
    Disabled,
    /// The kernel was loaded without its PTX.
    NoPtx,
    /// The kernel's PTX is too large to edit.
    TooLarge,
    /// The kernel's PTX has text that the editor does not understand.
    NotUnderstood,
    /// The kernel's PTX targets a device older than compute capability 7.0.
    OldTarget,
    /// The kernel uses device globals, which an edited copy would not share.
    UserGlobals,
    /// The kernel has loads that the compiler would move above the wait.
    HoistedLoads,
    /// The kernel calls code that the editor cannot see.
    UnknownCall,
    /// The edited kernel did not compile, or cannot take this launch.
    EditFailed,
    /// The kernel has `.nc` loads, and the way to keep those below the wait has not been checked
    /// for this device's compute capability.
    UncheckedDevice,
    /// Programmatic edges have made such work slower: a wide fork, or a large grid that rereads its
    /// data. Any [`EarlyTrigger`](crate::EarlyTrigger) but `Auto` makes them all the same.
    MightLose,
    /// One end writes a `__constant__` variable, which later kernels read through a cache of its own.
    WritesConstant,
    /// The kernel was compiled with `nvcc -G`, and uses module variables.
    DebugBuild,
}

impl fmt::Display for FullEdgeReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TurnedOff => "programmatic edges are turned off",
            Self::OldDevice => "the device is older than compute capability 9.0",
            Self::NotKernel => "one end is not a kernel",
            Self::Opaque => "one end is opaque",
            Self::LaunchAttribute => "one end is a cooperative or cluster launch",
            Self::Disabled => "one end is or was disabled",
            Self::NoPtx => "the kernel was loaded without its PTX",
            Self::TooLarge => "the kernel's PTX is too large to edit",
            Self::NotUnderstood => "the kernel's PTX was not understood",
            Self::OldTarget => "the kernel's PTX has a target older than sm_70",
            Self::UserGlobals => "the kernel uses device globals",
            Self::HoistedLoads => "the kernel reads a texture, a surface or a constant",
            Self::UnknownCall => "the kernel calls unknown code",
            Self::MightLose => {
                "one end is in a wide fork or rereads its data, where starting early can lose"
            }
            Self::WritesConstant => "one end writes a `__constant__` variable",
            Self::DebugBuild => DEBUG_BUILD,
            Self::EditFailed => "the edited kernel did not compile or fit",
            Self::UncheckedDevice => {
                "the kernel has `.nc` loads, which are known to stay below a wait only on compute \
                 capability 9.0, 10.0 and 12.0"
            }
        })
    }
}

impl FullEdgeReason {
    pub(super) fn of(refusal: Refusal) -> Self {
        match refusal {
            Refusal::TooLarge => Self::TooLarge,
            Refusal::NoPtx => Self::NoPtx,
            Refusal::Cluster => Self::LaunchAttribute,
            Refusal::OldTarget => Self::OldTarget,
            Refusal::UserGlobals => Self::UserGlobals,
            Refusal::HoistedLoads => Self::HoistedLoads,
            Refusal::UnknownCall => Self::UnknownCall,
            Refusal::DebugTarget => Self::DebugBuild,
            _ => Self::NotUnderstood,
        }
    }
}

/// Why an op has a launch of its own, though the options merge launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum UnmergedReason {
    /// It could be merged, but nothing that suits it is next to it.
    Alone,
    /// It is no kernel, and no fill or copy on the device.
    NotKernel,
    /// It is too large for one block, and the options put nothing like it side by side.
    TooLarge,
    /// It is opaque, or its kernel follows pointers.
    Opaque,
    /// It is a cooperative or cluster launch, has a priority, waits by itself or sets a condition.
    LaunchAttribute,
    /// It has been disabled, or its kernel or launch changed while it was merged.
    Changed,
    /// Branches of its graph conflict, and so run in the order in which they were enqueued.
    RacingBranches,
    /// The kernel was loaded without its PTX.
    NoPtx,
    /// The kernel may wait in a loop for memory or a clock to change.
    Polls,
    /// Some of its threads may leave while others wait at a barrier or a shuffle.
    EarlyExit,
    /// Merging might change how the assembler rounds its results.
    Rounding,
    /// The kernel has code that a merged kernel cannot hold.
    Unsuitable,
    /// The plan already has as many kinds of merged kernel as it may.
    TooManyKinds,
    /// A merged kernel with it did not compile or fit.
    EditFailed,
    /// It writes a `__constant__` variable.
    WritesConstant,
    /// The kernel was compiled with `nvcc -G`.
    DebugBuild,
    /// It is a fill or a copy, which merge only in one block, and the options leave that off.
    TurnedOff,
}

impl fmt::Display for UnmergedReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Alone => "nothing that suits it is next to it",
            Self::NotKernel => "it is not a kernel",
            Self::TooLarge => "it has more threads or shared memory than can be merged",
            Self::Opaque => "it is opaque, or follows pointers",
            Self::LaunchAttribute => "it has a launch attribute, a wait or a condition of its own",
            Self::Changed => "it was disabled, or its kernel or launch changed",
            Self::RacingBranches => "branches of its graph conflict",
            Self::NoPtx => "the kernel was loaded without its PTX",
            Self::Polls => "the kernel may wait for memory or a clock to change",
            Self::EarlyExit => "some of its threads may leave while others wait for them",
            Self::Rounding => "its results might be rounded otherwise",
            Self::Unsuitable => "the kernel has code that a merged kernel cannot hold",
            Self::TooManyKinds => "the plan has as many kinds of merged kernel as it may",
            Self::EditFailed => "the merged kernel did not compile or fit",
            Self::WritesConstant => "it writes a `__constant__` variable",
            Self::DebugBuild => DEBUG_BUILD,
            Self::TurnedOff => "fills and copies merge only with `merge_in_one_block`",
        })
    }
}

impl UnmergedReason {
    pub(super) fn of(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoPtx => Self::NoPtx,
            Refusal::Polls => Self::Polls,
            Refusal::EarlyExit => Self::EarlyExit,
            Refusal::Rounding => Self::Rounding,
            Refusal::Cluster => Self::LaunchAttribute,
            Refusal::Geometry | Refusal::NoRoom => Self::TooLarge,
            Refusal::DebugTarget => Self::DebugBuild,
            _ => Self::Unsuitable,
        }
    }
}
