// nvcc: -lineinfo
// Kernels that go wrong, for the host driver to report. Tests find a line by the comment at its end.
#undef NDEBUG
#include <cassert>

extern "C" __global__ void leave_global(unsigned* out) {
  out[blockIdx.x * blockDim.x + threadIdx.x] = 1;  // global
}

extern "C" __global__ void leave_shared(unsigned* out) {
  __shared__ unsigned row[32];
  row[threadIdx.x] = threadIdx.x;  // shared
  __syncthreads();
  out[0] = row[out[1]];
}

extern "C" __global__ void leave_local(unsigned* out) {
  unsigned own[8];
  for (unsigned i = 0; i < 8; i++) own[i] = out[i];
  out[threadIdx.x] = own[threadIdx.x];  // local
}

extern "C" __global__ void misalign(unsigned* out) {
  *reinterpret_cast<unsigned long long*>(out + threadIdx.y) = 1;  // misaligned
}

extern "C" __global__ void wait_at_different_barriers(unsigned*) {
  if (threadIdx.x < 32)
    asm volatile("bar.sync 1, 64;");  // barrier
  else
    asm volatile("bar.sync 2, 64;");
}

extern "C" __global__ void split_warp_at_barrier(unsigned*) {
  if (threadIdx.x < 16)
    __syncthreads();  // half
  else
    __syncwarp();
}

// Ends after some 100,000 steps.
extern "C" __global__ void count_slowly(volatile unsigned* out) {
  while (out[0] < 20000) out[0] = out[0] + 1;  // loop
}

extern "C" __global__ void trap_in_one_thread(unsigned*) {
  if (threadIdx.x == 37) __trap();  // trap
}

extern "C" __global__ void assert_small(unsigned*) {
  assert(threadIdx.x < 5);  // assert
}

extern "C" __global__ void swap_shared_with_no_barrier(unsigned* out) {
  __shared__ unsigned row[64];
  row[threadIdx.x] = threadIdx.x;  // shared store
  out[threadIdx.x] = row[threadIdx.x ^ 32];  // shared load
}

extern "C" __global__ void swap_global_with_no_barrier(unsigned* out) {
  out[threadIdx.x] = threadIdx.x;  // global store
  out[64 + threadIdx.x] = out[threadIdx.x ^ 32];  // global load
}

extern "C" __global__ void store_different_values(unsigned* out) {
  if (threadIdx.x % 32 == 0) out[0] = threadIdx.x;  // disagree
}

// Thread 32 sends a value to thread 0 behind a flag, with no fence.
extern "C" __global__ void send_with_no_fence(unsigned* out) {
  volatile unsigned* flag = out;
  if (threadIdx.x == 32) {
    out[1] = 42;  // unfenced
    *flag = 1;
  } else if (threadIdx.x == 0) {
    while (!*flag) {}
    out[2] = out[1];
  }
}

extern "C" __global__ void load_own_store_read_only(unsigned* out) {
  out[threadIdx.x] = threadIdx.x;  // fresh
  __syncthreads();
  out[64 + threadIdx.x] = __ldg(out + (threadIdx.x ^ 32));
}
