// One decoding step of a Llama model, for the `generate` example. Weights are bfloat16, and all
// else is float. The token and its position are read from device memory, so every step is the
// same sequence of launches with the same arguments.
//
// Blocks are whole warps. Matrices are row-major, with a multiple of 8 columns. A cache has one
// row of `width` floats for each position.
#include "common.cuh"

using bf16 = unsigned short;
using Candidate = unsigned long long;

DEVICE float widen(bf16 value) { return __uint_as_float(unsigned(value) << 16); }

// x = table[*token]. One thread an element.
extern "C" __global__ void llama_embed(float* x, const bf16* table, const unsigned* token,
                                       unsigned n) {
  if (unsigned i = thread_in_grid(); i < n) x[i] = widen(table[size_t(*token) * n + i]);
}

// The cosine and sine by which this position turns each pair of a head. One thread a pair.
extern "C" __global__ void llama_angles(float2* turns, const unsigned* position, float theta,
                                        unsigned pairs) {
  if (unsigned i = thread_in_grid(); i < pairs) {
    float angle = *position * (1 / powf(theta, float(i) / pairs));
    turns[i] = make_float2(cosf(angle), sinf(angle));
  }
}

// y = weight * x / rms(x). One block, with n floats of shared memory.
extern "C" __global__ void llama_norm(float* y, const float* x, const bf16* weight, float epsilon,
                                      unsigned n) {
  // Weighting before the sum lets both loads be in flight at once.
  float* weighted = dynamic_shared<float>();
  float squares = 0;
  BLOCK_STRIDE(i, n) {
    float value = x[i];
    weighted[i] = value * widen(weight[i]);
    squares += value * value;
  }
  float scale = rsqrtf(block_sum(squares) / n + epsilon);
  BLOCK_STRIDE(i, n) y[i] = weighted[i] * scale;
}

// y = matrix x. One warp a row, here and in the next two.
extern "C" __global__ void llama_project(float* y, const bf16* matrix, const float* x,
                                         unsigned rows, unsigned cols) {
  if (unsigned row = thread_in_grid() / 32; row < rows) {
    float sum = row_dot_bf16(matrix, row, x, cols);
    if (first_lane()) y[row] = sum;
  }
}

// y += matrix x.
extern "C" __global__ void llama_project_add(float* y, const bf16* matrix, const float* x,
                                             unsigned rows, unsigned cols) {
  if (unsigned row = thread_in_grid() / 32; row < rows) {
    float before = first_lane() ? y[row] : 0;
    float sum = row_dot_bf16(matrix, row, x, cols);
    if (first_lane()) y[row] = before + sum;
  }
}

// cache[*position] = matrix x.
extern "C" __global__ void llama_project_cached(float* cache, const bf16* matrix, const float* x,
                                                const unsigned* position, unsigned rows,
                                                unsigned cols) {
  if (unsigned row = thread_in_grid() / 32; row < rows) {
    float* y = cache + size_t(*position) * rows;
    float sum = row_dot_bf16(matrix, row, x, cols);
    if (first_lane()) y[row] = sum;
  }
}

// Element i of a head is paired with element i + pairs. `to` may be `from`.
DEVICE void turn_pair(float* to, const float* from, const float2* turns, unsigned pair,
                      unsigned pairs) {
  unsigned within = pair % pairs, low = 2 * pair - within, high = low + pairs;
  float2 turn = turns[within];
  float a = from[low], b = from[high];
  to[low] = a * turn.x - b * turn.y;
  to[high] = b * turn.x + a * turn.y;
}

// The rotary embedding of x, in place. One thread for each pair of each head.
extern "C" __global__ void llama_rope(float* x, const float2* turns, unsigned pairs,
                                      unsigned width) {
  if (unsigned pair = thread_in_grid(); pair < width / 2) turn_pair(x, x, turns, pair, pairs);
}

// cache[*position] = the rotary embedding of x.
extern "C" __global__ void llama_rope_cached(float* cache, const float* x, const float2* turns,
                                             const unsigned* position, unsigned pairs,
                                             unsigned width) {
  if (unsigned pair = thread_in_grid(); pair < width / 2)
    turn_pair(cache + size_t(*position) * width, x, turns, pair, pairs);
}

