//! Many threads capture, launch and drop at once.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use cuda_graph::{Buffer, CaptureMode, Context, Enqueue, GraphExec, Op, Result, current_stream};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Basic, capture, setup, without_leaks};

const THREADS: u64 = 16;
const MODES: [CaptureMode; 3] = [
    CaptureMode::Global,
    CaptureMode::ThreadLocal,
    CaptureMode::Relaxed,
];

pub fn seconds() -> u64 {
    env::var("CUDA_GRAPH_STRESS_SECONDS").map_or(2, |text| {
        text.parse()
            .expect("CUDA_GRAPH_STRESS_SECONDS is a whole number")
    })
}

/// What all threads have.
struct Shared {
    ctx: Context,
    basic: Basic,
    /// Adds one to a counter, and would lose counts if it overlapped itself.
    exec: GraphExec,
    /// Execs that one thread is done with, for another to drop, perhaps in mid-capture.
    discarded: Mutex<Vec<GraphExec>>,
    callbacks: Arc<AtomicU32>,
    deadline: Instant,
}

#[derive(Debug, Default)]
struct Counts {
    captures: u32,
    launches: u32,
    shared_launches: u32,
    callbacks: u32,
}

/// Records `total += amount`, from memory that only the graph will hold.
fn record(
    shared: &Shared,
    total: &Buffer<u32>,
    amount: u32,
    dice: &mut fastrand::Rng,
) -> Result<()> {
    let Shared { ctx, basic, .. } = shared;
    let mut q = current_stream()?;
    let input = match dice.u8(..50) {
        0 => ctx.buffer_unpooled(1)?,
        _ => ctx.buffer_zeroed(1)?,
    };
    q.enqueue(match dice.u8(..3) {
        0 => Op::fill(&input, amount),
        1 => Op::upload(&[amount], &input),
        _ => Op::copy(&ctx.pinned_from(&[amount])?, &input),
    })?;
    let discarded = shared.discarded.lock().unwrap().pop();
    drop(discarded);
    q.enqueue(basic.sum(total, total, &input)).map(drop)
}

fn work(shared: &Shared, seed: u64) -> Result<Counts> {
    let (mut dice, mut counts) = (fastrand::Rng::with_seed(seed), Counts::default());
    let (mut stream, total) = (shared.ctx.stream()?, shared.ctx.buffer_zeroed(1)?);
    let mut expected = 0u32;
    while counts.launches == 0 || Instant::now() < shared.deadline {
        let (amount, calls_back) = (dice.u32(..), dice.u8(..16) == 0);
        let mut capture = stream.begin_capture(MODES[dice.usize(..3)])?;
        counts.captures += 1;
        record(shared, &total, amount, &mut dice)?;
        if calls_back {
            let callbacks = Arc::clone(&shared.callbacks);
            capture.enqueue(Op::host(move || _ = callbacks.fetch_add(1, Relaxed)))?;
        }
        if dice.u8(..8) == 0 {
            continue;
        }
        let exec = capture.end()?.instantiate()?;
        for _ in 0..dice.u8(1..=4) {
            exec.launch(&stream)?;
            expected = expected.wrapping_add(amount);
            counts.launches += 1;
            counts.callbacks += u32::from(calls_back);
        }
        if dice.bool() {
            shared.discarded.lock().unwrap().push(exec);
        } else {
            drop(exec);
        }
        shared.exec.launch(&stream)?;
        counts.shared_launches += 1;

        match dice.u8(..16) {
            0 | 1 => assert_eq!(
                stream.read(&total)?,
                [expected],
                "thread {seed}, {counts:?}"
            ),
            2 => {
                let handover = shared.ctx.event()?;
                stream.enqueue(Op::record(&handover))?;
                stream = shared.ctx.stream()?;
                stream.enqueue(Op::wait(&handover))?;
            }
            _ => {}
        }
    }
    assert_eq!(
        stream.read(&total)?,
        [expected],
        "thread {seed}, {counts:?}"
    );
    Ok(counts)
}

fn sixteen_threads_capture_launch_and_drop_with_exact_counts() -> Result<()> {
    let callbacks = Arc::default();
    without_leaks(|| {
        let (ctx, mut stream, basic) = setup()?;
        let counter = ctx.buffer_zeroed(1)?;
        let shared = &Shared {
            exec: capture(&mut stream, |q| q.enqueue(basic.slow_add(&counter, 1, 1)))?
                .instantiate()?,
            ctx,
            basic,
            discarded: Default::default(),
            callbacks: Arc::clone(&callbacks),
            deadline: Instant::now() + Duration::from_secs(seconds()),
        };
        let counts: Vec<Counts> = thread::scope(|scope| {
            let threads =
                Vec::from_iter((0..THREADS).map(|seed| scope.spawn(move || work(shared, seed))));
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .collect::<Result<_>>()
        })?;
        let sum = |count: fn(&Counts) -> u32| counts.iter().map(count).sum::<u32>();
        assert_eq!(stream.read(&counter)?, [sum(|it| it.shared_launches)]);
        assert_eq!(callbacks.load(Relaxed), sum(|it| it.callbacks));
        let (captures, launches) = (
            sum(|it| it.captures),
            sum(|it| it.launches + it.shared_launches),
        );
        print!("({captures} captures, {launches} launches) ");
        Ok(())
    })?;
    assert_eq!(
        Arc::strong_count(&callbacks),
        1,
        "a callback was never dropped"
    );
    Ok(())
}

cases![sixteen_threads_capture_launch_and_drop_with_exact_counts: Timeout(seconds() + 120)];
