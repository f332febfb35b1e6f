//! Turns steps into the crate's ops.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_graph::sys::{self, CUresult};
use cuda_graph::{
    Buffer, Context, Enqueue, EnqueueExt, Event, Foreign, ForeignOutput, Graph, Launch, Op, OpId,
    PinnedBuffer, Planes, Predicate, Result, Rows, Storage,
};

use crate::arguments::TALLY;
use crate::loaded::Kernels;
use crate::model::{Model, count_from};
use crate::step::{Declared, Grid, Span, Step, Test, Work};

/// One program's handles. An op takes its memory from whichever handle covers it.
pub struct Device<'k> {
    pub kernels: &'k Kernels,
    pub buffers: Vec<(Span, Buffer<u32>)>,
    pub pinned: Vec<(Span, PinnedBuffer<u32>)>,
    /// What [`Work::Record`] records.
    pub recorded: Event,
    /// What [`Work::Wait`] waits for. No graph records it, so none waits for itself.
    pub awaited: Event,
    pub host_sum: Arc<AtomicU64>,
}

impl<'k> Device<'k> {
    pub fn new(kernels: &'k Kernels) -> Result<Self> {
        Ok(Self {
            kernels,
            buffers: Vec::new(),
            pinned: Vec::new(),
            recorded: kernels.ctx.event()?,
            awaited: kernels.ctx.event()?,
            host_sum: Arc::default(),
        })
    }

    /// Makes the module's variable the first memory of `model`. What it holds is set by `stream`.
    pub fn take_tally(&mut self, model: &mut Model, stream: &mut dyn Enqueue) -> Result<()> {
        let (tally, words) = (self.kernels.specials.tally.clone(), count_from(7, TALLY));
        stream.enqueue(Op::upload(&words, &tally))?;
        self.buffers.push((model.allocate(words, false), tally));
        Ok(())
    }

