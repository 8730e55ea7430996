// The CPU kernels are written once, on the compiler's vector types, and compiled for each vector
// level. PYSCENE_LEVEL names the level: its namespace, and a header that supplies what plain
// operators cannot say.
//
//   fma, sqrt, nearest        a·b + c; the root; the nearest integer of a value below 2²²
//   at_most, count, compress  a bit for each lane where a ≤ b; the number of bits set; the selected
//                             lanes, moved to the front
//   load_first, store_first   touch only the first n ≥ 1 elements; a load fills the rest with 0
//   widen, narrow, from_float16, to_float16
//   FineCodes, CoarseCodes    small integers, for the search's filter. `dot` adds to each lane of
//                             Words the dot product of the codes in it. It is exact for codes up to
//                             kMax and sums up to kMaxDot, and takes a panel with kPanelBias added.
//   NetworkCodes              the fastest to multiply. If they have kRunWords, `dot` sums each half
//                             of a word modulo 2¹⁶, and `total` adds the halves.
#pragma once

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "kernels/array.h"

#define PYSCENE_QUOTE(text) #text
#define PYSCENE_STRING(macro) PYSCENE_QUOTE(macro)
// clang-format off
#include PYSCENE_STRING(kernels/cpu/levels/PYSCENE_LEVEL.h)
// clang-format on

// For loops over an array that must live in registers.
#define PYSCENE_UNROLL _Pragma("GCC unroll 32")
#define PYSCENE_KEEP_LOOP _Pragma("GCC unroll 1")
// For a lambda that is the body of a hot loop.
#define PYSCENE_INLINED __attribute__((always_inline))

namespace pyscene::PYSCENE_LEVEL {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLargest = std::numeric_limits<float>::max();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr unsigned kAllLanes = (1u << kLanes) - 1;
constexpr int kCacheLine = 64;

template <int Value>
using Constant = std::integral_constant<int, Value>;

template <typename Vector = Floats>
inline Vector load(const void* from) {
  Vector x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

template <typename Vector>
inline void store(void* to, Vector x) {
  std::memcpy(to, &x, sizeof x);
}

inline Floats splat(float x) { return x - Floats{}; }
inline Ints splat(int32_t x) { return x - Ints{}; }

template <typename Vector>
inline Floats to_floats(Vector x) {
  return __builtin_convertvector(x, Floats);
}

// Both give `a` where either is NaN.
constexpr auto min = [](auto a, auto b) { return b < a ? b : a; };
constexpr auto max = [](auto a, auto b) { return a < b ? b : a; };
constexpr auto add = [](auto a, auto b) { return a + b; };

inline Floats abs(Floats x) { return Floats(Ints(x) & INT32_MAX); }

inline Ints lane_numbers() {
  Ints numbers{};
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// How many lanes a vector at `at` has before `end`.
inline int lanes_left(int64_t at, int64_t end) { return std::min<int64_t>(kLanes, end - at); }

// Lane i of the result is lane Pick::lane(i, n) of a and b laid end to end, each of n lanes.
template <typename Pick, typename Vector, size_t... I>
inline Vector shuffle(Vector a, Vector b, std::index_sequence<I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::lane(I, sizeof...(I))...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Pick::lane(I, sizeof...(I))...});
#endif
}

template <typename Pick, typename Vector>
inline Vector shuffle(Vector a, Vector b) {
  return shuffle<Pick>(a, b, std::make_index_sequence<sizeof a / sizeof a[0]>{});
}

// Of each two neighbouring runs of Run lanes, a's and b's first (Half = 0) or second (Half = 1).
template <int Run, int Half>
struct Interleave {
  static constexpr int lane(int i, int n) { return (i & Run ? n + i - Run : i) + Half * Run; }
};

// Transposes Rows vectors in place, taking each as Rows runs of lanes.
template <int Rows = kLanes, int Step = Rows / 2, typename Vector>
PYSCENE_INLINE void transpose(Vector* rows) {
  if constexpr (Step > 0) {
    constexpr int kRun = Step * kLanes / Rows;
    PYSCENE_UNROLL
    for (int i = 0; i < Rows; ++i) {
      if (i & Step) continue;
      const Vector a = rows[i], b = rows[i + Step];
      rows[i] = shuffle<Interleave<kRun, 0>>(a, b);
      rows[i + Step] = shuffle<Interleave<kRun, 1>>(a, b);
    }
    transpose<Rows, Step / 2>(rows);
  }
}

// Lane i of the result combines the lanes of rows[i], by the same tree for every i. Spoils `rows`.
template <int Run = kLanes / 2, typename Vector, typename Combine>
PYSCENE_INLINE Vector reduce_each(Vector* rows, Combine combine) {
  PYSCENE_UNROLL
  for (int i = 0; i < Run; ++i)
    rows[i] = combine(shuffle<Interleave<Run, 0>>(rows[i], rows[i + Run]),
                      shuffle<Interleave<Run, 1>>(rows[i], rows[i + Run]));
  if constexpr (Run > 1) return reduce_each<Run / 2>(rows, combine);
  return rows[0];
}

template <int Bits>
struct Flip {
  static constexpr int lane(int i, int) { return i ^ Bits; }
};

template <int Run = kLanes / 2, typename Vector, typename Combine>
inline auto reduce(Vector x, Combine combine) {
  x = combine(x, shuffle<Flip<Run>>(x, x));
  if constexpr (Run > 1)
    return reduce<Run / 2>(x, combine);
  else
    return x[0];
}

constexpr int64_t kLeadBytes = 8192;  // how far ahead covers the latency of memory

// Fetches so many elements, but for those that share a cache line with the ones before.
template <typename Element>
PYSCENE_INLINE void prefetch(const Element* first, int64_t count) {
  for (size_t at = 0; at < count * sizeof(Element); at += kCacheLine)
    __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(first) + at + kCacheLine - 1));
}

// Prefetches a stretch of memory a little at a time, from inside the arithmetic on the stretch
// before it. Asked for all at once, it would arrive while nothing is computed.
struct Lookahead {
  uintptr_t address;
  int64_t step;

  PYSCENE_INLINE void fetch() {
    __builtin_prefetch(reinterpret_cast<const void*>(address));
    address += step;
  }
};

struct NoLookahead {
  void fetch() {}
};

}  // namespace pyscene::PYSCENE_LEVEL
