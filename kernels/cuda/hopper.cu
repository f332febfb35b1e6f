// nvcc: -arch=sm_90
// Distributed shared memory, and kernels for the far end of a programmatic edge.
#include <cooperative_groups.h>

#include "common.cuh"

// Each thread gets the index in the grid of its like in the cluster's next block, plus 1000 times
// the number of threads in the cluster, which they count in the first block's shared memory.
extern "C" __global__ void read_next_block(unsigned* out) {
  __shared__ unsigned indices[64], count;
  auto cluster = cooperative_groups::this_cluster();
  indices[threadIdx.x] = thread_in_grid();
  if (first_in_block()) count = 0;
  cluster.sync();
  unsigned next = (cluster.block_rank() + 1) % cluster.num_blocks();
  unsigned index = cluster.map_shared_rank(indices, next)[threadIdx.x];
  atomicAdd(cluster.map_shared_rank(&count, 0), 1);
  cluster.sync();
  out[thread_in_grid()] = index + 1000 * *cluster.map_shared_rank(&count, 0);
  // A block's shared memory ends with it.
  cluster.sync();
}

DEVICE void wait() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// *x *= by, after the wait. One thread.
extern "C" __global__ void multiply_after_wait(volatile unsigned* x, unsigned by) {
  wait();
  *x = *x * by;
}

// The same, but it reads before the wait.
extern "C" __global__ void read_before_wait(volatile unsigned* x, unsigned by) {
  unsigned early = *x;
  wait();
  *x = early * by;
}

// Waits if `waits` is not 0, and touches nothing.
extern "C" __global__ void wait_if(unsigned*, unsigned waits) {
  if (waits) wait();
}
