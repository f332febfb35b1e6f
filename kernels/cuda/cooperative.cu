#include "common.cuh"

#ifdef __CUDACC__
#include <cooperative_groups.h>
DEVICE void grid_barrier() { cooperative_groups::this_grid().sync(); }
#else
DEVICE void grid_barrier() {}
#endif

// Reverses x[0..n] by way of scratch[0..n], with a grid-wide barrier in between.
// On a GPU it traps unless the launch is cooperative.
extern "C" __global__ void cooperative_reverse(unsigned* x, unsigned* scratch, unsigned n) {
  GRID_STRIDE(i, n) scratch[i] = x[i];
  grid_barrier();
  GRID_STRIDE(i, n) x[i] = scratch[n - 1 - i];
}
