// Loops and sums that several kernels use. They look along x only, and counts must be below 2^31.
// The warp and block sums need whole warps, all of whose threads call them.
#pragma once

#define DEVICE static __device__ __forceinline__

DEVICE bool first_lane() { return threadIdx.x % 32 == 0; }
DEVICE bool first_in_block() { return (threadIdx.x | threadIdx.y | threadIdx.z) == 0; }
DEVICE bool first_in_grid() {
  return first_in_block() && (blockIdx.x | blockIdx.y | blockIdx.z) == 0;
}



DEVICE unsigned thread_in_grid() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Every i below n, shared among the threads of the grid or of a block. Unrolling would cost every
// thread a division, to count turns that are nearly always one.
#define GRID_STRIDE(i, n) \
  _Pragma("unroll 1") for (unsigned i = thread_in_grid(); i < (n); i += gridDim.x * blockDim.x)
#define BLOCK_STRIDE(i, n) \
  _Pragma("unroll 1") for (unsigned i = threadIdx.x; i < (n); i += blockDim.x)

template <class T, class Combine> DEVICE T warp_reduce(T value, Combine combine) {
  for (int distance = 16; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  return value;
}

template <class T, class Combine> DEVICE T block_reduce(T value, T neutral, Combine combine) {
  __shared__ T of_warp[32];
  value = warp_reduce(value, combine);
  // An earlier call may still be reading.
  __syncthreads();
  if (first_lane()) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  unsigned lane = threadIdx.x % 32;
  return warp_reduce(lane < blockDim.x / 32 ? of_warp[lane] : neutral, combine);
}

template <class T> DEVICE T* dynamic_shared() {
  extern __shared__ uint4 dynamic_shared_memory[];
  return reinterpret_cast<T*>(dynamic_shared_memory);
}

DEVICE unsigned dynamic_shared_bytes() {
  unsigned bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes;
}

// Every thread that takes part gets the result.
template <class T> DEVICE T warp_sum(T value) {
  return warp_reduce(value, [](T a, T b) { return a + b; });
}
template <class T> DEVICE T block_sum(T value) {
  return block_reduce(value, T(0), [](T a, T b) { return a + b; });
}
DEVICE float block_max(float value) {
  return block_reduce(value, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
}

// The dot product of eight bfloat16 weights with eight floats. Both are aligned to 16 bytes.
DEVICE float dot8_bf16(const uint4* weights, const float* x) {
  uint4 w = *weights;
  float4 a = reinterpret_cast<const float4*>(x)[0], b = reinterpret_cast<const float4*>(x)[1];
  auto low = [](unsigned pair) { return __uint_as_float(pair << 16); };
  auto high = [](unsigned pair) { return __uint_as_float(pair & 0xffff0000u); };
  return low(w.x) * a.x + high(w.x) * a.y + low(w.y) * a.z + high(w.y) * a.w +
         low(w.z) * b.x + high(w.z) * b.y + low(w.w) * b.z + high(w.w) * b.w;
}

// One warp's product of a bfloat16 row with x. `cols` is a multiple of 8.
DEVICE float row_dot_bf16(const unsigned short* matrix, unsigned row, const float* x,
                          unsigned cols) {
  const uint4* weights = reinterpret_cast<const uint4*>(matrix) + size_t(row) * (cols / 8);
  float sum = 0;
#pragma unroll 3
  for (int group = threadIdx.x % 32; group < int(cols / 8); group += 32)
    sum += dot8_bf16(weights + group, x + 8 * group);
  return warp_sum(sum);
}