    pub fn ctx(&self) -> &'k Context {
        &self.kernels.ctx
    }

    pub fn held(&self) -> Vec<Span> {
        let pinned = self.pinned.iter().map(|handle| handle.0);
        self.buffers
            .iter()
            .map(|handle| handle.0)
            .chain(pinned)
            .collect()
    }

    pub fn buffer(&self, span: Span) -> Result<Buffer<u32>> {
        if span.len == 0 {
            return self.ctx().buffer_zeroed(0);
        }
        let (buffer, start) = covering(&self.buffers, span);
        buffer.slice(start..start + span.len)
    }

    pub fn pinned(&self, span: Span) -> Result<PinnedBuffer<u32>> {
        if span.len == 0 {
            return self.ctx().pinned_zeroed(0);
        }
        let (buffer, start) = covering(&self.pinned, span);
        buffer.slice(start..start + span.len)
    }

    /// Enqueues `steps`, and notes each op's id in its leaf.
    pub fn enqueue(&self, q: &mut dyn Enqueue, steps: &mut [Step]) -> Result<()> {
        steps
            .iter_mut()
            .try_for_each(|step| self.enqueue_step(q, step))
    }

    fn enqueue_step(&self, q: &mut dyn Enqueue, step: &mut Step) -> Result<()> {
        match step {
            Step::Op(leaf) => {
                leaf.id = Some(match leaf.work {
                    Work::Foreign {
                        from,
                        to,
                        value,
                        declared,
                    } => self.foreign(q, from, to, value, declared)?,
                    _ => q.enqueue(self.op(&mut leaf.work)?)?,
                });
            }
            &mut Step::Staged([from, to], _) => {
                let staged = q.temporary(to.len)?;
                q.enqueue(Op::copy(&self.buffer(from)?, &staged))?;
                q.enqueue(self.kernels.basic.add(&staged, 1))?;
                q.enqueue(Op::copy(&staged, &self.buffer(to)?))?;
            }
            Step::Fork(branches) => q.fork(|fork| {
                branches
                    .iter_mut()
                    .try_for_each(|steps| fork.branch(|q| self.enqueue(q, steps)))
            })?,
            Step::Switch(test, offset, cases) => {
                let (flag, decide) = self.flag(test)?;
                q.enqueue(decide)?;
                q.enqueue(self.kernels.basic.add(&flag, *offset))?;
                q.switch(&flag, cases.len() as u32, |q, case| {
                    self.enqueue(q, &mut cases[case as usize])
                })?;
            }
            Step::If(test, _) | Step::While(test, ..) => match test.condition {
                Some(condition) if q.is_recording() => {
                    let args = (condition, &self.tested_word(test)?, test.bound);
                    // SAFETY: the kernel reads one word, and sets the condition.
                    let decide =
                        unsafe { self.kernels.set_condition.call(Launch::new(1, 1), args) };
                    self.control(q, step, &condition, decide)?;
                }
                _ => {
                    let (flag, decide) = self.flag(test)?;
                    self.control(q, step, &flag, decide)?;
                }
            },
        }
        Ok(())
    }

    /// Enqueues an `if` or a `while`, whose condition `decide` sets.
    fn control(
        &self,
        q: &mut dyn Enqueue,
        step: &mut Step,
        condition: &impl Predicate,
        decide: Op,
    ) -> Result<OpId> {
        q.enqueue(decide.clone())?;
        match step {
            Step::If(_, bodies) => match &mut bodies[..] {
                [then, otherwise] => q.if_else(
                    condition,
                    |q| self.enqueue(q, then),
                    |q| self.enqueue(q, otherwise),
                ),
                only => q.if_then(condition, |q| self.enqueue(q, &mut only[0])),
            },
            Step::While(_, turns, body) => {
                q.while_loop(condition, &self.ctx().loop_limit(*turns)?, |q| {
                    self.enqueue(q, body)?;
                    q.enqueue(decide)
                })
            }
            _ => unreachable!("{step:?} is neither an `if` nor a `while`"),
        }
    }

    /// A flag, which only ops will keep, and the op that sets it to the test's outcome.
    fn flag(&self, test: &Test) -> Result<(Buffer<u32>, Op)> {
        let (flag, word) = (self.ctx().buffer_zeroed(1)?, self.tested_word(test)?);
        let decide = self.kernels.basic.less_than(&flag, &word, test.bound);
        Ok((flag, decide))
    }

    fn tested_word(&self, test: &Test) -> Result<Buffer<u32>> {
        match test.word.len {
            0 => self.ctx().buffer_zeroed(1),
            _ => self.buffer(test.word),
        }
    }

    /// Adds `steps` op by op after the ops `after`, and gives the ops that they end with.
    pub fn build(
        &self,
        graph: &mut Graph,
        steps: &mut [Step],
        after: &[OpId],
    ) -> Result<Vec<OpId>> {
        let mut ends = after.to_vec();
        for step in steps {
            ends = match step {
                Step::Op(leaf) if !matches!(leaf.work, Work::Foreign { .. }) => {
                    vec![*leaf.id.insert(graph.add(self.op(&mut leaf.work)?, &ends)?)]
                }
                Step::Fork(branches) => {
                    let branches = branches
                        .iter_mut()
                        .map(|steps| self.build(graph, steps, &ends));
                    branches.collect::<Result<Vec<_>>>()?.concat()
                }
                _ => graph.record(&ends, |q| {
                    self.enqueue_step(q, step)?;
                    Ok(vec![q.enqueue(Op::empty())?])
                })?,
            };
        }
        Ok(ends)
    }

    /// The op for any work but foreign work, which is no `Op` until it is enqueued.
    pub fn op(&self, work: &mut Work) -> Result<Op> {
        Ok(match *work {
            Work::Mix {
                to,
                from,
                salt,
                spin,
                attribute,
            } => {
                let (out, input) = (self.buffer(to)?, self.buffer(from)?);
                let args = (&out, to.len as u32, &input, from.len as u32, salt, spin);
                let launch = self.kernels.launch(to.len, attribute)?;
                // SAFETY: the kernel updates `out` and reads `input`, by the lengths given.
                unsafe { self.kernels.mix.call(launch, args) }
            }
            Work::Add { to, by } => self.kernels.basic.add(&self.buffer(to)?, by),
            Work::Copy { from, to } => self.copy(from, to, None)?,
            Work::CopyRows { from, to, grid } => self.copy(from, to, Some(grid))?,
            Work::Special { kind, to, by } => self.kernels.specials.op(self, kind, to, by)?,
            Work::Fill { to, value } => Op::fill(&self.buffer(to)?, value),
            Work::FillPairs { to, pair } => Op::fill(&self.buffer(to)?.cast()?, pair),
            Work::Upload { to, first } => Op::upload(&count_from(first, to.len), &self.buffer(to)?),
            Work::Host { amount } => {
                let sum = Arc::clone(&self.host_sum);
                Op::host(move || _ = sum.fetch_add(amount, Ordering::SeqCst))
            }
            Work::HostMix { to, from, salt } => {
                let (from, to) = (self.pinned(from)?, self.pinned(to)?);
                Op::host_with(&from, &to, move |from, to| kernels::mix(to, from, salt))
            }
            Work::Record => Op::record(&self.recorded),
            Work::Wait => Op::wait(&self.awaited),
            Work::Empty => Op::empty(),
            Work::Child(ref mut steps) => {
                let mut graph = Graph::new(self.ctx());
                graph.record(&[], |q| self.enqueue(q, steps))?;
                Op::child(&graph)
            }
            Work::Foreign { .. } => unreachable!("foreign work is enqueued by a closure"),
        })
    }

    fn copy(&self, from: Span, to: Span, rows: Option<Grid>) -> Result<Op> {
        fn copy(from: &impl Storage<u32>, to: &impl Storage<u32>, grid: Option<Grid>) -> Op {
            let Some(grid @ Grid { heights, .. }) = grid else {
                return Op::copy(from, to);
            };
            let rows = Rows::new(grid.rows, grid.width).pitches(grid.from_pitch, grid.to_pitch);
            let planes = Planes::new(grid.planes, rows).heights(heights[0], heights[1]);
            match grid.planes {
                1 => Op::copy_2d(from, to, rows),
                _ => Op::copy_3d(from, to, planes),
            }
        }
        Ok(match (from.pinned, to.pinned) {
            (true, _) => copy(&self.pinned(from)?, &self.buffer(to)?, rows),
            (_, true) => copy(&self.buffer(from)?, &self.pinned(to)?, rows),
            _ if rows.is_none() && from.len.is_multiple_of(3) => {
                Op::copy_peer(&self.buffer(from)?, &self.buffer(to)?)
            }
            _ => copy(&self.buffer(from)?, &self.buffer(to)?, rows),
        })
    }

    fn foreign(
        &self,
        q: &mut dyn Enqueue,
        from: Span,
        to: Span,
        value: u32,
        declared: Declared,
    ) -> Result<OpId> {
        let (from, to) = (self.buffer(from)?, self.buffer(to)?);
        let work = Foreign::new("raw copy and fill");
        let work = match declared {
            Declared::Nothing => work.keep((from.clone(), to.clone())),
            Declared::Opaque => work.keep((from.clone(), to.clone())).opaque(),
            Declared::Ranges => work.reads(&from).writes(&to),
            Declared::RangesAndKey => work.reads(&from).writes(&to).key(value.into()),
        };
        let check = |status| match status {
            CUresult::CUDA_SUCCESS => Ok(()),
            status => Err(format!("a raw call gave {status:?}")),
        };
        // SAFETY: the buffers are of one length, do not overlap, and are kept by `work`.
        let output = unsafe {
            q.foreign(work, |stream| {
                if !to.is_empty() {
                    check(sys::cuMemcpyDtoDAsync_v2(
                        to.as_raw(),
                        from.as_raw(),
                        4 * to.len(),
                        stream,
                    ))?;
                    check(sys::cuMemsetD32Async(to.as_raw(), value, 1, stream))?;
                }
                Ok(())
            })
        }?;
        Ok(ForeignOutput::id(&output))
    }
}

/// The newest handle that covers `span`, and where in it the span starts.
fn covering<T>(handles: &[(Span, T)], span: Span) -> (&T, usize) {
    let found = handles.iter().rfind(|(whole, _)| whole.covers(span));
    let (whole, handle) = found.expect("the generator uses only memory that is held");
    (handle, span.start - whole.start)
}
