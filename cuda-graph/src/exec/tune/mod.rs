//! Choosing a plan by timing several.

mod check;
mod effects;
mod kernels;
mod options;
mod search;
mod state;
mod stopwatch;
mod trials;

pub use options::TuneOptions;

use std::sync::Arc;

use super::GraphExec;
use crate::error::{Rejected, Result};
use crate::graph::{Graph, TuneReport};
use crate::optimize::{self, Plan};
use crate::stream::StreamHandle;
use crate::util::{span, unlocked};
use check::Check;
use state::Saved;
use trials::Trials;

impl Graph {
    /// Times a few plans on `stream`, the plain graph among them, and keeps the fastest.
    ///
    /// Beside what [`optimize`](Self::optimize) does, a plan may merge small launches, specialize
    /// kernels and move their waits. The graph really runs, some hundreds of times, so give it
    /// inputs like the real ones. All that it writes is copied first, and put back before each run
    /// and at the end, also after an error. Until this returns, no other stream or thread may use
    /// that memory. It waits for `stream`, and compiling may wait for the whole device.
    ///
    /// ```
    /// # use cuda_graph::{CaptureMode, Context, Enqueue, In, InOut, Launch};
    /// # let ctx = Context::new(0)?;
    /// # let mut stream = ctx.stream()?;
    /// # let module = ctx.load_module(include_str!("../../axpy.ptx"))?;
    /// # let axpy = module.kernel::<(f32, In<f32>, InOut<f32>, u32)>("axpy")?;
    /// let (x, y) = (ctx.buffer_from(&[1.0f32; 64])?, ctx.buffer_zeroed::<f32>(64)?);
    /// let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    /// for _ in 0..3 {
    ///     // SAFETY: axpy reads 64 elements of x, updates 64 of y and touches nothing else.
    ///     capture.enqueue(unsafe { axpy.call(Launch::linear(64), (2.0, &x, &y, 64)) })?;
    /// }
    /// let exec = capture.end()?.tune(&stream)?.instantiate()?;
    /// println!("{}", exec.tune_report().expect("it was tuned"));
    ///
    /// exec.launch(&stream)?;
    /// assert_eq!(stream.read(&y)?[0], 6.0);
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The graph has [side effects](TuneOptions::repeat_side_effects), a kernel that
    /// [polls](TuneOptions::allow_polling) or work recorded in place, there is
    /// [no memory for the copy](TuneOptions::run_freely), or it cannot be instantiated or launched on
    /// `stream`. The error hands the graph back.
    pub fn tune(self, stream: &StreamHandle) -> Result<Self, Rejected<Self>> {
        self.tune_with(stream, TuneOptions::new())
    }

    /// Like [`Self::tune`], with options.
    pub fn tune_with(
        mut self,
        stream: &StreamHandle,
        options: TuneOptions,
    ) -> Result<Self, Rejected<Self>> {
        span!("tune", graph = %self.id, ops = self.program.len());
        match choose(&self, stream, options) {
            Ok((plan, report)) => {
                *unlocked(&mut self.lowered) = None;
                (self.plan, self.tuning) = (plan, Some(Arc::new(report)));
                Ok(self)
            }
            Err(error) => Err(Rejected::new(error.cannot("tune the graph"), self)),
        }
    }
}

impl GraphExec {
    /// Like [`Graph::tune_report`]. The times are those of the ops as they were tuned.
    pub fn tune_report(&self) -> Option<&TuneReport> {
        self.graph.tune_report()
    }
}

fn choose(
    graph: &Graph,
    stream: &StreamHandle,
    options: TuneOptions,
) -> Result<(Plan, TuneReport)> {
    let (context, program) = (&graph.context, &graph.program);
    let own = graph.plan.choices().map(|it| it.options);
    let base = options.base.or(own).unwrap_or_default();
    base.check()?;
    program.check_lowerable()?;
    context.check_owns("stream", stream.context().raw())?;
    // This refuses a stream that is capturing, and keeps earlier work out of the times.
    stream.synchronize()?;
    program.check_memory()?;

    let effects = effects::of(program, optimize::touches(context, program)?);
    if !options.repeat_side_effects {
        effects::refuse_lasting(program, &effects, options.run_freely)?;
    }
    if !options.allow_polling {
        effects::refuse_polling(program)?;
    }
    let saved = match options.run_freely {
        true => Saved::default(),
        false => Saved::take(graph, stream, &effects)?,
    };
    let chosen = Check::new(stream, &saved, &effects).and_then(|check| {
        let trials = Trials::new(graph, stream, &saved, check, options)?;
        search::run(trials, base)
    });
    let restored = saved.restore_for_good(stream);
    restored.and(chosen)
}
