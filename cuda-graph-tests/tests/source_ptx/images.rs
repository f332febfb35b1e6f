//! The image checks, on cubins and fatbins from nvcc.

use cuda_graph_ptx::image::{self, Image};
use cuda_graph_ptx::rewrite::Refusal;
use libtest_mimic::Trial;

use crate::tools::Workbench;
use crate::{Result, trial};

pub fn trials() -> Vec<Trial> {
    vec![
        trial("real_images_pass_whole_and_fail_cut", real_images),
        trial("a_fatbins_ptx_is_read_however_it_is_packed", packings),
        trial("a_fatbins_ptx_is_used_only_if_it_is_what_runs", choices),
    ]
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

/// The target of the PTX that a device of this capability gets.
fn target(fatbin: &[u8], device: (u32, u32)) -> Option<std::result::Result<u32, Refusal>> {
    let text = image::embedded_ptx(fatbin, device)?.unpack();
    Some(text.map(|text| cuda_graph_ptx::parse(&text).unwrap().target.sm))
}

fn packings(bench: &Workbench) -> Result {
    let mut texts = Vec::new();
    for packing in [
        &["-Xfatbin=-compress=false"][..],
        &["-Xfatbin=-compress-all", "--compress-mode=speed"],
        &["-Xfatbin=-compress-all", "--compress-mode=size"],
    ] {
        let fatbin = bench.nvcc("tiny.cu", &[&["-fatbin", "-arch=sm_90"], packing].concat())?;
        let packed = image::embedded_ptx(&fatbin, (9, 0)).ok_or("no PTX")?;
        texts.push(packed.unpack()?);

        // No damage to one byte makes it panic, or take more than its limit.
        for place in (0..fatbin.len()).step_by(7) {
            let mut damaged = fatbin.clone();
            damaged[place] ^= 0x84;
            _ = image::embedded_ptx(&damaged, (9, 0)).map(|it| it.unpack());
        }
    }
    assert!(texts[0].contains(".entry tiny("), "{}", texts[0]);
    assert_eq!([&texts[1], &texts[2]], [&texts[0]; 2]);
    Ok(())
}

fn choices(bench: &Workbench) -> Result {
    let build = |flags: &[&str]| bench.nvcc("tiny.cu", &[&["-fatbin"], flags].concat());
    let older_ptx = build(&[
        "-gencode=arch=compute_80,code=compute_80",
        "-gencode=arch=compute_90,code=sm_90",
    ])?;
    assert_eq!(target(&older_ptx, (7, 5)), None);
    assert_eq!(target(&older_ptx, (8, 6)), Some(Ok(80)));
    assert_eq!(target(&older_ptx, (9, 0)), Some(Err(Refusal::NoPtx)));
    assert_eq!(target(&older_ptx, (10, 0)), Some(Ok(80)));

    let same_source = build(&["-arch=compute_80", "-code=compute_80,sm_90", "-lineinfo"])?;
    assert_eq!(target(&same_source, (9, 0)), Some(Ok(80)));

    let one_gpu = build(&["-gencode=arch=compute_90a,code=compute_90a"])?;
    assert_eq!(target(&one_gpu, (9, 0)), Some(Ok(90)));
    assert_eq!(target(&one_gpu, (10, 0)), None);

    let unfused = build(&["-arch=sm_90", "-Xptxas=-fmad=false"])?;
    assert_eq!(target(&unfused, (9, 0)), None);
    Ok(())
}
