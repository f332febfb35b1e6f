// Variables and kernels with names of every kind that C++ has.
#include "common.cuh"

struct Params {
  unsigned factor, offset;
};

__constant__ Params params = {2, 1};
__constant__ unsigned taps[4] = {1, 2, 3, 4};
__device__ unsigned total;
__device__ unsigned table[4] = {10, 20, 30, 40};
__device__ unsigned char letters[8] = "abcdefg";

namespace left {
__device__ unsigned level = 5;
namespace inner {
__constant__ unsigned depth = 7;
}
}  // namespace left

namespace right {
__device__ unsigned level = 6;
}

// x[0] = x[0] * params.factor + params.offset.
extern "C" __global__ void apply_params(unsigned* x) {
  if (first_in_grid()) *x = *x * params.factor + params.offset;
}

// x[0] += the first n taps. Constants that are read in a loop stay in constant memory.
extern "C" __global__ void add_taps(unsigned* x, unsigned n) {
  if (!first_in_grid()) return;
#pragma unroll 1
  for (unsigned i = 0; i < n; ++i) *x += taps[i];
}

// x[0] += table[at].
extern "C" __global__ void add_from_table(unsigned* x, unsigned at) {
  if (first_in_grid()) *x += table[at];
}

// total += by.
extern "C" __global__ void add_to_total(unsigned by) {
  if (first_in_grid()) total += by;
}

// The same, atomically.
extern "C" __global__ void count(unsigned by) {
  if (first_in_grid()) atomicAdd(&total, by);
}

// x[0] = the digits of both levels and the depth, plus letters[at].
extern "C" __global__ void read_levels(unsigned* x, unsigned at) {
  if (first_in_grid()) *x = left::level * 100 + right::level * 10 + left::inner::depth + letters[at];
}

// Each of these writes a number of its own to x[0].
__global__ void plain(unsigned* x) { *x = 1; }
__global__ void overloaded(unsigned* x) { *x = 2; }
__global__ void overloaded(unsigned* x, int) { *x = 3; }
extern "C" __global__ void twin(unsigned* x) { *x = 4; }

namespace ns {
__global__ void twin(unsigned* x) { *x = 5; }
__global__ void nested(unsigned* x) { *x = 6; }

template <class T> __global__ void scale(unsigned* x) { *x = 10 * sizeof(T); }
template __global__ void scale<float>(unsigned*);
template __global__ void scale<unsigned char>(unsigned*);

template <unsigned N, bool B> __global__ void tile(unsigned* x) { *x = N + B; }
template __global__ void tile<32, true>(unsigned*);
}  // namespace ns

// Reverses 64 words through static shared memory.
extern "C" __global__ void __launch_bounds__(64) reverse(unsigned* x) {
  __shared__ unsigned words[64];
  words[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = words[63 - threadIdx.x];
}
