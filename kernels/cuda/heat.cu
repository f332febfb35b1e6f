// Heat in a square plate, for the stencil example. Each kernel takes a thread for each cell.
#include "common.cuh"

struct Physics {
  float conductivity, top, bottom;
};

__constant__ Physics physics;

// The flow into each cell from the one that lies `step` elements on, but for the last row and column.
extern "C" __global__ void heat_flow(const float* heat, float* flow, unsigned side, unsigned step) {
  unsigned at = thread_in_grid(), row = at / side, column = at % side;
  if (row < side - 1 && column < side - 1)
    flow[at] = physics.conductivity * (heat[at + step] - heat[at]);
}

struct Plate {
  const float *heat, *across, *down;
  float* next;
  unsigned side;
};

// The next temperature of each cell that is not on an edge.
extern "C" __global__ void heat_advance(Plate plate) {
  unsigned side = plate.side, at = thread_in_grid(), row = at / side, column = at % side;
  if (row == 0 || column == 0 || row >= side - 1 || column == side - 1) return;
  plate.next[at] = plate.heat[at] + (plate.across[at] - plate.across[at - 1]) +
                   (plate.down[at] - plate.down[at - side]);
}

// Holds the first and the last row at their temperatures.
extern "C" __global__ void heat_hold_ends(float* heat, unsigned side) {
  unsigned column = thread_in_grid();
  if (column >= side) return;
  heat[column] = physics.top;
  heat[(side - 1) * side + column] = physics.bottom;
}

// Lets no heat through the sides: each cell there, between those rows, copies its neighbour.
extern "C" __global__ void heat_insulate_sides(float* heat, unsigned side) {
  unsigned row = thread_in_grid() + 1;
  if (row >= side - 1) return;
  heat[row * side] = heat[row * side + 1];
  heat[row * side + side - 1] = heat[row * side + side - 2];
}
