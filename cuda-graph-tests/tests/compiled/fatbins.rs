//! A fatbin that holds PTX gains as the text would.

use cuda_graph::{In, Launch, OptimizeOptions, Out, Result};
use cuda_graph_ptx::image;
use cuda_graph_tests::cases;

use crate::bench::{Bench, WORDS, in_one_block, merged};

/// From `fatbinary --create=bias.fatbin --compress=false --image3=kind=ptx,sm=70,file=bias.ptx`. It is
/// checked in, since a machine with a GPU may have no toolkit.
const FATBIN: &[u8] = include_bytes!("bias.fatbin");

fn the_fatbin_holds_its_kernels_ptx() {
    let text = image::embedded_ptx(FATBIN, (9, 0)).unwrap().unpack();
    assert!(text.unwrap().contains(".entry scale_and_bias("));
}

fn its_kernels_get_programmatic_edges_and_are_merged() -> Result<()> {
    let b = Bench::new()?;
    let module = b.ctx.load_module(FATBIN)?;
    let kernel = module.kernel::<(Out<u32>, In<u32>, In<u32>, f32, u32)>("scale_and_bias")?;
    let launch = Launch::new(1, WORDS as u32);
    // SAFETY: each thread touches one word of each buffer.
    let op = |at: usize| unsafe { kernel.call(launch, (&b.x[at + 1], &b.x[at], &b.x[7], 1.5, 1)) };
    let ops = [0, 1, 2].map(op);
    let report = b.exec(&ops, OptimizeOptions::new())?.0.report().unwrap();
    assert_eq!(report.programmatic_edges(), 2, "{report}");
    assert_eq!(merged(b.exec(&ops, in_one_block())?.0.report()), [3, 1]);
    Ok(())
}

cases![
    the_fatbin_holds_its_kernels_ptx,
    its_kernels_get_programmatic_edges_and_are_merged: Gpu + Capability(9, 0),
];
