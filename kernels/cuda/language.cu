// What C++ needs beyond arithmetic: calls, stacks and variables. Each kernel runs as one block.
#include <cstdio>

static __device__ __noinline__ unsigned fibonacci(unsigned n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

// out[t] = the Fibonacci number t % 12.
extern "C" __global__ void recurse(unsigned* out) { out[threadIdx.x] = fibonacci(threadIdx.x % 12); }

static __device__ unsigned twice(unsigned x) { return 2 * x; }
static __device__ unsigned square(unsigned x) { return x * x; }
static __device__ unsigned successor(unsigned x) { return x + 1; }
__device__ unsigned (*functions[])(unsigned) = {twice, square, successor};

// out[t] = 2t, t² or t + 1, by t % 3.
extern "C" __global__ void call_through_pointers(unsigned* out) {
  out[threadIdx.x] = functions[threadIdx.x % 3](threadIdx.x);
}

struct Four {
  unsigned words[4];
};

static __device__ __noinline__ unsigned pick(const Four* from, unsigned index) {
  return from->words[index % 4];
}

static __device__ __noinline__ Four raised(Four four, unsigned index, unsigned by) {
  four.words[index % 4] += by;
  return four;
}

// out[t] = own[t % 4] + t + 1000 * shared[t % 4]. Each thread changes its own copy of `own`.
extern "C" __global__ void point_at_parameters(unsigned* out, Four own,
                                               const __grid_constant__ Four shared) {
  unsigned t = threadIdx.x;
  own = raised(own, t, t);
  out[t] = pick(&own, t) + 1000 * pick(&shared, t);
}

static __device__ __noinline__ void add_up(unsigned* values, unsigned count) {
  for (unsigned i = 1; i < count; i++) values[i] += values[i - 1];
}

// out[t] = the sum of t + i for i up to t % 16, from an array of the thread's own.
extern "C" __global__ void sum_local_array(unsigned* out) {
  unsigned t = threadIdx.x, values[16];
  for (unsigned i = 0; i < 16; i++) values[i] = t + i;
  add_up(values, 16);
  out[t] = values[t % 16];
}

__constant__ unsigned primes[2][3] = {{2, 3, 5}, {7}};
__device__ unsigned launches = 10;
__device__ const unsigned* third_prime = &primes[0][2];
__constant__ unsigned* counter = &launches;
__device__ const char* word = "graph";

// out[0..6] = the primes, out[6..8] = 5 and 'p', and out[8] = 10 plus the launches so far. One thread.
extern "C" __global__ void read_variables(unsigned* out) {
  for (unsigned i = 0; i < 6; i++) out[i] = primes[i / 3][i % 3];
  out[6] = *third_prime;
  out[7] = word[3];
  out[8] = ++*counter;
}

// Prints one line, and leaves printf's result in out[0]. One thread.
extern "C" __global__ void print_line(unsigned* out) {
  out[0] = printf("%d|%5.2f|%s|%c|%llu|%#06x|%-3u|100%%\n", -7, 3.14159f, word, 'x', 1ull << 40, 255,
                  threadIdx.x);
}
