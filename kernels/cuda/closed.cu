// Stands in for a library that has only machine code: the tests of lifting do not register this.
#include "common.cuh"

struct Product {
  unsigned n;
  const unsigned* a;
  const unsigned* b;
  unsigned* out;
};

// out[i] = a[i] * b[i] + 7 for i < n.
extern "C" __global__ void closed_product(Product it) {
  GRID_STRIDE(i, it.n) it.out[i] = it.a[i] * it.b[i] + 7;
}

// x[i] += 1, and then out[i] = 2 * x[i], for i < n.
extern "C" __global__ void closed_advance(unsigned* x, unsigned* out, unsigned n) {
  GRID_STRIDE(i, n) out[i] = 2 * ++x[i];
}

// out[i] = x[i] * by for i < n.
extern "C" __global__ void closed_scale(const unsigned* x, long long by, unsigned* out, unsigned n) {
  GRID_STRIDE(i, n) out[i] = x[i] * by;
}
