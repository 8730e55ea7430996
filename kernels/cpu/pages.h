#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace pyscene {

// Faulting in a large new array by small pages takes several times as long as filling it. NumPy
// gives Linux the same hint for the same reason. Smaller arrays come from memory that malloc has
// used before.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  const uintptr_t start = (uintptr_t(data) + kPage - 1) / kPage * kPage;
  const uintptr_t stop = (uintptr_t(data) + bytes) / kPage * kPage;
  if (bytes >= 16 * kPage) madvise(reinterpret_cast<void*>(start), stop - start, MADV_HUGEPAGE);
#endif
}

}  // namespace pyscene
