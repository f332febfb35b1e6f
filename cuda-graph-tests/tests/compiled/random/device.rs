//! Turns a program into ops, and runs it from a fixed start.

use std::collections::HashMap;

use cuda_graph::{
    Arg, Buffer, Context, Dynamic, Enqueue, EnqueueExt, Graph, Kernel, Launch, LoopLimit, Op, OpId,
    Result, Stream,
};
use cuda_graph_tests::fixture::capture;

use super::program::{BUFFERS, Block, Kind, Program, Step};
use super::styles::{ON_FLOATS, ON_WORDS, Style};

const WORDS: usize = 4096;
const TURNS: u32 = 2;

pub struct Device {
    ctx: Context,
    pub stream: Stream,
    kernels: HashMap<&'static str, Kernel<Dynamic>>,
    /// One allocation, so that a run takes one wait. Processes that share a GPU take turns at each.
    all: Buffer<u8>,
    start: Buffer<u8>,
    always: Buffer<u32>,
    limit: LoopLimit,
}

impl Device {
    pub fn new() -> Result<Self> {
        let (ctx, mut modules, mut kernels) = (Context::new(0)?, HashMap::new(), HashMap::new());
        for style in ON_WORDS.iter().chain(&ON_FLOATS) {
            if !modules.contains_key(style.ptx) {
                modules.insert(style.ptx, ctx.load_module(style.ptx)?);
            }
            kernels.insert(style.name, modules[style.ptx].kernel(style.name)?);
        }
        let mut rng = fastrand::Rng::with_seed(0);
        let words = (0..BUFFERS * WORDS).map(|at| match at < BUFFERS * WORDS / 2 {
            true => rng.u32(..),
            false => rng.f32().to_bits(),
        });
        let start = ctx.buffer_from(&Vec::from_iter(words))?.cast()?;
        Ok(Self {
            stream: ctx.stream()?,
            all: ctx.buffer_zeroed(start.len())?,
            always: ctx.buffer_from(&[1])?,
            limit: ctx.loop_limit(TURNS)?,
            start,
            kernels,
            ctx,
        })
    }

    fn bytes(&self, buffer: usize, start: usize, len: usize) -> Buffer<u8> {
        let start = buffer * 4 * WORDS + start;
        self.all.slice(start..start + len).unwrap()
    }

    pub fn op(&self, step: &Step) -> Op {
        // Floats stay whole, and words get every alignment.
        let unit = if step.on_floats { 4 } else { 1 };
        let (start, len) = (unit * [0, 7][step.value], unit * [37, 202][step.shape]);
        let to = self.bytes(step.buffers[0], start, len);
        match step.kind {
            Kind::Fill => Op::fill(&to, 0x3e + step.value as u8),
            Kind::Copy => Op::copy(&self.bytes(step.buffers[1], unit * 4, len), &to),
            Kind::Kernel(index) => self.call(&step.styles()[index], step),
        }
    }

    fn call(&self, style: &Style, step: &Step) -> Op {
        let [to, from, other] = step.buffers.map(|it| self.bytes(it, 0, 4 * WORDS));
        let (total, n) = (self.bytes(step.total(), 0, 8), style.numbers[step.value]);
        let args = style.parameters.chars().map(|letter| match letter {
            'o' => Arg::write(&to),
            'i' => Arg::read(&from),
            'a' => Arg::read(&other),
            't' => Arg::write(&total),
            'T' => Arg::read(&total),
            '1' => Arg::value(1u32),
            's' => {
                let numbers = u64::from(0.25f32.to_bits()) << 32 | u64::from(n);
                Arg::value([from.as_raw(), other.as_raw(), to.as_raw(), numbers])
            }
            _ => Arg::value(n),
        });
        let (grid, block) = style.shapes[step.shape];
        let shared = 4 * block.iter().product::<u32>() * u32::from(style.name == "awkward_reverse");
        let launch = Launch::new(grid, block).shared_memory(shared);
        // SAFETY: a style's launches and numbers keep it within its buffers, which are declared.
        let op = unsafe { self.kernels[style.name].call(launch, args.collect()) };
        match style.parameters {
            "s" => op.reads(&from).reads(&other).writes(&to),
            _ => op,
        }
    }

    /// Records every step, disabled or not, and gives their ids.
    pub fn record(&self, q: &mut impl EnqueueExt, program: &Program) -> Result<Vec<OpId>> {
        let mut ids = Vec::new();
        for block in &program.blocks {
            if block.is_loop {
                q.while_loop(&self.always, &self.limit, |q| {
                    self.record_block(q, program, block, &mut ids)
                })?;
            } else {
                self.record_block(q, program, block, &mut ids)?;
            }
        }
        Ok(ids)
    }

    fn record_block(
        &self,
        q: &mut impl EnqueueExt,
        program: &Program,
        block: &Block,
        ids: &mut Vec<OpId>,
    ) -> Result<()> {
        let mut row = |q: &mut dyn Enqueue, branch: usize| {
            let mut steps = program.steps[block.branches[branch].clone()].iter();
            steps.try_for_each(|step| q.enqueue(self.op(step)).map(|id| ids.push(id)))
        };
        match block.branches.len() {
            1 => row(q, 0),
            count => q.fork(|fork| (0..count).try_for_each(|at| fork.branch(|q| row(q, at)))),
        }
    }

    pub fn capture(&self, program: &Program) -> Result<(Graph, Vec<OpId>)> {
        let mut ids = Vec::new();
        let graph = capture(&mut self.ctx.stream()?, |q| {
            self.record(q, program).map(|all| ids = all)
        })?;
        Ok((graph, ids))
    }

    /// What the program leaves with no graph at all.
    pub fn eagerly(&self, program: &Program) -> Result<Vec<u8>> {
        self.after(|| {
            for block in &program.blocks {
                let turns = if block.is_loop { TURNS } else { 1 };
                for at in (0..turns).flat_map(|_| block.branches.iter().cloned().flatten()) {
                    if program.steps[at].is_enabled {
                        (&self.stream).enqueue(self.op(&program.steps[at]))?;
                    }
                }
            }
            Ok(())
        })
    }

    pub fn after(&self, work: impl FnOnce() -> Result<()>) -> Result<Vec<u8>> {
        (&self.stream).enqueue(Op::copy(&self.start, &self.all))?;
        work()?;
        self.stream.read(&self.all)
    }
}
