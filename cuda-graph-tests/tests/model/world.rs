//! The state of a lifecycle program: what the user holds, and what the model says of it.

use cuda_graph::{Enqueue, Graph, GraphExec, Op, Result, Stream};

use crate::device::Device;
use crate::generate::{Focus, Generator};
use crate::loaded::Kernels;
use crate::model::Model;
use crate::runner::Log;
use crate::step::{Step, records_in_place};

/// The most steps at the top of one graph.
pub const MAX_STEPS: usize = 6;

/// A graph or an exec, and what it should do.
pub struct Known<T> {
    pub value: T,
    pub steps: Vec<Step>,
    /// Whether it came from a capture, and was not built op by op.
    pub captured: bool,
    /// Whether it has work recorded in place, which rules out a new lowering.
    pub in_place: bool,
}

impl<T> Known<T> {
    pub fn with<U>(&self, value: U) -> Known<U> {
        Known {
            value,
            steps: self.steps.clone(),
            captured: self.captured,
            in_place: self.in_place,
        }
    }
}

pub struct World<'a> {
    pub random: Generator,
    pub model: Model,
    pub device: Device<'a>,
    /// All work so far is before the end of this stream, so the model can run each piece at once.
    pub stream: Stream,
    pub other_stream: Stream,
    pub graphs: Vec<Known<Graph>>,
    pub execs: Vec<Known<GraphExec>>,
    pub log: &'a Log,
}

impl<'a> World<'a> {
    pub fn new(kernels: &'a Kernels, seed: u64, log: &'a Log) -> Result<Self> {
        Ok(Self {
            random: Generator::new(seed, Focus::Breadth),
            model: Model::default(),
            device: Device::new(kernels)?,
            stream: kernels.ctx.stream()?,
            other_stream: kernels.ctx.stream()?,
            graphs: Vec::new(),
            execs: Vec::new(),
            log,
        })
    }

    /// An index below `len`, if there is one.
    pub fn any(&mut self, len: usize) -> Option<usize> {
        self.random.rng.choice(0..len)
    }

    pub fn new_steps(&mut self) -> Vec<Step> {
        self.random.program(&self.device.held(), MAX_STEPS)
    }

    /// Makes the graph of `steps`, by a capture or op by op.
    pub fn graph_of(&mut self, mut steps: Vec<Step>, captured: bool) -> Result<Known<Graph>> {
        let value = if captured {
            let mode = self.random.capture_mode();
            self.log.note(format!("capture in {mode:?} mode"), &steps);
            let handle = self.stream.handle();
            let mut capture = handle.begin_capture(mode)?;
            self.device.enqueue(&mut capture, &mut steps)?;
            if self.random.one_in(4) {
                self.drop_memory();
            }
            capture.end()?
        } else {
            self.log.note("build op by op", &steps);
            let mut graph = Graph::new(self.device.ctx());
            self.device.build(&mut graph, &mut steps, &[])?;
            graph
        };
        let validation = value.validate();
        assert!(validation.is_valid(), "{validation}");
        let in_place = captured && records_in_place(&mut steps);
        Ok(Known {
            value,
            steps,
            captured,
            in_place,
        })
    }

    pub fn drop_memory(&mut self) {
        let dropped = if self.random.one_in(4) {
            self.any(self.device.pinned.len())
                .map(|at| self.device.pinned.remove(at).0)
        } else {
            self.any(self.device.buffers.len())
                .map(|at| self.device.buffers.remove(at).0)
        };
        self.log
            .note(format!("drop the handle of {dropped:?}"), &[]);
    }

    pub fn change_streams(&mut self) -> Result<()> {
        self.log.note("go on in the other stream", &[]);
        self.stream.enqueue(Op::record(&self.device.awaited))?;
        self.other_stream.enqueue(Op::wait(&self.device.awaited))?;
        std::mem::swap(&mut self.stream, &mut self.other_stream);
        Ok(())
    }

    pub fn launch(&mut self, at: usize) -> Result<()> {
        self.log.note(format!("launch exec {at}"), &[]);
        self.log.count("launches");
        self.model.run(&self.execs[at].steps);
        self.execs[at].value.launch(&self.stream)?;
        self.check_if_stepwise()
    }

    /// To find the action at fault, waits and compares all buffers. That would hide any race.
    pub fn check_if_stepwise(&mut self) -> Result<()> {
        if std::env::var_os("CUDA_GRAPH_STEPWISE").is_some() {
            self.stream.synchronize()?;
            for (span, buffer) in &self.device.buffers {
                self.model.assert_holds(*span, &self.stream.read(buffer)?);
            }
        }
        Ok(())
    }
}