DEVICE const float4* quads(const float* values) { return reinterpret_cast<const float4*>(values); }

// Attention over positions 0 to *position. One block a query head, of which `group` share a head of
// the caches. Shared memory holds shares * head_size floats, and then one for each position.
extern "C" __global__ void llama_attend(float* y, const float* queries, const float* keys,
                                        const float* values, const unsigned* position,
                                        unsigned head_size, unsigned group, unsigned width,
                                        unsigned shares) {
  float* partial = dynamic_shared<float>();
  float* scores = partial + shares * head_size;
  unsigned length = *position + 1, head_quads = head_size / 4;
  unsigned own = blockIdx.x * head_size, cached = blockIdx.x / group * head_size;

  const float4* query = quads(queries + own);
  float highest = -INFINITY, scale = rsqrtf(float(head_size));
  BLOCK_STRIDE(t, length) {
    const float4* key = quads(keys + size_t(t) * width + cached);
    float dot = 0;
#pragma unroll 8
    for (unsigned i = 0; i < head_quads; i++) {
      float4 q = query[i], k = key[i];
      dot += q.x * k.x + q.y * k.y + q.z * k.z + q.w * k.w;
    }
    scores[t] = dot * scale;
    highest = fmaxf(highest, dot * scale);
  }
  highest = block_max(highest);

  float total = 0;
  BLOCK_STRIDE(t, length) total += scores[t] = expf(scores[t] - highest);
  // Its barriers also publish the scores.
  total = block_sum(total);

  // A head has too few elements to occupy a block, so the positions are dealt into shares.
  BLOCK_STRIDE(item, shares * head_quads) {
    float4 sum = make_float4(0, 0, 0, 0);
#pragma unroll 4
    for (unsigned t = item / head_quads; t < length; t += shares) {
      float4 v = quads(values + size_t(t) * width + cached)[item % head_quads];
      float p = scores[t];
      sum = make_float4(sum.x + p * v.x, sum.y + p * v.y, sum.z + p * v.z, sum.w + p * v.w);
    }
    reinterpret_cast<float4*>(partial)[item] = sum;
  }
  __syncthreads();
  BLOCK_STRIDE(i, head_size) {
    float sum = 0;
    for (unsigned share = 0; share < shares; share++) sum += partial[share * head_size + i];
    y[own + i] = sum / total;
  }
}

// gate = silu(gate) * up. One thread an element.
extern "C" __global__ void llama_swiglu(float* gate, const float* up, unsigned n) {
  if (unsigned i = thread_in_grid(); i < n) {
    float g = gate[i], u = up[i];
    gate[i] = g / (1 + expf(-g)) * u;
  }
}

// An integer that is greater for a greater logit and, between equals, for the lower token.
DEVICE Candidate candidate(float logit, unsigned token) {
  unsigned bits = __float_as_uint(logit);
  unsigned rank = bits >> 31 ? 0u - bits : bits | 0x80000000u;
  return Candidate(rank) << 32 | ~token;
}

DEVICE Candidate best_in_block(Candidate own) {
  return block_reduce(own, Candidate(0), [](Candidate a, Candidate b) { return max(a, b); });
}

// The best candidate of each block. One thread a logit.
extern "C" __global__ void llama_shortlist(Candidate* shortlist, const float* logits, unsigned n) {
  Candidate best = 0;
  if (unsigned i = thread_in_grid(); i < n) best = max(best, candidate(logits[i], i));
  best = best_in_block(best);
  if (first_in_block()) shortlist[blockIdx.x] = best;
}

// Moves to the next position, stopping at the caches' last row, and to its token: the prompt's
// while that lasts, and then the best candidate. One block.
extern "C" __global__ void llama_advance(unsigned* token, unsigned* position,
                                         const Candidate* shortlist, const unsigned* prompt,
                                         unsigned candidates, unsigned prompt_length,
                                         unsigned capacity) {
  Candidate best = 0;
  BLOCK_STRIDE(i, candidates) best = max(best, shortlist[i]);
  best = best_in_block(best);
  if (!first_in_block()) return;
  unsigned next = *position + 1;
  *token = next < prompt_length ? prompt[next] : ~unsigned(best);
  *position = min(next, capacity - 1);
}
