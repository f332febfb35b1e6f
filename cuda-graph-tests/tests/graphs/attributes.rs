//! Launch attributes, and the options of instantiation.

use cuda_graph::{
    Buffer, Context, Enqueue, ErrorKind, Graph, InOut, InstantiateOptions, Launch, Op, Out, Result,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, setup};

use crate::rig::{add_with, assert_rebuilt, assert_updated, launched, put, shared_sum, words};
use crate::ways::all_ways;

/// 96 KiB of `u32`s.
const MANY: usize = 24 << 10;

fn shared_memory_above_48_kib_needs_no_opt_in() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (input, [out]) = (ctx.buffer_from(&vec![1u32; MANY])?, words(&ctx));
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(Op::fill(&input, 1))?;
        q.enqueue(k.add(&input, 1))?;
        q.enqueue(shared_sum(&k, &out, &input)?)?;
        q.enqueue(k.add(&out, 1)).map(drop)
    };
    for way in all_ways(&stream, &step)? {
        put(&stream, &out, 0)?;
        way.run()?;
        assert_eq!(stream.read(&out)?, [2 * MANY as u32 + 1], "{way}");
    }
    Ok(())
}

fn shared_memory_grows_in_place_up_to_the_devices_limit() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (input, [out]) = (ctx.buffer_from(&vec![1u32; 1 << 18])?, words(&ctx));
    let mut graph = Graph::new(&ctx);
    let id = graph.add(shared_sum(&k, &out, &input.slice(..8)?)?, &[])?;
    let mut exec = graph.instantiate()?;
    assert_updated(
        exec.set(id, shared_sum(&k, &out, &input.slice(..MANY)?)?)?,
        1,
    );
    let too_much = exec.set(id, shared_sum(&k, &out, &input)?);
    assert_refused(
        too_much,
        ErrorKind::InvalidInput,
        &["1048576 bytes of shared memory"],
    );
    assert_eq!(launched(&exec, &stream, &out)?, [MANY as u32]);
    Ok(())
}

fn cluster_size(ctx: &Context, out: &Buffer<u32>, cluster: [u32; 2]) -> Result<Op> {
    assert_eq!(out.len(), 3);
    let kernel = ctx
        .load_module(kernels::CLUSTER)?
        .kernel::<(Out<u32>,)>("cluster_size")?;
    // SAFETY: the kernel writes three elements.
    Ok(unsafe { kernel.call(Launch::new([4, 4], 32).cluster(cluster), (out,)) })
}

fn a_kernel_sees_its_cluster() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let out = ctx.buffer_zeroed(3)?;
    let op = cluster_size(&ctx, &out, [4, 2])?;
    for way in all_ways(&stream, &|q| q.enqueue(op.clone()).map(drop))? {
        put(&stream, &out, 0)?;
        way.run()?;
        assert_eq!(stream.read(&out)?, [4, 2, 1], "{way}");
    }
    Ok(())
}

fn a_cluster_survives_updates_and_changes_by_a_rebuild() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (first, second) = (ctx.buffer_zeroed(3)?, ctx.buffer_zeroed(3)?);
    let mut graph = Graph::new(&ctx);
    let id = graph.add(cluster_size(&ctx, &first, [2, 2])?, &[])?;
    let mut exec = graph.instantiate()?;
    assert_updated(exec.set(id, cluster_size(&ctx, &second, [2, 2])?)?, 1);
    assert_eq!(launched(&exec, &stream, &second)?, [2, 2, 1]);
    let back = cluster_size(&ctx, &first, [2, 2])?;
    exec.update(&capture(&mut stream, |q| q.enqueue(back))?)?;
    assert_eq!(launched(&exec, &stream, &first)?, [2, 2, 1]);
    assert_rebuilt(
        exec.set(id, cluster_size(&ctx, &first, [1, 4])?)?,
        "launch attribute",
    );
    for bad in [[3, 1], [4, 4], [0, 1]] {
        let refused = exec.set(id, cluster_size(&ctx, &first, bad)?);
        assert_refused(refused, ErrorKind::InvalidInput, &["cluster of"]);
    }
    assert_eq!(launched(&exec, &stream, &first)?, [1, 4, 1]);
    Ok(())
}

fn a_cluster_on_an_older_device_names_what_it_needs() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let refused = stream.enqueue(add_with(&k, Launch::new(2, 32).cluster(2), &x, 1)?);
    assert_refused(
        refused,
        ErrorKind::Unsupported,
        &["compute capability 9.0", "8.0"],
    );
    Ok(())
}

