// nvcc: -G
// The same kernels with no optimization: every helper is a call, and every pointer is generic.
#include "language.cu"
#include "threads.cu"
