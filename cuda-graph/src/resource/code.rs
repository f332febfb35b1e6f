//! What keeps a kernel's code loaded, and what its functions share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use cuda_graph_sys::CUresult;

use super::jit::{Ptx, Text};
use super::names::Names;
use super::variables::Taken;
use super::{Function, Opened};
use crate::error::{Error, Result};
use crate::raw::{Heap, Owner, RawModule};
use crate::util::lock;

/// What keeps functions valid: our module, or the owner of an adopted function.
pub(crate) struct Code {
    module: Option<RawModule>,
    _owner: Option<Owner>,
    pub(super) heap: Arc<Heap>,
    pub(super) ptx: Option<Arc<Ptx>>,
    /// Whether other code has a handle, and so may set the attributes of a function at any time.
    exposed: AtomicBool,
    /// By name, so that each lookup of a kernel has the copies that were compiled for it.
    functions: Mutex<HashMap<String, Weak<Function>>>,
    /// The variables that the user has had as buffers.
    pub(super) taken: Mutex<Vec<Taken>>,
}

impl Code {
    pub(super) fn loaded(heap: &Arc<Heap>, module: RawModule, ptx: Option<Text>) -> Arc<Self> {
        Arc::new(Self {
            module: Some(module),
            _owner: None,
            heap: Arc::clone(heap),
            ptx: ptx.map(Ptx::new).map(Arc::new),
            exposed: false.into(),
            functions: Mutex::default(),
            taken: Mutex::default(),
        })
    }

    pub(crate) fn adopted(heap: &Arc<Heap>, owner: Owner, ptx: Option<String>) -> Arc<Self> {
        Self::of_others(
            heap,
            owner,
            ptx.map(|it| Arc::new(Ptx::new(Text::Plain(it)))),
        )
    }

    /// For functions whose PTX is in `image`.
    pub(crate) fn lifted(heap: &Arc<Heap>, owner: Owner, image: Option<&Arc<Opened>>) -> Arc<Self> {
        Self::of_others(heap, owner, image.and_then(|it| it.ptx.clone()))
    }

    fn of_others(heap: &Arc<Heap>, owner: Owner, ptx: Option<Arc<Ptx>>) -> Arc<Self> {
        Arc::new(Self {
            module: None,
            _owner: Some(owner),
            heap: Arc::clone(heap),
            ptx,
            exposed: true.into(),
            functions: Mutex::default(),
            taken: Mutex::default(),
        })
    }

    pub(super) fn module(&self) -> Option<&RawModule> {
        self.module.as_ref()
    }

    pub(super) fn own_module(&self) -> Result<&RawModule> {
        self.module()
            .ok_or_else(|| Error::invalid("the module is not ours"))
    }

    pub(crate) fn expose(&self) {
        self.exposed.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn is_exposed(&self) -> bool {
        self.exposed.load(Ordering::Relaxed)
    }

    /// The kernel with this symbol, or else with this name in C++.
    pub(crate) fn function(self: &Arc<Self>, name: &str) -> Result<Arc<Function>> {
        if let Some(known) = lock(&self.functions).get(name).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let module = self.own_module()?;
        let (raw, symbol) = match module.function(name) {
            Ok(raw) => (raw, name.to_owned()),
            Err(error) if error.driver_code() == Some(CUresult::CUDA_ERROR_NOT_FOUND.0) => {
                let symbols = module.kernel_symbols()?;
                let names = Names::new(symbols.iter().map(String::as_str));
                let found = names.find(name)?;
                let symbol = found.ok_or_else(|| error.note(names.advice(name)))?;
                (module.function(symbol)?, symbol.to_owned())
            }
            Err(error) => return Err(error),
        };
        let new = Function::new(Arc::clone(self), raw, symbol.clone());
        let mut functions = lock(&self.functions);
        // It may be known by another name, or another thread may have been quicker.
        let known = functions.get(&symbol).and_then(Weak::upgrade);
        let function = known.unwrap_or_else(|| Arc::clone(&new));
        functions.extend([symbol, name.into()].map(|it| (it, Arc::downgrade(&function))));
        Ok(function)
    }
}
