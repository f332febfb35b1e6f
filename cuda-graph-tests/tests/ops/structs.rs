//! Structs that hold buffers.

use cuda_graph::{
    Arg, Buffer, Condition, Dynamic, Enqueue, EnqueueExt, ErrorKind, FindingKind, Graph, In, InOut,
    Kernel, Launch, Op, OptimizeOptions, Result, Struct, Update,
};
use cuda_graph_tests::fixture::{Gate, assert_refused};
use cuda_graph_tests::{cases, host_driver};

use crate::rig::{Rig, all_options, assert_clean};

type Source = Struct<(In<u32>, u16)>;
type Blend<Target = InOut<u32>> = Struct<(u8, Target, u32, Source, u32)>;

/// `out = out * by + 2 * from`.
fn blend(kernel: &Kernel<(Blend,)>, out: &Buffer<u32>, by: u32, from: &Buffer<u32>) -> Op {
    assert_eq!(out.len(), from.len());
    let fields = (1, out, by, (from, 1), out.len() as u32);
    // SAFETY: the kernel updates `out`, and reads as many elements of `from`.
    unsafe { kernel.call(Launch::linear(out.len()), (fields,)) }
}

fn a_chain_through_fields_gives_the_same_in_every_way() -> Result<()> {
    let rig = Rig::new()?;
    let kernel = rig.module.kernel("blend")?;
    let [a, b, c] = [1, 2, 3].map(|it| rig.ctx.buffer_from(&[it; 40]).unwrap());
    let step = |q: &mut dyn Enqueue| {
        for (out, from) in [(&b, &a), (&c, &b), (&a, &c)] {
            q.enqueue(blend(&kernel, out, 3, from))?;
        }
        Ok(())
    };
    let mut words = [1u32, 2, 3];
    rig.in_every_way(step, |_| {
        for (out, from) in [(1, 0), (2, 1), (0, 2)] {
            words[out] = words[out].wrapping_mul(3).wrapping_add(words[from] << 1);
        }
        assert_eq!(rig.stream.read(&a)?, [words[0]; 40]);
        Ok(())
    })?;
    let merged = rig.capture(step)?.optimize_with(all_options()[3])?;
    assert_eq!(merged.report().unwrap().merged_ops(), 3);
    Ok(())
}

fn fields_that_are_only_read_neither_race_nor_order() -> Result<()> {
    let rig = Rig::new()?;
    let kernel = rig.module.kernel("blend")?;
    let [shared, left, right] = [(); 3].map(|()| rig.ctx.buffer_zeroed(8).unwrap());
    let mut graph = Graph::new(&rig.ctx);
    graph.add(blend(&kernel, &left, 1, &shared), &[])?;
    graph.add(blend(&kernel, &right, 1, &shared), &[])?;
    assert_clean(&graph);
    graph.add(Op::fill(&shared.slice(6..)?, 1), &[])?;
    let race = graph.validate().errors()[0].clone();
    assert_eq!(
        (race.kind(), race.bytes()),
        (FindingKind::Race, Some(24..32))
    );

    let graph = rig.capture(|q| {
        q.enqueue(blend(&kernel, &left, 1, &shared))?;
        q.enqueue(blend(&kernel, &right, 1, &shared)).map(drop)
    })?;
    let graph = graph.optimize_with(OptimizeOptions::new().lanes(2))?;
    assert_eq!(graph.report().unwrap().depth_after(), 1);
    Ok(())
}

fn queued_work_keeps_the_buffers_of_its_fields() -> Result<()> {
    let mut rig = Rig::new()?;
    let (kernel, out) = (rig.module.kernel("blend")?, rig.ctx.buffer_zeroed(64)?);
    let exec = rig.capture(|q| {
        let from = rig.ctx.buffer_from(&[100; 64])?;
        q.enqueue(blend(&kernel, &out, 1, &from)).map(drop)
    })?;
    let (exec, from) = (exec.instantiate()?, rig.ctx.buffer_from(&[5; 64])?);
    // A first launch may wait for the device.
    exec.launch(&rig.stream)?;
    let gate = Gate::shut(&mut rig.stream)?;
    rig.stream.enqueue(blend(&kernel, &out, 1, &from))?;
    exec.launch(&rig.stream)?;
    drop((from, exec));
    let _others = [(); 2].map(|()| rig.ctx.buffer_from(&[9u32; 64]));
    drop(gate);
    assert_eq!(rig.stream.read(&out)?, [410; 64]);
    Ok(())
}

fn new_values_and_new_buffers_reach_every_kind_of_exec() -> Result<()> {
    let mut rig = Rig::new()?;
    let kernel = rig.module.kernel("blend")?;
    let [one, left, right] = [(); 3].map(|()| rig.ctx.buffer_from(&[1; 8]).unwrap());
    let step = |q: &mut dyn Enqueue, by, second: &Buffer<u32>| {
        q.enqueue(blend(&kernel, &left, by, &one))?;
        q.enqueue(blend(&kernel, &right, by, second)).map(drop)
    };
    for mut exec in rig.execs(|q| step(q, 3, &one))? {
        assert_eq!(exec.refresh(|q| step(q, 3, &one))?, Update::Unchanged);
        let update = exec.refresh(|q| step(q, 5, &one))?;
        assert!(matches!(update, Update::Updated { .. }), "{update}");
        let mut results = Vec::new();
        for change in 0..4 {
            let first = exec.nodes()[0].id();
            match change {
                1 => _ = exec.set(first, blend(&kernel, &left, 7, &one))?,
                // The second op now needs what the first writes.
                2 => _ = exec.refresh(|q| step(q, 5, &left))?,
                3 => _ = exec.update_or_rebuild(rig.capture(|q| step(q, 9, &left))?)?,
                _ => {}
            }
            rig.stream.enqueue(Op::fill(&left, 1))?;
            rig.stream.enqueue(Op::fill(&right, 1))?;
            exec.launch(&rig.stream)?;
            results.push([rig.stream.read(&left)?[7], rig.stream.read(&right)?[7]]);
        }
        assert_eq!(results, [[7, 7], [9, 7], [7, 19], [11, 31]]);
    }
    Ok(())
}

