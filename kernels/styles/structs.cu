// A particle code that passes all of its arrays in one struct. One thread a particle.

struct Particles {
  const float* position;
  const float* stiffness;
  float* next_position;
  int count;
  float dt;
};

extern "C" __global__ void relax(Particles p) {
  const int id = threadIdx.x + blockIdx.x * blockDim.x;
  if (id >= p.count) {
    return;
  }
  const float stretch = p.position[p.count - 1 - id] - p.position[id];
  p.next_position[id] = p.position[id] + p.dt * p.stiffness[threadIdx.x] * stretch;
}
