//! The kernels whose GPU and host forms differ most give what plain Rust gives, on both.

use cuda_graph_tests::raw::Module;

use crate::rig::*;

/// Launches on the legacy stream, which `Memory::read` waits for.
macro_rules! launch {
    ($function:expr, $grid:expr, $block:expr, $($arg:expr),*) => {
        ok!(raw::launch($function, $grid, $block, LEGACY_STREAM, &[$(param(&$arg)),*]))
    };
}

fn wave(len: usize, step: f32) -> Vec<f32> {
    (0..len).map(|i| (i as f32 * step).sin()).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[track_caller]
fn assert_close(memory: &Memory, expected: &[f32]) {
    let seen = memory.read::<f32>();
    assert_eq!(seen.len(), expected.len());
    for (i, (seen, expected)) in seen.iter().zip(expected).enumerate() {
        assert!(
            (seen - expected).abs() < 1e-3,
            "[{i}]: {seen}, not {expected}"
        );
    }
}

fn load(ptx: &str) -> (Context, Module) {
    let ctx = Context::new(0);
    let module = ctx.load_module(ptx);
    (ctx, module)
}

fn mix_matches_its_model() {
    let ctx = Context::new(0);
    let (mut expected, input): (Vec<u32>, Vec<u32>) = ((0..1000).collect(), (50..87).collect());
    let memory = [ctx.memory_from(&expected), ctx.memory_from(&input)];
    let [to, from] = memory.each_ref().map(Memory::address);
    for (grid, salt, spin) in [(1, 1u32, 0u32), (3, 2, 20), (40, 3, 200)] {
        launch!(
            kernel(&ctx, "mix"),
            grid,
            64,
            to,
            1000u32,
            from,
            37u32,
            salt,
            spin
        );
        kernels::mix(&mut expected, &input, salt);
    }
    assert_eq!(memory[0].read::<u32>(), expected);
}

fn a_norm_and_a_projection_match_plain_rust() {
    let (ctx, module) = load(kernels::BENCH);
    let x = wave(576, 0.3);
    let memory = [
        ctx.memory_from(&x),
        ctx.zeroed(16 * 576 * 2),
        ctx.zeroed(16 * 4),
    ];
    let [input, matrix, output] = memory.each_ref().map(Memory::address);
    let [seed, norm, gemv] =
        ["decode_seed", "decode_rmsnorm", "decode_gemv"].map(|name| module.function(name));
    launch!(seed, 4, 256, matrix, 16 * 576u32, 1u32);
    launch!(norm, 1, 576, input, input, 576u32);
    launch!(gemv, 2, 256, output, matrix, input, 16u32, 576u32, 0u32);

    let rms = (dot(&x, &x) / 576.0 + 1e-5).sqrt();
    let normed: Vec<f32> = x.iter().map(|x| x / rms).collect();
    assert_close(&memory[0], &normed);
    let widen = |half: u16| f32::from_bits(u32::from(half) << 16);
    let weights: Vec<f32> = memory[1].read().into_iter().map(widen).collect();
    let product: Vec<f32> = weights.chunks(576).map(|row| dot(row, &normed)).collect();
    assert!(dot(&product, &product) > 0.1, "{product:?}");
    assert_close(&memory[2], &product);
}

fn attention_matches_plain_rust() {
    let (ctx, module) = load(kernels::BENCH);
    let (q, keys, values) = (wave(576, 0.7), wave(128 * 192, 0.7), wave(128 * 192, 0.03));
    let memory = [&q, &q, &keys, &values].map(|values| ctx.memory_from(values));
    let [y, query, k, v] = memory.each_ref().map(Memory::address);
    launch!(module.function("decode_attend"), 9, 128, y, query, k, v);

    let mut expected = Vec::new();
    for (head, query) in q.chunks(64).enumerate() {
        let start = head / 3 * 64;
        let weight = |key: &[f32]| (dot(query, &key[start..]) / 8.0).exp();
        let weights: Vec<f32> = keys.chunks(192).map(weight).collect();
        for column in start..start + 64 {
            let column: Vec<f32> = values.chunks(192).map(|row| row[column]).collect();
            expected.push(dot(&weights, &column) / weights.iter().sum::<f32>());
        }
    }
    assert_close(&memory[0], &expected);
}

fn the_solver_finds_a_known_solution_and_stops() {
    const SIDE: u32 = 21;
    let (ctx, module) = load(kernels::SOLVER);
    let (n, grid) = (SIDE * SIDE, (SIDE * SIDE).div_ceil(256));
    // A x for x = 1 counts each point's sides that lie on the boundary.
    let on_edge = |at: u32| f64::from(at == 0 || at == SIDE - 1);
    let rhs: Vec<f64> = (0..n)
        .map(|i| on_edge(i / SIDE) + on_edge(i % SIDE))
        .collect();
    let b_dot_b: f64 = rhs.iter().map(|b| b * b).sum();
    let memory = [(); 7].map(|()| ctx.memory_from(&rhs));
    let [x, state, go_on, r, p, ap, b] = memory.each_ref().map(Memory::address);
    let [reset, apply, step, turn, next] =
        ["cg_reset", "cg_apply", "cg_step", "cg_turn", "cg_next"].map(|name| module.function(name));

    launch!(reset, grid, 256, x, r, p, state, go_on, b, b_dot_b, n);
    for _ in 0..100 {
        launch!(apply, grid, 256, ap, p, state, SIDE);
        launch!(step, grid, 256, x, r, p, ap, state, n);
        launch!(turn, grid, 256, p, r, state, n);
        launch!(next, 1, 1, state, go_on, 1e-11f64, 1000u32);
    }
    let solution = memory[0].read::<f64>();
    assert!(
        solution.iter().all(|x| (x - 1.0).abs() < 1e-9),
        "{solution:?}"
    );
    let iterations = memory[1].read::<f64>()[3];
    assert!((20.0..100.0).contains(&iterations), "{iterations}");
    assert_eq!(memory[2].read::<u32>()[0], 0);
}

cases![
    mix_matches_its_model,
    a_norm_and_a_projection_match_plain_rust,
    attention_matches_plain_rust,
    the_solver_finds_a_known_solution_and_stops,
];