fn a_cooperative_kernel_waits_for_its_whole_grid() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let module = ctx.load_module(kernels::COOPERATIVE)?;
    let kernel = module.kernel::<(InOut<u32>, Out<u32>, u32)>("cooperative_reverse")?;
    let ascending: Vec<u32> = (0..4096).collect();
    let descending: Vec<u32> = (0..4096).rev().collect();
    let (x, other, scratch) = (
        ctx.buffer_zeroed(4096)?,
        ctx.buffer_from(&ascending)?,
        ctx.buffer_zeroed(4096)?,
    );
    // SAFETY: all buffers have 4096 elements, and the launch is cooperative.
    let reverse = |x, blocks: u32| unsafe {
        kernel.call(Launch::new(blocks, 128).cooperative(), (x, &scratch, 4096))
    };
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(Op::upload(&ascending, &x))?;
        q.enqueue(reverse(&x, 8)).map(drop)
    };
    for way in all_ways(&stream, &step)? {
        put(&stream, &x, 0)?;
        way.run()?;
        assert!(stream.read(&x)? == descending, "{way}");
    }

    let mut graph = Graph::new(&ctx);
    let id = graph.add(reverse(&x, 8), &[])?;
    let mut exec = graph.instantiate()?;
    let update = exec.set(id, reverse(&other, 16))?;
    assert_refused(
        exec.set(id, reverse(&x, 1 << 20)),
        ErrorKind::InvalidInput,
        &["cooperative", "at once"],
    );
    assert!(launched(&exec, &stream, &other)? == descending, "{update}");
    Ok(())
}

fn kernels_run_at_any_priority() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let ([x], priorities) = (words(&ctx), ctx.priorities()?);
    let at = |priority, by| add_with(&k, Launch::linear(1).priority(priority), &x, by);
    let step = |q: &mut dyn Enqueue| {
        priorities
            .clone()
            .try_for_each(|priority| q.enqueue(at(priority, 1)?).map(drop))
    };
    for way in all_ways(&stream, &step)? {
        put(&stream, &x, 0)?;
        way.run()?;
        assert_eq!(
            stream.read(&x)?,
            [priorities.clone().count() as u32],
            "{way}"
        );
    }

    let (mut graph, mut new) = (Graph::new(&ctx), Graph::new(&ctx));
    let id = graph.add(at(*priorities.start(), 1)?, &[])?;
    new.add(at(*priorities.start(), 30)?, &[])?;
    let mut exec = graph.instantiate()?;
    put(&stream, &x, 0)?;
    assert_updated(exec.set(id, at(*priorities.start(), 2)?)?, 1);
    exec.launch(&stream)?;
    exec.update(&new)?;
    assert_eq!(launched(&exec, &stream, &x)?, [32]);
    Ok(())
}

fn each_option_gives_an_exec_that_runs_and_rebuilds() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let plain = InstantiateOptions::new();
    for options in [
        plain.auto_free(true),
        plain.node_priority(true),
        plain.device_launch(true),
    ] {
        let x = ctx.buffer_unpooled(1)?;
        put(&stream, &x, 0)?;
        let graph = capture(&mut stream, |q| q.enqueue(k.add(&x, 1)))?;
        assert!(graph.validate_with(options).is_valid(), "{options:?}");
        let mut exec = graph.instantiate_with(options)?;
        exec.upload(&stream)?;
        assert_eq!(launched(&exec, &stream, &x)?, [1], "{options:?}");
        let longer = capture(&mut stream, |q| {
            q.enqueue(k.mul(&x, 10))
                .and_then(|_| q.enqueue(k.add(&x, 2)))
        })?;
        assert_rebuilt(exec.update_or_rebuild(longer)?, "became 2");
        assert_eq!(launched(&exec, &stream, &x)?, [12], "{options:?}");
    }
    Ok(())
}

fn options_that_the_driver_refuses_hand_the_graph_back() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let ([x], clash) = (
        words(&ctx),
        InstantiateOptions::new()
            .auto_free(true)
            .device_launch(true),
    );
    let graph = capture(&mut stream, |q| q.enqueue(k.add(&x, 1)))?;
    assert!(!graph.validate_with(clash).is_valid());
    let rejected = graph.instantiate_with(clash).unwrap_err();
    assert!(
        rejected.to_string().contains("cuGraphInstantiate"),
        "{rejected}"
    );
    assert_eq!(
        launched(&rejected.into_inner().instantiate()?, &stream, &x)?,
        [1]
    );
    Ok(())
}

fn a_priority_that_the_device_lacks_is_refused() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let refused = stream.enqueue(add_with(&k, Launch::new(1, 1).priority(7), &x, 1)?);
    assert_refused(refused, ErrorKind::InvalidInput, &["priority 7"]);
    assert_eq!(stream.read(&x)?, [0]);
    Ok(())
}

cases![
    shared_memory_above_48_kib_needs_no_opt_in: Capability(8, 0),
    shared_memory_grows_in_place_up_to_the_devices_limit: Capability(8, 0),
    a_kernel_sees_its_cluster: Capability(9, 0),
    a_cluster_survives_updates_and_changes_by_a_rebuild: Capability(9, 0),
    a_cluster_on_an_older_device_names_what_it_needs: HostDriver + Env("HOST_DRIVER_CAPABILITY", "80"),
    a_cooperative_kernel_waits_for_its_whole_grid,
    kernels_run_at_any_priority,
    each_option_gives_an_exec_that_runs_and_rebuilds,
    options_that_the_driver_refuses_hand_the_graph_back: NotUnderSanitizer,
    a_priority_that_the_device_lacks_is_refused,
];
