//! Which calls may be made while a capture is open, from where, and what becomes of the capture.

use std::cell::RefCell;

use crate::rig::*;

/// A module that is quick to load.
const TINY_PTX: &std::ffi::CStr =
    c".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry no_args()\n{\nret;\n}\n";

#[derive(Clone, Copy, Debug)]
enum Caller {
    CapturingThread,
    OtherThread,
    OtherThreadSetRelaxed,
}

/// The capture's mode, who makes the call, and whether the mode forbids that caller unsafe calls.
const SITUATIONS: [(CUstreamCaptureMode, Caller, bool); 5] = [
    (LOCAL, Caller::CapturingThread, true),
    (LOCAL, Caller::OtherThread, false),
    (RELAXED, Caller::CapturingThread, false),
    (GLOBAL, Caller::OtherThread, true),
    (GLOBAL, Caller::OtherThreadSetRelaxed, false),
];

#[derive(Clone, Copy)]
enum Effect {
    Harmless,
    BreaksWhereForbidden,
    AlwaysBreaks(CUresult),
}
use Effect::*;

/// Makes `call` in each situation, on a new value from `prepare`.
#[track_caller]
fn during_with<T>(
    rig: &Rig,
    effect: Effect,
    prepare: impl Fn() -> T,
    call: impl Fn(T) -> CUresult,
) {
    let (mut seen, mut expected) = (Vec::new(), Vec::new());
    for (mode, caller, forbidden) in SITUATIONS {
        let value = prepare();
        ok!(cuStreamBeginCapture_v2(rig.main, mode));
        rig.launch(Add(1));
        let result = match caller {
            Caller::CapturingThread => call(value),
            Caller::OtherThread => rig.elsewhere(|| call(value)),
            Caller::OtherThreadSetRelaxed => rig.elsewhere(|| {
                ok!(cuThreadExchangeStreamCaptureMode(&mut { RELAXED }));
                call(value)
            }),
        };
        seen.push((result.0, rig.end() == SUCCESS));
        expected.push(match effect {
            BreaksWhereForbidden if forbidden => (UNSUPPORTED.0, false),
            AlwaysBreaks(code) => (code.0, false),
            _ => (SUCCESS.0, true),
        });
    }
    assert_eq!(seen, expected, "(result, capture kept) in {SITUATIONS:?}");
}

#[track_caller]
fn during(rig: &Rig, effect: Effect, call: impl Fn() -> CUresult) {
    during_with(rig, effect, || (), |()| call());
}

/// Tries `create` and then `destroy` in each situation. A handle whose destruction was refused is
/// leaked, since the driver does not say what state it is in.
#[track_caller]
fn creating_and_destroying<T: Copy + Default>(
    rig: &Rig,
    (on_create, create): (Effect, impl Fn(&mut T) -> CUresult),
    (on_destroy, destroy): (Effect, impl Fn(T) -> CUresult),
) {
    let made = RefCell::new(Vec::new());
    during(rig, on_create, || {
        let mut handle = T::default();
        let result = create(&mut handle);
        made.borrow_mut()
            .extend((result == SUCCESS).then_some(handle));
        result
    });
    for handle in made.take() {
        check(destroy(handle));
    }
    during_with(rig, on_destroy, || output(&create), destroy);
    rig.ctx.synchronize();
}

fn device_memory_breaks_a_capture_where_its_mode_forbids() {
    creating_and_destroying(
        &Rig::new(),
        (BreaksWhereForbidden, |out| cu!(cuMemAlloc_v2(out, 256))),
        (BreaksWhereForbidden, |address| cu!(cuMemFree_v2(address))),
    );
}

fn stream_ordered_memory_breaks_a_capture_where_its_mode_forbids() {
    let rig = Rig::new();
    creating_and_destroying(
        &rig,
        (BreaksWhereForbidden, |out| {
            cu!(cuMemAllocAsync(out, 256, rig.side))
        }),
        (BreaksWhereForbidden, |address| {
            cu!(cuMemFreeAsync(address, rig.side))
        }),
    );
}

fn pinned_memory_breaks_a_capture_where_its_mode_forbids() {
    creating_and_destroying(
        &Rig::new(),
        (BreaksWhereForbidden, |out| cu!(cuMemAllocHost_v2(out, 256))),
        (BreaksWhereForbidden, |address| cu!(cuMemFreeHost(address))),
    );
}

fn loading_a_module_is_harmless_but_unloading_is_not() {
    creating_and_destroying(
        &Rig::new(),
        (Harmless, |out| {
            cu!(cuModuleLoadData(out, TINY_PTX.as_ptr().cast()))
        }),
        (BreaksWhereForbidden, |module| cu!(cuModuleUnload(module))),
    );
}

