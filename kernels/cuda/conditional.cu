// Kernels that set a graph's condition themselves. They run only inside the graph that owns it.
#include "solver.cuh"

// Sets the condition to *x < bound.
extern "C" __global__ void set_condition_from(unsigned long long handle, const unsigned* x,
                                              unsigned bound) {
  if (first_in_grid()) cudaGraphSetConditional(handle, *x < bound);
}

// `cg_next` of solver.cu, which sets a loop's condition in place of a flag. One thread.
extern "C" __global__ void cg_next_condition(double* state, unsigned long long handle,
                                             double tolerance, unsigned max_iterations) {
  cudaGraphSetConditional(handle, finish_iteration(state, tolerance, max_iterations));
}
