//! A kernel's function, and the edited copies of it that can start early.

use std::ffi::CString;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::error::{Error, Result};
use crate::plan::ptx::{self, Edited, Refusal, Trigger};
use crate::raw::{Heap, Owner, RawFunction, RawModule};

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
    /// One end is disabled.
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
}

impl fmt::Display for FullEdgeReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TurnedOff => "programmatic edges are turned off",
            Self::OldDevice => "the device is older than compute capability 9.0",
            Self::NotKernel => "one end is not a kernel",
            Self::Opaque => "one end is opaque",
            Self::LaunchAttribute => "one end is a cooperative or cluster launch",
            Self::Disabled => "one end is disabled",
            Self::NoPtx => "the kernel was loaded without its PTX",
            Self::TooLarge => "the kernel's PTX is too large to edit",
            Self::NotUnderstood => "the kernel's PTX was not understood",
            Self::OldTarget => "the kernel's PTX has a target older than sm_70",
            Self::UserGlobals => "the kernel uses device globals",
            Self::HoistedLoads => "the kernel reads a texture, a surface or a constant",
            Self::UnknownCall => "the kernel calls unknown code",
            Self::EditFailed => "the edited kernel did not compile or fit",
        })
    }
}

impl From<Refusal> for FullEdgeReason {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::TooLarge => Self::TooLarge,
            Refusal::NotUnderstood | Refusal::NoSuchKernel => Self::NotUnderstood,
            Refusal::Cluster => Self::LaunchAttribute,
            Refusal::OldTarget => Self::OldTarget,
            Refusal::UserGlobals => Self::UserGlobals,
            Refusal::HoistedLoads => Self::HoistedLoads,
            Refusal::UnknownCall => Self::UnknownCall,
        }
    }
}

/// One lazily made value for each place of the trigger.
struct PerTrigger<T>([OnceLock<Result<T, FullEdgeReason>>; 3]);

impl<T> PerTrigger<T> {
    fn new() -> Self {
        Self([const { OnceLock::new() }; 3])
    }

    fn get(
        &self,
        trigger: Trigger,
        make: impl FnOnce() -> Result<T, FullEdgeReason>,
    ) -> Result<&T, FullEdgeReason> {
        self.0[trigger as usize]
            .get_or_init(make)
            .as_ref()
            .map_err(|&reason| reason)
    }
}

/// What keeps functions valid: our module, or the owner of an adopted function.
pub(crate) struct Code {
    module: Option<RawModule>,
    _owner: Option<Owner>,
    heap: Arc<Heap>,
    ptx: Option<String>,
    copies: PerTrigger<(Edited, OnceLock<Option<RawModule>>)>,
}

impl Code {
    pub(super) fn loaded(heap: &Arc<Heap>, module: RawModule, ptx: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            module: Some(module),
            _owner: None,
            heap: Arc::clone(heap),
            ptx,
            copies: PerTrigger::new(),
        })
    }

    pub(crate) fn adopted(heap: &Arc<Heap>, owner: Owner, ptx: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            module: None,
            _owner: Some(owner),
            heap: Arc::clone(heap),
            ptx,
            copies: PerTrigger::new(),
        })
    }

    pub(super) fn module(&self) -> Option<&RawModule> {
        self.module.as_ref()
    }

    pub(crate) fn function(self: &Arc<Self>, name: &str) -> Result<Arc<Function>> {
        let module = self
            .module()
            .ok_or_else(|| Error::invalid("the module is not ours"))?;
        Ok(Function::new(
            Arc::clone(self),
            look_up(module, name)?,
            name.into(),
        ))
    }

    fn edited(&self, name: &str, trigger: Trigger) -> Result<RawFunction, FullEdgeReason> {
        let text = self.ptx.as_ref().ok_or(FullEdgeReason::NoPtx)?;
        let (edited, module) = self.copies.get(trigger, || {
            Ok((ptx::add_waits(text, trigger)?, OnceLock::new()))
        })?;
        edited.kernel(name)?;
        // SAFETY: the image is text.
        let module = module
            .get_or_init(|| unsafe { RawModule::load(&self.heap, edited.text.as_bytes()) }.ok());
        module
            .as_ref()
            .and_then(|module| look_up(module, name).ok())
            .ok_or(FullEdgeReason::EditFailed)
    }
}

fn look_up(module: &RawModule, name: &str) -> Result<RawFunction> {
    module.function(&CString::new(name).map_err(|_| Error::invalid("a name may not hold a NUL"))?)
}

/// A driver function that has been allowed as much shared memory as its launches ask for.
pub(crate) struct Entry {
    pub(crate) raw: RawFunction,
    opted_in: AtomicBool,
}

impl Entry {
    fn new(raw: RawFunction) -> Self {
        Self {
            raw,
            opted_in: false.into(),
        }
    }

    pub(crate) fn max_shared(&self) -> u32 {
        self.raw
            .context
            .device
            .max_shared
            .saturating_sub(self.raw.static_shared)
    }

    #[inline]
    pub(crate) fn allow_shared(&self, bytes: u32) -> Result<()> {
        if bytes > self.raw.default_shared && !self.opted_in.load(Ordering::Acquire) {
            // Asking for the most at once means that threads cannot lower it for each other.
            self.raw.allow_shared(self.max_shared())?;
            self.opted_in.store(true, Ordering::Release);
        }
        Ok(())
    }
}

pub(crate) struct Function {
    pub(crate) entry: Entry,
    pub(crate) name: String,
    pub(crate) code: Arc<Code>,
    copies: PerTrigger<Entry>,
}

impl Function {
    /// `code` keeps `raw` valid.
    pub(crate) fn new(code: Arc<Code>, raw: RawFunction, name: String) -> Arc<Self> {
        Arc::new(Self {
            entry: Entry::new(raw),
            name,
            code,
            copies: PerTrigger::new(),
        })
    }

    /// The copy that waits for the kernels before it. It is compiled when first asked for.
    pub(crate) fn edited(&self, trigger: Trigger) -> Result<&Entry, FullEdgeReason> {
        self.copies.get(trigger, || {
            let raw = self.code.edited(&self.name, trigger)?;
            if raw.params == self.entry.raw.params {
                Ok(Entry::new(raw))
            } else {
                Err(FullEdgeReason::EditFailed)
            }
        })
    }
}
