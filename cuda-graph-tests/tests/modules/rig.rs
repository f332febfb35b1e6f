//! The kernels of `modules.cu`, and the module in each format.

use std::path::PathBuf;
use std::process::{self, Command};
use std::{env, fs};

use cuda_graph::{
    Arg, Buffer, Context, Dynamic, EarlyTrigger, Enqueue, EnqueueExt, Graph, Launch, Module, Op,
    OpId, OptimizeOptions, Result, Stream,
};
use cuda_graph_tests::fixture::{Basic, capture, setup};
use cuda_graph_tests::raw;

pub struct Rig {
    pub ctx: Context,
    pub stream: Stream,
    pub basic: Basic,
    pub module: Module,
    /// Words that start at 1.
    pub x: [Buffer<u32>; 3],
}

impl Rig {
    pub fn new() -> Result<Self> {
        Self::of(kernels::MODULES)
    }

    pub fn of(image: impl AsRef<[u8]>) -> Result<Self> {
        let (ctx, stream, basic) = setup()?;
        Ok(Self {
            module: ctx.load_module(image)?,
            x: [(); 3].map(|()| ctx.buffer_from(&[1]).unwrap()),
            ctx,
            stream,
            basic,
        })
    }

    /// One thread of a kernel, with `x[at]` and `value` as arguments where they are given.
    pub fn op(&self, name: &str, at: Option<usize>, value: Option<u32>) -> Op {
        let buffer = at.map(|at| Arg::write(&self.x[at]));
        let args = buffer.into_iter().chain(value.map(Arg::value));
        let kernel = self.module.kernel::<Dynamic>(name).unwrap();
        // SAFETY: these kernels touch one word and their variables, and no test's index leaves one.
        unsafe { kernel.call(Launch::new(1, 1), args.collect()) }
    }

    pub fn apply_params(&self, at: usize) -> Op {
        self.op("apply_params", Some(at), None)
    }

    pub fn global(&self, name: &str) -> Buffer<u32> {
        self.module.global(name).unwrap()
    }

    pub fn words(&self) -> [u32; 3] {
        self.x.each_ref().map(|it| self.stream.read(it).unwrap()[0])
    }

    pub fn chain(&self, ops: impl IntoIterator<Item = Op>) -> Result<(Graph, Vec<OpId>)> {
        let mut ids = Vec::new();
        let graph = capture(&mut self.ctx.stream()?, |q| {
            ops.into_iter()
                .try_for_each(|op| q.enqueue(op).map(|id| ids.push(id)))
        })?;
        Ok((graph, ids))
    }

    /// A fork with each op in a branch of its own.
    pub fn fork(&self, ops: [Op; 2]) -> Result<Graph> {
        capture(&mut self.ctx.stream()?, |q| {
            q.fork(|fork| {
                let mut ops = ops.into_iter();
                ops.try_for_each(|op| fork.branch(|q| q.enqueue(op).map(drop)))
            })
        })
    }
}

/// Options for each kind of copy, and for as much overlap as there can be.
pub fn plans() -> [OptimizeOptions; 6] {
    let options = OptimizeOptions::new();
    let early = options.lanes(1).early_trigger(EarlyTrigger::BeforeWait);
    [
        options.lanes(8),
        early,
        early.late_wait(true),
        early.specialize(true),
        options.merge_in_one_block(1024),
        options.merge_side_by_side(true),
    ]
}

fn nvcc() -> Option<PathBuf> {
    let roots = ["CUDA_PATH", "CUDA_GRAPH_FALLBACK_TOOLKIT"].map(env::var_os);
    let toolkit = (roots.into_iter().flatten())
        .flat_map(|root| ["bin", "nvidia/cu13/bin"].map(|bin| PathBuf::from(&root).join(bin)));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(toolkit);
    folders.map(|it| it.join("nvcc")).find(|it| it.is_file())
}

pub fn has_nvcc() -> bool {
    nvcc().is_some()
}

/// The module as a `cubin` or a `fatbin`, for the first device.
pub fn binary(format: &str) -> Vec<u8> {
    let folder = env::temp_dir().join(format!("cuda-graph-modules-{}", process::id()));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("modules.ptx"), kernels::MODULES).unwrap();
    let (major, minor) = raw::compute_capability(0);
    let mut command = Command::new(nvcc().unwrap());
    command.args([format!("-{format}"), format!("-arch=sm_{major}{minor}")]);
    command.args(["modules.ptx", "-o", "image"]);
    assert!(command.current_dir(&folder).status().unwrap().success());
    let image = fs::read(folder.join("image")).unwrap();
    fs::remove_dir_all(folder).unwrap();
    image
}
