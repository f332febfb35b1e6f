//! What becomes of memory, and of work that misuses it.

use cuda_graph_tests::host_driver::violations;

use crate::rig::*;

const ILLEGAL_ADDRESS: CUresult = CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;

fn new_memory_is_not_zero_even_at_a_zeroed_buffers_address() {
    let rig = Rig::new();
    let old = rig.ctx.zeroed(4).address();
    let new = output(|address| cu!(cuMemAlloc_v2(address, 4)));
    let word: u32 = output(|word: &mut u32| cu!(cuMemcpyDtoH_v2((&raw mut *word).cast(), new, 4)));
    ok!(cuMemFree_v2(new));
    assert_eq!((new, word), (old, 0xCBCB_CBCB));
}

fn a_free_overtakes_an_earlier_launch_on_another_stream() {
    let mut rig = Rig::new();
    rig.word = output(|address| cu!(cuMemAllocAsync(address, 4, rig.side)));
    ok!(cuStreamSynchronize(rig.side));
    rig.launch(Add(1));
    ok!(cuMemFreeAsync(rig.word, rig.side));
    assert_eq!(cu!(cuStreamSynchronize(rig.main)), ILLEGAL_ADDRESS);
}

fn pool_memory_is_unusable_until_its_allocation_has_run() {
    let rig = Rig::new();
    let address = output(|address| cu!(cuMemAllocAsync(address, 4, rig.side)));
    ok!(cuMemsetD8Async(address, 0, 4, rig.main));
    assert_eq!(cu!(cuStreamSynchronize(rig.main)), ILLEGAL_ADDRESS);
}

fn a_kernel_of_an_unloaded_module_faults_until_the_context_is_reset() {
    let ctx = Context::new(0);
    let (stream, module) = (ctx.stream(), ctx.load_module(kernels::BASIC));
    let launch = || {
        ok!(raw::launch(
            module.function("no_args"),
            1,
            1,
            stream.handle(),
            &[]
        ))
    };
    let exec = stream.capture(launch).instantiate();
    drop(module);
    cu!(exec.launch(&stream));
    assert_eq!(cu!(cuCtxSynchronize()), ILLEGAL_ADDRESS);
    assert_eq!(cu!(cuMemAlloc_v2(&mut 0, 4)), ILLEGAL_ADDRESS);

    drop((exec, stream, ctx));
    assert_eq!(Context::new(0).zeroed(4).read::<u32>(), [0]);
}

fn a_host_write_past_pinned_memory_is_a_violation_at_the_free() {
    let _rig = Rig::new();
    let (pinned, before) = (
        output(|address| cu!(cuMemAllocHost_v2(address, 4))),
        violations(),
    );
    cu!(pinned.cast::<u32>().add(1).write(7));
    ok!(cuMemFreeHost(pinned));
    assert_eq!(violations(), before + 1);
}

fn pinned_memory_is_read_late_and_pageable_memory_at_once() {
    let rig = Rig::new();
    let upload_one_then_store_two = |host: *mut u32| {
        cu!(host.write(1));
        ok!(cuMemcpyHtoDAsync_v2(rig.word, host.cast(), 4, rig.main));
        cu!(host.write(2));
        rig.value()
    };
    let pinned = output(|address| cu!(cuMemAllocHost_v2(address, 4)));
    assert_eq!(upload_one_then_store_two(pinned.cast()), 2);
    assert_eq!(upload_one_then_store_two(&mut 0), 1);
    ok!(cuMemFreeHost(pinned));
}

fn copies_and_fills_of_several_rows_keep_to_their_pitch() {
    let rig = Rig::new();
    let (from, to) = (
        rig.ctx.memory_from(&[1u16, 2, 3, 4, 5, 6]),
        rig.ctx.zeroed(16),
    );
    let copy = CUDA_MEMCPY2D {
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
        srcDevice: from.address(),
        srcXInBytes: 2,
        srcPitch: 6,
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
        dstDevice: to.address(),
        dstPitch: 8,
        WidthInBytes: 4,
        Height: 2,
        ..Default::default()
    };
    ok!(cuMemcpy2DAsync_v2(&copy, rig.main));
    ok!(cuMemsetD2D16Async(
        to.address() + 6,
        8,
        0x0901,
        1,
        2,
        rig.main
    ));
    assert_eq!(
        cu!(cuMemcpy2DAsync_v2(
            &CUDA_MEMCPY2D { Height: 3, ..copy },
            rig.main
        )),
        INVALID_VALUE
    );
    rig.ctx.synchronize();
    assert_eq!(to.read::<u16>(), [2, 3, 0, 0x0901, 5, 6, 0, 0x0901]);
}

fn memory_is_finite() {
    let _ctx = Context::new(0);
    for bytes in [1 << 40, usize::MAX] {
        assert_eq!(
            cu!(cuMemAlloc_v2(&mut 0, bytes)),
            CUresult::CUDA_ERROR_OUT_OF_MEMORY
        );
    }
}

cases![
    new_memory_is_not_zero_even_at_a_zeroed_buffers_address: HostDriver + Isolated + NotUnderSanitizer,
    a_free_overtakes_an_earlier_launch_on_another_stream: HostDriver + Isolated + Violations,
    pool_memory_is_unusable_until_its_allocation_has_run: HostDriver + Isolated + Violations,
    a_kernel_of_an_unloaded_module_faults_until_the_context_is_reset: HostDriver + Isolated + Violations,
    a_host_write_past_pinned_memory_is_a_violation_at_the_free: HostDriver + Violations + NotUnderSanitizer,
    pinned_memory_is_read_late_and_pageable_memory_at_once: HostDriver,
    copies_and_fills_of_several_rows_keep_to_their_pitch: HostDriver,
    memory_is_finite: HostDriver,
];
