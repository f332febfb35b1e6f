// A module with state of its own. Each load of it has its own counter.
#include "common.cuh"

__device__ unsigned counter;

// counter = value.
extern "C" __global__ void set_counter(unsigned value) {
  if (first_in_grid()) counter = value;
}

// Adds one to the counter, once a launch, and writes the new count to *out.
extern "C" __global__ void count_up(unsigned* out) {
  if (first_in_grid()) *out = atomicAdd(&counter, 1u) + 1;
}
