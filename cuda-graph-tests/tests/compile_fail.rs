//! Misuse does not compile. Each `.stderr` holds the reason; `TRYBUILD=overwrite` writes them anew.

use cuda_graph::{
    Buffer, Context, Dynamic, Error, Event, Graph, GraphExec, Kernel, LazyExec, Module, Op,
    PinnedBuffer, Region, Stream, StreamHandle, TensorMap,
};

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/compile_fail/*.rs");
}

// What no case there keeps on its thread can be shared.
const _: fn() = || {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Context, Stream, StreamHandle, Event, Error)>();
    shareable::<(Buffer<u8>, PinnedBuffer<u8>, Module, Kernel<Dynamic>, Op)>();
    shareable::<(Graph, GraphExec, LazyExec, Region, TensorMap<u8>)>();
};
