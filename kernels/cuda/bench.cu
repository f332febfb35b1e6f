// The benchmarks' workloads. None knows of programmatic dependent launch.
#include "common.cuh"

// x[i] += 1 for i < n. One thread an element.
extern "C" __global__ void bump(float* x, unsigned n) {
  if (unsigned i = thread_in_grid(); i < n) x[i] += 1.0f;
}

// y[i] = x[(i + 4099) % n] + 1, where n is a power of two. One thread an element.
extern "C" __global__ void shift(float* __restrict__ y, const float* __restrict__ x, unsigned n) {
  if (unsigned i = thread_in_grid(); i < n) y[i] = x[(i + 4099) & (n - 1)] + 1.0f;
}

// The same, for any launch.
extern "C" __global__ void shift_strided(float* __restrict__ y, const float* __restrict__ x,
                                         unsigned n) {
  GRID_STRIDE(i, n) y[i] = x[(i + 4099) & (n - 1)] + 1.0f;
}

// Fills x with values from 0.25 to 0.75 that follow from `salt`. Each is also a pair of finite
// halves. Any launch.
extern "C" __global__ void scatter_values(float* x, unsigned n, unsigned salt) {
  GRID_STRIDE(i, n) {
    unsigned dice = (i + salt * 0x01000193u) * 0x9e3779b1u;
    dice = (dice ^ (dice >> 15)) * 0x85ebca6bu;
    x[i] = __uint_as_float(__float_as_uint(0.25f + (dice >> 8) * 0x1p-25f) & 0xffff3fffu);
  }
}

// One Adam step on n weights, with no bias correction. Any launch.
extern "C" __global__ void adam(float* weights, const float* gradients, float* means,
                                float* variances, unsigned n) {
  GRID_STRIDE(i, n) {
    float mean = 0.9f * means[i] + 0.1f * gradients[i];
    means[i] = mean;
    float variance = 0.999f * variances[i] + 0.001f * gradients[i] * gradients[i];
    variances[i] = variance;
    weights[i] -= 1e-3f * mean / (sqrtf(variance) + 1e-8f);
  }
}

// The decode step has the shape of a 135M-parameter Llama, with a cache of fixed length.
constexpr unsigned HEAD_WIDTH = 64, HEADS_PER_KV_HEAD = 3, KV_WIDTH = 192, POSITIONS = 128;

// Fills n bfloat16 weights with values within 0.03 of zero that follow from `seed`. Any launch.
extern "C" __global__ void decode_seed(unsigned short* weights, unsigned n, unsigned seed) {
  GRID_STRIDE(i, n) {
    unsigned dice = (i + seed) * 0x9e3779b1u;
    dice = (dice ^ (dice >> 15)) * 0x85ebca6bu;
    weights[i] = __float_as_uint((int((dice >> 8) % 201) - 100) * 3e-4f) >> 16;
  }
}

// x[i] = sin(i + token) for i < n, in place of a table look-up. One thread an element.
extern "C" __global__ void decode_embed(float* x, unsigned n, unsigned token) {
  if (unsigned i = thread_in_grid(); i < n) x[i] = __sinf(float(i + token));
}

// y = x / rms(x) over n elements. One block of at least n threads, in whole warps.
extern "C" __global__ void decode_rmsnorm(float* y, const float* x, unsigned n) {
  float squares = 0;
  if (unsigned i = thread_in_grid(); i < n) squares += x[i] * x[i];
  float scale = rsqrtf(block_sum(squares) / n + 1e-5f);
  if (unsigned i = thread_in_grid(); i < n) y[i] = x[i] * scale;
}

// y = W x, or y += W x if `add` is not 0, for a bfloat16 matrix of rows by cols. One warp a row.
// The fused gate and up projection is this kernel on the two matrices, one above the other.
extern "C" __global__ void decode_gemv(float* y, const unsigned short* matrix, const float* x,
                                       unsigned rows, unsigned cols, unsigned add) {
  if (unsigned row = thread_in_grid() / 32; row < rows) {
    float sum = row_dot_bf16(matrix, row, x, cols);
    if (first_lane()) y[row] = add ? y[row] + sum : sum;
  }
}

// The three projections at once: the matrix has q_rows rows for q, then kv_rows for k, then
// kv_rows for v. One warp a row.
extern "C" __global__ void decode_qkv(float* q, float* k, float* v, const unsigned short* matrix,
                                      const float* x, unsigned q_rows, unsigned kv_rows,
                                      unsigned cols) {
  if (unsigned row = thread_in_grid() / 32; row < q_rows + 2 * kv_rows) {
    float sum = row_dot_bf16(matrix, row, x, cols);
    float* target = row < q_rows             ? q + row
                    : row < q_rows + kv_rows ? k + (row - q_rows)
                                             : v + (row - q_rows - kv_rows);
    if (first_lane()) *target = sum;
  }
}

// Rotates each head of x by `position` into y, which may be x. One block of 32 threads a head.
extern "C" __global__ void decode_rope(float* y, const float* x, unsigned position) {
  constexpr unsigned HALF = HEAD_WIDTH / 2;
  if (unsigned pair = thread_in_grid(); pair < gridDim.x * HALF) {
    unsigned i = pair / HALF * HEAD_WIDTH + pair % HALF;
    float sine, cosine;
    __sincosf(position * __powf(1e5f, -float(pair % HALF) / HALF), &sine, &cosine);
    float first = x[i], second = x[i + HALF];
    y[i] = first * cosine - second * sine;
    y[i + HALF] = first * sine + second * cosine;
  }
}

// Attention of q over keys and values of 128 by 192, into y. One block of 128 threads a head, for
// at most 9 heads.
extern "C" __global__ void decode_attend(float* y, const float* q, const float* keys,
                                         const float* values) {
  __shared__ float weights[POSITIONS];
  unsigned head = blockIdx.x * HEAD_WIDTH, kv_head = blockIdx.x / HEADS_PER_KV_HEAD * HEAD_WIDTH;
  const float4* query = reinterpret_cast<const float4*>(q + head);
  float total = 0;
  BLOCK_STRIDE(position, POSITIONS) {
    const float4* key = reinterpret_cast<const float4*>(keys + position * KV_WIDTH + kv_head);
    float score = 0;
#pragma unroll
    for (unsigned i = 0; i < HEAD_WIDTH / 4; i++) {
      float4 a = query[i], b = key[i];
      score += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
    }
    // The clamp stands in for subtracting the largest score.
    total += weights[position] = __expf(fminf(score / 8, 20.0f));
  }
  total = block_sum(total);
  BLOCK_STRIDE(i, HEAD_WIDTH) {
    const float* column = values + kv_head + i;
    float sum = 0;
#pragma unroll 32
    for (int position = 0; position < int(POSITIONS); position++)
      sum += weights[position] * column[position * int(KV_WIDTH)];
    y[head + i] = sum / total;
  }
}

// y[i] = silu(gate[i]) * up[i] for i < n. One thread an element.
extern "C" __global__ void decode_swiglu(float* y, const float* gate, const float* up, unsigned n) {
  if (unsigned i = thread_in_grid(); i < n) y[i] = gate[i] / (1 + __expf(-gate[i])) * up[i];
}
