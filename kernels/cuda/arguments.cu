// Kernels that take structs, rectangles, counters and tensor maps. Arithmetic on words wraps.
#include "common.cuh"

struct Source {
  const unsigned* data;
  unsigned short step;
};

// The small fields put padding between the others, and at the end.
struct Blend {
  unsigned char shift;
  unsigned* out;
  unsigned by;
  Source source;
  unsigned n;
};

// out[i] = out[i] * by + (data[i * step] << shift) for i < n.
extern "C" __global__ void blend(Blend it) {
  const unsigned* __restrict__ data = it.source.data;
  GRID_STRIDE(i, it.n) it.out[i] = it.out[i] * it.by + (__ldg(data + i * it.source.step) << it.shift);
}

// x = 3 * x + by for each x in a rectangle, whose first element is grid[first].
extern "C" __global__ void stir_rectangle(unsigned* grid, unsigned first, unsigned pitch,
                                          unsigned rows, unsigned columns, unsigned by) {
  GRID_STRIDE(i, rows * columns) {
    unsigned at = first + i / columns * pitch + i % columns;
    grid[at] = 3 * grid[at] + by;
  }
}

// Adds `by` to each of n counters.
extern "C" __global__ void count(unsigned* counters, unsigned by, unsigned n) {
  GRID_STRIDE(i, n) atomicAdd(counters + i, by);
}

// Adds `term` to the sum. One thread.
extern "C" __global__ void add_term(float* sum, float term) { atomicAdd(sum, term); }

// A tensor map of two dimensions, as the host driver encodes it.
struct alignas(64) HostMap {
  unsigned* address;
  size_t kind, sizes[5], strides[4], tile[5];
};

// Does by loads what a bulk copy of the tile at (x, y) would, and then appends the map's kind.
extern "C" __global__ void load_tile_by_hand(const __grid_constant__ HostMap map, unsigned x,
                                             unsigned y, unsigned* out) {
  unsigned width = map.tile[0], count = width * map.tile[1];
  GRID_STRIDE(i, count) {
    unsigned column = x + i % width, row = y + i / width;
    bool is_inside = column < map.sizes[0] && row < map.sizes[1];
    out[i] = is_inside ? map.address[row * (map.strides[0] / 4) + column] : 0;
  }
  if (first_in_grid()) out[count] = map.kind;
}

// What `scale_tiles` of tma.cu does, for the host driver, which has no bulk copies.
extern "C" __global__ void scale_tiles_by_hand(const __grid_constant__ HostMap from,
                                               const __grid_constant__ HostMap to, unsigned by) {
  unsigned column = 32 * blockIdx.x + threadIdx.x, row = 8 * blockIdx.y + threadIdx.y;
  if (column < to.sizes[0] && row < to.sizes[1])
    to.address[row * (to.strides[0] / 4) + column] =
        from.address[row * (from.strides[0] / 4) + column] * by + 1;
}

__device__ unsigned tally[24];

// tally[i] = 3 * tally[i] + by.
extern "C" __global__ void stir_tally(unsigned by) { GRID_STRIDE(i, 24) tally[i] = 3 * tally[i] + by; }
