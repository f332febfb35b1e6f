//! What one rank does.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use cuda_graph::{Context, Enqueue, Error, Graph, Op, Result};
use cuda_graph_tests::fixture::{Basic, capture};

use crate::nccl::{Communicator, Id};

const LEN: usize = 1 << 16;
const PATIENCE: Duration = Duration::from_secs(60);
pub const LAUNCHES: u32 = 5;

/// Replays a step with an all-reduce in it, and checks each launch. Returns the graph of the step,
/// which keeps the group.
pub fn replay(
    ctx: &Context,
    group: Arc<Communicator>,
    rank: u16,
    world_size: u16,
) -> Result<Graph> {
    let (mut stream, basic) = (ctx.stream()?, Basic::load(ctx)?);
    let (own, total) = (ctx.buffer_unpooled(LEN)?, ctx.buffer_unpooled(LEN)?);
    let elsewhere = ctx.buffer_zeroed::<u32>(1)?;
    // NCCL connects the ranks at the first collective.
    group.all_reduce(&mut stream, [&own, &total])?;
    stream.synchronize()?;

    let graph = capture(&mut stream, |q| {
        q.enqueue(basic.add(&own, u32::from(rank) + 1))?;
        group.all_reduce(q, [&own, &total])?;
        q.enqueue(basic.mul(&total, 2))?;
        q.enqueue(Op::fill(&elsewhere, 1).label("unrelated"))
    })?
    .optimize_with(cuda_graph::OptimizeOptions::new().lanes(2))?;
    let exec = graph.try_clone()?.instantiate()?;
    for launch in 1..=LAUNCHES {
        exec.launch(&stream)?;
        let ranks = u32::from(world_size);
        let expected = launch.wrapping_mul(ranks * (ranks + 1));
        if let Some(found) = stream.read(&total)?.iter().find(|&&it| it != expected) {
            let message = format!("launch {launch} gave {found}, not {expected}");
            return Err(Error::other(message));
        }
    }
    Ok(graph)
}

/// Waits for all ranks. Rank 0 tells the others the group's id through `id_file`.
pub fn join(ctx: &Context, rank: u16, size: u16, id_file: &Path) -> Result<Arc<Communicator>> {
    let fail = |action, error| Error::other(format!("cannot {action} {id_file:?}: {error}"));
    if rank > 0 {
        let id = await_id(id_file).map_err(|error| fail("read", error))?;
        return Communicator::join(ctx, id, rank, size);
    }
    // A file that is already there is someone's data, or has an id that other ranks have read.
    let mut file = File::create_new(id_file).map_err(|error| fail("create", error))?;
    let group = Id::new().and_then(|id| {
        file.write_all(&id.0)
            .and_then(|()| file.sync_all())
            .map_err(|error| fail("write", error))?;
        Communicator::join(ctx, id, rank, size)
    });
    let removed = fs::remove_file(id_file).map_err(|error| fail("remove", error));
    group.and_then(|group| removed.map(|()| group))
}

fn await_id(file: &Path) -> io::Result<Id> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        match fs::read(file).map(<[u8; 128]>::try_from) {
            Ok(Ok(id)) => return Ok(Id(id)),
            Ok(Err(bytes)) if bytes.len() > size_of::<Id>() => {
                return Err(io::Error::other("it is too long for an NCCL id"));
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => thread::sleep(Duration::from_millis(50)),
        }
    }
    Err(io::Error::other(format!(
        "rank 0 wrote no id in {PATIENCE:?}"
    )))
}
