use cuda_graph::*;

pub fn with_no_guard(host: PinnedBuffer<u32>) -> u32 {
    host[0]
}

pub fn after_the_guard(host: PinnedBuffer<u32>) -> Result<u32> {
    let guard = host.lock()?;
    let values: &[u32] = &guard;
    drop(guard);
    Ok(values[0])
}

pub fn after_the_buffer(host: PinnedBuffer<u32>) -> Result<u32> {
    let guard = host.lock()?;
    drop(host);
    Ok(guard[0])
}

fn main() {}
