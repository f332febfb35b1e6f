#include <cooperative_groups.h>

#include "common.cuh"

// Reverses x[0..n] by way of scratch[0..n], with a grid-wide barrier in between.
// It traps unless the launch is cooperative.
extern "C" __global__ void cooperative_reverse(unsigned* x, unsigned* scratch, unsigned n) {
  GRID_STRIDE(i, n) scratch[i] = x[i];
  cooperative_groups::this_grid().sync();
  GRID_STRIDE(i, n) x[i] = scratch[n - 1 - i];
}
