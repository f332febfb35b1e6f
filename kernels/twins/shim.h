// Enough of CUDA C++ for a host compiler to build the kernels. Warp shuffles are left out on
// purpose: they mean nothing with one thread a block, so kernels use the sums of common.cuh.
#pragma once

#include <math.h>

#include "launch.h"

#define __global__
#define __device__
#define __host__
#define __constant__
// A block's only thread can keep the block's memory on its stack.
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
// The host driver reads it from the PTX.
#define __cluster_dims__(...)

struct float2 { float x, y; };
struct float4 { float x, y, z, w; };
struct uint2 { unsigned x, y; };
struct uint4 { unsigned x, y, z, w; };
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

inline void __syncthreads() {}
inline void __syncwarp() {}
inline void __nanosleep(unsigned) {}
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
[[noreturn]] static inline void __trap() { _longjmp(twin::on_trap, 1); }

using cudaGraphConditionalHandle = unsigned long long;
static inline void cudaGraphSetConditional(cudaGraphConditionalHandle handle, unsigned value) {
  twin::launch->set_conditional(twin::launch->hooks, handle, value);
}

// Macros, because the C library declares these names for itself.
#define __cosf cosf
#define __expf expf
#define __logf logf
#define __powf powf
#define __sincosf sincosf
#define __sinf sinf
#define rsqrtf(x) (1.0f / sqrtf(x))

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
template <class T> T __ldg(const T* at) { return *at; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

namespace twin {

// Truly atomic, since several threads may run twins on the same memory.
template <class T, class Change> T update(T* at, Change change) {
  T seen, next;
  __atomic_load(at, &seen, __ATOMIC_RELAXED);
  do next = change(seen);
  while (!__atomic_compare_exchange(at, &seen, &next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return seen;
}

}  // namespace twin

template <class T> T atomicAdd(T* at, std::common_type_t<T> by) {
  return twin::update(at, [=](T seen) { return seen + by; });
}
template <class T> T atomicMax(T* at, std::common_type_t<T> value) {
  return twin::update(at, [=](T seen) { return max(seen, value); });
}
template <class T> T atomicExch(T* at, std::common_type_t<T> value) {
  return twin::update(at, [=](T) { return value; });
}
