// 128-bit vectors, which every 64-bit CPU has: SSE2 or NEON. simd.h says what each name must do.
#pragma once

#include <cstdint>

namespace pyscene::portable {

constexpr int kLanes = 4;
#ifdef __x86_64__
constexpr int kRegisters = 16;
#else
constexpr int kRegisters = 32;
#endif

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Shorts = uint16_t __attribute__((vector_size(8)));

inline Floats fma(Floats a, Floats b, Floats c) {
#ifdef __aarch64__
  asm("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
  return c;
#else
  return a * b + c;
#endif
}

inline Floats sqrt(Floats x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

inline Ints nearest(Floats x) {
  const Floats units = Floats{} + 0x1.8p23f;  // where floats are one apart
  return Ints(x + units) - Ints(units);
}

inline unsigned at_most(Floats a, Floats b) {
  const Ints bits = (a <= b) & Ints{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}

inline int count(unsigned mask) { return 0x4332322132212110 >> 4 * mask & 7; }

inline Floats compress(unsigned mask, Floats x) {
  Floats selected = x;
  for (int lane = 0, n = 0; lane < kLanes; n += mask >> lane++ & 1) selected[n] = x[lane];
  return selected;
}

template <typename Vector, typename T>
inline Vector first(const T* from, int n) {
  return Vector{from[0], n > 1 ? from[1] : T{}, n > 2 ? from[2] : T{}, n > 3 ? from[3] : T{}};
}
inline Floats load_first(const float* from, int n) { return first<Floats>(from, n); }
inline Shorts load_first(const uint16_t* from, int n) { return first<Shorts>(from, n); }

template <typename T, typename Vector>
inline void store_first(T* to, Vector x, int n) {
  for (int lane = 0; lane < kLanes; ++lane)
    if (lane < n) to[lane] = x[lane];
}

inline Ints widen(Shorts x) { return __builtin_convertvector(x, Ints); }
inline Shorts narrow(Ints x) { return __builtin_convertvector(x, Shorts); }

// The exponent's bias is 15 in float16 and 127 in float32, and the fraction is 13 bits shorter.
constexpr int32_t kRebias = (127 - 15) << 23;

inline Floats from_float16(Shorts x) {
  const Ints size = widen(x) & 0x7fff;
  const Ints normal = (size << 13) + kRebias;
  const Ints subnormal = Ints(__builtin_convertvector(size, Floats) * 0x1p-24f);
  const Ints bits = size < 0x0400 ? subnormal : size < 0x7c00 ? normal : normal + kRebias;
  return Floats(bits | (widen(x) & 0x8000) << 16);
}

inline Shorts to_float16(Floats x) {
  const Ints size = Ints(x) & INT32_MAX;
  const Ints normal = (size - kRebias + 0x0fff + (size >> 13 & 1)) >> 13;  // ties go to even
  const Ints subnormal = nearest(Floats(size) * 0x1p24f);
  const Ints beyond = 0x7c00 | ((x != x) & 0x0200);
  const Ints bits = Floats(size) < 0x1p-14f ? subnormal : Floats(size) < 0x1p16f ? normal : beyond;
  return narrow(bits | (Ints(x) >> 16 & 0x8000));
}

// Whole numbers in floats. They still save the subtraction that an exact distance needs.
using Words = Floats;
constexpr int kMaxDot = 1 << 24;

struct FineCodes {
  using Code = float;
  static constexpr int kMax = 1 << 12;
  static constexpr int kPanelBias = 0;

  static void store(Code* to, Ints x) {
    store_first(to, __builtin_convertvector(x, Floats), kLanes);
  }
  static Words dot(Words sum, Words panel, Words row) { return fma(panel, row, sum); }
};

using CoarseCodes = FineCodes;
using NetworkCodes = FineCodes;

}  // namespace pyscene::portable
