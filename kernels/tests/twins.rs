//! The twins compute what the kernels' comments say.

use std::{ffi::c_void, thread};

use kernels::twins::{self, Hooks, Trap};

#[derive(Default)]
struct Conditions(Vec<(u64, u32)>);

impl Hooks for Conditions {
    fn set_conditional(&mut self, handle: u64, value: u32) {
        self.0.push((handle, value));
    }
}

/// Runs a twin with 64 bytes of shared memory, and gives the conditions that it set.
macro_rules! run {
    ($name:literal, $grid:expr, $block:expr $(, $arg:expr)*) => {{
        let twin = twins::find($name).unwrap();
        let (grid, block) = ([$grid, 1, 1], [$block, 1, 1]);
        let mut conditions = Conditions::default();
        let params: &[*const c_void] = &[$(&$arg as *const _ as *const c_void),*];
        // SAFETY: each test passes the kernel's own signature, and arrays of the sizes it names.
        unsafe { twin.run(grid, block, 64, params.as_ptr(), &mut conditions) }.map(|()| conditions.0)
    }};
}

#[test]
fn an_unknown_kernel_has_no_twin() {
    assert!(twins::find("absent").is_none());
}

#[test]
fn pointers_are_told_from_values() {
    let axpy = twins::find("axpy").unwrap();
    let pointers = [0, 1, 2, 3, 4, 64].map(|index| axpy.is_pointer(index));
    assert_eq!(pointers, [false, true, true, false, false, false]);
}

#[test]
fn mix_matches_its_model_on_any_grid() {
    for (grid, inputs) in [(1, 0), (3, 7), (200, 100)] {
        let input: Vec<u32> = (0..inputs).collect();
        let mut out: Vec<u32> = (100..150).collect();
        let mut expected = out.clone();
        kernels::mix(&mut expected, &input, 9);
        let (to, from) = (out.as_mut_ptr(), input.as_ptr());
        run!("mix", grid, 32, to, 50u32, from, inputs, 9u32, 5u32).unwrap();
        assert_eq!(out, expected);
    }
}

#[test]
fn one_thread_an_element_covers_only_the_threads_launched() {
    let mut x = [0.0f32; 100];
    run!("bump", 2, 32, x.as_mut_ptr(), 100u32).unwrap();
    assert_eq!((&x[..64], &x[64..]), (&[1.0; 64][..], &[0.0; 36][..]));
}

#[test]
fn a_trap_is_an_error_and_the_next_launch_works() {
    assert_eq!(run!("trap_now", 2, 1), Err(Trap));
    let (mut sum, words) = (0u32, [3u32; 17]);
    let (out, input) = (&raw mut sum, words.as_ptr());
    assert_eq!(run!("shared_sum", 1, 32, out, input, 17u32), Err(Trap));
    run!("shared_sum", 1, 32, out, input, 16u32).unwrap();
    assert_eq!(sum, 48);
}

#[test]
fn a_loop_stops_at_its_limit_and_says_so() {
    let (value, mut state) = (1u32, [9u32; 2]);
    let (wanted, at) = (&raw const value, state.as_mut_ptr());
    let conditions = [1u32, 0, 0]
        .map(|first| run!("cuda_graph_loop_turn", 1, 1, 7u64, wanted, at, 2u32, first).unwrap());
    assert_eq!(conditions, [[(7, 1)], [(7, 1)], [(7, 0)]]);
    assert_eq!(state, [2, 1]);
}

#[test]
fn a_grid_barrier_holds_across_blocks() {
    let (mut x, mut scratch) = ([1u32, 2, 3, 4, 5], [0u32; 5]);
    let (words, spare) = (x.as_mut_ptr(), scratch.as_mut_ptr());
    run!("cooperative_reverse", 3, 2, words, spare, 5u32).unwrap();
    assert_eq!(x, [5, 4, 3, 2, 1]);
}

