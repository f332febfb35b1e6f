//! The image checks, on cubins and fatbins from nvcc.

use cuda_graph_ptx::image::{self, Image};
use libtest_mimic::Trial;

use crate::tools::Workbench;
use crate::{Result, trial};

pub fn trials() -> Vec<Trial> {
    vec![trial("real_images_pass_whole_and_fail_cut", real_images)]
}

fn real_images(bench: &Workbench) -> Result {
    for flags in [
        &["-cubin", "-arch=sm_90", "-rdc=true"][..],
        &["-cubin", "-arch=sm_120", "-lineinfo"],
        &["-fatbin", "-arch=sm_90", "-Xfatbin=-compress-all"],
        &["-fatbin", "-arch=sm_100", "-Xfatbin=-compress=false"],
    ] {
        let bytes = bench.nvcc("portable.cu", flags)?;
        let expected = match flags[0] {
            "-cubin" => Image::Cubin(&bytes),
            _ => Image::Fatbin(&bytes),
        };
        assert!(image::inspect(&bytes)? == expected, "{flags:?}");
        let accepted = (0..bytes.len()).find(|&size| image::inspect(&bytes[..size]).is_ok());
        assert_eq!(accepted, None, "{flags:?} cut from {} bytes", bytes.len());
    }
    Ok(())
}
