//! The generation loop, which is the same for every variant.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use cuda_graph::{
    CaptureMode, Context, Enqueue, GraphExec, Op, OptimizeReport, PinnedBuffer, Stream,
};

use super::decoder::Decoder;

/// Steps that are queued at once, so that the device has work while the host reads a token.
const IN_FLIGHT: usize = 2;
/// Long enough for kernels to load and for the device's clocks to rise.
const WARM_UP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    Eager,
    Captured,
    Optimized,
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Eager => "eager",
            Self::Captured => "captured",
            Self::Optimized => "optimized",
        })
    }
}

pub struct Generated {
    /// With the end token, if the model gave one.
    pub tokens: Vec<u32>,
    /// Over the steps after the prompt's, if there were any.
    pub tokens_a_second: Option<f64>,
}

pub struct Runner<'a> {
    decoder: &'a Decoder,
    stream: Stream,
    exec: Option<GraphExec>,
    report: Option<OptimizeReport>,
    /// Where tokens arrive. Each has a lock of its own, which waits for that token alone.
    slots: Vec<PinnedBuffer<u32>>,
}

impl<'a> Runner<'a> {
    pub fn new(ctx: &Context, decoder: &'a Decoder, variant: Variant) -> Result<Self> {
        let mut stream = ctx.stream()?;
        let (mut exec, mut report) = (None, None);
        if variant != Variant::Eager {
            let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
            decoder.step(&mut capture)?;
            let mut graph = capture.end()?;
            if variant == Variant::Optimized {
                graph = graph.optimize().map_err(cuda_graph::Error::from)?;
            }
            report = graph.report();
            exec = Some(graph.instantiate().map_err(cuda_graph::Error::from)?);
        }
        let slots = (0..IN_FLIGHT).map(|_| ctx.pinned_zeroed(1));
        Ok(Self {
            decoder,
            stream,
            exec,
            report,
            slots: slots.collect::<Result<_, _>>()?,
        })
    }

    /// What the optimizer did, if it ran.
    pub fn report(&self) -> Option<&OptimizeReport> {
        self.report.as_ref()
    }

    pub fn warm_up(&mut self) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < WARM_UP {
            self.step_into_slot(0)?;
            self.stream.synchronize()?;
        }
        Ok(())
    }

    /// Generates from the start of the prompt, and shows each token but an end token as it arrives.
    pub fn generate(&mut self, mut show: impl FnMut(u32) -> Result<()>) -> Result<Generated> {
        let decoder = self.decoder;
        let ctx = self.stream.context();
        let (start, end) = (ctx.timing_event()?, ctx.timing_event()?);
        decoder.cursor.rewind(&mut self.stream)?;
        for _ in 1..decoder.prompt_length {
            self.step()?;
        }
        self.step_into_slot(0)?;
        self.stream.enqueue(Op::record(&start))?;

        let (mut tokens, mut queued) = (Vec::new(), 1);
        while tokens.len() < decoder.tokens {
            while queued < decoder.tokens.min(tokens.len() + IN_FLIGHT) {
                self.step_into_slot(queued)?;
                queued += 1;
            }
            let token = self.slots[tokens.len() % IN_FLIGHT].lock()?[0];
            tokens.push(token);
            if decoder.config.end_tokens.contains(&token) {
                break;
            }
            show(token)?;
        }

        self.stream.enqueue(Op::record(&end))?;
        self.stream.synchronize()?;
        let seconds = end.elapsed_since(&start)?.as_secs_f64();
        Ok(Generated {
            tokens,
            tokens_a_second: (queued > 1).then(|| (queued - 1) as f64 / seconds),
        })
    }

    fn step(&mut self) -> cuda_graph::Result<()> {
        match &self.exec {
            Some(exec) => exec.launch(&self.stream),
            None => self.decoder.step(&mut self.stream),
        }
    }

    /// Queues the step that makes the `index`-th new token, and that token's copy to the host.
    fn step_into_slot(&mut self, index: usize) -> Result<()> {
        self.step()?;
        let slot = &self.slots[index % IN_FLIGHT];
        self.stream.enqueue(self.decoder.cursor.copy_token(slot))?;
        Ok(())
    }
}
