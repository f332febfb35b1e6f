//! A decoded kernel.

use cuda_graph_ptx::ir::Text;

use super::registers::{Aligned, Integer, Mask, Reg, Registers, Row};
use crate::race::Usage;

/// The bits of a generic address that tell which space it is in. No host address has any of them.
pub const WINDOW: u64 = 0xF << 60;
pub const SHARED_WINDOW: u64 = 1 << 60;
pub const LOCAL_WINDOW: u64 = 2 << 60;
pub const PARAMETER_WINDOW: u64 = 3 << 60;
/// A function's address is this, plus its place among the module's items.
pub const FUNCTION_WINDOW: u64 = 4 << 60;

/// From this bit up, a shared address has its block's rank in the cluster plus one, or 0 for the
/// block that uses it.
pub const RANK_SHIFT: u32 = 24;

/// Where shared variables begin, as on a GPU, so that a null address is outside them.
pub const SHARED_START: u32 = 1 << 10;

/// A kernel, and every function that it may call.
#[derive(Default)]
pub struct Program {
    pub name: Text,
    pub(super) steps: Vec<Step>,
    /// One for each step.
    pub(super) sites: Vec<Site>,
    pub(super) constants: Vec<Aligned>,
    /// The kernel is the first.
    pub(super) functions: Vec<Function>,
    /// The end of the static shared variables, which is where the dynamic ones are.
    pub(super) shared_end: u32,
    pub(super) has_dynamic_shared: bool,
    pub(super) has_noncoherent_loads: bool,
    pub uses_variables: bool,
}

impl Program {
    /// Describes the first statement that a thread could not get past.
    pub fn first_unsupported(&self) -> Option<String> {
        (0..)
            .zip(&self.steps)
            .find_map(|(index, step)| match &step.action {
                Action::Unsupported(text) => Some(format!("`{text}` at {}", self.place(index))),
                _ => None,
            })
    }

    /// Where a step came from, for a message.
    pub fn place(&self, step: u32) -> String {
        match &self.sites[step as usize] {
            Site { line, source: None } => format!("PTX line {line}"),
            Site {
                line,
                source: Some(source),
            } => format!("{source} (PTX line {line})"),
        }
    }
}

#[derive(Clone, Default)]
pub struct Site {
    pub line: u32,
    pub source: Option<Text>,
}

#[derive(Default)]
pub struct Function {
    pub address: u64,
    pub first_step: u32,
    pub registers: u32,
    /// Its `.local` and `.param` variables.
    pub frame_bytes: u32,
    pub parameters: Vec<Slot>,
    pub results: Vec<Slot>,
}

/// Where an argument or a result is, on one side of a call.
#[derive(Clone, Copy)]
pub enum Slot {
    Register(Reg),
    Frame { offset: u32, size: u32 },
}

pub struct Step {
    pub guard: Option<Predicate>,
    pub action: Action,
}

#[derive(Clone, Copy)]
pub struct Predicate {
    pub reg: Reg,
    pub negated: bool,
}

impl Predicate {
    #[inline(always)]
    pub fn truth(self, registers: &Registers<'_>) -> Mask {
        registers.truth(self.reg) ^ if self.negated { Mask::MAX } else { 0 }
    }
}

pub type Compute = Box<dyn Fn(&mut Registers<'_>, Mask) + Send + Sync>;

/// From the value in memory, two operands and whether the memory is global, the new value.
pub type Update = Box<dyn Fn(u64, u64, u64, bool) -> u64 + Send + Sync>;

pub enum Action {
    /// Anything that reads and writes only registers.
    Compute(Compute),
    Special(Reg, Special),
    /// A load from the kernel's arguments, at a known offset.
    Argument(Reg, u32, Integer),
    Load(Box<Access>),
    Store(Box<Access>),
    Atomic(Box<Atomic>),
    Branch(u32),
    BranchTable(Reg, Box<[u32]>),
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
    Barrier(Box<Barrier>),
    ClusterArrive,
    ClusterWait,
    Exchange(Box<Exchange>),
    Fence,
    /// `griddepcontrol.wait`.
    Wait,
    Sleep(Reg),
    /// The text of a statement that cannot be run here.
    Unsupported(Box<str>),
}

/// A value that only the launch knows. An index is an axis.
#[derive(Clone, Copy)]
pub enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Cluster(usize),
    Clusters(usize),
    BlockInCluster(usize),
    ClusterSize(usize),
    RankInCluster,
    BlocksInCluster,
    IsExplicitCluster,
    Warp,
    Multiprocessor,
    ActiveLanes,
    /// Shifted right by this many bits.
    Clock(u32),
    /// The address of a cooperative launch's barrier, shifted right by this many bits.
    Workspace(u32),
    DynamicSharedStart,
    DynamicSharedBytes,
    SharedBytes,
    /// The address of this module variable.
    Variable(usize),
    /// The local address of the running function's frame.
    Frame,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Generic,
    Global,
    Shared,
    Local,
    /// The kernel's arguments.
    Parameter,
}

/// A load or a store of one element for each of `values`.
pub struct Access {
    pub space: Space,
    pub base: Reg,
    pub offset: u64,
    pub element: Integer,
    pub values: Vec<Reg>,
    pub usage: Usage,
}

impl Access {
    pub fn element_bytes(&self) -> usize {
        self.element.bits as usize / 8
    }

    pub fn bytes(&self) -> usize {
        self.element_bytes() * self.values.len()
    }
}

pub struct Atomic {
    /// Its values take what was in memory.
    pub access: Access,
    /// For each element.
    pub operands: Vec<[Reg; 2]>,
    pub update: Update,
}

pub struct Call {
    pub callee: Callee,
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
}

#[derive(Clone, Copy)]
pub enum Callee {
    Function(usize),
    Pointer(Reg),
    Printf,
    AssertFail,
    SetCondition,
}

pub struct Barrier {
    pub number: Reg,
    /// `None` for the whole block.
    pub threads: Option<Reg>,
    /// False for `bar.arrive`.
    pub waits: bool,
    pub reduction: Option<(Reg, Poll, Predicate)>,
}

/// What is made of many threads' predicates.
#[derive(Clone, Copy)]
pub enum Poll {
    All,
    Any,
    Count,
}

/// An instruction for which some lanes of a warp wait for each other.
pub struct Exchange {
    /// Each lane's set of those lanes, or `None` for the active ones.
    pub members: Option<Reg>,
    /// What each lane offers to the others.
    pub value: Reg,
    pub finish: Finish,
}

/// Sets the results in the lanes of a mask, given all offers and each lane's set of members.
pub type Finish = Box<dyn Fn(&mut Registers<'_>, Mask, &Row, &[Mask; 32]) + Send + Sync>;