fn fields_may_be_temporaries_that_share_memory() -> Result<()> {
    let rig = Rig::new()?;
    let (kernel, out) = (rig.module.kernel("blend")?, rig.ctx.buffer_zeroed(40)?);
    let step = |q: &mut dyn Enqueue| {
        let mut addresses = Vec::new();
        for value in [1, 10] {
            let from = q.temporary::<u32>(40)?;
            q.enqueue(Op::fill(&from, value))?;
            q.enqueue(blend(&kernel, &out, 1, &from))?;
            addresses.push(from.as_raw());
        }
        assert!(!q.is_recording() || addresses[0] == addresses[1]);
        Ok(())
    };
    rig.in_every_way(step, |runs| {
        assert_eq!(rig.stream.read(&out)?, [22 * runs; 40]);
        Ok(())
    })
}

fn a_dynamic_kernel_takes_fields_at_their_offsets() -> Result<()> {
    let mut rig = Rig::new()?;
    let kernel = rig.module.kernel::<Dynamic>("blend")?;
    let out = rig.ctx.buffer_from(&[1u32, 2])?;
    let from = rig.ctx.buffer_from(&[10u32, 0, 20])?;
    let fields = [
        (40, Arg::value(2u32)),
        (0, Arg::value(2u8)),
        (8, Arg::write(&out)),
        (16, Arg::value(3u32)),
        (24, Arg::of::<Source>((&from, 2))),
    ];
    // SAFETY: the kernel updates `out`, and reads elements 0 and 2 of `from`.
    let op = unsafe { kernel.call(Launch::linear(2), vec![Arg::fields(48, fields)]) };
    rig.stream.enqueue(op)?;
    assert_eq!(rig.stream.read(&out)?, [43, 86]);
    Ok(())
}

fn a_struct_that_cannot_be_right_is_refused() -> Result<()> {
    let mut rig = Rig::new()?;
    let short = rig.module.kernel::<(Source,)>("blend");
    assert_refused(short, ErrorKind::InvalidInput, &["48 bytes", "16"]);
    let kernel = rig.module.kernel::<Dynamic>("blend")?;
    let (word, condition) = (|| Arg::value(1u32), Arg::condition(Condition::new(0)));
    let inner = Arg::fields(2, [(0, word())]);
    for (arg, problem) in [
        (Arg::fields(48, [(0, word()), (3, word())]), "overlaps"),
        (Arg::fields(48, [(45, word())]), "leaves its struct"),
        (Arg::fields(48, [(usize::MAX, word())]), "leaves its struct"),
        (Arg::fields(48, [(0, inner)]), "struct of 2 bytes"),
        (Arg::fields(usize::MAX, []), "at most 32764"),
        (Arg::fields(48, [(0, condition)]), "argument of its own"),
    ] {
        // SAFETY: it never runs.
        let op = unsafe { kernel.call(Launch::linear(1), vec![arg]) };
        let words = ["argument 1", problem];
        assert_refused(rig.stream.enqueue(op), ErrorKind::InvalidInput, &words);
    }
    Ok(())
}

fn launches_that_differ_only_in_buffers_share_a_specialized_kernel() -> Result<()> {
    let kernels = |launches| -> Result<u64> {
        let rig = Rig::new()?;
        let kernel = rig.module.kernel("blend")?;
        let graph = rig.capture(|q| {
            for _ in 0..launches {
                let [out, from] = [(); 2].map(|()| rig.ctx.buffer_zeroed(8).unwrap());
                q.enqueue(blend(&kernel, &out, 3, &from))?;
            }
            Ok(())
        })?;
        let before = host_driver::call_count(Some("cuModuleGetFunction"));
        let options = OptimizeOptions::new().programmatic(false).specialize(true);
        let exec = graph.optimize_with(options)?.instantiate()?;
        assert_eq!(exec.report().unwrap().specialized_ops(), launches);
        Ok(host_driver::call_count(Some("cuModuleGetFunction")) - before)
    };
    assert_eq!((kernels(2)?, kernels(6)?), (1, 1));
    Ok(())
}

cases![
    launches_that_differ_only_in_buffers_share_a_specialized_kernel: HostDriver,
    a_chain_through_fields_gives_the_same_in_every_way,
    fields_that_are_only_read_neither_race_nor_order,
    queued_work_keeps_the_buffers_of_its_fields,
    new_values_and_new_buffers_reach_every_kind_of_exec,
    fields_may_be_temporaries_that_share_memory,
    a_dynamic_kernel_takes_fields_at_their_offsets,
    a_struct_that_cannot_be_right_is_refused,
];
