// nvcc: -arch=sm_90
// A kernel that moves its data with the tensor memory accelerator.
#include <cuda.h>

#include "common.cuh"

// to = from * by + 1, in tiles of 8 rows of 32 words. Each block of 32 by 8 threads takes one.
extern "C" __global__ void scale_tiles(const __grid_constant__ CUtensorMap from,
                                       const __grid_constant__ CUtensorMap to, unsigned by) {
  __shared__ __align__(128) unsigned tile[8][32];
  __shared__ __align__(8) unsigned long long arrived;
  unsigned tile_at = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&arrived);
  int x = 32 * blockIdx.x, y = 8 * blockIdx.y;

  // A bulk copy sees what threads did to shared memory only behind such a fence.
  auto publish = [] { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); };
  if (first_in_block()) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
    publish();
  }
  __syncthreads();
  if (first_in_block()) {
    // The bytes of the whole tile arrive, also where it lies outside the tensor.
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
                 "r"(unsigned(sizeof tile))
                 : "memory");
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(tile_at),
        "l"(&from), "r"(x), "r"(y), "r"(barrier)
        : "memory");
  }
  for (unsigned is_done = 0; !is_done;)
    asm volatile(
        "{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], 0;"
        " selp.u32 %0, 1, 0, done; }"
        : "=r"(is_done)
        : "r"(barrier)
        : "memory");

  unsigned& own = tile[threadIdx.y][threadIdx.x];
  own = own * by + 1;
  publish();
  __syncthreads();
  if (first_in_block()) {
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&to),
        "r"(x), "r"(y), "r"(tile_at)
        : "memory");
    // The block's shared memory must outlive the copy.
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
  }
}
