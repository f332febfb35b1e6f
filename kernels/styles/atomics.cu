// A reduction that ends in an atomic. It sums in fixed point, so that every order gives the same
// bits. A block of 256 threads takes 1,024 floats.

#include <cstdint>

constexpr float kOne = 1 << 16;

extern "C" __global__ void accumulate(const float* __restrict__ values,
                                      unsigned long long* total, int count) {
  __shared__ uint32_t block_total;
  if (threadIdx.x == 0) block_total = 0;
  __syncthreads();

  uint32_t sum = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    sum += __float2uint_rn(fabsf(values[i]) * kOne);
  }
  for (int offset = 16; offset > 0; offset >>= 1) sum += __shfl_down_sync(~0u, sum, offset);
  if ((threadIdx.x & 31) == 0) atomicAdd(&block_total, sum);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(total, block_total);
}

// Divides by the mean that `accumulate` has summed.
extern "C" __global__ void normalize(const float* __restrict__ values,
                                     const unsigned long long* __restrict__ total,
                                     float* __restrict__ out, int count) {
  const float scale = count * kOne / *total;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    out[i] = values[i] * scale + 0.125f;
  }
}
