//! Loading compiled code.

use std::fmt;
use std::sync::Arc;

use cuda_graph_sys::{CUmodule, CUresult};

use super::jit::Text;
use super::names::Names;
use super::{Code, Context};
use crate::error::{Error, Result};
use crate::raw::{self, RawModule};
use crate::util::Attempt;
use cuda_graph_ptx::image::{self, Image};

/// Device code that has been loaded. Clones are one module.
///
/// Its kernels, and all work that uses them, keep it loaded.
#[derive(Clone)]
pub struct Module {
    pub(crate) code: Arc<Code>,
}

impl Context {
    /// Loads PTX, a cubin or a fatbin. This is allowed during a capture.
    ///
    /// Prefer PTX, or a fatbin that holds it: only then can
    /// [`Graph::optimize`](crate::Graph::optimize) start its kernels early. A compressed fatbin
    /// needs the `compressed-fatbin` feature for that. The driver trusts the code inside a binary,
    /// as it does a kernel that you call.
    ///
    /// # Errors
    ///
    /// The image is empty, cut off, not for this device, or newer than the driver. For PTX that
    /// does not compile, the error has the compiler's log.
    #[doc(alias = "cuModuleLoadData")]
    pub fn load_module(&self, image: impl AsRef<[u8]>) -> Result<Module> {
        Module::load(self, image.as_ref()).cannot("load a module")
    }
}

impl Module {
    fn load(context: &Context, bytes: &[u8]) -> Result<Self> {
        raw::refuse_in_callback()?;
        context.collect_if_due();
        let heap = context.heap();
        // SAFETY: `inspect` lets through only text, and binaries whose headers point inside them.
        let load = |bytes: &[u8]| unsafe { RawModule::load(heap, bytes) };
        let (raw, ptx) = match image::inspect(bytes).map_err(Error::invalid)? {
            Image::Cubin(binary) => (load(binary)?, None),
            Image::Fatbin(binary) => {
                let ptx = image::embedded_ptx(binary, context.compute_capability());
                (load(binary)?, ptx.map(Text::Embedded))
            }
            Image::Ptx { text, version } => {
                let raw = load(text.as_bytes())
                    .map_err(|error| explain_version(context, version, error))?;
                (raw, Some(Text::Plain(text)))
            }
        };
        Ok(Self {
            code: Code::loaded(heap, raw, ptx),
        })
    }

    /// The names of its kernels, sorted. A C++ kernel's is spelled out, as in
    /// `ns::scale<float>(float*, int)`. [`kernel`](Self::kernel) takes each of them.
    #[doc(alias = "cuModuleEnumerateFunctions")]
    pub fn kernel_names(&self) -> Result<Vec<String>> {
        let symbols = self.code.own_module().and_then(RawModule::kernel_symbols);
        let symbols = symbols.cannot("list the module's kernels")?;
        Ok(Names::new(symbols.iter().map(String::as_str)).into_spellings())
    }

    /// The driver's handle, valid while the module lives.
    pub fn as_raw(&self) -> CUmodule {
        self.code.expose();
        self.code
            .module()
            .map_or(std::ptr::null_mut(), RawModule::handle)
    }
}

fn explain_version(context: &Context, version: Option<(u32, u32)>, error: Error) -> Error {
    let too_new = error.driver_code() == Some(CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION.0);
    let (Some((major, minor)), true) = (version, too_new) else {
        return error;
    };
    let (driver_major, driver_minor) = context.driver_version();
    error.note(format_args!(
        "PTX {major}.{minor} is newer than the driver: compile with CUDA toolkit \
         {driver_major}.{driver_minor} or older, or update the driver"
    ))
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field(
                "handle",
                &self
                    .code
                    .module()
                    .map(RawModule::handle)
                    .unwrap_or_default(),
            )
            .finish()
    }
}
