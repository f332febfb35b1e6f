// Runs a kernel's blocks one after another on the calling thread.
#pragma once

#include <setjmp.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <type_traits>
#include <utility>

struct uint3 {
  unsigned x, y, z;
};

namespace twin {

// Launch and Entry are laid out like their namesakes in src/twins.rs.
struct Launch {
  uint3 grid, block, cluster;
  unsigned shared_bytes;
  void* shared;
  const void* const* params;
  void* hooks;
  void (*set_conditional)(void* hooks, uint64_t handle, unsigned value);
};

struct Entry {
  bool (*run)(const Launch*);
  uint64_t pointer_mask;
};

static thread_local const Launch* launch;
static thread_local jmp_buf on_trap;

}  // namespace twin

// One thread stands for a whole block.
static constexpr uint3 threadIdx{0, 0, 0}, blockDim{1, 1, 1};
static thread_local uint3 blockIdx, gridDim;

namespace twin {

// The caller's parameters need not be aligned.
template <class T> static T read_param(size_t index) {
  T value;
  memcpy(&value, launch->params[index], sizeof value);
  return value;
}

template <class... Params, size_t... Index>
static void call(void (*kernel)(Params...), std::index_sequence<Index...>) {
  kernel(read_param<Params>(Index)...);
}

// Returns false if the kernel trapped.
template <auto Kernel, size_t ParamCount> static bool run(const Launch* given) {
  launch = given;
  gridDim = given->grid;
  if (_setjmp(on_trap)) return false;
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
        call(Kernel, std::make_index_sequence<ParamCount>());
  return true;
}

template <auto Kernel, class... Params> static constexpr Entry entry(void (*)(Params...)) {
  static_assert(sizeof...(Params) <= 64, "the pointer mask has 64 bits");
  uint64_t mask = 0;
  [[maybe_unused]] unsigned index = 0;
  ((mask |= uint64_t(std::is_pointer_v<Params>) << index++), ...);
  return {run<Kernel, sizeof...(Params)>, mask};
}

}  // namespace twin
