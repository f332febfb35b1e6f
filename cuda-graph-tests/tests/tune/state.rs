//! Every run starts from the state that the user left, and so does the first real launch.

use cuda_graph::{Buffer, Enqueue, EnqueueExt, InOut, Launch, Op, Out, Result, Rows, TuneOptions};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{capture, setup};

use crate::{chain, ptx};

fn buffers_and_pinned_memory_are_put_back() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (x, seen) = (ctx.buffer_from(&[1u32, 2])?, ctx.pinned_from(&[7u32, 8])?);
    let (bytes, table) = (ctx.buffer_from(&[5u8; 9])?, ctx.buffer_from(&[4u32; 4])?);
    let ops = [
        k.add(&x, 1),
        k.mul(&x, 10),
        Op::copy(&x, &seen),
        Op::fill(&bytes.slice(1..4)?, 0),
        Op::copy_2d(&x, &table, Rows::new(2, 1).pitches(1, 2)),
    ];
    let graph = chain(&mut stream, ops)?.tune(&stream)?;
    assert_eq!(
        (stream.read(&x)?, &*seen.lock()?),
        (vec![1, 2], &[7, 8][..])
    );
    assert_eq!(
        (stream.read(&bytes)?, stream.read(&table)?),
        (vec![5; 9], vec![4; 4])
    );

    graph.instantiate()?.launch(&stream)?;
    assert_eq!(*seen.lock()?, [20, 30]);
    assert_eq!(stream.read(&bytes)?, [5, 0, 0, 0, 5, 5, 5, 5, 5]);
    assert_eq!(stream.read(&table)?, [20, 4, 30, 4]);
    Ok(())
}

fn no_run_sees_what_an_earlier_one_left() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let body = "ld.global.u32 %v, [%x]; setp.ne.u32 %p, %v, 3; @%p trap;";
    let expect_3 = ctx
        .load_module(ptx("", body))?
        .kernel::<(InOut<u32>,)>("k")?;
    let x = ctx.buffer_from(&[2u32])?;
    // SAFETY: the kernel reads one element.
    let ops = [k.add(&x, 1), unsafe {
        expect_3.call(Launch::new(1, 1), (&x,))
    }];
    chain(&mut stream, ops)?.tune(&stream)?;
    assert_eq!(stream.read(&x)?, [2]);
    Ok(())
}

fn module_variables_are_put_back() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let module = ctx.load_module(kernels::GLOBALS)?;
    let (set, count) = (
        module.kernel::<(u32,)>("set_counter")?,
        module.kernel::<(Out<u32>,)>("count_up")?,
    );
    let (out, one) = (ctx.buffer_zeroed(1)?, Launch::new(1, 1));
    // SAFETY: the kernels write their variable, and one element.
    let (set, count) = unsafe { (set.call(one, (40,)), count.call(one, (&out,))) };
    stream.enqueue(set)?;
    let graph = chain(&mut stream, [count.clone(), count])?.tune(&stream)?;
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&out)?, [42]);
    Ok(())
}

fn aliases_and_undeclared_addresses_are_put_back() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (x, y) = (ctx.buffer_from(&[1u32; 4])?, ctx.buffer_from(&[1u32])?);
    let add = k.module.kernel::<(u64, u32, u32)>("add_u32")?;
    // SAFETY: both aliases lie in `x`, which they keep. The kernel updates the one element of `y`.
    let ops = unsafe {
        [
            k.add(&Buffer::from_raw(&ctx, x.as_raw(), 3, x.clone())?, 1),
            k.add(&Buffer::from_raw(&ctx, x.as_raw() + 4, 3, x.clone())?, 10),
            add.call(Launch::new(1, 1), (y.as_raw(), 5, 1)),
        ]
    };
    let graph = chain(&mut stream, ops)?.tune(&stream)?;
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(
        (stream.read(&x)?, stream.read(&y)?),
        (vec![2, 12, 12, 11], vec![6])
    );
    Ok(())
}

fn a_loop_starts_afresh() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (x, go_on) = (ctx.buffer_zeroed(1)?, ctx.buffer_from(&[1u32])?);
    let limit = ctx.loop_limit(100)?;
    let graph = capture(&mut stream, |q| {
        q.while_loop(&go_on, &limit, |q| {
            q.enqueue(k.add(&x, 2))?;
            q.enqueue(k.less_than(&go_on, &x, 7)).map(drop)
        })
    })?;
    let exec = graph.tune(&stream)?.instantiate()?;
    assert_eq!((stream.read(&x)?, stream.read(&go_on)?), (vec![0], vec![1]));
    exec.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [8]);
    Ok(())
}

fn a_graph_that_runs_freely_keeps_what_its_runs_left() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let graph = chain(&mut stream, [k.add(&x, 3), k.add(&x, 4)])?;
    let graph = graph.tune_with(&stream, TuneOptions::new().run_freely(true))?;
    let total = stream.read(&x)?[0];
    assert!(total > 7 && total % 7 == 0, "{total}");
    assert_eq!(graph.tune_report().unwrap().compared_bytes(), 0);
    Ok(())
}

cases![
    buffers_and_pinned_memory_are_put_back,
    no_run_sees_what_an_earlier_one_left: Isolated,
    module_variables_are_put_back,
    aliases_and_undeclared_addresses_are_put_back,
    a_loop_starts_afresh,
    a_graph_that_runs_freely_keeps_what_its_runs_left,
];