fn making_or_destroying_an_exec_breaks_a_capture_where_its_mode_forbids() {
    let rig = Rig::new();
    let graph = rig.chain(&[Add(1)]);
    during(&rig, BreaksWhereForbidden, || try_instantiate(&graph));
    let launched = || {
        let exec = graph.instantiate().into_handle();
        ok!(cuGraphLaunch(exec, rig.side));
        exec
    };
    during_with(&rig, BreaksWhereForbidden, launched, |exec| {
        cu!(cuGraphExecDestroy(exec))
    });
    assert_eq!(rig.value(), 5);
}

fn waiting_for_other_work_breaks_a_capture_where_its_mode_forbids() {
    let rig = Rig::new();
    during(&rig, BreaksWhereForbidden, || {
        cu!(cuStreamSynchronize(rig.side))
    });
    for stream in [rig.side, rig.main] {
        ok!(cuEventRecord(rig.event, stream));
        rig.ctx.synchronize();
        during(&rig, BreaksWhereForbidden, || cu!(cuEventQuery(rig.event)));
    }
    ok!(cuEventRecord(rig.event, rig.side));
    during(&rig, BreaksWhereForbidden, || {
        cu!(cuEventSynchronize(rig.event))
    });
}

fn waiting_for_the_context_or_the_capturing_stream_always_breaks_it() {
    let rig = Rig::new();
    during(&rig, AlwaysBreaks(UNSUPPORTED), || cu!(cuCtxSynchronize()));
    during(&rig, AlwaysBreaks(UNSUPPORTED), || {
        cu!(cuStreamSynchronize(rig.main))
    });
    during(&rig, AlwaysBreaks(UNSUPPORTED), || {
        cu!(cuStreamQuery(rig.main))
    });
}

fn a_graph_launch_breaks_a_capture_only_on_its_own_stream() {
    let rig = Rig::new();
    let exec = rig.chain(&[Add(1)]).instantiate();
    during(&rig, Harmless, || {
        cu!(cuGraphLaunch(exec.handle(), rig.side))
    });
    assert_eq!(rig.value(), 5);
    during(&rig, AlwaysBreaks(UNSUPPORTED), || {
        cu!(cuGraphLaunch(exec.handle(), rig.main))
    });
    assert_eq!(rig.value(), 5);
}

fn waiting_on_an_event_from_before_always_breaks_a_capture() {
    let rig = Rig::new();
    let isolation = AlwaysBreaks(CUresult::CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    let record = || ok!(cuEventRecord(rig.event, rig.side));
    during_with(&rig, isolation, record, |()| {
        cu!(cuStreamWaitEvent(rig.main, rig.event, 0))
    });
}

fn a_launch_of_an_impossible_size_always_breaks_a_capture() {
    let rig = Rig::new();
    for (grid, block) in [(0, 1), (1, 2048)] {
        let launch = || rig.try_launch_sized(rig.main, Add(1), grid, block);
        during(&rig, AlwaysBreaks(INVALID_VALUE), launch);
    }
}

fn the_legacy_stream_is_harmless_to_a_non_blocking_streams_capture() {
    let rig = Rig::new();
    let mut copy = 0u32;
    let to = (&raw mut copy).cast();
    during(&rig, Harmless, || rig.try_launch(LEGACY_STREAM, Add(1)));
    during(&rig, Harmless, || cu!(cuMemcpyDtoH_v2(to, rig.word, 4)));
    assert_eq!(copy, 5);
}

fn making_and_destroying_streams_and_events_is_harmless() {
    let rig = Rig::new();
    let non_blocking = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
    creating_and_destroying(
        &rig,
        (Harmless, |out| cu!(cuStreamCreate(out, non_blocking))),
        (Harmless, |stream| cu!(cuStreamDestroy_v2(stream))),
    );
    creating_and_destroying(
        &rig,
        (Harmless, |out| cu!(cuEventCreate(out, 0))),
        (Harmless, |event| cu!(cuEventDestroy_v2(event))),
    );
}

// A sanitizer would report the leaked memory.
cases![
    device_memory_breaks_a_capture_where_its_mode_forbids: NotUnderSanitizer,
    stream_ordered_memory_breaks_a_capture_where_its_mode_forbids: NotUnderSanitizer,
    pinned_memory_breaks_a_capture_where_its_mode_forbids: NotUnderSanitizer,
    loading_a_module_is_harmless_but_unloading_is_not,
    making_or_destroying_an_exec_breaks_a_capture_where_its_mode_forbids,
    waiting_for_other_work_breaks_a_capture_where_its_mode_forbids,
    waiting_for_the_context_or_the_capturing_stream_always_breaks_it,
    a_graph_launch_breaks_a_capture_only_on_its_own_stream,
    waiting_on_an_event_from_before_always_breaks_a_capture,
    a_launch_of_an_impossible_size_always_breaks_a_capture,
    the_legacy_stream_is_harmless_to_a_non_blocking_streams_capture,
    making_and_destroying_streams_and_events_is_harmless,
];