#[test]
fn threads_run_twins_at_once() {
    let mut count = 0u32;
    let address = (&raw mut count).expose_provenance();
    thread::scope(|scope| {
        for grid in 1..=4 {
            scope.spawn(move || {
                for _ in 0..10_000 {
                    run!("atomic_add_u32", grid, 32, address, 1u32).unwrap();
                }
            });
        }
    });
    assert_eq!(count, 40_000);
}

#[test]
fn the_fused_projection_splits_one_matrix_product() {
    let mut matrix = vec![0u128; 16 * 2];
    let input: Vec<f32> = (0..16).map(|i| i as f32).collect();
    let (weights, x) = (matrix.as_mut_ptr(), input.as_ptr());
    run!("decode_seed", 1, 32, weights, 256u32, 1u32).unwrap();
    let halves = matrix.iter().flat_map(|group| {
        (0..8).map(move |i| f32::from_bits(u32::from((group >> (16 * i)) as u16) << 16))
    });
    let values: Vec<f32> = halves.collect();
    let dot = |row: &[f32]| row.iter().zip(&input).map(|(w, x)| w * x).sum::<f32>();

    let (mut q, mut k, mut v) = ([0f32; 8], [0f32; 4], [0f32; 4]);
    let [to_q, to_k, to_v] = [q.as_mut_ptr(), k.as_mut_ptr(), v.as_mut_ptr()];
    let weights = matrix.as_ptr();
    run!(
        "decode_qkv",
        2,
        256,
        to_q,
        to_k,
        to_v,
        weights,
        x,
        8u32,
        4u32,
        16u32
    )
    .unwrap();
    for (got, row) in [&q[..], &k, &v].concat().iter().zip(values.chunks(16)) {
        assert!(*got != 0.0 && (got - dot(row)).abs() < 1e-5, "{got}");
    }
}

/// Runs `iterations` iterations on b = 1, whether or not they are needed.
fn solve(side: u32, iterations: u32, tolerance: f64, cap: u32) -> (Vec<f64>, [f64; 5], u32) {
    let n = side * side;
    let grid = n.div_ceil(64);
    let mut vectors = [(); 5].map(|()| vec![1.0f64; n as usize]);
    let [x, r, p, ap, b] = vectors.each_mut().map(|vector| vector.as_mut_ptr());
    let (mut state, mut go_on) = ([f64::NAN; 5], 0u32);
    let (scalars, flag) = (state.as_mut_ptr(), &raw mut go_on);
    run!(
        "cg_reset",
        grid,
        64,
        x,
        r,
        p,
        scalars,
        flag,
        b,
        f64::from(n),
        n
    )
    .unwrap();
    for _ in 0..iterations {
        run!("cg_apply", grid, 64, ap, p, scalars, side).unwrap();
        run!("cg_step", grid, 64, x, r, p, ap, scalars, n).unwrap();
        run!("cg_turn", grid, 64, p, r, scalars, n).unwrap();
        run!("cg_next", 1, 1, scalars, flag, tolerance, cap).unwrap();
    }
    let [solution, ..] = vectors;
    (solution, state, go_on)
}

#[test]
fn the_solver_solves_a_grid_that_does_not_fill_its_blocks() {
    let (x, _, go_on) = solve(13, 100, 1e-10, 100);
    let at = |row: i32, column: i32| match (row, column) {
        (0..13, 0..13) => x[(row * 13 + column) as usize],
        _ => 0.0,
    };
    for (row, column) in (0..169).map(|i| (i / 13, i % 13)) {
        let around = [(-1, 0), (1, 0), (0, -1), (0, 1)].map(|(r, c)| at(row + r, column + c));
        let product = 4.0 * at(row, column) - around.iter().sum::<f64>();
        assert!((product - 1.0).abs() < 1e-9, "{product}");
    }
    assert_eq!(go_on, 0);
}

#[test]
fn iterations_after_the_end_change_nothing() {
    assert_eq!(solve(13, 4, 0.0, 5).2, 1);
    assert_eq!(solve(13, 5, 0.0, 5), solve(13, 9, 0.0, 5));
    let exact = (vec![0.25], [0.0, 0.0, 0.0, 1.0, 1.0], 0);
    assert_eq!(solve(1, 9, 0.0, 100), exact);
}
