// A softmax that keeps its row in registers, under launch bounds. A block has four warps, and a
// warp takes a row of 256 floats.

constexpr int kWarpSize = 32;
constexpr int kWarps = 4;
constexpr int kPerLane = 8;

template <typename Reducer>
__device__ __forceinline__ float WarpAllReduce(float value, Reducer reduce) {
#pragma unroll
  for (int lanes = kWarpSize / 2; lanes > 0; lanes /= 2) {
    value = reduce(value, __shfl_xor_sync(0xffffffffu, value, lanes));
  }
  return value;
}

extern "C" __global__ void __launch_bounds__(kWarps * kWarpSize, 8)
    warp_softmax(const float* __restrict__ logits, float* __restrict__ probabilities) {
  const int row = blockIdx.x * kWarps + threadIdx.x / kWarpSize;
  const int start = row * kWarpSize * kPerLane + threadIdx.x % kWarpSize;

  float held[kPerLane], largest = -INFINITY, sum = 0.f;
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    held[i] = 100.f * logits[start + i * kWarpSize];
    largest = fmaxf(largest, held[i]);
  }
  largest = WarpAllReduce(largest, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) sum += held[i] = __expf(held[i] - largest);
  sum = WarpAllReduce(sum, [](float a, float b) { return a + b; });
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) probabilities[start + i * kWarpSize] = held[i] / sum;
}
