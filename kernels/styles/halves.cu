// nvcc: -arch=sm_80
// A gated activation in half precision. One thread takes two pairs.

#include <cuda_fp16.h>

extern "C" __global__ void silu_and_add(const __half2* __restrict__ input,
                                        const __half2* __restrict__ bias,
                                        __half2* __restrict__ output, const int pairs) {
  const __half2 one = __float2half2_rn(1.0f);
#pragma unroll
  for (int k = 0; k < 2; k++) {
    const int idx = (blockIdx.x * 2 + k) * blockDim.x + threadIdx.x;
    if (idx < pairs) {
      const __half2 x = input[idx];
      const __half2 gate = h2rcp(__hadd2(one, h2exp(__hneg2(x))));
      output[idx] = __hfma2(x, gate, bias[threadIdx.x]);
    }
  }
}
