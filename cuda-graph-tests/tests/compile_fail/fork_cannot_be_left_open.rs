use cuda_graph::*;

pub fn keep_the_fork(capture: &mut GraphCapture<'_>) -> Result<()> {
    let mut kept = None;
    capture.fork(|fork| Ok(kept = Some(fork)))
}

pub fn keep_a_branch(fork: &mut Fork<'_>) -> Result<()> {
    let mut kept = None;
    fork.branch(|branch| Ok(kept = Some(branch)))
}

pub fn end_in_mid_fork(mut capture: GraphCapture<'_>) -> Result<Graph> {
    capture.fork(|_| capture.end())
}

fn main() {}
