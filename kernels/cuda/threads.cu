// Threads that part, meet and wait for each other. Each kernel is given zeros in `out`.
#include "common.cuh"

// out[t] = the steps that take t + 1 to 1 by Collatz's rule, plus 1000 times the warp's total.
extern "C" __global__ void diverge_and_meet(unsigned* out) {
  unsigned steps = 0;
  for (unsigned n = threadIdx.x + 1; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
  out[threadIdx.x] = steps + 1000 * warp_sum(steps);
}

// out[t] = the sum of t over its eight lanes. Odd and even groups shuffle in different branches.
extern "C" __global__ void shuffle_in_eights(unsigned* out) {
  unsigned t = threadIdx.x, group = t % 32 / 8, mask = 0xffu << 8 * group, sum = t;
  if (group % 2) {
    for (int by = 4; by; by /= 2) sum += __shfl_xor_sync(mask, sum, by, 8);
  } else {
    for (int by = 4; by; by /= 2) sum += __shfl_down_sync(mask, sum, by, 8);
    sum = __shfl_sync(mask, sum, 0, 8);
  }
  out[t] = sum;
}

// out[t] = how many threads are below 40 and odd, counted after the others have ended.
extern "C" __global__ void count_after_some_end(unsigned* out) {
  if (threadIdx.x >= 40) return;
  out[threadIdx.x] = __syncthreads_count(threadIdx.x % 2);
}

// Each thread adds 1 to out[1] with plain accesses, under a lock in out[0].
extern "C" __global__ void count_under_lock(unsigned* out) {
  while (atomicCAS(out, 0, 1)) {}
  __threadfence();
  out[1]++;
  __threadfence();
  atomicExch(out, 0);
}

// Blocks of one thread take turns, the last one first, to append their number to the digits of out[1].
extern "C" __global__ void take_turns_backwards(unsigned* out) {
  while (atomicAdd(out, 0) != gridDim.x - 1 - blockIdx.x) {}
  __threadfence();
  out[1] = 10 * out[1] + blockIdx.x;
  __threadfence();
  atomicAdd(out, 1);
}

// The second warp sends four rows to the first, which sums them, reversed, into out[0..32].
// Any other warp takes no part.
extern "C" __global__ void produce_and_consume(unsigned* out) {
  __shared__ unsigned row[32];
  unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  for (unsigned turn = 0; turn < 4; turn++) {
    if (warp == 1) {
      if (turn > 0) asm volatile("bar.sync 2, 64;" ::: "memory");
      row[lane] = 100 * turn + lane;
      asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else if (warp == 0) {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      out[lane] += row[31 - lane];
      if (turn < 3) asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
  __syncthreads();
}

// Thread 32 sends 42 to thread 0 by way of out[1], with fences and a flag in out[0]. It ends in out[2].
extern "C" __global__ void send_behind_flag(unsigned* out) {
  volatile unsigned* flag = out;
  if (threadIdx.x == 32) {
    out[1] = 42;
    __threadfence();
    *flag = 1;
  } else if (threadIdx.x == 0) {
    while (!*flag) {}
    __threadfence();
    out[2] = out[1];
  }
}

// Many threads set one shared flag and out[0] to 1. Then out[1] = the flag.
extern "C" __global__ void raise_one_flag(unsigned* out) {
  __shared__ unsigned flag;
  if (threadIdx.x % 3 == 0) {
    flag = 1;
    out[0] = 1;
  }
  __syncthreads();
  if (first_in_block()) out[1] = flag;
}

DEVICE unsigned long long nanoseconds() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Spins for 200 µs. out[0] = the microseconds that passed, and out[1] = whether the clock moved.
extern "C" __global__ void spin_on_timer(unsigned* out) {
  long long cycles = clock64();
  unsigned long long start = nanoseconds(), passed;
  do passed = nanoseconds() - start;
  while (passed < 200000);
  out[0] = passed / 1000;
  out[1] = clock64() > cycles;
}
