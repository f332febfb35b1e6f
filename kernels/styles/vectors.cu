// An activation with 16-byte loads. One thread takes four floats.

__device__ __forceinline__ float gelu(float v) {
  return 0.5f * v * (1.0f + tanhf(0.7978846f * (v + 0.044715f * v * v * v)));
}

extern "C" __global__ void bias_gelu(const float4* __restrict__ x, const float4* __restrict__ bias,
                                     float4* __restrict__ y, int vectors) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < vectors; i += gridDim.x * blockDim.x) {
    const float4 v = x[i], b = bias[threadIdx.x];
    y[i] = make_float4(gelu(v.x + b.x), gelu(v.y + b.y), gelu(v.z + b.z), gelu(v.w + b.w));
  }
}
