//! A kernel's function, and the edited copies of it that can start early.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use cuda_graph_ptx::analysis::{Accesses, Analysis};
use cuda_graph_ptx::rewrite::edit::{self, Edit, Edited, Field, Wait};
use cuda_graph_ptx::rewrite::wait::{Refusal, Trigger, Verdict};

use super::Code;
use super::attributes::Follower;
use super::variables::Reached;
use crate::error::{Error, Result};
use crate::raw::{Cluster, Geometry, RawFunction, RawModule};

/// A driver function that has been allowed as much shared memory as its launches ask for.
pub(crate) struct Entry {
    pub(crate) raw: RawFunction,
    /// The addresses of module variables, which a copy takes after the kernel's own arguments.
    pub(crate) variables: Box<[u64]>,
    opted_in: AtomicBool,
    /// That of a generated kernel.
    pub(super) module: Option<Arc<RawModule>>,
}

impl Entry {
    fn new(raw: RawFunction) -> Self {
        Self {
            raw,
            variables: Box::default(),
            opted_in: false.into(),
            module: None,
        }
    }

    pub(crate) fn max_shared(&self) -> u32 {
        let device = &self.raw.context.device;
        device.max_shared.saturating_sub(self.raw.static_shared)
    }

    #[inline]
    fn has_shared(&self, bytes: u32) -> bool {
        bytes <= self.raw.default_shared || self.opted_in.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn allow_shared(&self, bytes: u32) -> Result<()> {
        if !self.has_shared(bytes) {
            // Asking for the most at once means that threads cannot lower it for each other.
            self.raw.allow_shared(self.max_shared())?;
            self.opted_in.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// Makes a generated kernel ready for a launch, if it can take that.
    pub(crate) fn prepare_for(&self, geometry: &Geometry) -> Result<()> {
        if geometry.threads() > self.raw.max_threads.into() {
            return Err(Error::unsupported(format_args!(
                "its copy needs more registers, and so allows only {} threads a block",
                self.raw.max_threads
            )));
        } else if geometry.shared > self.max_shared() {
            return Err(Error::unsupported(
                "its copy needs more shared memory than a block has",
            ));
        }
        self.allow_shared(geometry.shared)
    }

    /// Whether a copy can take a launch that its original has been checked for.
    #[inline]
    pub(crate) fn takes(&self, geometry: &Geometry) -> bool {
        geometry.threads() <= self.raw.max_threads.into() && self.has_shared(geometry.shared)
    }
}

pub(crate) struct Function {
    pub(crate) entry: Entry,
    pub(crate) name: String,
    pub(crate) code: Arc<Code>,
    verdict: OnceLock<Result<Verdict, Refusal>>,
    accesses: OnceLock<Option<Accesses>>,
    worth_baking: OnceLock<Vec<Field>>,
    pub(super) variables: Reached,
    /// One for each place of the trigger.
    copies: [OnceLock<Entry>; 3],
    pub(super) followers: Mutex<Vec<Follower>>,
}

impl Function {
    /// `code` keeps `raw` valid.
    pub(crate) fn new(code: Arc<Code>, raw: RawFunction, name: String) -> Arc<Self> {
        Arc::new(Self {
            entry: Entry::new(raw),
            name,
            code,
            verdict: OnceLock::new(),
            accesses: OnceLock::new(),
            worth_baking: OnceLock::new(),
            variables: Reached::default(),
            copies: Default::default(),
            followers: Mutex::default(),
        })
    }

    /// The size of cluster that the function asks for now, in its code or by its attributes.
    #[inline]
    pub(crate) fn required_cluster(&self) -> Result<Cluster> {
        match self.code.is_exposed() {
            true => self.entry.raw.required_cluster(),
            false => Ok(self.entry.raw.first_cluster),
        }
    }

    /// Whether a copy can be made to wait, or `None` if there is no PTX.
    pub(crate) fn verdict(&self) -> Option<Result<Verdict, Refusal>> {
        let ptx = self.code.ptx.as_ref()?;
        Some(*(self.verdict).get_or_init(|| edit::verdict(ptx.analysis()?, &self.name)))
    }

    pub(crate) fn analysis(&self) -> Result<&Analysis, Refusal> {
        self.code.ptx.as_ref().ok_or(Refusal::NoPtx)?.analysis()
    }

    /// What its PTX shows it to read and write, if it has any that can be read.
    pub(crate) fn accesses(&self) -> Option<&Accesses> {
        let read = || self.analysis().ok()?.accesses(&self.name);
        self.accesses.get_or_init(read).as_ref()
    }

    /// The integers among its arguments that specializing can make use of.
    pub(crate) fn worth_baking(&self) -> &[Field] {
        let find = || {
            self.analysis()
                .and_then(|it| edit::worth_baking(it, &self.name))
        };
        self.worth_baking.get_or_init(|| find().unwrap_or_default())
    }

    /// The copy that waits for the kernels before it, if it has been compiled.
    #[inline]
    pub(crate) fn compiled(&self, trigger: Trigger) -> Option<&Entry> {
        self.copies[trigger as usize].get()
    }

    /// Like [`Self::compiled`], but compiles the copy if need be, which may wait for the device.
    pub(crate) fn compile(&self, trigger: Trigger) -> Result<&Entry> {
        if let Some(copy) = self.compiled(trigger) {
            return Ok(copy);
        }
        let edit = Edit {
            wait: Wait::Top,
            trigger,
            ..Edit::default()
        };
        let edited = self
            .analysis()
            .and_then(|it| edit::edit(it, &self.name, &edit));
        let copy = self.load_copy(&edited.map_err(Error::unsupported)?, true)?;
        Ok(self.copies[trigger as usize].get_or_init(|| copy))
    }

    pub(super) fn load_copy(&self, edited: &Edited, lasting: bool) -> Result<Entry> {
        let mut copy = self.load(&edited.text, &self.name, lasting)?;
        let own = &self.entry.raw.params;
        if !copy.raw.params.starts_with(own)
            || copy.raw.params.len() != own.len() + edited.variables.len()
        {
            return Err(Error::invalid("its PTX gives it other parameters"));
        }
        let addresses = edited
            .variables
            .iter()
            .map(|name| self.variable_address(name));
        copy.variables = addresses.collect::<Result<_>>()?;
        self.lead(&copy, &self.name, &Arc::default())?;
        Ok(copy)
    }

    /// Loads a kernel that was generated from this one's PTX.
    pub(super) fn load(&self, text: &str, name: &str, lasting: bool) -> Result<Entry> {
        let ptx = self.code.ptx.as_ref();
        let ptx = ptx.ok_or_else(|| Error::unsupported("it has no PTX"))?;
        let module = ptx.load(&self.code.heap, text, lasting)?;
        let mut entry = Entry::new(module.function(name)?);
        entry.module = Some(module);
        Ok(entry)
    }

    /// Gives `launched`, which is this function or a copy of it, the attributes that it has now.
    #[inline]
    pub(crate) fn share_attributes(&self, launched: &RawFunction) -> Result<()> {
        match self.code.is_exposed() && launched.handle() != self.entry.raw.handle() {
            true => launched.take_attributes_of(&self.entry.raw),
            false => Ok(()),
        }
    }
}
