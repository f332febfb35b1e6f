// Restricted pointers and several items a thread. A block of 256 threads takes 4,096 floats.

constexpr int THREADS = 256;
constexpr int ITEMS_PER_THREAD = 16;

extern "C" __global__ void items(const float* __restrict__ in, float* __restrict__ out) {
  const int first = blockIdx.x * THREADS * ITEMS_PER_THREAD + threadIdx.x;
#pragma unroll
  for (int item = 0; item < ITEMS_PER_THREAD; ++item) {
    const int i = first + item * THREADS;
    out[i] = 0.5f * in[i] + 1.0f;
  }
}

extern "C" __global__ void row(const float* __restrict__ in, const float* __restrict__ gain,
                               float* __restrict__ out, int cols) {
  const float* source = in + size_t(blockIdx.x) * cols;
  float* target = out + size_t(blockIdx.x) * cols;
  for (int col = threadIdx.x; col < cols; col += THREADS) target[col] = source[col] * gain[col];
}

extern "C" __global__ void rmsnorm(const float* __restrict__ in, const float* __restrict__ gain,
                                   float* __restrict__ out, int cols) {
  __shared__ float partial[THREADS / 32];
  const float* source = in + size_t(blockIdx.x) * cols;
  float* target = out + size_t(blockIdx.x) * cols;

  float squares = 0.0f;
  for (int col = threadIdx.x; col < cols; col += THREADS) squares += source[col] * source[col];
  for (int mask = 16; mask > 0; mask /= 2) squares += __shfl_xor_sync(0xffffffff, squares, mask);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = squares;
  __syncthreads();

  float total = 0.0f;
  for (float part : partial) total += part;
  const float scale = rsqrtf(total / cols + 1e-5f);
  for (int col = threadIdx.x; col < cols; col += THREADS)
    target[col] = source[col] * scale * gain[col];
}
