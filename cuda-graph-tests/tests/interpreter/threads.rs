//! Threads that part, meet and wait for each other. None of this may be taken for a race.

use cuda_graph::{Enqueue, InOut, Launch, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::setup;
use kernels::THREADS;

use crate::launch::{assert_gives, module_with, run};

fn lanes_that_loop_apart_meet_again() -> Result<()> {
    let steps = |thread: u32| {
        let next = |&n: &u32| (n != 1).then(|| if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
        std::iter::successors(Some(thread + 1), next).count() as u32 - 1
    };
    let total = |warp: u32| (32 * warp..32 * warp + 32).map(steps).sum::<u32>();
    let words = (0..64).map(|thread| steps(thread) + 1000 * total(thread / 32));
    assert_gives(THREADS, "diverge_and_meet", Launch::new(1, 64), words)
}

fn parts_of_a_warp_shuffle_by_themselves() -> Result<()> {
    let words = (0..64).map(|thread| thread / 8 * 64 + 28);
    assert_gives(THREADS, "shuffle_in_eights", Launch::new(1, 64), words)
}

fn a_barrier_does_not_wait_for_threads_that_have_ended() -> Result<()> {
    assert_gives(
        THREADS,
        "count_after_some_end",
        Launch::new(1, 96),
        [20; 40],
    )
}

fn a_spin_lock_passes_between_the_lanes_of_a_warp() -> Result<()> {
    assert_gives(THREADS, "count_under_lock", Launch::new(1, 32), [0, 32])
}

fn a_spin_lock_passes_between_warps_and_blocks() -> Result<()> {
    assert_gives(THREADS, "count_under_lock", Launch::new(3, 80), [0, 240])
}

fn a_block_can_wait_for_a_later_one() -> Result<()> {
    assert_gives(
        THREADS,
        "take_turns_backwards",
        Launch::new(5, 1),
        [5, 43210],
    )
}

fn named_barriers_order_a_producer_and_a_consumer() -> Result<()> {
    let words = (0..32).map(|lane| 600 + 4 * (31 - lane));
    assert_gives(THREADS, "produce_and_consume", Launch::new(1, 96), words)
}

fn fences_and_a_flag_order_two_warps() -> Result<()> {
    assert_gives(THREADS, "send_behind_flag", Launch::new(1, 64), [1, 42, 42])
}

fn warps_may_all_store_one_value_to_a_flag() -> Result<()> {
    assert_gives(THREADS, "raise_one_flag", Launch::new(1, 128), [1, 1])
}

fn warps_may_all_store_the_same_values_to_one_row() -> Result<()> {
    // The rows begin at other lanes in each warp, and the last warp is not full.
    let body = "rem.u32 %r0, %thread, 24; add.u32 %r1, %r0, 100; mad.wide.u32 %at, %r0, 8, %out;
        st.v2.u32 [%at], {%r0, %r1};";
    let words = run(&module_with("", body), "k", Launch::new(1, 100), 48)?;
    assert_eq!(words, Vec::from_iter((0..24).flat_map(|it| [it, it + 100])));
    Ok(())
}

fn a_loop_that_sleeps_or_has_a_fence_lets_a_later_block_run() -> Result<()> {
    for pause in ["membar.gl", "nanosleep.u32 20"] {
        let body = format!(
            "setp.eq.u32 %p, %block, 1; @%p st.global.u32 [%out], 7; @%p ret;
            again: {pause}; ld.global.cv.u32 %r0, [%out]; setp.eq.u32 %p, %r0, 0; @%p bra again;
            st.global.u32 [%out+4], %r0;"
        );
        let words = run(&module_with("", &body), "k", Launch::new(2, 1), 2)?;
        assert_eq!(words, [7, 7], "{pause}");
    }
    Ok(())
}

fn no_more_blocks_are_under_way_than_a_gpu_has_threads_for() -> Result<()> {
    // Each counts itself in, notes the count, loops over an atomic, and counts itself out.
    let body = "setp.ne.u32 %p, %thread, 0; @%p ret;
        atom.add.u32 %r0, [%out], 1; add.u32 %r0, %r0, 1; red.max.u32 [%out+4], %r0; mov.u32 %r1, 0;
        again: red.add.u32 [%out+8], 1; add.u32 %r1, %r1, 1; setp.lt.u32 %p, %r1, 40; @%p bra again;
        red.add.u32 [%out], -1;";
    let words = run(&module_with("", body), "k", Launch::new(600, 1024), 3)?;
    assert_eq!(words, [0, 2 * 132, 600 * 40]);
    Ok(())
}

fn a_block_that_arrives_and_ends_counts_once_at_its_clusters_barrier() -> Result<()> {
    let body = "setp.eq.u32 %p, %block, 0; @%p barrier.cluster.arrive; @%p ret;
        setp.eq.u32 %p, %thread, 32; @%p st.u32 [%out], 7;
        barrier.cluster.arrive; barrier.cluster.wait;
        setp.ne.u32 %p, %thread, 0; @%p ret;
        ld.u32 %r0, [%out]; st.u32 [%out+4], %r0;";
    let launch = Launch::new(2, 64).cluster(2);
    assert_eq!(run(&module_with("", body), "k", launch, 2)?, [7, 7]);
    Ok(())
}

fn a_loop_on_the_timer_ends() -> Result<()> {
    let words = run(THREADS, "spin_on_timer", Launch::new(1, 1), 2)?;
    assert!(matches!(words[..], [200..1_000_000, 1]), "{words:?}");
    Ok(())
}

fn a_cooperative_grid_meets_at_its_barrier() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let module = ctx.load_module(kernels::COOPERATIVE)?;
    let reverse = module.kernel::<(InOut<u32>, InOut<u32>, u32)>("cooperative_reverse")?;
    let x = ctx.buffer_from(&Vec::from_iter(0..3000))?;
    let (scratch, launch) = (ctx.buffer_zeroed(3000)?, Launch::new(20, 96).cooperative());
    // SAFETY: both buffers have 3,000 elements.
    stream.enqueue(unsafe { reverse.call(launch, (&x, &scratch, 3000)) })?;
    assert_eq!(stream.read(&x)?, Vec::from_iter((0..3000).rev()));
    Ok(())
}

fn blocks_of_a_cluster_reach_each_others_shared_memory() -> Result<()> {
    let launch = Launch::new(8, 64).cluster(4);
    let words = (0..512).map(|thread| thread / 256 * 256 + (thread + 64) % 256 + 256_000);
    assert_eq!(
        run(kernels::HOPPER, "read_next_block", launch, 512)?,
        Vec::from_iter(words)
    );
    Ok(())
}

cases![
    lanes_that_loop_apart_meet_again,
    parts_of_a_warp_shuffle_by_themselves,
    a_barrier_does_not_wait_for_threads_that_have_ended,
    a_spin_lock_passes_between_the_lanes_of_a_warp,
    a_spin_lock_passes_between_warps_and_blocks,
    a_block_can_wait_for_a_later_one,
    named_barriers_order_a_producer_and_a_consumer,
    fences_and_a_flag_order_two_warps,
    warps_may_all_store_one_value_to_a_flag,
    warps_may_all_store_the_same_values_to_one_row: Capability(9, 0),
    a_loop_that_sleeps_or_has_a_fence_lets_a_later_block_run: HostDriver,
    no_more_blocks_are_under_way_than_a_gpu_has_threads_for: HostDriver,
    a_block_that_arrives_and_ends_counts_once_at_its_clusters_barrier: HostDriver,
    a_loop_on_the_timer_ends,
    a_cooperative_grid_meets_at_its_barrier,
    blocks_of_a_cluster_reach_each_others_shared_memory: Capability(9, 0),
];
