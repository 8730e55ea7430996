// Which vector levels this CPU can run.
#pragma once

#include <vector>

#include "kernels/backend.h"

namespace pyscene {

namespace avx512 {
extern const Backend backend;
}
namespace avx2 {
extern const Backend backend;
}
namespace portable {
extern const Backend backend;
}

// Fastest first. The features are those that setup.py compiles each level for.
inline std::vector<const Backend*> cpu_levels() {
  std::vector<const Backend*> levels;
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    levels.push_back(&avx512::backend);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))  // F16C came before both
    levels.push_back(&avx2::backend);
#endif
  levels.push_back(&portable::backend);
  return levels;
}

}  // namespace pyscene
