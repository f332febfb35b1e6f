//! Launches the awkward kernels, and copies of them, on a few buffers.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use cuda_graph_ptx::analysis::{Analysis, Source};
use cuda_graph_ptx::rewrite::merge::{Member, Merged};
use cuda_graph_ptx::rewrite::wait;
use cuda_graph_sys::{cuLaunchKernel, cuModuleGetGlobal_v2};
use cuda_graph_tests::raw::{Context, Memory, Module, check};
use kernels::styles::AWKWARD;

const WORDS: u32 = 2048;
const BUFFERS: u32 = 12;

/// A launch of a kernel that takes an output, an input and a count.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub kernel: &'static str,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub from: usize,
    pub to: usize,
    pub count: u32,
}

impl Launch {
    /// It covers all but five of its threads.
    pub fn new(kernel: &'static str, grid: [u32; 3], block: [u32; 3]) -> Self {
        let count = grid.iter().chain(&block).product::<u32>() - 5;
        assert!(count <= WORDS);
        Self {
            kernel,
            grid,
            block,
            from: 0,
            to: 1,
            count,
        }
    }

    pub fn between(self, from: usize, to: usize) -> Self {
        Self { from, to, ..self }
    }

    pub fn dynamic_shared(&self) -> u32 {
        4 * self.block.iter().product::<u32>() * u32::from(self.kernel == "awkward_reverse")
    }
}

/// Launches of every kernel but the one that leaves before its barrier.
pub fn assorted() -> Vec<Launch> {
    vec![
        Launch::new("awkward_places", [2, 3, 2], [4, 8, 2]),
        Launch::new("awkward_block_sum", [5, 1, 1], [64, 1, 1]),
        Launch::new("awkward_reverse", [3, 2, 1], [16, 4, 1]),
        Launch::new("awkward_warp_rows", [4, 1, 1], [64, 1, 1]),
        Launch::new("awkward_calls", [1, 1, 3], [8, 8, 1]),
        Launch::new("awkward_variables", [2, 1, 1], [64, 1, 1]),
        Launch::new("awkward_loops", [3, 1, 1], [32, 2, 1]),
    ]
}

pub struct Rig {
    pub analysis: Analysis,
    module: Module,
    context: Context,
}

impl Rig {
    pub fn new() -> Self {
        let context = Context::new(0);
        Self {
            analysis: wait::read(AWKWARD).unwrap(),
            module: context.load_module(AWKWARD),
            context,
        }
    }

    /// Any launch of a test may write the input of another.
    pub fn member(&self, launch: &Launch) -> Member<'_> {
        Member {
            analysis: &self.analysis,
            kernel: launch.kernel,
            grid: launch.grid,
            block: launch.block,
            dynamic_shared: launch.dynamic_shared(),
            changed: (0..2)
                .map(|index| Source::Parameter { index, offset: 0 })
                .collect(),
        }
    }

    /// The buffers after the original kernels have run in turn.
    pub fn plainly(&self, launches: &[Launch]) -> Vec<Vec<u32>> {
        let after = self.on_buffers(|buffers| {
            for it in launches {
                let geometry = (it.grid, it.block, it.dynamic_shared());
                self.launch(&self.module, it.kernel, geometry, arguments(it, buffers));
            }
        });
        assert!(after != self.on_buffers(|_| ()), "nothing was written");
        after
    }

    /// The buffers after an edited copy has run.
    pub fn edited(&self, it: &Launch, text: &str, variables: &[impl AsRef<str>]) -> Vec<Vec<u32>> {
        self.on_buffers(|buffers| {
            let mut arguments = arguments(it, buffers);
            arguments.extend(
                variables
                    .iter()
                    .map(|name| self.address(name.as_ref()).into()),
            );
            let geometry = (it.grid, it.block, it.dynamic_shared());
            self.launch(
                &self.context.load_module(text),
                it.kernel,
                geometry,
                arguments,
            );
        })
    }

    /// The buffers after the merged kernel of `launches` has run.
    pub fn merged(&self, launches: &[Launch], merged: &Merged) -> Vec<Vec<u32>> {
        assert_eq!(launches.len(), merged.slots.len());
        self.on_buffers(|buffers| {
            let mut bytes = merged.parameters.clone();
            for (launch, slots) in launches.iter().zip(&merged.slots) {
                for (argument, &offset) in arguments(launch, buffers).iter().zip(&slots.arguments) {
                    bytes[offset..][..argument.len()].copy_from_slice(argument);
                }
                for (name, offset) in &slots.variables {
                    bytes[*offset..][..8].copy_from_slice(&self.address(name));
                }
            }
            let geometry = (merged.grid, merged.block, merged.dynamic_shared);
            self.launch(
                &self.context.load_module(&merged.text),
                &merged.name,
                geometry,
                vec![bytes],
            );
        })
    }

    fn on_buffers(&self, work: impl FnOnce(&[Memory])) -> Vec<Vec<u32>> {
        let buffer = |number: u32| {
            let words =
                (0..WORDS).map(|index| (index + number * WORDS).wrapping_mul(0x9e37_79b1) >> 7);
            self.context.memory_from(&Vec::from_iter(words))
        };
        let buffers = Vec::from_iter((0..BUFFERS).map(buffer));
        self.context.synchronize();
        work(&buffers);
        buffers.iter().map(Memory::read).collect()
    }

    fn address(&self, variable: &str) -> [u8; 8] {
        let (name, mut address) = (CString::new(variable).unwrap(), 0);
        // SAFETY: the module is loaded, and the size may be left out.
        check(unsafe {
            cuModuleGetGlobal_v2(
                &mut address,
                null_mut(),
                self.module.handle(),
                name.as_ptr(),
            )
        });
        address.to_le_bytes()
    }

    fn launch(
        &self,
        module: &Module,
        name: &str,
        geometry: ([u32; 3], [u32; 3], u32),
        mut arguments: Vec<Vec<u8>>,
    ) {
        let ([gx, gy, gz], [bx, by, bz], shared) = geometry;
        let mut pointers: Vec<*mut c_void> = arguments
            .iter_mut()
            .map(|it| it.as_mut_ptr().cast())
            .collect();
        let (function, stream) = (module.function(name), self.context.stream());
        // SAFETY: the arguments are the kernel's, and it stays within `count` words of its buffers.
        check(unsafe {
            cuLaunchKernel(
                function,
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                shared,
                stream.handle(),
                pointers.as_mut_ptr(),
                null_mut(),
            )
        });
        stream.synchronize();
    }
}

fn arguments(launch: &Launch, buffers: &[Memory]) -> Vec<Vec<u8>> {
    let address = |buffer: usize| buffers[buffer].address().to_le_bytes().into();
    vec![
        address(launch.to),
        address(launch.from),
        launch.count.to_le_bytes().into(),
    ]
}
