//! The shape and attributes of a kernel launch.

use crate::raw::Geometry;

/// A size in up to three dimensions: a `u32`, a `[u32; 2]` or a `[u32; 3]`.
pub trait Dims: Sealed {}

pub trait Sealed {
    fn sides(self) -> [u32; 3];
}

impl Dims for u32 {}
impl Dims for [u32; 2] {}
impl Dims for [u32; 3] {}

impl Sealed for u32 {
    fn sides(self) -> [u32; 3] {
        [self, 1, 1]
    }
}

impl Sealed for [u32; 2] {
    fn sides(self) -> [u32; 3] {
        [self[0], self[1], 1]
    }
}

impl Sealed for [u32; 3] {
    fn sides(self) -> [u32; 3] {
        self
    }
}

/// A launch's grid, block and attributes. They are checked when the op is enqueued.
///
/// ```
/// # use cuda_graph::{Context, Enqueue, In, InOut, Launch};
/// # let ctx = Context::new(0)?;
/// # let mut stream = ctx.stream()?;
/// # let axpy = ctx.load_module(include_str!("../axpy.ptx"))?.kernel::<(f32, In<f32>, InOut<f32>, u32)>("axpy")?;
/// # let (x, y) = (ctx.buffer_from(&[1.0f32; 1000])?, ctx.buffer_zeroed::<f32>(1000)?);
/// let plain = Launch::linear(1000);
/// assert_eq!(plain, Launch::new(4, 256));
/// let urgent = *ctx.priorities()?.start();
/// let mut launches = vec![plain.shared_memory(60 << 10), plain.cooperative(), plain.priority(urgent)];
/// if ctx.compute_capability() >= (9, 0) {
///     launches.push(plain.cluster(2));
/// }
/// for &launch in &launches {
///     // SAFETY: axpy reads 1000 elements of x, and updates 1000 of y.
///     stream.enqueue(unsafe { axpy.call(launch, (1.0, &x, &y, 1000)) })?;
/// }
/// assert_eq!(stream.read(&y)?[999], launches.len() as f32);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Launch {
    pub(crate) geometry: Geometry,
    /// Made for no elements, so there is nothing to run.
    pub(crate) is_empty: bool,
}

impl Launch {
    /// `grid` blocks of `block` threads.
    #[inline]
    pub fn new(grid: impl Dims, block: impl Dims) -> Self {
        let (grid, block) = (grid.sides(), block.sides());
        let geometry = Geometry {
            grid,
            block,
            shared: 0,
            cluster: None,
            priority: None,
            cooperative: false,
        };
        Self {
            geometry,
            is_empty: false,
        }
    }

    /// At least `threads` threads, in blocks of 256. With none, the op does nothing.
    #[inline]
    pub fn linear(threads: usize) -> Self {
        const BLOCK: u32 = 256;
        // A grid too large for a `u32` is too large for the device, and is refused as such.
        let grid = u32::try_from(threads.div_ceil(BLOCK as usize)).unwrap_or(u32::MAX);
        Self {
            is_empty: threads == 0,
            ..Self::new(grid, BLOCK)
        }
    }

    /// Gives each block this much dynamic shared memory. Above 48 KiB, the opt-in is made for you.
    pub fn shared_memory(mut self, bytes: u32) -> Self {
        self.geometry.shared = bytes;
        self
    }

    /// Groups the blocks into clusters of this size: at most 8, unless the kernel
    /// [allows more](crate::Kernel::allow_large_clusters). Needs compute capability 9.0.
    pub fn cluster(mut self, blocks: impl Dims) -> Self {
        self.geometry.cluster = Some(blocks.sides());
        self
    }

    /// Runs all blocks at once, so that they can wait for each other.
    pub fn cooperative(mut self) -> Self {
        self.geometry.cooperative = true;
        self
    }

    /// Sets the priority, one of [`Context::priorities`](crate::Context::priorities).
    pub fn priority(mut self, priority: i32) -> Self {
        self.geometry.priority = Some(priority);
        self
    }
}
