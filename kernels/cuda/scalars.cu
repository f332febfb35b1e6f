// The divisions of conjugate gradients, for a solver whose vector work is done by libraries. Each
// kernel takes one thread.

// *alpha = r.r / p.Ap, and its negative.
extern "C" __global__ void cg_step_length(double* alpha, double* minus_alpha,
                                          const double* r_dot_r, const double* p_dot_ap) {
  *alpha = *r_dot_r / *p_dot_ap;
  *minus_alpha = -*alpha;
}

// *beta = the next r.r over the last, which it then replaces. *go_on = |r| > tolerance.
extern "C" __global__ void cg_turn_weight(double* beta, double* r_dot_r, unsigned* go_on,
                                          const double* next_r_dot_r, double tolerance) {
  *beta = *next_r_dot_r / *r_dot_r;
  *r_dot_r = *next_r_dot_r;
  *go_on = *next_r_dot_r > tolerance * tolerance;
}
