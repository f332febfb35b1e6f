// A multigrid V-cycle for A u = f on `side` by `side` cells, where A is the five-point Laplacian and
// u is zero on the outer edges of the cells at the rim. Each kernel needs a thread for each cell.

struct Cell {
  unsigned column, row, side;

  __device__ explicit Cell(unsigned side)
      : column(blockIdx.x * blockDim.x + threadIdx.x),
        row(blockIdx.y * blockDim.y + threadIdx.y),
        side(side) {}

  __device__ bool exists() const { return column < side && row < side; }
  __device__ unsigned index() const { return row * side + column; }

  // (f - A u) here. Beyond the rim lies the cell's mirror image, with the other sign.
  __device__ float defect(const float* __restrict__ u, const float* __restrict__ f) const {
    unsigned i = index();
    float own = u[i];
    float west = column > 0 ? u[i - 1] : -own, east = column + 1 < side ? u[i + 1] : -own;
    float north = row > 0 ? u[i - side] : -own, south = row + 1 < side ? u[i + side] : -own;
    return f[i] + fmaf(-4.0f, own, (west + east) + (north + south));
  }
};

// next = u after a sweep of damped Jacobi.
extern "C" __global__ void mg_relax(float* __restrict__ next, const float* __restrict__ u,
                                    const float* __restrict__ f, unsigned side) {
  Cell cell(side);
  if (cell.exists()) next[cell.index()] = fmaf(0.2f, cell.defect(u, f), u[cell.index()]);
}

// defect = f - A u.
extern "C" __global__ void mg_defect(float* __restrict__ defect, const float* __restrict__ u,
                                     const float* __restrict__ f, unsigned side) {
  Cell cell(side);
  if (cell.exists()) defect[cell.index()] = cell.defect(u, f);
}

// Sets up the coarser problem: f = the sum of each cell's four in `defect`, which has twice the side,
// and u = 0.
extern "C" __global__ void mg_restrict(float* __restrict__ f, float* __restrict__ u,
                                       const float* __restrict__ defect, unsigned side) {
  Cell cell(side);
  if (!cell.exists()) return;
  unsigned upper = 2 * (2 * cell.row * side + cell.column), lower = upper + 2 * side;
  f[cell.index()] = (defect[upper] + defect[upper + 1]) + (defect[lower] + defect[lower + 1]);
  u[cell.index()] = 0.0f;
}

// u += the cell of `coarse`, which has half the side, that each lies in.
extern "C" __global__ void mg_prolong(float* __restrict__ u, const float* __restrict__ coarse,
                                      unsigned side) {
  Cell cell(side);
  if (cell.exists()) u[cell.index()] += coarse[(cell.row >> 1) * (side >> 1) + (cell.column >> 1)];
}
