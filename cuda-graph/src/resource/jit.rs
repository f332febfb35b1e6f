//! A module's PTX, and the modules that are generated from it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use cuda_graph_ptx::analysis::Analysis;
use cuda_graph_ptx::image::EmbeddedPtx;
use cuda_graph_ptx::rewrite::wait::{self, Refusal};

use crate::error::Result;
use crate::raw::{Heap, RawModule};
use crate::util::lock;

/// PTX as it was loaded.
pub(super) enum Text {
    Plain(String),
    Embedded(EmbeddedPtx),
}

pub(super) struct Ptx {
    text: Text,
    analysis: OnceLock<Result<Analysis, Refusal>>,
    /// By their text. Each holds one kernel, so that the text does not depend on the graph, and the
    /// driver's disk cache serves the next process.
    generated: Mutex<HashMap<String, Loaded>>,
}

struct Loaded {
    module: Weak<RawModule>,
    /// Set if it stays for as long as its source. A module for one plan goes with that plan.
    kept: Option<Arc<RawModule>>,
}

impl Ptx {
    pub(super) fn new(text: Text) -> Self {
        Self {
            text,
            analysis: OnceLock::new(),
            generated: Mutex::default(),
        }
    }

    /// False only if the text is sure to define nothing of that name.
    pub(super) fn may_hold(&self, name: &str) -> bool {
        !matches!(&self.text, Text::Plain(text) if !text.contains(name))
    }

    /// The text is unpacked and parsed when this is first asked for.
    pub(super) fn analysis(&self) -> Result<&Analysis, Refusal> {
        let analysis = self.analysis.get_or_init(|| match &self.text {
            Text::Plain(text) => wait::read(text),
            Text::Embedded(packed) => wait::read(&packed.unpack()?),
        });
        analysis.as_ref().map_err(|&refusal| refusal)
    }

    /// Loads text that was generated from this, unless it is loaded. If it is `lasting`, it stays so
    /// for as long as `self` lives. A failure, which has the compiler's log, is not remembered.
    pub(super) fn load(
        &self,
        heap: &Arc<Heap>,
        text: &str,
        lasting: bool,
    ) -> Result<Arc<RawModule>> {
        let known = lock(&self.generated)
            .get(text)
            .and_then(|it| it.module.upgrade());
        // SAFETY: the image is text.
        let new = known.map_or_else(
            || unsafe { RawModule::load(heap, text.as_bytes()) }.map(Arc::new),
            Ok,
        )?;
        let mut generated = lock(&self.generated);
        generated.retain(|_, it| it.module.strong_count() > 0);
        let place = generated.entry(text.into()).or_insert(Loaded {
            module: Arc::downgrade(&new),
            kept: None,
        });
        // Another thread may have been quicker.
        let module = place.module.upgrade().unwrap_or_else(|| Arc::clone(&new));
        place.module = Arc::downgrade(&module);
        if lasting {
            place.kept = Some(Arc::clone(&module));
        }
        Ok(module)
    }
}
