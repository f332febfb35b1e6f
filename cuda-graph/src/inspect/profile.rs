//! Timing a graph op by op.

use std::fmt;
use std::time::Duration;

use super::Node;
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::op::{Op, Program};
use crate::stream::StreamHandle;
use crate::util::Attempt;

/// The device time of each op of a graph: see [`Graph::profile`]. `Display` gives a table.
#[derive(Clone, Debug)]
pub struct Profile<'g> {
    graph: &'g Graph,
    times: Vec<Duration>,
}

impl Graph {
    /// Replays a copy of the graph `runs` times on `stream`, and takes each op's median time.
    ///
    /// The ops really run, and change their buffers. They run one at a time, in recorded order,
    /// between timing events, which add a microsecond or two to each. So the times show where the
    /// work is, and their sum is more than a launch takes. A conditional or a child is one span.
    /// Merged ops are timed apart too, and the table marks which of them share a launch.
    ///
    /// # Errors
    ///
    /// `runs` is 0, work was recorded in place, or the copy cannot be launched.
    pub fn profile(&self, stream: &StreamHandle, runs: usize) -> Result<Profile<'_>> {
        self.measure(stream, runs)
            .map(|times| Profile { graph: self, times })
            .cannot("profile the graph")
    }

    fn measure(&self, stream: &StreamHandle, runs: usize) -> Result<Vec<Duration>> {
        self.program.check_lowerable()?;
        if runs == 0 {
            return Err(Error::invalid("at least one run is needed"));
        }
        let events = (0..=self.program.len())
            .map(|_| self.context.timing_event())
            .collect::<Result<Vec<_>>>()?;
        let mut ops = self.program.ops().cloned();
        let mut timed = Program::new(self.context.raw());
        for (index, op) in (0u32..).zip(
            events
                .iter()
                .flat_map(|event| [Some(Op::record(event)), ops.next()])
                .flatten(),
        ) {
            timed.push(index, op, index.checked_sub(1).as_slice(), &[]);
        }
        timed.guard = self.program.guard.clone();
        let exec = Self::from_program(&self.context, timed, None).instantiate()?;
        let mut samples = vec![Vec::new(); self.program.len()];
        for _ in 0..runs {
            exec.launch(stream)?;
            stream.synchronize()?;
            for (samples, pair) in samples.iter_mut().zip(events.windows(2)) {
                samples.push(pair[1].elapsed_since(&pair[0])?);
            }
        }
        Ok(samples
            .iter_mut()
            .map(|samples| *samples.select_nth_unstable(runs / 2).1)
            .collect())
    }
}

impl<'g> Profile<'g> {
    /// Each op of the top level, in recorded order, with its time.
    pub fn times(&self) -> impl Iterator<Item = (Node<'g>, Duration)> {
        self.times
            .iter()
            .enumerate()
            .map(|(index, &time)| (self.graph.top().node(index), time))
    }

    /// The sum of the times.
    pub fn total(&self) -> Duration {
        self.times.iter().sum()
    }

    /// Like [`Graph::to_dot`], with the times.
    pub fn to_dot(&self) -> String {
        self.graph.dot_with_times(&self.times)
    }
}

impl fmt::Display for Profile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.total().as_secs_f64();
        writeln!(f, "{:>10} {:>6}  op", "µs", "%")?;
        for (node, time) in self.times() {
            let share = if total > 0.0 {
                100.0 * time.as_secs_f64() / total
            } else {
                0.0
            };
            write!(f, "{:>10.1} {share:>6.1}  {node}", time.as_secs_f64() * 1e6)?;
            match node.merged_with() {
                Some(first) => writeln!(f, " (merged launch {})", first.number),
                None => writeln!(f),
            }?;
        }
        write!(f, "{:>10.1} {:>6}  total", total * 1e6, "")
    }
}
