//! Kernels.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cuda_graph_sys::CUfunction;

use super::{KernelCall, Launch, Op, OpKind, Signature, Work};
use crate::error::{Error, Result};
use crate::raw::{Cluster, Owned, Owner, RawFunction};
use crate::resource::{Code, Context, Function, KernelAttributes, Module};
use crate::util::Attempt;
use cuda_graph_ptx::image::{self, Image};

/// A device function with signature `S`: a tuple of [`Param`](crate::Param)s, or
/// [`Dynamic`](crate::Dynamic).
///
/// The signature says which buffers a call reads and writes, so the race check and the optimizer
/// need no other declaration. The [crate's front page](crate) has an example.
pub struct Kernel<S> {
    function: Arc<Function>,
    waits: bool,
    _signature: PhantomData<fn(S)>,
}

impl Module {
    /// Looks a kernel up, and checks the number and the sizes of its parameters against `S`.
    ///
    /// `name` is the kernel's symbol, or else its name in C++, such as `ns::scale<float>(float*, int)`.
    /// Its namespaces, template arguments and parameters may be left out where only one kernel fits.
    ///
    /// # Errors
    ///
    /// No kernel has that name, or several do: the error lists the names to choose from. Or its
    /// parameters differ.
    #[doc(alias = "cuModuleGetFunction")]
    pub fn kernel<S: Signature>(&self, name: &str) -> Result<Kernel<S>> {
        self.code
            .function(name)
            .and_then(Kernel::new)
            .cannot(format_args!("get kernel {name:?}"))
    }
}

impl<S: Signature> Kernel<S> {
    fn new(function: Arc<Function>) -> Result<Self> {
        if let Some(sizes) = S::SIZES {
            check_sizes(&function, sizes.iter().copied())
                .map_err(|error| error.note("correct the signature"))?;
        }
        Ok(Self {
            function,
            waits: false,
            _signature: PhantomData,
        })
    }

    /// Uses a function that other code loaded. `owner` is dropped once nothing needs the function.
    ///
    /// With `ptx`, the text that the function was loaded from, it can gain programmatic edges.
    ///
    /// # Safety
    ///
    /// `function` belongs to `context`, and stays valid until `owner` is dropped or, if `owner` does
    /// not keep it, for as long as the result or any op, graph or work made from it. `ptx` defines
    /// the same kernel under the same name.
    pub unsafe fn from_raw(
        context: &Context,
        function: CUfunction,
        ptx: Option<&str>,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let owner: Owner = Owned::new(Box::new(owner), Some(context.raw()));
        let adopt = || {
            let ptx = match ptx
                .map(|ptx| image::inspect(ptx.as_bytes()))
                .transpose()
                .map_err(Error::invalid)?
            {
                Some(Image::Ptx { text, .. }) => Some(text),
                _ => None,
            };
            if function.is_null() {
                return Err(Error::invalid("the handle is null"));
            }
            // SAFETY: the caller's promise.
            let raw = unsafe { RawFunction::describe(context.raw(), function) }?;
            let name = raw.name()?;
            Self::new(Function::new(
                Code::adopted(context.heap(), owner, ptx),
                raw,
                name,
            ))
        };
        adopt().cannot("adopt a kernel")
    }

    /// Makes the op that runs this kernel. Nothing happens until it is enqueued.
    ///
    /// # Safety
    ///
    /// `S` is the kernel's true signature. On every run, the kernel touches only the buffers that
    /// it is given, within their bounds, and writes none that is given as read. What else it
    /// touches is declared with [`Op::reads`], [`Op::writes`] or [`Op::opaque`].
    ///
    /// That must hold whatever the buffers, those of [`Module::global`] too, contain by then and
    /// whichever other ops have run: safe code can change the buffers, replay the op, and disable or
    /// replace any op of a graph. If it does not, keep those buffers, this op and every graph that
    /// records it from other code.
    #[doc(alias = "cuLaunchKernel")]
    #[inline(always)]
    pub unsafe fn call(&self, launch: Launch, args: S::Args<'_>) -> Op {
        let call = KernelCall {
            function: Arc::clone(&self.function),
            launch,
            args: S::args(args),
            waits: self.waits,
            required_cluster: Cluster::default(),
        };
        Op::new(OpKind::Kernel, Work::Kernel(call))
    }
}

impl<S> Kernel<S> {
    /// Declares that the kernel waits for the kernels before it by itself, so that it gains
    /// programmatic edges with no edit, even from a cubin.
    ///
    /// # Safety
    ///
    /// In the machine code that runs, every launch executes `griddepcontrol.wait`
    /// (`cudaGridDependencySynchronize`), and every thread does so before it touches memory that
    /// other ops use. The source is no proof: the compiler moves `const __restrict__` loads above a
    /// wait, and one under `#if __CUDA_ARCH__ >= 900` is missing from nvcc's default PTX.
    #[must_use]
    pub unsafe fn assume_waits(mut self) -> Self {
        self.waits = true;
        self
    }

