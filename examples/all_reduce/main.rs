//! Captures an NCCL all-reduce between two kernels, and replays it. Start one process for each GPU.

#[path = "../library_timings/load.rs"]
mod load;
mod nccl;
mod rank;

use std::ffi::OsString;
use std::path::Path;
use std::{env, process::ExitCode};

use cuda_graph::{BoxError, Context};

const USAGE: &str = "\
usage: all_reduce RANK WORLD_SIZE ID_FILE [DEVICE]

Rank 0 creates ID_FILE, the other ranks wait for it, and it is removed once all have joined.
DEVICE is RANK modulo the number of devices, unless it is given.";

fn main() -> ExitCode {
    match run(&env::args_os().skip(1).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[OsString]) -> Result<(), BoxError> {
    let (rank, world_size, id_file, device) = match arguments {
        [rank, size, file, device @ ..] if device.len() < 2 => (rank, size, file, device.first()),
        _ => return Err(format!("expected three or four arguments\n{USAGE}").into()),
    };
    let (rank, world_size) = (number(rank)?, number(world_size)?);
    if rank >= world_size {
        return Err(format!("rank {rank} is not below the world size, {world_size}").into());
    }
    let device = device.map(number).transpose()?;
    if world_size == 1 {
        // SAFETY: there is no other thread yet. A lone rank has no need of a network.
        unsafe { env::set_var("NCCL_SOCKET_IFNAME", "=lo") };
    }
    nccl::api::load()?;
    let ordinal = match device {
        Some(device) => device.into(),
        None => usize::from(rank) % Context::device_count()?.max(1),
    };
    let ctx = Context::new(ordinal)?;
    let group = rank::join(&ctx, rank, world_size, Path::new(id_file))?;
    rank::replay(&ctx, group, rank, world_size)?;
    let (name, launches) = (ctx.name(), rank::LAUNCHES);
    println!("rank {rank} of {world_size}, on {name}: {launches} launches gave the right sums");
    Ok(())
}

fn number(text: &OsString) -> Result<u16, String> {
    let number = text.to_str().and_then(|text| text.parse().ok());
    number.ok_or_else(|| format!("{text:?} is not a number from 0 to 65535\n{USAGE}"))
}
