//! The kernels compiled for the host.
//!
//! A twin runs its blocks one after another on the calling thread, and reads device pointers as
//! host pointers. Several threads may run twins at once.

use std::{error::Error, ffi::c_void, fmt};

include!(concat!(env!("OUT_DIR"), "/twins.rs"));

/// The twin of the kernel with this name.
pub fn find(name: &str) -> Option<Twin> {
    let cluster = [1; 3];
    entry(name).map(|entry| Twin { entry, cluster })
}

/// What a kernel can ask of the driver that runs it.
pub trait Hooks {
    /// The kernel called `cudaGraphSetConditional`. A panic here aborts the process.
    fn set_conditional(&mut self, handle: u64, value: u32);
}

/// The kernel called `__trap`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trap;

impl fmt::Display for Trap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the kernel trapped")
    }
}

impl Error for Trap {}

/// A kernel compiled for the host.
#[derive(Clone, Copy, Debug)]
pub struct Twin {
    entry: &'static Entry,
    cluster: [u32; 3],
}

impl Twin {
    /// Whether the parameter at `index` is a pointer.
    pub fn is_pointer(&self, index: usize) -> bool {
        index < 64 && self.entry.pointer_mask >> index & 1 == 1
    }

    /// The same kernel, told that it runs in clusters of this many blocks.
    #[must_use]
    pub fn in_clusters_of(self, cluster: [u32; 3]) -> Self {
        Self { cluster, ..self }
    }

    /// Runs a whole launch.
    ///
    /// # Errors
    ///
    /// If the kernel traps. Later blocks then do not run.
    ///
    /// # Safety
    ///
    /// `params` holds a pointer to the value of each of the kernel's parameters, as for
    /// `cuLaunchKernel`. All memory that the kernel touches must be valid host memory, and
    /// `hooks` must not run a twin.
    pub unsafe fn run(
        &self,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
        params: *const *const c_void,
        mut hooks: &mut dyn Hooks,
    ) -> Result<(), Trap> {
        // Shared memory starts out undefined, so a kernel must not get away with expecting zeros.
        let mut shared = vec![u128::MAX; shared_bytes.div_ceil(16) as usize];
        let launch = Launch {
            grid,
            block,
            cluster: self.cluster,
            shared_bytes,
            shared: shared.as_mut_ptr().cast(),
            params,
            hooks: (&raw mut hooks).cast(),
            set_conditional,
        };
        // SAFETY: `shared` and `hooks` outlive the call, and the caller vouches for the rest.
        let finished = unsafe { (self.entry.run)(&launch) };
        if finished { Ok(()) } else { Err(Trap) }
    }
}

unsafe extern "C" fn set_conditional(hooks: *mut c_void, handle: u64, value: u32) {
    // SAFETY: the shim passes back the pointer that `Twin::run` gave it, during that call.
    let hooks = unsafe { &mut *hooks.cast::<&mut dyn Hooks>() };
    hooks.set_conditional(handle, value);
}

// `Launch` and `Entry` are laid out like their namesakes in twins/launch.h.
#[repr(C)]
struct Launch {
    grid: [u32; 3],
    block: [u32; 3],
    cluster: [u32; 3],
    shared_bytes: u32,
    shared: *mut c_void,
    params: *const *const c_void,
    hooks: *mut c_void,
    set_conditional: unsafe extern "C" fn(*mut c_void, u64, u32),
}

#[derive(Debug)]
#[repr(C)]
struct Entry {
    run: unsafe extern "C" fn(*const Launch) -> bool,
    pointer_mask: u64,
}
