// The solver's scalars, and its test for the end.
#pragma once

#include "common.cuh"

// Indices into `state`, which is five doubles.
enum { R_DOT_R, P_DOT_AP, NEXT_R_DOT_R, ITERATIONS, FINISHED };

// Counts the iteration, unless the solve had already finished. Returns whether to go on.
DEVICE bool finish_iteration(double* state, double tolerance, unsigned max_iterations) {
  bool was_running = state[FINISHED] == 0;
  double last = state[R_DOT_R], next = state[NEXT_R_DOT_R];
  double r_dot_r = was_running ? next : last;
  double iterations = state[ITERATIONS] + was_running;
  bool go_on = was_running && r_dot_r > tolerance * tolerance && iterations < max_iterations;
  state[R_DOT_R] = r_dot_r;
  state[P_DOT_AP] = state[NEXT_R_DOT_R] = 0;
  state[ITERATIONS] = iterations;
  state[FINISHED] = !go_on;
  return go_on;
}
