// The exact squared distance, which alone decides who is a neighbour.
//
// Lanes run along the features, so keys are read where they lie. Every tile shape sums a pair in
// the same order, and so gives the same bits.
#pragma once

#include "kernels/cpu/elements.h"

namespace pyscene::PYSCENE_LEVEL {

// With this many queries a tile is nearly square, and needs the fewest loads.
constexpr int kExactQueries = kLanes == 16 ? 4 : 2;

template <int Queries, int Keys>
PYSCENE_INLINE void sum_squares(const float* const* queries, const float* const* keys,
                                int64_t width, Floats* sums) {
  PYSCENE_UNROLL
  for (int i = 0; i < Queries * Keys; ++i) sums[i] = Floats{};
  for_each_vector(width, [&](int64_t at, int n) __attribute__((always_inline)) {
    PYSCENE_UNROLL
    for (int q = 0; q < Queries; ++q) {
      const Floats query = read<Float32>(queries[q] + at, n);
      PYSCENE_UNROLL
      for (int k = 0; k < Keys; ++k) {
        const Floats gap = query - read<Float32>(keys[k] + at, n);
        sums[q * Keys + k] = fma(gap, gap, sums[q * Keys + k]);
      }
    }
  });
}

// squares[q] gets the squared distances from queries[q] to kLanes keys.
template <int Queries>
PYSCENE_INLINE void measure(const float* const* queries, const float* const* keys, int64_t width,
                            Floats* squares) {
  constexpr int kKeys = kLanes / Queries;
  constexpr int kAtOnce = std::min(kKeys, 8);  // more would leave no registers for their addresses
  for (int part = 0; part < Queries; ++part) {
    Floats sums[kLanes];
    PYSCENE_UNROLL
    for (int k = 0; k < kKeys; k += kAtOnce)
      sum_squares<Queries, kAtOnce>(queries, keys + part * kKeys + k, width, sums + k);
    squares[part] = reduce_each(sums, add);
  }
  transpose<Queries>(squares);
}

// Calls body(at, group) for each kLanes of the listed rows, while the next are fetched. The last
// group repeats its last row. `spare` has room for kLanes padded rows.
template <typename Body>
PYSCENE_INLINE void for_each_group(const Rows& matrix, const int32_t* rows, int64_t count,
                                   float* spare, Body body) {
  for (int64_t at = 0; at < count; at += kLanes) {
    const float* group[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      if (at + kLanes + i < count) matrix.prefetch(rows[at + kLanes + i]);
      group[i] = at + i < count ? matrix.get(rows[at + i], spare + i * matrix.padded_width())
                                : group[i - 1];
    }
    body(at, group);
  }
}

}  // namespace pyscene::PYSCENE_LEVEL
