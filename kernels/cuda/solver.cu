// Conjugate gradients for A x = b, where A is the five-point Laplacian (4 on the diagonal, -1 for
// each neighbour) on a grid of side by side points with a zero boundary, and n = side * side.
//
// Run cg_reset, then cg_apply, cg_step, cg_turn and cg_next for each iteration. cg_next takes one
// thread; the others take one thread a point, in blocks of whole warps.
//
// `state` is five doubles: {r.r, p.Ap, the next r.r, iterations, finished}. Once the solve has
// finished, more iterations leave x, r, r.r and the count as they are. Blocks add to the dot
// products in no fixed order, so two runs on a GPU agree only to within rounding.
#include "solver.cuh"

DEVICE void add_to_total(double* total, double own) {
  double sum = block_sum(own);
  if (first_in_block()) atomicAdd(total, sum);
}

// A step length, which is 0 once there is nothing left to do.
DEVICE double step_length(const double* state, int numerator, int denominator) {
  double above = state[numerator], below = state[denominator];
  bool running = (state[FINISHED] == 0) & (below > 0);
  return (running ? above : 0) / (running ? below : 1);
}

// x = 0, r = p = b and *go_on = 1. The caller gives b.b.
extern "C" __global__ void cg_reset(double* x, double* r, double* p, double* state,
                                    unsigned* go_on, const double* b, double b_dot_b, unsigned n) {
  if (unsigned i = thread_in_grid(); i < n) {
    x[i] = 0;
    r[i] = p[i] = b[i];
  }
  if (!first_in_grid()) return;
  state[R_DOT_R] = b_dot_b;
  state[P_DOT_AP] = state[NEXT_R_DOT_R] = state[ITERATIONS] = state[FINISHED] = 0;
  *go_on = 1;
}

// ap = A p, and p.Ap into the state.
extern "C" __global__ void cg_apply(double* ap, const double* p, double* state, unsigned side) {
  double dot = 0;
  if (unsigned i = thread_in_grid(); i < side * side) {
    unsigned row = i / side, column = i % side;
    double centre = p[i];
    double west = column > 0 ? p[i - 1] : 0, east = column + 1 < side ? p[i + 1] : 0;
    double north = row > 0 ? p[i - side] : 0, south = row + 1 < side ? p[i + side] : 0;
    double product = 4 * centre - west - east - north - south;
    ap[i] = product;
    dot += centre * product;
  }
  add_to_total(state + P_DOT_AP, dot);
}

// Moves x along p, updates r to match, and puts the next r.r into the state.
extern "C" __global__ void cg_step(double* x, double* r, const double* p, const double* ap,
                                   double* state, unsigned n) {
  double dot = 0;
  if (unsigned i = thread_in_grid(); i < n) {
    double solution = x[i], residual = r[i], direction = p[i], product = ap[i];
    double alpha = step_length(state, R_DOT_R, P_DOT_AP);
    x[i] = solution + alpha * direction;
    r[i] = residual -= alpha * product;
    dot += residual * residual;
  }
  add_to_total(state + NEXT_R_DOT_R, dot);
}

// Turns p to the next direction.
extern "C" __global__ void cg_turn(double* p, const double* r, const double* state, unsigned n) {
  if (unsigned i = thread_in_grid(); i < n) {
    double residual = r[i], direction = p[i];
    p[i] = residual + step_length(state, NEXT_R_DOT_R, R_DOT_R) * direction;
  }
}

// Ends an iteration. *go_on = |r| > tolerance && iterations < max_iterations.
extern "C" __global__ void cg_next(double* state, unsigned* go_on, double tolerance,
                                   unsigned max_iterations) {
  *go_on = finish_iteration(state, tolerance, max_iterations);
}
