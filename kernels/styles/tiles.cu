// A transpose through shared memory, of a matrix that is 32 wide. A block of 32 by 8 threads
// takes one tile.

#define TILE 32
#define ROWS_AT_ONCE 8

extern "C" __global__ void transpose(const float *matrix, float *transposed, int height)
{
    __shared__ float tile[TILE][TILE + 1];
    int top = blockIdx.x * TILE;

    for (int r = 0; r < TILE; r += ROWS_AT_ONCE)
        tile[threadIdx.y + r][threadIdx.x] = matrix[(top + threadIdx.y + r) * TILE + threadIdx.x];

    __syncthreads();

    for (int r = 0; r < TILE; r += ROWS_AT_ONCE)
        transposed[(threadIdx.y + r) * height + top + threadIdx.x] = tile[threadIdx.x][threadIdx.y + r];
}
