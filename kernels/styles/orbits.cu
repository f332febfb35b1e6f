// A kernel that is slow however small its grid is: each thread iterates a map. `slot` picks a
// part of the array, so that launches side by side can all be given the whole of it.

extern "C" __global__ void orbit(float* states, int slot, int steps) {
  float* state = states + (size_t(slot) * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
  float x = *state;
  for (int step = 0; step < steps; step++) x = 3.7f * x * (1.0f - x);
  *state = x;
}
