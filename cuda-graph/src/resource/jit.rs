//! A module's PTX, and the modules that are generated from it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use cuda_graph_ptx::analysis::Analysis;
use cuda_graph_ptx::image::EmbeddedPtx;
use cuda_graph_ptx::rewrite::wait::{self, Refusal, Trigger};

use crate::error::{Error, Result};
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
    generated: Mutex<HashMap<String, Arc<RawModule>>>,
}

impl Ptx {
    pub(super) fn new(text: Text) -> Self {
        Self {
            text,
            analysis: OnceLock::new(),
            generated: Mutex::default(),
        }
    }

    /// The text is unpacked and parsed when this is first asked for.
    pub(super) fn analysis(&self) -> Result<&Analysis, Refusal> {
        let analysis = self.analysis.get_or_init(|| match &self.text {
            Text::Plain(text) => wait::read(text),
            Text::Embedded(packed) => wait::read(&packed.unpack()?),
        });
        analysis.as_ref().map_err(|&refusal| refusal)
    }

    /// A module with a copy of `kernel` that waits. It stays loaded for as long as `self` lives. A
    /// failure, which has the compiler's log, is not remembered.
    pub(super) fn with_wait(
        &self,
        heap: &Arc<Heap>,
        kernel: &str,
        trigger: Trigger,
    ) -> Result<Arc<RawModule>> {
        let text = self
            .analysis()
            .and_then(|it| wait::add_waits(it, [kernel], trigger));
        let text = text.map_err(Error::unsupported)?;
        if let Some(module) = lock(&self.generated).get(&text) {
            return Ok(Arc::clone(module));
        }
        // SAFETY: the image is text.
        let module = Arc::new(unsafe { RawModule::load(heap, text.as_bytes()) }?);
        Ok(Arc::clone(
            lock(&self.generated).entry(text).or_insert(module),
        ))
    }
}
