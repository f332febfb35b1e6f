// Twins of the kernels that cuda-graph embeds as PTX. The first two run on one thread.

// Sets the condition to *value.
extern "C" __global__ void cuda_graph_set_condition(unsigned long long handle,
                                                    const unsigned* value) {
  cudaGraphSetConditional(handle, *value);
}

// Decides whether a loop takes another turn. state = {turns taken, stopped by the limit}.
extern "C" __global__ void cuda_graph_loop_turn(unsigned long long handle, const unsigned* value,
                                                unsigned* state, unsigned limit, unsigned first) {
  unsigned turns = first ? 0 : state[0] + 1;
  bool wanted = !value || *value != 0;
  state[0] = turns;
  state[1] = wanted && turns >= limit;
  if (value || turns >= limit) cudaGraphSetConditional(handle, wanted && turns < limit);
}

// Writes `count` elements of `words` words each.
extern "C" __global__ void cuda_graph_fill(unsigned* to, unsigned long long count, unsigned words,
                                           unsigned a, unsigned b, unsigned c, unsigned d) {
  const unsigned pattern[] = {a, b, c, d};
  if (blockIdx.x == 0)
    for (unsigned long long i = 0; i < count * words; i++) to[i] = pattern[i % words];
}

// Gives each of `bytes` bytes its part of `pattern`, by its place in an aligned word.
extern "C" __global__ void cuda_graph_memset(unsigned char* to, unsigned long long bytes,
                                             unsigned pattern) {
  if (blockIdx.x == 0)
    for (unsigned char* at = to; at < to + bytes; at++)
      *at = pattern >> reinterpret_cast<unsigned long long>(at) % 4 * 8;
}
