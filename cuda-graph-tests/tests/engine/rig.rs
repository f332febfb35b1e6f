//! A cache, and a step that counts.

use cuda_graph::engine::{CacheOptions, GraphCache, Phase};
use cuda_graph::{Buffer, Context, Enqueue, Result, Stream, StreamHandle};
use cuda_graph_tests::fixture::{Basic, setup};

pub struct Rig {
    pub cache: GraphCache<u32>,
    /// One element, which each step adds to.
    pub total: Buffer<u32>,
    pub basic: Basic,
    pub stream: Stream,
    pub ctx: Context,
}

impl Rig {
    pub fn new(options: CacheOptions) -> Result<Self> {
        let (ctx, stream, basic) = setup()?;
        Ok(Self {
            cache: GraphCache::new(&ctx, options)?,
            total: ctx.buffer_zeroed(1)?,
            basic,
            stream,
            ctx,
        })
    }

    /// Runs a step that adds `key` times its bucket, and gives the phases that it was called in.
    pub fn run(&mut self, key: u32, batch: usize) -> Result<Vec<Phase>> {
        self.run_and(key, batch, |_| Ok(()))
    }

    /// Like `run`, with `more` at the end of the step.
    pub fn run_and(
        &mut self,
        key: u32,
        batch: usize,
        mut more: impl FnMut(&mut StreamHandle) -> Result<()>,
    ) -> Result<Vec<Phase>> {
        let mut phases = Vec::new();
        self.cache.run(&self.stream, &key, batch, |q, step| {
            phases.push(step.phase());
            q.enqueue(self.basic.add(&self.total, key * step.bucket() as u32))?;
            more(q)
        })?;
        Ok(phases)
    }

    pub fn total(&self) -> Result<u32> {
        Ok(self.stream.read(&self.total)?[0])
    }

    /// The cached ones of `keys`, at batch 1.
    pub fn cached(&self, keys: impl IntoIterator<Item = u32>) -> Vec<u32> {
        let keys = keys.into_iter();
        keys.filter(|key| self.cache.contains(key, 1)).collect()
    }
}

/// Options for a cache that captures at the first run.
pub fn no_warm_up() -> CacheOptions {
    CacheOptions::new().warm_ups(0)
}
