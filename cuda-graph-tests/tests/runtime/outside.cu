// A user's kernel, which the suite compiles as it runs. It has each kind of section that a cubin
// may hold with no bytes behind it.
__device__ unsigned launches;
__constant__ unsigned steps[4] = {1, 10, 100, 1000};

// x[i] = x[3 - i] + steps[i] * (the number of this launch), with one block of four threads.
extern "C" __global__ void mirror_and_step(unsigned* x) {
  __shared__ unsigned staged[4];
  staged[threadIdx.x] = x[threadIdx.x];
  if (threadIdx.x == 0) launches++;
  __syncthreads();
  x[threadIdx.x] = staged[3 - threadIdx.x] + steps[threadIdx.x] * launches;
}
