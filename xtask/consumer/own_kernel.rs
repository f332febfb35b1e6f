//! An outside crate's tests of its own kernel.

use cuda_graph::{Context, Graph, In, Launch, Result};

const BUMP: &str = include_str!("bump.ptx");

/// The signature hides the kernel's writes, so two calls seem to need no edge.
fn run_with_a_false_signature() -> Result<()> {
    let ctx = Context::new(0)?;
    let (stream, x) = (ctx.stream()?, ctx.buffer_from(&[0, 1, 2])?);
    let bump = ctx.load_module(BUMP)?.kernel::<(In<u32>, u32)>("bump")?;
    let mut graph = Graph::new(&ctx);
    for by in [1, 2] {
        // SAFETY: it stays inside the buffer, whose values nothing relies on.
        graph.add(unsafe { bump.call(Launch::new(1, 3), (&x, by)) }, &[])?;
    }
    graph.instantiate()?.launch(&stream)?;
    stream.synchronize()
}

#[test]
fn an_expected_race_is_counted() {
    assert!(cuda_graph_testing::is_host_driver());
    let races = cuda_graph_testing::expecting_races(|| run_with_a_false_signature().unwrap());
    assert_eq!(races, 1);
}

#[test]
#[ignore = "it must fail"]
fn a_race_fails_its_test() -> Result<()> {
    run_with_a_false_signature()
}
