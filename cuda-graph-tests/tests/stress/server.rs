//! A server that never has an idle moment leaves host and device memory level.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{Buffer, Context, Enqueue, Graph, GraphExec, Op, Result, Stream};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Basic, setup, without_leaks};

use crate::counting::LIVE_BYTES;
use crate::level::read_gauges;
use crate::threads::seconds;

const MIB: isize = 1 << 20;
/// What is measured, and how far it may rise. A pool and an allocator keep what a burst has taken.
const GAUGES: [(&str, isize); 3] = [
    ("heap", 2 * MIB),
    ("resident", 64 * MIB),
    ("device", 128 * MIB),
];
/// The length of a workspace, and of what the loader loads.
const WORDS: usize = 1 << 17;

struct Server {
    ctx: Context,
    basic: Basic,
    /// Several threads keep this full, and none waits for it.
    shared: Stream,
    /// Each step on the shared stream adds one.
    total: Buffer<u32>,
    steps: AtomicU32,
    step: GraphExec,
    deadline: Instant,
}

impl Server {
    /// Calls `turn` with 0, 1 and so on until the deadline, and gives the number of calls.
    fn repeat(&self, mut turn: impl FnMut(u32) -> Result<()>) -> Result<u32> {
        let mut turns = 0;
        while Instant::now() < self.deadline {
            turn(turns)?;
            turns += 1;
        }
        Ok(turns)
    }

    /// Each request has a stream with a workspace, and every other one is given up half way.
    fn serve_requests(&self) -> Result<u32> {
        self.repeat(|request| {
            let mut stream = self.ctx.stream()?;
            let workspace = stream.slot(|| self.ctx.buffer_zeroed::<u32>(WORDS))?;
            let answer = workspace.slice(..1)?;
            stream.enqueue(Op::upload(&[request], &answer))?;
            stream.enqueue(self.basic.add(&answer, 1))?;
            if request.is_multiple_of(2) {
                assert_eq!(stream.read(&answer)?, [request + 1]);
            }
            Ok(())
        })
    }

    /// Uploads weights that no one keeps, and never waits.
    fn load(&self) -> Result<u32> {
        let (mut stream, weights) = (self.ctx.stream()?, vec![1u32; WORDS]);
        self.repeat(|_| {
            let buffer = self.ctx.buffer_zeroed(WORDS)?;
            stream.enqueue(Op::upload(&weights, &buffer))?;
            // Its pace, so that it stays behind the device.
            thread::sleep(Duration::from_millis(1));
            Ok(())
        })
    }

    /// Runs each key three times, and then never again.
    fn churn(&self) -> Result<u32> {
        let (stream, total) = (self.ctx.stream()?, self.ctx.buffer_zeroed(1)?);
        let options = CacheOptions::new().max_graphs(8).fallback(false);
        let mut cache = GraphCache::new(&self.ctx, options)?;
        let runs = self.repeat(|run| {
            let ran = cache.run(&stream, &(run / 3), 1, |q, _| {
                let one = self.ctx.buffer_zeroed(4096)?;
                q.enqueue(Op::fill(&one, 1))?;
                q.enqueue(self.basic.sum(&total, &total, &one))
            });
            ran.map(drop)
        })?;
        assert_eq!(stream.read(&total)?, [runs]);
        assert_eq!(cache.stats().hits(), u64::from(runs / 3));
        Ok(runs)
    }

    fn feed_shared_stream(&self) -> Result<u32> {
        self.repeat(|turn| {
            if turn.is_multiple_of(8) {
                let one = self.ctx.buffer_from(&[1; 1024])?;
                (&self.shared).enqueue(self.basic.sum(&self.total, &self.total, &one))?;
            } else {
                self.step.launch(&self.shared)?;
            }
            self.steps.fetch_add(1, Relaxed);
            self.step.is_ready().map(drop)
        })
    }

    /// Reads the gauges until the deadline.
    fn watch(&self) -> Result<Vec<[isize; 3]>> {
        let pause = self.deadline.saturating_duration_since(Instant::now()) / 200;
        let mut readings = Vec::with_capacity(201);
        self.repeat(|_| {
            let [_, resident, device] = read_gauges(&self.ctx)?;
            readings.push([LIVE_BYTES.load(Relaxed), resident, device]);
            thread::sleep(pause);
            Ok(())
        })?;
        Ok(readings)
    }
}

/// Compares the last quarter of the readings with the second. Medians leave out the bursts.
fn assert_level(readings: &[[isize; 3]]) {
    let quarter = readings.len() / 4;
    for (gauge, (name, allowed)) in GAUGES.into_iter().enumerate() {
        let [warm, last] = [quarter, readings.len() - quarter].map(|start| {
            let mut values: Vec<_> = readings[start..][..quarter]
                .iter()
                .map(|it| it[gauge])
                .collect();
            *values.select_nth_unstable(quarter / 2).1
        });
        let rise = last - warm;
        print!("({name} {:+} KiB) ", rise >> 10);
        assert!(rise <= allowed, "{name} memory rose by {rise} bytes");
    }
}

fn memory_stays_level_in_a_server_that_is_never_idle() -> Result<()> {
    const ROLES: [fn(&Server) -> Result<u32>; 7] = [
        Server::serve_requests,
        Server::serve_requests,
        Server::load,
        Server::churn,
        Server::feed_shared_stream,
        Server::feed_shared_stream,
        Server::feed_shared_stream,
    ];
    without_leaks(|| {
        let (ctx, shared, basic) = setup()?;
        let (total, mut graph) = (ctx.buffer_zeroed(1)?, Graph::new(&ctx));
        // Slower than its launch, so that the stream always has work.
        graph.add(basic.slow_add(&total, 1, 20), &[])?;
        // No one ever asks after this stream, so its launch is never known to have finished.
        let (step, warm_up) = (graph.instantiate()?, ctx.stream()?);
        step.launch(&warm_up)?;
        let server = &Server {
            step,
            steps: AtomicU32::new(1),
            deadline: Instant::now() + Duration::from_secs(seconds().max(4)),
            ctx,
            basic,
            shared,
            total,
        };
        let (readings, turns) = thread::scope(|scope| {
            let threads = ROLES.map(|role| scope.spawn(move || role(server)));
            (server.watch(), threads.map(|it| it.join().unwrap()))
        });
        let turns = turns.into_iter().collect::<Result<Vec<_>>>()?;
        print!("{turns:?} turns ");
        assert!(!turns.contains(&0));
        let steps = server.steps.load(Relaxed);
        assert_eq!(server.shared.read(&server.total)?, [steps]);
        assert_level(&readings?);
        Ok(())
    })
}

// A sanitizer's own memory grows.
cases![
    memory_stays_level_in_a_server_that_is_never_idle: NotUnderSanitizer + Timeout(seconds() + 120),
];
