use cuda_graph::*;

pub fn with_no_promise(kernel: Kernel<(In<f32>,)>, x: &Buffer<f32>) -> Op {
    kernel.call(Launch::linear(1), (x,))
}

pub fn with_other_elements(kernel: Kernel<(In<f32>,)>, x: &Buffer<u32>) -> Op {
    unsafe { kernel.call(Launch::linear(1), (x,)) }
}

// A kernel's access would pass by the guard.
pub fn with_pinned_memory(kernel: Kernel<(In<f32>,)>, x: &PinnedBuffer<f32>) -> Op {
    unsafe { kernel.call(Launch::linear(1), (x,)) }
}

fn main() {}
