//! A random step gives its eager result when it is recorded, or is refused, or is warned of.
//!
//! These steps do what can make the two differ: they join streams, use one of those while a body is
//! open, make buffers, and call a library that has a workspace for each stream.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};

use cuda_graph::{
    Buffer, Context, Enqueue, EnqueueExt, ErrorKind, FindingKind, Foreign, Op, Result, Stream,
    StreamHandle, sys,
};
use cuda_graph_tests::fixture::{Basic, assert_refused, capture};
use cuda_graph_tests::{cases, raw};
use fastrand::Rng;

use crate::loaded::Kernels;
use crate::runner::{Log, run_programs, time_limit};

const RUNS: usize = 2;

/// Each acts on the first word of the cells that its branch owns.
#[derive(Debug)]
enum Act {
    Add(u32),
    /// Passes the word through the library's workspace, and triples it.
    Library {
        opaque: bool,
    },
    /// Makes a buffer, adds to it, and adds that to the word. `filled` sets it by an op first.
    Fresh {
        filled: bool,
    },
    /// The second branch gets half of the cells, and the halves are then added up.
    Fork {
        by_events: bool,
        branches: [Vec<Act>; 2],
    },
    If(bool, Vec<Act>),
    /// Adds to the other branch's word on its stream, whatever body is open.
    Stray,
}

fn random_acts(rng: &mut Rng, depth: u32, in_body: bool) -> Vec<Act> {
    let act = |rng: &mut Rng| match rng.u8(..if depth == 0 { 12 } else { 20 }) {
        0..4 => Act::Add(rng.u32(1..100)),
        4..9 => Act::Library { opaque: rng.bool() },
        9 => Act::Fresh {
            filled: rng.u8(..4) > 0,
        },
        10..12 if in_body => Act::Stray,
        10..12 => Act::Add(1),
        12..17 => Act::Fork {
            by_events: !in_body && rng.bool(),
            branches: [(); 2].map(|()| random_acts(rng, depth - 1, in_body)),
        },
        _ => Act::If(rng.bool(), random_acts(rng, depth - 1, true)),
    };
    (0..rng.u8(1..4)).map(|_| act(rng)).collect()
}

/// The stream handles that the library was given.
type Handles = BTreeSet<usize>;

struct Runner<'a> {
    ctx: &'a Context,
    k: Basic,
    flags: Buffer<u32>,
    workspaces: RefCell<HashMap<usize, Buffer<u32>>>,
    /// Whether the step has made a buffer that carries its value over.
    carries: Cell<bool>,
}

impl Runner<'_> {
    /// `other` is the stream and the word of a branch that has been forked by events, and is idle.
    fn run(
        &self,
        mut q: &mut dyn Enqueue,
        acts: &[Act],
        cells: &Buffer<u32>,
        other: Option<(&StreamHandle, &Buffer<u32>)>,
    ) -> Result<Handles> {
        let (k, word, mut handles) = (&self.k, cells.slice(..1)?, Handles::new());
        for act in acts {
            match act {
                Act::Add(by) => _ = q.enqueue(k.add(&word, *by))?,
                Act::Library { opaque } => {
                    handles.insert(self.library(q, *opaque, &word)?);
                    q.enqueue(k.mul(&word, 3))?;
                }
                Act::Fresh { filled } => {
                    let fresh = self.ctx.buffer_from(&[5])?;
                    if *filled {
                        q.enqueue(Op::fill(&fresh, 5))?;
                    }
                    self.carries.set(self.carries.get() || !filled);
                    q.enqueue(k.add(&fresh, 1))?;
                    q.enqueue(k.sum(&word, &word, &fresh))?;
                }
                Act::Fork {
                    by_events,
                    branches,
                } => handles.extend(self.fork(q, *by_events, branches, cells)?),
                Act::If(taken, body) => {
                    let at = usize::from(*taken);
                    (&mut q).if_then(&self.flags.slice(at..=at)?, |q| {
                        self.run(q, body, cells, other)
                            .map(|found| handles.extend(found))
                    })?;
                }
                Act::Stray => {
                    if let Some((mut stream, word)) = other {
                        stream.enqueue(k.add(word, 1000))?;
                    }
                }
            }
        }
        Ok(handles)
    }

    fn fork(
        &self,
        mut q: &mut dyn Enqueue,
        by_events: bool,
        [first, second]: &[Vec<Act>; 2],
        cells: &Buffer<u32>,
    ) -> Result<Handles> {
        let (left, right) = (
            cells.slice(..cells.len() / 2)?,
            cells.slice(cells.len() / 2..)?,
        );
        let (word, other) = (left.slice(..1)?, right.slice(..1)?);
        let (ours, theirs) = if by_events {
            let (side, event) = (self.ctx.stream()?, self.ctx.event()?);
            q.enqueue(Op::record(&event))?;
            (&side).enqueue(Op::wait(&event))?;
            let ours = self.run(q, first, &left, Some((&side, &other)))?;
            let theirs = self.run(&mut &side, second, &right, None)?;
            (&side).enqueue(Op::record(&event))?;
            q.enqueue(Op::wait(&event))?;
            (ours, theirs)
        } else {
            (&mut q).fork(|fork| {
                Ok((
                    fork.branch(|q| self.run(q, first, &left, None))?,
                    fork.branch(|q| self.run(q, second, &right, None))?,
                ))
            })?
        };
        assert!(
            !q.is_recording() || ours.is_disjoint(&theirs),
            "two branches have one handle"
        );
        q.enqueue(self.k.sum(&word, &word, &other))?;
        Ok(&ours | &theirs)
    }

    fn library(&self, mut q: &mut dyn Enqueue, opaque: bool, word: &Buffer<u32>) -> Result<usize> {
        let work = Foreign::new("library").keep(word.clone());
        // SAFETY: the calls touch `word`, which is kept, and a workspace that outlives the graphs.
        let output = unsafe {
            (&mut q).foreign(if opaque { work.opaque() } else { work }, |stream| {
                let mut all = self.workspaces.borrow_mut();
                let workspace = all
                    .entry(stream.addr())
                    .or_insert_with(|| self.ctx.buffer_zeroed(1).unwrap());
                raw::check(sys::cuMemcpyDtoDAsync_v2(
                    workspace.as_raw(),
                    word.as_raw(),
                    4,
                    stream,
                ));
                raw::check(sys::cuMemcpyDtoDAsync_v2(
                    word.as_raw(),
                    workspace.as_raw(),
                    4,
                    stream,
                ));
                Ok(stream.addr())
            })
        };
        output.map(|handle| *handle)
    }
}

