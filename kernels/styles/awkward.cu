// Kernels that are hard to merge or to specialize. Each takes (out, in, n), where both buffers
// have n words, and gives the same bits whatever the order of its blocks.

#define AWKWARD extern "C" __global__ void
#define ARGUMENTS unsigned *__restrict__ out, const unsigned *__restrict__ in, unsigned n

static __device__ __forceinline__ unsigned thread_in_block() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

static __device__ __forceinline__ unsigned thread_in_launch() {
  unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  return block * (blockDim.x * blockDim.y * blockDim.z) + thread_in_block();
}

// Shows every coordinate, and reads what another block of an earlier launch wrote. Any launch.
AWKWARD awkward_places(ARGUMENTS) {
  unsigned i = thread_in_launch(), lane;
  if (i >= n) return;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  out[i] = in[(i + 37) % n] * 3 + threadIdx.x + 5 * threadIdx.y + 7 * threadIdx.z + 11 * blockIdx.x +
           13 * blockIdx.y + 17 * blockIdx.z + 19 * gridDim.z + 23 * lane;
}

// Adds its block's sum to each word. Blocks of whole warps along x.
AWKWARD awkward_block_sum(ARGUMENTS) {
  __shared__ unsigned of_warp[32];
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x, own = i < n ? in[i] : 0, sum = own;
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  for (unsigned warp = 0; warp < blockDim.x / 32; warp++) own += of_warp[warp];
  own += __syncthreads_count(own & 1);
  if (i < n) out[i] = own;
}

// Reverses each block's words. Needs a word of dynamic shared memory for each thread.
AWKWARD awkward_reverse(ARGUMENTS) {
  extern __shared__ unsigned words[];
  __shared__ unsigned first;
  unsigned i = thread_in_launch(), threads = blockDim.x * blockDim.y * blockDim.z;
  words[thread_in_block()] = i < n ? in[i] : 0;
  if (thread_in_block() == 0) first = i;
  __syncthreads();
  if (i < n) out[i] = words[threads - 1 - thread_in_block()] + first;
}

// One warp a word, and the warps that have none leave before the shuffles.
AWKWARD awkward_warp_rows(ARGUMENTS) {
  unsigned row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  if (row >= n / 32) return;
  unsigned sum = in[row * 32 + lane];
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  out[row * 32 + lane] = sum + lane;
}

// Threads leave before a barrier, which then does not wait for them.
AWKWARD awkward_leaves_early(ARGUMENTS) {
  __shared__ unsigned first;
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  if (threadIdx.x == 0) first = in[i];
  __syncthreads();
  out[i] = in[i] ^ (first >> 1);
}

struct Pair {
  unsigned low, high;
};

static __device__ __noinline__ Pair fetch(const unsigned *from, unsigned i, unsigned n) {
  if (i + 1 >= n) return {from[i], threadIdx.x};
  return {from[i], from[i + 1]};
}

static __device__ __noinline__ void put(unsigned *to, Pair pair) { *to = pair.low * 5 + pair.high; }

// Loads and stores in device functions, with a struct between them. Any launch.
AWKWARD awkward_calls(ARGUMENTS) {
  unsigned i = thread_in_launch();
  if (i < n) put(out + i, fetch(in, i, n));
}

__constant__ unsigned awkward_factors[4] = {3, 5, 7, 9};
__device__ unsigned awkward_offset = 100;

// Reads a variable of each kind. Any launch.
AWKWARD awkward_variables(ARGUMENTS) {
  unsigned i = thread_in_launch();
  if (i < n) out[i] = in[i] * awkward_factors[i % 4] + awkward_offset;
}

// Has loops whose counts follow from n, an array in local memory, and a switch. Any launch.
AWKWARD awkward_loops(ARGUMENTS) {
  unsigned i = thread_in_launch(), seen[8] = {};
  if (i >= n) return;
  for (unsigned outer = 0; outer < n % 3 + 1; outer++)
    for (unsigned inner = 0; inner < n % 7 + 2; inner++) {
      unsigned word = in[(i + inner * 31 + outer) % n];
      seen[word % 8] += word / (n % 5 + 1);
    }
  unsigned word = seen[i % 8];
  switch (in[i] % 6) {
    case 0: word += seen[1]; break;
    case 1: word ^= in[0]; break;
    case 2: word *= in[n - 1]; break;
    case 3: word = __brev(word); break;
    case 4: word -= in[n / 2]; break;
  }
  out[i] = word;
}
