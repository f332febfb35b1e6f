//! Modules and their functions.

use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::Relaxed};

use cuda_graph_ptx::analysis::Entry;

use rustc_hash::FxHashMap;

use crate::device::{
    DEFAULT_SHARED_BYTES, MAX_BLOCKS_PER_MULTIPROCESSOR, MAX_SHARED_BYTES, MAX_THREADS_PER_BLOCK,
    MAX_THREADS_PER_MULTIPROCESSOR, RESERVED_SHARED_BYTES, SHARED_BYTES_PER_MULTIPROCESSOR,
};
use crate::driver::{Driver, Session};
use crate::handle::{Handle, Object};
use crate::interpreter::{Library, Program};
use crate::status::{INVALID_VALUE, NOT_SUPPORTED, Outcome, explain, require};
use crate::types::{CUfunction_attribute as Attribute, CUresult};

pub struct Module {
    pub device: usize,
    pub functions: FxHashMap<CString, Handle>,
    pub library: Arc<Library>,
    /// Their addresses, once they have any.
    pub variables: Option<Arc<[u64]>>,
}

impl Object for Module {
    const KIND: &'static str = "module";
}

pub struct Function {
    pub handle: Handle,
    pub module: Handle,
    pub device: usize,
    pub name: CString,
    pub entry: Entry,
    library: Arc<Library>,
    pub max_dynamic_shared: AtomicU32,
    large_clusters: AtomicBool,
    /// The required cluster's sides, compiled in or set later. 0 where there is none.
    cluster: [AtomicU32; 3],
    carveout: AtomicI32,
    cluster_policy: AtomicI32,
    target: u32,
}

impl Object for Arc<Function> {
    const KIND: &'static str = "function";
}

impl Function {
    pub fn program(&self) -> &Arc<Program> {
        self.library.program(&self.entry.name)
    }

    /// Refuses a kernel that has an unsupported instruction on any path.
    pub fn check_supported(&self) -> Outcome {
        self.program()
            .first_unsupported()
            .map_or(Ok(()), |statement| {
                let name = &self.entry.name;
                let cause =
                    format_args!("kernel `{name}` has {statement}, which this driver cannot run");
                Err(explain(NOT_SUPPORTED, cause))
            })
    }

    /// Loading has checked that it is small.
    fn shared_bytes(&self) -> u32 {
        self.entry.shared_bytes as u32
    }

    pub fn required_cluster(&self) -> Option<[u32; 3]> {
        let sides = self.cluster.each_ref().map(|side| side.load(Relaxed));
        (sides != [0; 3]).then_some(sides)
    }

    pub fn largest_cluster(&self) -> u32 {
        match self.large_clusters.load(Relaxed) {
            true => 16,
            false => 8,
        }
    }

    pub fn max_threads(&self) -> u32 {
        let bound = self.entry.required_block.or(self.entry.max_block);
        let threads = bound.map(|block| block.into_iter().fold(1, u32::saturating_mul));
        threads.unwrap_or(u32::MAX).min(MAX_THREADS_PER_BLOCK)
    }

    pub fn blocks_per_multiprocessor(&self, threads: u32, dynamic_shared: usize) -> u32 {
        let max_dynamic = self.max_dynamic_shared.load(Relaxed) as usize;
        if !(1..=self.max_threads()).contains(&threads) || dynamic_shared > max_dynamic {
            return 0;
        }
        let shared = self.shared_bytes() + dynamic_shared as u32 + RESERVED_SHARED_BYTES;
        MAX_BLOCKS_PER_MULTIPROCESSOR
            .min(MAX_THREADS_PER_MULTIPROCESSOR / threads.next_multiple_of(32))
            .min(SHARED_BYTES_PER_MULTIPROCESSOR / shared)
    }

