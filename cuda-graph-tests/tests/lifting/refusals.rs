//! What is handed back, with the reason.

use std::ffi::c_void;

use cuda_graph::{
    Buffer, CaptureMode, Enqueue, ErrorKind, Graph, InstantiateOptions, Lift, Op, Writes, sys,
};
use cuda_graph_tests::fixture::assert_refused;
use cuda_graph_tests::{cases, raw};

use crate::framework::{Framework, Outcome, lift, vouched, with_ptx};

#[track_caller]
fn refused(graph: Graph, known: &Lift, kind: ErrorKind, words: &[&str]) -> Graph {
    let rejected = lift(graph, known).expect_err("it was lifted");
    assert_refused(Err::<(), _>(rejected.error().clone()), kind, words);
    rejected.into_inner()
}

fn an_output_that_is_still_allocated_is_refused_and_the_graph_still_runs() -> Outcome {
    let it = Framework::new()?;
    let (x, mut out) = (it.tensor(&[1, 2])?, None);
    let graph = it.record(|| it.affine(&x, 3).map(|it| out = Some(it)))?;
    let words = ["8 bytes", "outlive", "copy results"];
    let graph = refused(graph, &with_ptx(), ErrorKind::Unsupported, &words);
    let exec = graph.instantiate_with(InstantiateOptions::new().auto_free(true))?;
    exec.launch(&it.stream)?;
    assert_eq!(it.read(&out.take().unwrap())?, [4, 7]);
    Ok(it.stream.synchronize()?)
}

fn a_copy_of_pageable_memory_is_refused() -> Outcome {
    let it = Framework::new()?;
    let (mut x, values) = (it.tensor(&[0])?, vec![4]);
    let graph = it.record(|| Ok(it.queue.memcpy_htod(&values, &mut x)?))?;
    let graph = refused(
        graph,
        &Lift::new(),
        ErrorKind::Unsupported,
        &["pageable", "pinned"],
    );
    assert_eq!(it.run(graph, &x)?, [4]);
    Ok(())
}

fn the_address_of_a_temporary_in_host_data_is_refused() -> Outcome {
    let it = Framework::new()?;
    let (x, out, host) = (
        it.tensor(&[1])?,
        it.tensor(&[0])?,
        it.ctx.pinned_zeroed::<u64>(1)?,
    );
    let graph = it.record(|| {
        let (data, table) = (it.affine(&x, 5)?, it.empty(2)?);
        host.lock()?[0] = it.address(&data);
        let (to, from, on) = (
            it.address(&table),
            host.as_raw().cast(),
            it.queue.cu_stream().cast(),
        );
        // SAFETY: both have eight bytes.
        raw::check(unsafe { sys::cuMemcpyHtoDAsync_v2(to, from, 8, on) });
        it.store(
            &it.op("follow_pointer", 1, |out, n| [it.pointer(&table), out, n])?,
            &out,
        )
    })?;
    let graph = refused(
        graph,
        &with_ptx(),
        ErrorKind::Unsupported,
        &["uploads", "cannot move"],
    );
    assert_eq!(it.run(graph, &out)?, [6]);
    Ok(())
}

fn a_temporary_that_one_of_our_ops_uses_is_refused() -> Outcome {
    let it = Framework::new()?;
    let (out, stream, mut carried) = (it.tensor(&[0])?, it.stream.handle(), None);
    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    it.call(&mut capture, || it.empty(1).map(|it| carried = Some(it)))?;
    let address = it.address(carried.as_ref().unwrap());
    // SAFETY: the op that uses it runs between its allocation and its free.
    let view = unsafe { Buffer::<u32>::from_raw(&it.ctx, address, 1, ()) }?;
    capture.enqueue(Op::fill(&view, 9).label("ours"))?;
    it.call(&mut capture, || it.store(&carried.take().unwrap(), &out))?;
    let graph = refused(
        capture.end()?,
        &Lift::new(),
        ErrorKind::Unsupported,
        &["\"ours\""],
    );
    assert_eq!(it.run(graph, &out)?, [9]);
    Ok(())
}

fn a_host_callback_is_refused() -> Outcome {
    extern "C" fn nothing(_: *mut c_void) {}
    let it = Framework::new()?;
    let graph = it.record(|| {
        let on = it.queue.cu_stream().cast();
        // SAFETY: the callback does nothing.
        raw::check(unsafe { sys::cuLaunchHostFunc(on, Some(nothing), std::ptr::null_mut()) });
        Ok(())
    })?;
    refused(
        graph,
        &Lift::new(),
        ErrorKind::Unsupported,
        &["host callback", "opaque"],
    );
    Ok(())
}

