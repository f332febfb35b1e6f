// A launch through the CUDA runtime, as a C++ library makes it.

static __global__ void scale(float* x, float by, unsigned n) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] *= by;
}

extern "C" const char* launch_scale(float* x, float by, unsigned n, cudaStream_t stream) {
  scale<<<n / 256 + 1, 256, 0, stream>>>(x, by, n);
  cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorName(status);
}
