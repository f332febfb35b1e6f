// Twins of the kernels that cuda-graph embeds as PTX. Both are launched with one thread.

// Sets the condition to *value.
extern "C" __global__ void cuda_graph_set_condition(unsigned long long handle,
                                                    const unsigned* value) {
  cudaGraphSetConditional(handle, *value);
}

// Decides whether a loop takes another turn. state = {turns taken, stopped by the limit}.
extern "C" __global__ void cuda_graph_loop_turn(unsigned long long handle, const unsigned* value,
                                                unsigned* state, unsigned limit, unsigned first) {
  unsigned turns = first ? 0 : state[0] + 1;
  bool wanted = *value != 0;
  state[0] = turns;
  state[1] = wanted && turns >= limit;
  cudaGraphSetConditional(handle, wanted && turns < limit);
}