    pub fn attribute(&self, attribute: Attribute, capability: u32) -> Outcome<i32> {
        let cluster = self.required_cluster().unwrap_or_default();
        let value = match attribute {
            Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => self.max_threads(),
            Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => self.shared_bytes(),
            Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS => 32,
            Attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION => self.target,
            Attribute::CU_FUNC_ATTRIBUTE_BINARY_VERSION => capability,
            Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                self.max_dynamic_shared.load(Relaxed)
            }
            Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => {
                self.large_clusters.load(Relaxed).into()
            }
            Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH => cluster[0],
            Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT => cluster[1],
            Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH => cluster[2],
            Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
                return Ok(self.carveout.load(Relaxed));
            }
            Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => {
                return Ok(self.cluster_policy.load(Relaxed));
            }
            other if other.0 < Attribute::CU_FUNC_ATTRIBUTE_MAX.0 => 0,
            _ => return Err(INVALID_VALUE),
        };
        Ok(value as i32)
    }

    pub fn set_attribute(&self, attribute: Attribute, value: i32) -> Outcome {
        match attribute {
            Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                let bytes = u32::try_from(value).map_err(|_| INVALID_VALUE)?;
                require(
                    bytes + self.shared_bytes() <= MAX_SHARED_BYTES,
                    INVALID_VALUE,
                )?;
                self.max_dynamic_shared.store(bytes, Relaxed);
            }
            Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => {
                self.large_clusters.store(value != 0, Relaxed);
            }
            Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH => self.set_side(0, value)?,
            Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT => self.set_side(1, value)?,
            Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH => self.set_side(2, value)?,
            Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
                require((-1..=100).contains(&value), INVALID_VALUE)?;
                self.carveout.store(value, Relaxed);
            }
            Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => {
                require((0..=2).contains(&value), INVALID_VALUE)?;
                self.cluster_policy.store(value, Relaxed);
            }
            _ => return Err(INVALID_VALUE),
        }
        Ok(())
    }

    fn set_side(&self, axis: usize, blocks: i32) -> Outcome {
        let is_compiled_in = self.entry.required_cluster.is_some();
        require(!is_compiled_in, CUresult::CUDA_ERROR_NOT_PERMITTED)?;
        let blocks = u32::try_from(blocks).map_err(|_| INVALID_VALUE)?;
        self.cluster[axis].store(blocks, Relaxed);
        Ok(())
    }
}

impl Driver {
    /// Loads an image, which is read up to its first NUL. A refusal is explained in `log`.
    pub fn load_module(&mut self, image: &[u8], log: &mut String) -> Outcome<Handle> {
        let device = self.working_device()?;
        let source = self.images.parse(image, &self.settings);
        let source = source.map_err(|refusal| {
            *log = refusal.log;
            refusal.code
        })?;
        // A real load waits for the kernels that are running.
        self.run_unblocked(device);
        let module = Handle::fresh();
        let mut functions = FxHashMap::default();
        for entry in source.entries {
            let name = CString::new(&*entry.name).unwrap_or_default();
            let function = Function {
                handle: Handle::fresh(),
                module,
                device,
                name: name.clone(),
                library: Arc::clone(&source.library),
                max_dynamic_shared: AtomicU32::new(
                    DEFAULT_SHARED_BYTES - entry.shared_bytes as u32,
                ),
                large_clusters: AtomicBool::new(false),
                cluster: entry
                    .required_cluster
                    .unwrap_or_default()
                    .map(AtomicU32::new),
                carveout: AtomicI32::new(-1),
                cluster_policy: AtomicI32::new(0),
                target: source.target,
                entry,
            };
            functions.insert(name, function.handle);
            self.functions
                .live
                .insert(function.handle, Arc::new(function));
        }

        let loaded = Module {
            device,
            functions,
            library: source.library,
            variables: None,
        };
        self.modules.live.insert(module, loaded);
        Ok(module)
    }

    pub fn find_function(&self, module: Handle, name: &CStr) -> Outcome<Handle> {
        let module = self.modules.get(module)?;
        self.check_fault(module.device)?;
        module
            .functions
            .get(name)
            .copied()
            .ok_or(CUresult::CUDA_ERROR_NOT_FOUND)
    }
}

impl Session {
    pub fn unload_module(&mut self, handle: Handle) -> Outcome {
        let device = self.modules.get(handle)?.device;
        self.require_current(device)?;
        self.check_unsafe_during_capture()?;
        self.drain(device);
        let module = self.modules.remove(handle)?;
        for function in module.functions.values() {
            self.functions.live.remove(function);
        }
        for &address in module.variables.as_deref().unwrap_or_default() {
            self.memory.free_now(address as usize);
        }
        self.check_fault(device)
    }
}