fn after_runs(
    stream: &mut Stream,
    cells: &Buffer<u32>,
    mut run: impl FnMut(&mut Stream) -> Result<()>,
) -> Result<Vec<u32>> {
    stream.enqueue(Op::upload(&Vec::from_iter(1..=cells.len() as u32), cells))?;
    (0..RUNS).try_for_each(|_| run(stream))?;
    stream.read(cells)
}

fn program(kernels: &Kernels, seed: u64, log: &Log) -> Result<()> {
    let (ctx, acts) = (
        &kernels.ctx,
        random_acts(&mut Rng::with_seed(seed), 3, false),
    );
    log.note(format!("{acts:?}"), &[]);
    let (mut stream, cells) = (ctx.stream()?, ctx.buffer_zeroed(8)?);
    let runner = Runner {
        ctx,
        k: kernels.basic.clone(),
        flags: ctx.buffer_from(&[0, 1])?,
        workspaces: RefCell::default(),
        carries: Cell::new(false),
    };
    let eager = after_runs(&mut stream, &cells, |stream| {
        runner.run(stream, &acts, &cells, None).map(drop)
    })?;
    let graph = match capture(&mut stream, |q| runner.run(q, &acts, &cells, None)) {
        Ok(graph) => graph,
        refused => {
            assert_refused(
                refused,
                ErrorKind::InvalidInput,
                &["would make the op conditional"],
            );
            log.count("refused");
            return Ok(());
        }
    };
    let validation = graph.validate();
    let is_warned =
        (validation.warnings().iter()).any(|it| it.kind() == FindingKind::BufferMadeWhileRecording);
    assert!(
        validation.is_valid() && is_warned == runner.carries.get(),
        "{validation}"
    );
    if is_warned {
        log.count("warned of");
        return Ok(());
    }
    let optimized = graph.try_clone().ok().map(|it| it.optimize()).transpose()?;
    log.count(if optimized.is_some() {
        "optimized"
    } else {
        "recorded in place"
    });
    for graph in optimized.into_iter().chain([graph]) {
        let mut exec = graph.instantiate()?;
        assert_eq!(
            after_runs(&mut stream, &cells, |stream| exec.launch(stream))?,
            eager
        );
        exec.refresh(|q| runner.run(q, &acts, &cells, None))?;
        assert_eq!(
            after_runs(&mut stream, &cells, |stream| exec.launch(stream))?,
            eager
        );
    }
    Ok(())
}

fn a_step_gives_its_eager_result_or_is_refused_or_warned_of() -> Result<()> {
    run_programs(
        program,
        &["refused", "warned of", "optimized", "recorded in place"],
    )
}

cases![a_step_gives_its_eager_result_or_is_refused_or_warned_of: Timeout(time_limit())];
