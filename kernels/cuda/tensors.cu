// The kernels of a stand-in tensor framework, for the tests of lifting. Arithmetic wraps.
#include "common.cuh"

// out[i] = in[i] * by + 1 for i < n.
extern "C" __global__ void affine(const unsigned* in, unsigned* out, unsigned by, unsigned n) {
  GRID_STRIDE(i, n) out[i] = in[i] * by + 1;
}

// out[i] = 3 * a[i] + b[i] for i < n.
extern "C" __global__ void combine(const unsigned* a, const unsigned* b, unsigned* out,
                                   unsigned n) {
  GRID_STRIDE(i, n) out[i] = 3 * a[i] + b[i];
}

// x[i] = 5 * x[i] + by for i < n.
extern "C" __global__ void stir(unsigned* x, unsigned by, unsigned n) {
  GRID_STRIDE(i, n) x[i] = 5 * x[i] + by;
}

// Gathers n elements of a view of `in`. `shape` has `rank` sizes, and then as many strides.
extern "C" __global__ void strided(const size_t* shape, size_t rank, const unsigned* in,
                                   unsigned* out, unsigned n) {
  GRID_STRIDE(i, n) {
    unsigned rest = i, at = 0;
#pragma unroll 1
    for (unsigned axis = rank; axis-- > 0;) {
      at += rest % shape[axis] * shape[rank + axis];
      rest /= shape[axis];
    }
    out[i] = in[at];
  }
}

// *out = the sum of the elements from begin up to end.
extern "C" __global__ void sum_range(const unsigned* begin, const unsigned* end, unsigned* out) {
  if (!first_in_grid()) return;
  unsigned sum = 0;
#pragma unroll 1
  for (const unsigned* at = begin; at < end; at++) sum += *at;
  *out = sum;
}

// out is the elements from begin up to end, last first.
extern "C" __global__ void reverse_range(const unsigned* begin, const unsigned* end,
                                         unsigned* out) {
  if (!first_in_grid()) return;
#pragma unroll 1
  while (end != begin) *out++ = *--end;
}

// *table = pointer.
extern "C" __global__ void store_pointer(const unsigned** table, const unsigned* pointer) {
  if (first_in_grid()) *table = pointer;
}

// out[i] = (*table)[i] for i < n.
extern "C" __global__ void follow_pointer(const unsigned* const* table, unsigned* out, unsigned n) {
  GRID_STRIDE(i, n) out[i] = (*table)[i];
}
