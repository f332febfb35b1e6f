// Two kernels that give a read-only load every chance to see an old value.
#include "common.cuh"

// x[0..32] = value, late. Until then the other blocks keep the old values in each L1 cache.
extern "C" __global__ void write_late(unsigned* x, unsigned value) {
  if (blockIdx.x == 0) {
    __nanosleep(20000);
    x[threadIdx.x] = value;
    return;
  }
  for (int turn = 0; turn < 10; turn++) {
    unsigned old;
    asm volatile("ld.global.ca.u32 %0, [%1];" : "=r"(old) : "l"(x + threadIdx.x));
    __nanosleep(300 + (old & 1));
  }
}

// Counts in *wrong the reads of x[0..32] that did not give `expected`. Blocks have 32 threads.
extern "C" __global__ void count_wrong(const unsigned* __restrict__ x,
                                       unsigned* __restrict__ wrong, unsigned expected) {
  if (x[threadIdx.x] != expected) atomicAdd(wrong, 1u);
}
