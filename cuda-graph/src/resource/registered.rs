//! PTX that a user has given for functions that other code loaded.

use std::sync::{Arc, Mutex, OnceLock};

use cuda_graph_ptx::analysis::Entry;
use cuda_graph_ptx::image::{self, Image};
use cuda_graph_ptx::rewrite::wait::Refusal;

use super::jit::{Ptx, Text};
use crate::error::{Error, Result};
use crate::raw::RawContext;
use crate::util::lock;

/// PTX text or a fatbin.
pub(crate) struct Registered {
    pub(crate) image: Box<[u8]>,
    /// One for each context, since a fatbin's PTX depends on the device, and generated modules
    /// belong to a context.
    opened: Mutex<Vec<Arc<Opened>>>,
}

/// What an image holds for one context.
pub(crate) struct Opened {
    context: Arc<RawContext>,
    pub(super) ptx: Option<Arc<Ptx>>,
    entries: OnceLock<Vec<Entry>>,
}

impl Registered {
    pub(crate) fn new(image: &[u8]) -> Self {
        Self {
            image: image.into(),
            opened: Mutex::default(),
        }
    }

    pub(crate) fn open(&self, context: &Arc<RawContext>) -> Result<Arc<Opened>> {
        let mut opened = lock(&self.opened);
        if let Some(known) = opened.iter().find(|it| Arc::ptr_eq(&it.context, context)) {
            return Ok(Arc::clone(known));
        }
        let text = match image::inspect(&self.image).map_err(Error::invalid)? {
            Image::Ptx { text, .. } => Some(Text::Plain(text)),
            Image::Fatbin(binary) => {
                image::embedded_ptx(binary, context.device.capability).map(Text::Embedded)
            }
            Image::Cubin(_) => {
                return Err(Error::invalid(
                    "it is a cubin, which has no PTX; compile with `-ptx`, or use `Lift::vouch`",
                ));
            }
        };
        let new = Arc::new(Opened {
            context: Arc::clone(context),
            ptx: text.map(|text| Arc::new(Ptx::new(text))),
            entries: OnceLock::new(),
        });
        opened.push(Arc::clone(&new));
        Ok(new)
    }
}

impl Opened {
    /// Why the image cannot be read, if it may have a kernel of that name.
    pub(crate) fn refusal(&self, name: &str) -> Option<Refusal> {
        match &self.ptx {
            Some(ptx) => ptx.may_hold(name).then(|| ptx.analysis().err())?,
            None => Some(Refusal::NoPtx),
        }
    }

    /// The kernel of that name. A text that does not hold the name is not parsed.
    pub(crate) fn entry(&self, name: &str) -> Option<&Entry> {
        let ptx = self.ptx.as_ref().filter(|ptx| ptx.may_hold(name))?;
        let list = || ptx.analysis().map(|it| it.entries()).unwrap_or_default();
        let mut entries = self.entries.get_or_init(list).iter();
        entries.find(|it| &*it.name == name)
    }
}
