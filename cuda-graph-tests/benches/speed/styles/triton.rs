//! Kernels that Triton compiles on this machine.

use std::process::{self, Command};
use std::{env, fs};

use cuda_graph::{Arg, Dynamic, Launch};

use super::authors::{Maker, Style};
use crate::Outcome;
use crate::rig::Rig;

const SCRIPT: &str = include_str!("triton_kernels.py");
const NO_TRITON: i32 = 77;
const FLOATS_A_BLOCK: usize = 1024;

/// `None` if this machine has no Triton.
pub fn load(rig: &Rig, name: &'static str) -> Outcome<Option<Style>> {
    // Triton reads a kernel's source from its file.
    let script = env::temp_dir().join(format!("cuda_graph_triton_{}.py", process::id()));
    fs::write(&script, SCRIPT)?;
    let (major, minor) = rig.ctx.compute_capability();
    let mut python = Command::new("python3");
    let output = python
        .arg(&script)
        .args([name, &format!("{major}{minor}")])
        .output();
    fs::remove_file(script)?;
    let output = match output {
        Ok(output) if output.status.success() => String::from_utf8(output.stdout)?,
        Ok(output) if output.status.code() != Some(NO_TRITON) => {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        _ => return Ok(None),
    };
    let [shared, warps, ptx] = output.splitn(3, '\n').collect::<Vec<_>>()[..] else {
        return Err(format!("Triton's script printed {output:?}").into());
    };
    let (shared, threads) = (shared.parse()?, 32 * warps.parse::<u32>()?);
    let kernel = rig.ctx.load_module(ptx)?.kernel::<Dynamic>(name)?;
    let is_parameter = |line: &&str| line.trim_start().starts_with(".param") && line.contains(name);
    let parameters = ptx.lines().filter(is_parameter).count();

    let make: Maker = Box::new(move |call| {
        let (x, w, y) = (Arg::read(call.x), Arg::read(call.w), Arg::write(call.y));
        let mut args = vec![x, w, y, Arg::value(call.len())];
        // Triton appends pointers to scratch memory, which these kernels do not use.
        args.resize(parameters, Arg::null());
        let launch = Launch::new(call.blocks, threads).shared_memory(shared);
        // SAFETY: a block reads its floats of `x` and as many of `w`, and writes those of `y`.
        unsafe { kernel.call(launch, args) }
    });
    Ok(Some(Style::new(FLOATS_A_BLOCK, make)))
}
