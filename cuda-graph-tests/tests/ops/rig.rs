//! What the tests of arguments share.

use std::time::Duration;

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{
    Context, EarlyTrigger, Enqueue, FindingKind, Graph, GraphExec, Module, OptimizeOptions, Result,
    Stream, TuneOptions,
};
use cuda_graph_tests::fixture::{Basic, capture, setup};

pub struct Rig {
    pub ctx: Context,
    pub stream: Stream,
    pub basic: Basic,
    pub module: Module,
}

/// The default, and each rewrite of kernels.
pub fn all_options() -> [OptimizeOptions; 5] {
    let plain = OptimizeOptions::new();
    let early = plain.early_trigger(EarlyTrigger::BeforeWait);
    [
        plain,
        early.lanes(4),
        early.merge_side_by_side(true),
        early.merge_in_one_block(1024),
        early.specialize(true).late_wait(true),
    ]
}

#[track_caller]
pub fn assert_clean(graph: &Graph) {
    let found = graph.validate();
    assert!(found.is_valid() && found.warnings().is_empty(), "{found}");
}

#[track_caller]
pub fn assert_warns(graph: &Graph, expected: &[FindingKind]) {
    let found = graph.validate();
    let kinds = Vec::from_iter(found.warnings().iter().map(|it| it.kind()));
    assert_eq!(kinds, expected, "{found}");
}

impl Rig {
    pub fn new() -> Result<Self> {
        let (ctx, stream, basic) = setup()?;
        Ok(Self {
            module: ctx.load_module(kernels::ARGUMENTS)?,
            ctx,
            stream,
            basic,
        })
    }

    pub fn capture(&self, step: impl FnOnce(&mut dyn Enqueue) -> Result<()>) -> Result<Graph> {
        capture(&mut self.ctx.stream()?, |q| step(q))
    }

    /// Runs `step` eagerly, captured, optimized in each way, tuned and cached. After each run,
    /// `check` is told how many there have been.
    pub fn in_every_way(
        &self,
        step: impl Fn(&mut dyn Enqueue) -> Result<()>,
        mut check: impl FnMut(u32) -> Result<()>,
    ) -> Result<()> {
        let mut runs = 0;
        let mut check = || {
            runs += 1;
            check(runs)
        };
        step(&mut self.stream.handle())?;
        check()?;

        let graph = self.capture(&step)?;
        assert_clean(&graph);
        let tuning = TuneOptions::new().time_limit(Duration::ZERO);
        let mut graphs = vec![graph.try_clone()?.tune_with(&self.stream, tuning)?];
        for options in all_options() {
            graphs.push(graph.try_clone()?.optimize_with(options)?);
        }
        for graph in [graph].into_iter().chain(graphs) {
            assert_clean(&graph);
            graph.instantiate()?.launch(&self.stream)?;
            check()?;
        }

        let options = CacheOptions::new().optimize(OptimizeOptions::new());
        let mut cache = GraphCache::<u32>::new(&self.ctx, options)?;
        for _ in 0..4 {
            cache.run(&self.stream, &0, 1, |q, _| step(q))?;
            check()?;
        }
        assert_eq!((cache.stats().captures(), cache.stats().hits()), (1, 2));
        Ok(())
    }

    /// A plain exec of `step`, and one that is optimized in each way.
    pub fn execs(&self, step: impl Fn(&mut dyn Enqueue) -> Result<()>) -> Result<Vec<GraphExec>> {
        let mut all = vec![self.capture(&step)?.instantiate()?];
        for options in all_options() {
            all.push(self.capture(&step)?.optimize_with(options)?.instantiate()?);
        }
        Ok(all)
    }
}
