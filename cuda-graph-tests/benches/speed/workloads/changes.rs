//! Changing 30 of an exec's 400 kernels before each launch, in host time.

use std::cell::Cell;

use cuda_graph::{CaptureMode, Enqueue, GraphExec, Result, StreamHandle};
use cuda_graph_sys as sys;
use cuda_graph_tests::raw;

use crate::Outcome;
use crate::peers::raw::RawBumps;
use crate::results::{Results, Target};
use crate::rig::Rig;
use crate::steps::Step;
use crate::steps::bumps::{Bumps, LEN};
use crate::timing::{Measure, time};
use crate::tuning::merging;
use crate::variant::check;

const CHANGED: usize = 30;

/// The argument that changes: every other run leaves out the last element, which the check sees.
#[derive(Default)]
struct Length {
    short: Cell<bool>,
}

impl Length {
    fn next(&self) -> u32 {
        self.short.set(!self.short.get());
        LEN - u32::from(self.short.get())
    }
}

/// A step that differs each time from the time before.
struct Changing<'a> {
    bumps: &'a Bumps,
    length: Length,
}

impl<'a> Changing<'a> {
    fn new(bumps: &'a Bumps) -> Self {
        let length = Length::default();
        Self { bumps, length }
    }
}

impl Step for Changing<'_> {
    fn enqueue(&self, q: &mut impl Enqueue) -> Result<()> {
        let changed = self.length.next();
        for (index, buffer) in self.bumps.targets().enumerate() {
            let len = if index < CHANGED { changed } else { LEN };
            q.enqueue(self.bumps.op(buffer, len))?;
        }
        Ok(())
    }

    fn reset(&self, stream: &StreamHandle) -> Result<()> {
        self.bumps.reset(stream)
    }

    fn output(&self, stream: &StreamHandle) -> Result<Vec<f32>> {
        self.bumps.output(stream)
    }
}

pub fn update(rig: &Rig, results: &mut Results) -> Outcome {
    let (name, bumps) = ("update", Bumps::new(rig, 1, rig.size(400, 40))?);

    let (raw, raw_length) = (RawBumps::new(&rig.raw, &bumps), Length::default());
    let (raw_graph, nodes) = raw.chain();
    let raw_exec = raw_graph.instantiate();
    let params: Vec<_> = (0..CHANGED).map(|index| raw.node_params(index)).collect();

    let mut capture = rig.stream.begin_capture(CaptureMode::ThreadLocal)?;
    let mut ops = Vec::new();
    for buffer in bumps.targets() {
        ops.push((capture.enqueue(bumps.op(buffer, LEN))?, buffer));
    }
    let graph = capture.end()?;
    let merged = graph.try_clone()?.optimize_with(merging())?.instantiate()?;
    let setting = |variant, mut exec: GraphExec| {
        let (length, ops, bumps) = (Length::default(), &ops, &bumps);
        rig.variant((name, variant), move || {
            let len = length.next();
            for &(id, buffer) in &ops[..CHANGED] {
                exec.set(id, bumps.op(buffer, len))?;
            }
            exec.launch(&rig.stream)
        })
    };

    let mut variants = [
        rig.raw.variant((name, "raw"), || {
            raw.shorten(CHANGED, raw_length.next());
            for (&node, params) in nodes.iter().zip(&params) {
                // SAFETY: the node is of the exec's graph, and the parameters point into `raw`.
                raw::check(unsafe {
                    sys::cuGraphExecKernelNodeSetParams_v2(raw_exec.handle(), node, params)
                });
            }
            raw.launch(&raw_exec);
        }),
        setting("merged", merged),
        setting("graph", graph.instantiate()?),
    ];
    check(rig, &Changing::new(&bumps), &mut variants)?;
    time(rig, results, Measure::Host { batch: 1 }, &mut variants)?;
    results.ratio(name, ["graph", "raw"], Target::AtMost(1.3));
    results.ratio(name, ["merged", "graph"], Target::AtMost(1.5));
    Ok(())
}

pub fn refresh(rig: &Rig, results: &mut Results) -> Outcome {
    let (name, bumps) = ("refresh", Bumps::new(rig, 1, rig.size(400, 40))?);
    let (raw, raw_length) = (RawBumps::new(&rig.raw, &bumps), Length::default());
    let raw_exec = raw.capture().instantiate();
    let merged = rig
        .capture(&bumps)?
        .optimize_with(merging())?
        .instantiate()?;
    let refreshing = |variant, mut exec: GraphExec| {
        let step = Changing::new(&bumps);
        rig.variant((name, variant), move || {
            exec.refresh(|q| step.enqueue(q))?;
            exec.launch(&rig.stream)
        })
    };
    let mut variants = [
        rig.raw.variant((name, "raw"), || {
            raw.shorten(CHANGED, raw_length.next());
            let graph = raw.capture();
            // SAFETY: both handles are alive.
            raw::output(|info| unsafe {
                sys::cuGraphExecUpdate_v2(raw_exec.handle(), graph.handle(), info)
            });
            raw.launch(&raw_exec);
        }),
        refreshing("merged", merged),
        refreshing("graph", rig.capture(&bumps)?.instantiate()?),
    ];
    check(rig, &Changing::new(&bumps), &mut variants)?;
    time(rig, results, Measure::Host { batch: 1 }, &mut variants)?;
    results.ratio(name, ["raw", "graph"], Target::AtLeast(4.0));
    results.ratio(name, ["merged", "graph"], Target::AtMost(1.5));
    Ok(())
}
