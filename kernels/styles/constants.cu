// A filter whose taps are in constant memory. One thread a sample.

#define RADIUS 2

__constant__ float c_taps[2 * RADIUS + 1] = {0.1f, 0.2f, 0.4f, 0.2f, 0.1f};

extern "C" __global__ void fir(const float *signal, float *filtered, int length)
{
    const int n = blockIdx.x * blockDim.x + threadIdx.x;
    if (n < length) {
        float acc = 0.f;
        for (int k = -RADIUS; k <= RADIUS; k++)
            acc += c_taps[k + RADIUS] * signal[min(max(n + k, 0), length - 1)];
        filtered[n] = acc;
    }
}
