// Small kernels for tests. Unless its comment says otherwise, each gives the same result for any
// one-dimensional launch. Integer arithmetic wraps.
#include "common.cuh"

// Sleeps for about this long.
DEVICE void sleep_micros(unsigned micros) {
#pragma unroll 1
  for (; micros >= 100; micros -= 100) __nanosleep(100000);
  if (micros) __nanosleep(micros * 1000);
}

// y[i] += a * x[i] for i < n.
extern "C" __global__ void axpy(float a, const float* x, float* y, unsigned n) {
  GRID_STRIDE(i, n) y[i] += a * x[i];
}

// x[i] += by for i < n.
extern "C" __global__ void add_u32(unsigned* x, unsigned by, unsigned n) {
  GRID_STRIDE(i, n) x[i] += by;
}

// x[i] *= by for i < n.
extern "C" __global__ void mul_u32(unsigned* x, unsigned by, unsigned n) {
  GRID_STRIDE(i, n) x[i] *= by;
}

// x[i] = value for i < n.
extern "C" __global__ void set_u32(unsigned* x, unsigned value, unsigned n) {
  GRID_STRIDE(i, n) x[i] = value;
}

// out[i] = a[i] + b[i] for i < n.
extern "C" __global__ void sum_u32(unsigned* out, const unsigned* a, const unsigned* b,
                                   unsigned n) {
  GRID_STRIDE(i, n) out[i] = a[i] + b[i];
}

// *x += by, atomically and once a launch.
extern "C" __global__ void atomic_add_u32(unsigned* x, unsigned by) {
  if (first_in_grid()) atomicAdd(x, by);
}

// *x += by, once a launch, sleeping between the read and the write: runs that overlap lose a count.
extern "C" __global__ void slow_add_u32(unsigned* x, unsigned by, unsigned micros) {
  if (!first_in_grid()) return;
  volatile unsigned* word = x;
  unsigned seen = *word;
  sleep_micros(micros);
  *word = seen + by;
}

DEVICE unsigned scramble(unsigned value) {
  value *= 0x9e3779b1u;
  return value ^ (value >> 15);
}

// out[i] = f(out[i], in[i % n_in], salt) for i < n_out, where the order of calls changes the
// result. An empty `in` reads as zeros. `kernels::mix` is the model; the slices must not overlap.
// It sleeps for up to `spin` microseconds before its reads, and again before its writes, by amounts
// that follow from `salt`, so that a missing edge shows.
extern "C" __global__ void mix(unsigned* out, unsigned n_out, const unsigned* in, unsigned n_in,
                               unsigned salt, unsigned spin) {
  unsigned dice = scramble(scramble(salt + 1));
  unsigned before_writing = (dice >> 16) % (spin + 1);
  sleep_micros((dice & 0xffff) % (spin + 1));
  // Volatile, so that no access moves across a sleep.
  volatile unsigned* target = out;
  const volatile unsigned* source = in;
  GRID_STRIDE(i, n_out) {
    unsigned old = target[i], input = n_in ? source[i % n_in] : 0;
    sleep_micros(before_writing);
    before_writing = 0;
    target[i] = scramble(scramble(old + salt) + input + 1);
  }
}

// *flag = *x < bound.
extern "C" __global__ void less_than(unsigned* flag, const unsigned* x, unsigned bound) {
  if (first_in_grid()) *flag = *x < bound;
}

// Faults, which loses the context.
extern "C" __global__ void trap_now() { __trap(); }

// Does nothing.
extern "C" __global__ void no_args() {}

// out[i] += maybe_null[i] for i < n, or out[i] += 1 if that pointer is null.
extern "C" __global__ void add_optional(unsigned* out, const unsigned* maybe_null, unsigned n) {
  GRID_STRIDE(i, n) out[i] += maybe_null ? maybe_null[i] : 1;
}

// *out = the sum of the other 23 parameters. In Rust's terms, they are
// (u8, u64, u16, u32, f64, i8, f32, i16, i64, i32) twice over, and then (u8, u64, u16).
extern "C" __global__ void many_args(
    double* out,
    unsigned char a0, unsigned long long a1, unsigned short a2, unsigned a3, double a4,
    signed char a5, float a6, short a7, long long a8, int a9,
    unsigned char b0, unsigned long long b1, unsigned short b2, unsigned b3, double b4,
    signed char b5, float b6, short b7, long long b8, int b9,
    unsigned char c0, unsigned long long c1, unsigned short c2) {
  if (!first_in_grid()) return;
  *out = 0.0 + a0 + a1 + a2 + a3 + a4 + a5 + a6 + a7 + a8 + a9 +
         b0 + b1 + b2 + b3 + b4 + b5 + b6 + b7 + b8 + b9 + c0 + c1 + c2;
}

// 16 bytes, aligned to 8, with no padding.
struct Affine {
  unsigned scale, offset;
  unsigned long long count;
};

// x[i] = x[i] * map.scale + map.offset for i < map.count.
extern "C" __global__ void struct_arg(unsigned* x, Affine map) {
  GRID_STRIDE(i, map.count) x[i] = x[i] * map.scale + map.offset;
}

// *out = the sum of in[0..n], staged in dynamic shared memory. Traps if given under 4 * n bytes.
extern "C" __global__ void shared_sum(unsigned* out, const unsigned* in, unsigned n) {
  if (dynamic_shared_bytes() / 4 < n) __trap();
  unsigned* staged = dynamic_shared<unsigned>();
  BLOCK_STRIDE(i, n) staged[i] = in[i];
  __syncthreads();
  if (!first_in_grid()) return;
  unsigned sum = 0;
  for (unsigned i = 0; i < n; i++) sum += staged[i];
  *out = sum;
}

// x[i] += 1 for i < n, in blocks of at most 64 threads.
extern "C" __global__ void __launch_bounds__(64) bounded(unsigned* x, unsigned n) {
  GRID_STRIDE(i, n) x[i] += 1;
}
