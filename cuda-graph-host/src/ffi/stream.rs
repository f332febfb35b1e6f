//! Streams, capture and events.

use std::ffi::c_void;

use super::call::{call, infallible, query, release};
use super::parameters::dependencies;
use super::pointer::{Out, required};
use crate::capture::Capture;
use crate::graph::Link;
use crate::handle::Handle;
use crate::status::{INVALID_VALUE, require};
use crate::types::{CUhostFn, CUresult, CUstreamCaptureMode, CUstreamCaptureStatus as Status};
use crate::work::{Action, Callback};

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, flags: u32) -> CUresult {
    call("cuStreamCreate").run(|driver| stream.make(|| driver.create_stream(flags, 0)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreateWithPriority(
    stream: Out<Handle>,
    flags: u32,
    priority: i32,
) -> CUresult {
    call("cuStreamCreateWithPriority")
        .run(|driver| stream.make(|| driver.create_stream(flags, priority)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> CUresult {
    release("cuStreamDestroy_v2").run(|driver| driver.destroy_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> CUresult {
    call("cuStreamSynchronize").run(|driver| driver.synchronize_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> CUresult {
    query("cuStreamQuery").run(|driver| driver.query_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> CUresult {
    call("cuStreamWaitEvent").run(|driver| driver.wait_for_event(stream, event, flags))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCtx(stream: Handle, context: Out<Handle>) -> CUresult {
    query("cuStreamGetCtx").run(|driver| {
        let device = driver.stream(stream)?.device;
        context.set(driver.contexts[device].handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetPriority(stream: Handle, priority: Out<i32>) -> CUresult {
    query("cuStreamGetPriority").run(|driver| priority.set(driver.stream(stream)?.priority))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetFlags(stream: Handle, flags: Out<u32>) -> CUresult {
    query("cuStreamGetFlags").run(|driver| flags.set(driver.stream(stream)?.flags))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetId(stream: Handle, id: Out<Handle>) -> CUresult {
    query("cuStreamGetId").run(|driver| id.set(driver.resolve_stream(stream)?.handle))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchHostFunc(
    stream: Handle,
    function: CUhostFn,
    data: *mut c_void,
) -> CUresult {
    call("cuLaunchHostFunc").run(|driver| {
        // SAFETY: the API's contract covers the function and its data.
        let callback = unsafe { Callback::new(function, data) };
        driver
            .enqueue(stream, |_, _| Ok(Some(Action::Host(callback?))))
            .map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: CUstreamCaptureMode) -> CUresult {
    call("cuStreamBeginCapture_v2")
        .run(|driver| driver.begin_capture(stream, mode, None, Vec::new()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuStreamBeginCaptureToGraph(
    stream: Handle,
    graph: Handle,
    nodes: *const Handle,
    links: *const Link,
    count: usize,
    mode: CUstreamCaptureMode,
) -> CUresult {
    call("cuStreamBeginCaptureToGraph")
        .inside(graph)
        .run(|driver| {
            // SAFETY: the API's contract covers the lists.
            let after = unsafe { dependencies(nodes, links, count) }?;
            driver.begin_capture(stream, mode, Some(graph), after)
        })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> CUresult {
    release("cuStreamEndCapture").run_knowing_failure(|driver, fails| {
        graph.offer(Handle::NULL);
        driver
            .end_capture(stream, fails)
            .map(|captured| graph.offer(captured))
    })
}

fn status_of(capture: Option<&Capture>) -> Status {
    match capture {
        None => Status::CU_STREAM_CAPTURE_STATUS_NONE,
        Some(capture) if capture.broken => Status::CU_STREAM_CAPTURE_STATUS_INVALIDATED,
        Some(_) => Status::CU_STREAM_CAPTURE_STATUS_ACTIVE,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<Status>) -> CUresult {
    query("cuStreamIsCapturing").run(|driver| {
        let target = driver.resolve_stream(stream)?;
        status.set(status_of(driver.inspect_capture(target)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCaptureInfo_v3(
    stream: Handle,
    status: Out<Status>,
    id: Out<Handle>,
    graph: Out<Handle>,
    nodes: Out<*const Handle>,
    links: Out<*const Link>,
    count: Out<usize>,
) -> CUresult {
    query("cuStreamGetCaptureInfo_v3").run(|driver| {
        require(links.is_null() || !nodes.is_null(), INVALID_VALUE)?;
        let target = driver.resolve_stream(stream)?;
        let capture = driver.inspect_capture(target)?;
        status.set(status_of(capture))?;
        let Some(capture) = capture.filter(|capture| !capture.broken) else {
            return Ok(());
        };
        graph.offer(capture.graph);
        let member = driver.membership(target)?;
        let lossless = nodes.is_null()
            || !links.is_null()
            || member.links.iter().all(|&link| link == Link::default());
        require(lossless, CUresult::CUDA_ERROR_LOSSY_QUERY)?;
        id.offer(member.capture);
        // With no dependencies the lists are null, which a caller must not make a slice of.
        nodes.offer(if member.nodes.is_empty() {
            std::ptr::null()
        } else {
            member.nodes.as_ptr()
        });
        links.offer(if member.links.is_empty() {
            std::ptr::null()
        } else {
            member.links.as_ptr()
        });
        count.offer(member.nodes.len());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuStreamUpdateCaptureDependencies_v2(
    stream: Handle,
    nodes: *const Handle,
    links: *const Link,
    count: usize,
    flags: u32,
) -> CUresult {
    const SET_DEPENDENCIES: u32 = 1;
    call("cuStreamUpdateCaptureDependencies_v2").run(|driver| {
        require(flags <= SET_DEPENDENCIES, INVALID_VALUE)?;
        // SAFETY: the API's contract covers the lists.
        let after = unsafe { dependencies(nodes, links, count) }?;
        driver.update_capture_dependencies(stream, after, flags == SET_DEPENDENCIES)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuThreadExchangeStreamCaptureMode(
    mode: Option<&mut CUstreamCaptureMode>,
) -> CUresult {
    infallible("cuThreadExchangeStreamCaptureMode").run(|driver| {
        let mode = required(mode)?;
        driver
            .exchange_capture_mode(*mode)
            .map(|previous| *mode = previous)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: u32) -> CUresult {
    call("cuEventCreate").run(|driver| event.make(|| driver.create_event(flags)))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> CUresult {
    release("cuEventDestroy_v2").run(|driver| driver.destroy_event(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> CUresult {
    call("cuEventRecord").run(|driver| driver.record_event(event, stream, 0))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecordWithFlags(event: Handle, stream: Handle, flags: u32) -> CUresult {
    call("cuEventRecordWithFlags").run(|driver| driver.record_event(event, stream, flags))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> CUresult {
    query("cuEventQuery").run(|driver| driver.query_event(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> CUresult {
    call("cuEventSynchronize").run(|driver| driver.synchronize_event(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime_v2(
    milliseconds: Out<f32>,
    start: Handle,
    end: Handle,
) -> CUresult {
    query("cuEventElapsedTime_v2").run(|driver| milliseconds.set(driver.elapsed_time(start, end)?))
}

/// The name that bindings for CUDA 12.6 and earlier use.
#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> CUresult {
    query("cuEventElapsedTime").run(|driver| milliseconds.set(driver.elapsed_time(start, end)?))
}
