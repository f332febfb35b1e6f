//! The time from one replay's end to the next one's, in a loop that keeps the queue full.
//!
//! Where the state must be put back between launches, there can be no such loop. Each launch is then
//! timed alone, on the device and on the host, and the slower of the two would set the loop's pace.

use std::time::{Duration, Instant};

use super::kernels::Kernels;
use super::state::{Saved, in_a_row};
use crate::error::Result;
use crate::exec::GraphExec;
use crate::lower;
use crate::op::Op;
use crate::resource::Event;
use crate::stream::StreamHandle;

/// About how long one measurement takes.
const BATCH: Duration = Duration::from_millis(3);
/// A run that takes longer is steady enough to be timed once.
const SLOW: Duration = Duration::from_millis(20);
const MOST_ALONE: u32 = 15;
const MOST_IN_A_LOOP: u32 = 200;
const PAUSE: Duration = Duration::from_micros(100);
const MOST_PAUSES: u32 = 20;

/// What one run shows about how to time more.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// Until the device had finished, with the restoring.
    whole: Duration,
    /// Until the calls had returned.
    host: Duration,
    needs_restoring: bool,
}

impl Pace {
    pub(super) fn is_slow(self) -> bool {
        self.whole > SLOW
    }

    fn runs(self, least: u32, most: u32) -> u32 {
        match self.is_slow() {
            true => 1,
            false => (BATCH.div_duration_f64(self.whole) as u32).clamp(least, most),
        }
    }
}

pub(super) struct Stopwatch<'a> {
    stream: &'a StreamHandle,
    saved: &'a Saved,
    events: Vec<[Event; 2]>,
    pause: GraphExec,
    /// What a launch between two events takes longer than one in a loop.
    overhead: Option<Duration>,
}

impl<'a> Stopwatch<'a> {
    pub(super) fn new(stream: &'a StreamHandle, saved: &'a Saved) -> Result<Self> {
        let context = stream.context();
        Ok(Self {
            stream,
            saved,
            events: Vec::new(),
            pause: in_a_row(context, vec![Kernels::of(context)?.pause(PAUSE)])?,
            overhead: None,
        })
    }

    /// Runs `exec` once. It must have run before, since a first launch takes longer.
    pub(super) fn pace(&self, exec: &GraphExec, needs_restoring: bool) -> Result<Pace> {
        let start = Instant::now();
        if needs_restoring {
            self.saved.restore(self.stream)?;
        }
        exec.launch(self.stream)?;
        let host = start.elapsed();
        self.stream.synchronize()?;
        Ok(Pace {
            whole: start.elapsed(),
            host,
            needs_restoring,
        })
    }

    pub(super) fn time(&mut self, exec: &GraphExec, pace: Pace) -> Result<Duration> {
        if !pace.needs_restoring {
            // An earlier plan may have left other bits.
            self.saved.restore(self.stream)?;
            return self.in_a_loop(exec, pace.runs(2, MOST_IN_A_LOOP));
        }
        let overhead = self.overhead()?;
        let [device, host] = self.alone(exec, pace.runs(3, MOST_ALONE), pace.host, true)?;
        Ok(device.saturating_sub(overhead).max(host))
    }

    fn overhead(&mut self) -> Result<Duration> {
        /// The kernels of the probe: enough that the device sets its pace, and not the host.
        const KERNELS: usize = 4;
        if let Some(overhead) = self.overhead {
            return Ok(overhead);
        }
        let context = self.stream.context();
        let nothing = Kernels::of(context)?.pause(Duration::ZERO);
        let probe = in_a_row(context, vec![nothing; KERNELS])?;
        probe.launch(self.stream)?;
        let [alone, _] = self.alone(&probe, 7, PAUSE / 8, false)?;
        let in_a_loop = self.in_a_loop(&probe, 16)?;
        Ok(*self.overhead.insert(alone.saturating_sub(in_a_loop)))
    }

    /// The median of a few loops of `runs` launches.
    fn in_a_loop(&mut self, exec: &GraphExec, runs: u32) -> Result<Duration> {
        let loops = if runs == 1 { 1 } else { 3 };
        self.make_events(loops)?;
        if runs > 1 {
            // The first launch finds the device idle.
            exec.launch(self.stream)?;
        }
        for [start, end] in &self.events[..loops] {
            self.record(start)?;
            (0..runs).try_for_each(|_| exec.launch(self.stream))?;
            self.record(end)?;
        }
        Ok(self.median_of_events(loops)? / runs)
    }

    /// The medians of the device's and the host's time for a launch.
    fn alone(
        &mut self,
        exec: &GraphExec,
        runs: u32,
        host_time: Duration,
        restores: bool,
    ) -> Result<[Duration; 2]> {
        self.make_events(runs as usize)?;
        // A device that caught up with the host would count its wait for the next call. The
        // events' calls take about as long again as the launches'.
        let pauses = (2 * runs * host_time).div_duration_f64(PAUSE) as u32 + 1;
        (0..pauses.min(MOST_PAUSES)).try_for_each(|_| self.pause.launch(self.stream))?;
        let mut host = Vec::new();
        for [start, end] in &self.events[..runs as usize] {
            if restores {
                self.saved.restore(self.stream)?;
            }
            self.record(start)?;
            let call = Instant::now();
            exec.launch(self.stream)?;
            host.push(call.elapsed());
            self.record(end)?;
        }
        Ok([self.median_of_events(runs as usize)?, median(&mut host)])
    }

    fn make_events(&mut self, pairs: usize) -> Result<()> {
        let context = self.stream.context();
        while self.events.len() < pairs {
            let pair = [context.timing_event()?, context.timing_event()?];
            self.events.push(pair);
        }
        Ok(())
    }

    fn record(&self, event: &Event) -> Result<()> {
        lower::run(&self.stream.0, Op::record(event)).map(drop)
    }

    fn median_of_events(&self, pairs: usize) -> Result<Duration> {
        self.stream.synchronize()?;
        let mut times = Vec::new();
        for [start, end] in &self.events[..pairs] {
            times.push(end.elapsed_since(start)?);
        }
        Ok(median(&mut times))
    }
}

/// `times` is not empty.
pub(super) fn median(times: &mut [Duration]) -> Duration {
    *times.select_nth_unstable(times.len() / 2).1
}
