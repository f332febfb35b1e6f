use std::sync::mpsc::Sender;

use cuda_graph::*;

pub fn keep(host: &PinnedBuffer<u32>, outside: Sender<&'static [u32]>) -> Op {
    Op::host_with(host, (), move |words, ()| outside.send(words).unwrap())
}

pub fn write(host: &PinnedBuffer<u32>) -> Op {
    Op::host_with(host, (), |words, ()| words[0] = 1)
}

fn main() {}
