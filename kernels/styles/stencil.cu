// A finite-difference code that asks for the read-only cache by hand. One thread a point.

extern "C" __global__ void diffuse(const float* u, float* u_new, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;

    float left   = __ldg(&u[(i + n - 1) % n]);
    float centre = __ldg(&u[i]);
    float right  = __ldg(&u[(i + 1) % n]);
    u_new[i] = centre + 0.2f * (left - 2.0f * centre + right);
}