    pub(super) fn function(&self) -> &Arc<Function> {
        &self.function
    }

    /// The kernel's symbol in its module, which for a C++ kernel is mangled.
    pub fn name(&self) -> &str {
        &self.function.name
    }

    /// What the kernel needs of the device, such as registers, and what has been set on it.
    #[doc(alias = "cuFuncGetAttribute")]
    pub fn attributes(&self) -> Result<KernelAttributes> {
        let attributes = self.function.attributes();
        attributes.cannot(format_args!("read the attributes of `{}`", self.name()))
    }

    /// Asks that this percentage of the most shared memory that a multiprocessor can have is kept as
    /// such, and the rest used as L1 cache. With `None`, the default, the driver chooses.
    ///
    /// It also holds for the copies that the optimizer has made or will make of the kernel. A merged
    /// kernel gets the largest of its members'. The driver may ignore it for an exec that exists.
    #[doc(alias = "cuFuncSetAttribute", alias = "cuFuncSetCacheConfig")]
    pub fn set_carveout(&self, percent: Option<u32>) -> Result<()> {
        let outcome = self.function.set_carveout(percent);
        outcome.cannot(format_args!("set the carveout of `{}`", self.name()))
    }

    /// Lets the kernel be launched in [clusters](Launch::cluster) of over 8 blocks, as far as the
    /// device has room for them: 16 on an H100. Other devices may have room for only 8.
    ///
    /// # Errors
    ///
    /// The device is older than compute capability 9.0.
    #[doc(alias = "cudaFuncAttributeNonPortableClusterSizeAllowed")]
    pub fn allow_large_clusters(&self) -> Result<()> {
        let outcome = self.function.allow_large_clusters();
        outcome.cannot(format_args!("allow `{}` large clusters", self.name()))
    }

    /// How many blocks one multiprocessor can run at once, if each has `threads` threads and
    /// `shared_memory` bytes of dynamic shared memory. It is 0 if such a block does not fit.
    #[doc(alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor")]
    pub fn occupancy(&self, threads: u32, shared_memory: u32) -> Result<u32> {
        let blocks = self.function.occupancy(threads, shared_memory);
        blocks.cannot(format_args!("find the occupancy of `{}`", self.name()))
    }

    /// The largest block with which the device runs the most threads at once, if each block has
    /// `shared_memory` bytes of dynamic shared memory.
    ///
    /// ```
    /// # use cuda_graph::{Context, Dynamic, Launch};
    /// # let ctx = Context::new(0)?;
    /// # let kernel = ctx.load_module(include_str!("../axpy.ptx"))?.kernel::<Dynamic>("axpy")?;
    /// // A launch that just fills the device, for a kernel with a grid-stride loop.
    /// let threads = kernel.suggested_block_size(0)?;
    /// let blocks = kernel.occupancy(threads, 0)? * ctx.multiprocessors();
    /// let launch = Launch::new(blocks, threads);
    /// # assert!(blocks > 0);
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    #[doc(alias = "cuOccupancyMaxPotentialBlockSize")]
    pub fn suggested_block_size(&self, shared_memory: u32) -> Result<u32> {
        let threads = self.function.suggested_block_size(shared_memory);
        threads.cannot(format_args!("suggest a block size for `{}`", self.name()))
    }

    /// The driver's handle, valid while the kernel lives.
    ///
    /// Attributes that you set on it hold in graphs too, optimized or not. Set them before the kernel
    /// is recorded. `cuFuncSetCacheConfig` cannot be read back, so use [`Self::set_carveout`] instead.
    pub fn as_raw(&self) -> CUfunction {
        self.function.code.expose();
        self.function.entry.raw.handle()
    }
}

#[inline]
pub(super) fn check_sizes(
    function: &Function,
    given: impl ExactSizeIterator<Item = usize>,
) -> Result<()> {
    let (name, expected) = (&function.name, &function.entry.raw.params);
    if given.len() != expected.len() {
        let message = format_args!(
            "`{name}` takes {} arguments, but {} were given",
            expected.len(),
            given.len()
        );
        return Err(Error::invalid(message));
    }
    match given
        .zip(expected)
        .enumerate()
        .find(|(_, (given, expected))| given != *expected)
    {
        None => Ok(()),
        Some((index, (given, expected))) => Err(Error::invalid(format_args!(
            "argument {} of `{name}` takes {expected} bytes, but {given} were given",
            index + 1,
        ))),
    }
}

impl<S> Clone for Kernel<S> {
    fn clone(&self) -> Self {
        Self {
            function: Arc::clone(&self.function),
            waits: self.waits,
            _signature: PhantomData,
        }
    }
}

impl<S> fmt::Debug for Kernel<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}
