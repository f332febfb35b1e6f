// nvcc: -arch=sm_90
#include "common.cuh"

static __device__ void write_cluster_size(unsigned* out) {
  if (!first_in_grid()) return;
  uint3 size;
  asm("mov.u32 %0, %%cluster_nctaid.x;" : "=r"(size.x));
  asm("mov.u32 %0, %%cluster_nctaid.y;" : "=r"(size.y));
  asm("mov.u32 %0, %%cluster_nctaid.z;" : "=r"(size.z));
  out[0] = size.x;
  out[1] = size.y;
  out[2] = size.z;
}

// out[0..3] = the size of this launch's clusters along x, y and z, in blocks.
extern "C" __global__ void cluster_size(unsigned* out) { write_cluster_size(out); }

// The same, compiled for clusters of two blocks.
extern "C" __global__ void __cluster_dims__(2, 1, 1) cluster_size_of_pairs(unsigned* out) {
  write_cluster_size(out);
}
