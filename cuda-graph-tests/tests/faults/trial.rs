//! One run of a scenario, in which one driver call fails.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use cuda_graph::sys::{self, CUresult, CUstreamCaptureMode};
use cuda_graph::{
    Buffer, CaptureMode, Context, Enqueue, Error, ErrorKind, Graph, GraphExec, Op, Rejected,
    Result, Stream, current_stream,
};
use cuda_graph_tests::fixture::{self, Basic};
use cuda_graph_tests::host_driver;

/// What the user does about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    TryAgain,
    /// Returns it, and so drops all that the scenario has made.
    GiveUp,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// Which call fails, counted from [`Trial::arm`].
    pub call: u32,
    pub code: CUresult,
    pub reaction: Reaction,
}

/// A fresh context, and a total that the scenario's work adds to. Work that is lost, or that runs
/// although its call failed, leaves the total wrong.
pub struct Trial {
    pub ctx: Context,
    pub stream: Stream,
    pub basic: Basic,
    /// The device's part of the total, in one word.
    pub total: Buffer<u32>,
    /// The host callbacks' part.
    pub host_total: Arc<AtomicU32>,
    /// Four words for work to use as it likes.
    pub scratch: Buffer<u32>,
    /// Whether work went into a graph of other code, which lets go of it late.
    pub has_embedded: Cell<bool>,
    expected: Cell<u32>,
    fault: Fault,
    gave_up: Cell<bool>,
}

impl Trial {
    pub fn new(fault: Fault) -> Result<Self> {
        let (ctx, stream, basic) = fixture::setup()?;
        Ok(Self {
            total: ctx.buffer_zeroed(1)?,
            host_total: Arc::default(),
            scratch: ctx.buffer_zeroed(4)?,
            ctx,
            stream,
            basic,
            has_embedded: Cell::new(false),
            expected: Cell::new(0),
            fault,
            gave_up: Cell::new(false),
        })
    }

    /// Ends the scenario's set-up. From here on, each call that can fail goes through `attempt`.
    pub fn arm(&self) {
        host_driver::fail_after(self.fault.call, self.fault.code);
    }

    pub fn gave_up(&self) -> bool {
        self.gave_up.get()
    }

    /// Calls `action`. If it fails, checks the error and that no harm was done, and reacts.
    #[track_caller]
    pub fn attempt<T>(&self, mut action: impl FnMut() -> Result<T>) -> Result<T> {
        let was_spent = host_driver::last_injected().is_some();
        let error = match action() {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        assert!(!was_spent, "an earlier failure led to {error:?}");
        self.assert_names_the_fault(&error);
        self.assert_unharmed()?;
        if self.fault.reaction == Reaction::TryAgain {
            return action();
        }
        self.gave_up.set(true);
        Err(error)
    }

    /// Attempts an action that adds `amount` to the total if it succeeds, and else nothing.
    #[track_caller]
    pub fn adds<T>(&self, amount: u32, action: impl FnMut() -> Result<T>) -> Result<T> {
        let value = self.attempt(action)?;
        self.expected.set(self.expected.get() + amount);
        Ok(value)
    }

    #[track_caller]
    pub fn launch(&self, exec: &GraphExec, amount: u32) -> Result<()> {
        self.adds(amount, || exec.launch(&self.stream))
    }

    /// Attempts an action that consumes `graph`. A second try gets what the first handed back.
    #[track_caller]
    pub fn consume<T>(
        &self,
        graph: Graph,
        action: impl Fn(Graph) -> Result<T, Rejected<Graph>>,
    ) -> Result<T> {
        let mut graph = Some(graph);
        self.attempt(|| {
            action(graph.take().unwrap()).map_err(|rejected| {
                let error = rejected.error().clone();
                graph = Some(rejected.into_inner());
                error
            })
        })
    }

    pub fn capture<R>(&self, step: impl FnOnce(&mut dyn Enqueue) -> Result<R>) -> Result<Graph> {
        let stream = self.stream.handle();
        let mut capture = stream.begin_capture(CaptureMode::Global)?;
        step(&mut capture)?;
        capture.end()
    }

    /// An op that adds `amount` to the total.
    pub fn add(&self, amount: u32) -> Op {
        self.basic.add(&self.total, amount)
    }

    #[track_caller]
    pub fn assert_names_the_fault(&self, error: &Error) {
        let Some(call) = host_driver::last_injected() else {
            panic!("no call has been failed, yet: {error:?}");
        };
        assert!(
            error.to_string().contains(&call),
            "{call} is not named by {error:?}"
        );
        // The error of a foreign closure has no code.
        if let Some(code) = error.driver_code() {
            assert_eq!(code, self.fault.code.0, "{error:?}");
            let is_memory = self.fault.code == CUresult::CUDA_ERROR_OUT_OF_MEMORY;
            assert_eq!(
                error.kind() == ErrorKind::OutOfMemory,
                is_memory,
                "{error:?}"
            );
        }
    }

    /// Checks the total, the stream, and all that the crate may change about the thread.
    #[track_caller]
    pub fn assert_unharmed(&self) -> Result<()> {
        assert!(!self.stream.is_capturing(), "the stream is still capturing");
        assert_eq!(current_stream()?, *self.stream, "the current stream");
        let global = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        let (mut context, mut mode) = (ptr::null_mut(), global);
        // SAFETY: both are valid for a read and a write.
        unsafe {
            assert_eq!(sys::cuCtxGetCurrent(&mut context), CUresult::CUDA_SUCCESS);
            assert_eq!(
                sys::cuThreadExchangeStreamCaptureMode(&mut mode),
                CUresult::CUDA_SUCCESS
            );
        }
        assert!(
            context.is_null() || context == self.ctx.as_raw(),
            "another context is current"
        );
        assert_eq!(mode, global, "the thread's capture mode");
        let total = self.stream.read(&self.total)?[0] + self.host_total.load(Ordering::SeqCst);
        assert_eq!(total, self.expected.get(), "the total");
        Ok(())
    }

    /// Checks that the current stream still runs work, and still captures it.
    pub fn assert_captures(&self) -> Result<()> {
        self.adds(100, || current_stream()?.enqueue(self.add(100)))?;
        let graph = self.capture(|_| current_stream()?.enqueue(self.add(1000)))?;
        self.launch(&graph.instantiate()?, 1000)?;
        self.assert_unharmed()
    }

    /// Waits until no work holds a callback. What the driver has kept, it lets go of late.
    pub fn assert_drops_callbacks(&self) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(30);
        while Arc::strong_count(&self.host_total) > 1 {
            assert!(Instant::now() < deadline, "a callback was never dropped");
            thread::yield_now();
            self.ctx.trim_memory()?;
        }
        Ok(())
    }
}