/// An ELF header for CUDA, and one section, which is a table of one empty name.
fn empty_cubin() -> [u8; 129] {
    let mut elf = [0; 129];
    elf[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    (elf[18], elf[40], elf[58], elf[60]) = (190, 64, 64, 1);
    (elf[64 + 24], elf[64 + 32]) = (128, 1);
    elf
}

fn bad_images_and_ranges_are_refused() -> Outcome {
    let it = Framework::new()?;
    let x = it.tensor(&[1, 1])?;
    let (mut graph, at) = (it.record(|| it.stir(&x, 0, 1))?, it.address(&x));
    for (known, word) in [
        (with_ptx().ptx("not PTX"), "image 2"),
        (with_ptx().ptx([]), "empty"),
        (with_ptx().ptx(empty_cubin()), "is a cubin"),
        (with_ptx().range(at, 8).workspace(at + 4, 4), "overlaps"),
        (with_ptx().range(at, usize::MAX), "too large"),
    ] {
        graph = refused(graph, &known, ErrorKind::InvalidInput, &[word]);
    }
    assert_eq!(it.run(lift(graph, &with_ptx())?, &x)?, [6, 6]);
    Ok(())
}

fn a_listed_argument_that_cannot_be_a_pointer_is_refused() -> Outcome {
    let it = Framework::new()?;
    let x = it.tensor(&[1])?;
    let mut graph = it.record(|| it.advance(&x).map(drop))?;
    for (number, fault) in [(0, "1 to 3"), (3, "has 4 bytes"), (4, "1 to 3")] {
        let known = Lift::new().vouch("*", Writes::Arguments(vec![1, number]));
        let argument = format!("argument {number} of kernel `closed_advance`");
        graph = refused(
            graph,
            &known,
            ErrorKind::InvalidInput,
            &[&argument, fault, "from 1"],
        );
    }
    let known = Lift::new().vouch("*", Writes::Arguments(vec![1, 2]));
    assert_eq!(it.run(lift(graph, &known)?, &x)?, [2]);
    Ok(())
}

fn images_and_vouches_that_had_no_effect_are_in_the_report() -> Outcome {
    // A header, and an entry of PTX for sm_50 whose 8 bytes cannot be unpacked.
    let mut fatbin = [0; 88];
    fatbin[..9].copy_from_slice(b"\x50\xed\x55\xba\x01\0\x10\0\x48");
    (fatbin[16], fatbin[20], fatbin[24], fatbin[44], fatbin[57]) = (1, 64, 8, 50, 0x80);
    let garbled = ".version 7.0 .target sm_75 .entry closed_product( {{";
    let it = Framework::new()?;
    let x = it.tensor(&[2])?;
    for (known, words) in [
        (vouched(), &[][..]),
        (vouched().ptx(fatbin), &["image 2", "`compressed-fatbin`"]),
        (vouched().ptx(garbled), &["image 2", "cannot be read"]),
        (
            vouched()
                .vouch("closed", Writes::All)
                .vouch("affine", Writes::All),
            &["vouch for `closed`, `affine`;"],
        ),
    ] {
        let graph = it.record(|| it.product(&it.affine(&x, 1)?, &x).map(drop))?;
        let graph = lift(graph, &known)?;
        let report = graph.lift_report().unwrap();
        assert_eq!(report.warnings().len(), words.len().min(1), "{report}");
        assert!(
            words.iter().all(|it| report.to_string().contains(it)),
            "{report}"
        );
    }
    Ok(())
}

fn a_pointer_out_of_alignment_is_refused_as_that() -> Outcome {
    const PACKED: &str = ".version 7.0
        .target sm_75
        .address_size 64
        .visible .entry packed(.param .align 8 .b8 fields[16]) {
            .reg .b32 %r<1>; .reg .b64 %rd<5>;
            ld.param.u64 %rd0, [fields]; ld.param.u64 %rd1, [fields+8];
            shr.u64 %rd2, %rd0, 32; shl.b64 %rd3, %rd1, 32; or.b64 %rd4, %rd2, %rd3;
            cvt.u32.u64 %r0, %rd0; st.global.u32 [%rd4], %r0; ret;
        }";
    let it = Framework::new()?;
    let (x, module) = (it.tensor(&[0])?, it.ctx.load_module(PACKED.as_bytes())?);
    let kernel = module.kernel::<cuda_graph::Dynamic>("packed")?;
    let fields = u128::from(it.address(&x)) << 32 | 7;
    let graph = it.record(|| {
        let on = it.queue.cu_stream().cast();
        // SAFETY: its argument is a value, and then the address of a word for it.
        raw::check(unsafe { raw::launch(kernel.as_raw(), 1, 1, on, &[raw::param(&fields)]) });
        Ok(())
    })?;
    let words = ["argument 1 of kernel `packed`", "out of alignment"];
    let graph = refused(
        graph,
        &Lift::new().ptx(PACKED),
        ErrorKind::Unsupported,
        &words,
    );
    assert_eq!(it.run(graph, &x)?, [7]);
    Ok(())
}

fn a_second_launch_with_an_output_still_allocated_names_auto_free() -> Outcome {
    let it = Framework::new()?;
    let (x, mut out) = (it.tensor(&[1])?, None);
    let exec = it
        .record(|| it.affine(&x, 3).map(|it| out = Some(it)))?
        .instantiate()?;
    exec.launch(&it.stream)?;
    let words = ["cannot launch the graph", "InstantiateOptions::auto_free"];
    assert_refused(exec.launch(&it.stream), ErrorKind::Driver, &words);
    assert_eq!(it.read(&out.take().unwrap())?, [4]);
    Ok(it.stream.synchronize()?)
}

cases![
    an_output_that_is_still_allocated_is_refused_and_the_graph_still_runs,
    a_copy_of_pageable_memory_is_refused,
    the_address_of_a_temporary_in_host_data_is_refused,
    a_temporary_that_one_of_our_ops_uses_is_refused,
    a_host_callback_is_refused,
    bad_images_and_ranges_are_refused,
    a_listed_argument_that_cannot_be_a_pointer_is_refused,
    images_and_vouches_that_had_no_effect_are_in_the_report,
    a_pointer_out_of_alignment_is_refused_as_that,
    a_second_launch_with_an_output_still_allocated_names_auto_free,
];
