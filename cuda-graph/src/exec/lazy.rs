//! Instantiation on first launch.

use std::sync::{Mutex, OnceLock};

use super::{GraphExec, InstantiateOptions};
use crate::error::{Error, Result};
use crate::graph::{Graph, GraphId};
use crate::raw;
use crate::stream::StreamHandle;
use crate::util::{Attempt, lock};

/// A graph that is instantiated by its first launch, exactly once, however many threads race.
///
/// If that fails, every launch reports the same error.
///
/// ```
/// # use cuda_graph::{Context, Enqueue, Graph, LazyExec, Op};
/// # let ctx = Context::new(0)?;
/// # let (stream, data) = (ctx.stream()?, ctx.buffer_zeroed::<u32>(1)?);
/// # let mut graph = Graph::new(&ctx);
/// # graph.add(Op::fill(&data, 9), &[])?;
/// let mut lazy = LazyExec::new(graph);
/// assert!(!lazy.is_instantiated());
/// lazy.launch(&stream)?;
/// assert_eq!(stream.read(&data)?, [9]);
///
/// lazy.exec_mut()?.refresh(|q| q.enqueue(Op::fill(&data, 10)))?;
/// lazy.launch(&stream)?;
/// assert_eq!(stream.read(&data)?, [10]);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
#[derive(Debug)]
pub struct LazyExec {
    exec: OnceLock<Result<GraphExec>>,
    graph: Mutex<Option<Graph>>,
    options: InstantiateOptions,
    id: GraphId,
}

impl LazyExec {
    /// Wraps `graph`, with no driver call.
    pub fn new(graph: Graph) -> Self {
        Self::with_options(graph, InstantiateOptions::new())
    }

    /// Like [`Self::new`], with options for the instantiation.
    pub fn with_options(graph: Graph, options: InstantiateOptions) -> Self {
        Self {
            exec: OnceLock::new(),
            id: graph.id(),
            graph: Mutex::new(Some(graph)),
            options,
        }
    }

    /// Instantiates the graph if no one has yet, and [launches](GraphExec::launch) it.
    pub fn launch(&self, stream: &StreamHandle) -> Result<()> {
        self.exec()?.launch(stream)
    }

    /// The exec, which is instantiated now if no one has yet.
    pub fn exec(&self) -> Result<&GraphExec> {
        // A refusal here says nothing about the graph, so it must not be remembered.
        raw::refuse_in_callback().cannot("instantiate the graph")?;
        let instantiate = || {
            let graph = lock(&self.graph)
                .take()
                .ok_or_else(|| Error::invalid("the graph is gone"))?;
            graph.instantiate_with(self.options).map_err(|rejected| {
                let error = rejected.error().clone();
                // Dropping it here would run users' destructors while other threads wait.
                *lock(&self.graph) = Some(rejected.into_inner());
                error
            })
        };
        self.exec
            .get_or_init(instantiate)
            .as_ref()
            .map_err(Error::clone)
    }

    /// Like [`Self::exec`], for updates.
    pub fn exec_mut(&mut self) -> Result<&mut GraphExec> {
        self.exec()?;
        let exec = self.exec.get_mut().and_then(|it| it.as_mut().ok());
        exec.ok_or_else(|| Error::invalid("the graph is gone"))
    }

    /// Whether the graph has been instantiated.
    pub fn is_instantiated(&self) -> bool {
        self.exec.get().is_some_and(Result::is_ok)
    }

    /// The graph's id.
    pub fn id(&self) -> GraphId {
        self.id
    }
}
