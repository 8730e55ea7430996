// AVX2 with FMA and F16C: Haswell, Zen and later. simd.h says what each name must do.
#pragma once

#include <immintrin.h>

#include <array>
#include <cstdint>

namespace pyscene::avx2 {

constexpr int kLanes = 8;
constexpr int kRegisters = 16;

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Shorts = uint16_t __attribute__((vector_size(16)));

inline Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats sqrt(Floats x) { return _mm256_sqrt_ps(x); }
inline Ints nearest(Floats x) { return Ints(_mm256_cvtps_epi32(x)); }

inline unsigned at_most(Floats a, Floats b) {
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ));
}
inline int count(unsigned mask) { return __builtin_popcount(mask); }

// For each mask, the lanes that it selects, a byte each.
inline constexpr auto kSelectedLanes = [] {
  std::array<uint64_t, 1 << kLanes> table{};
  for (unsigned mask = 0; mask < table.size(); ++mask)
    for (int lane = kLanes - 1; lane >= 0; --lane)
      if (mask >> lane & 1) table[mask] = table[mask] << 8 | lane;
  return table;
}();

inline Floats compress(unsigned mask, Floats x) {
  return _mm256_permutevar8x32_ps(x, _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(kSelectedLanes[mask])));
}

inline __m256i first(int n) { return __m256i(Ints{0, 1, 2, 3, 4, 5, 6, 7} < n); }
inline Floats load_first(const float* from, int n) { return _mm256_maskload_ps(from, first(n)); }

// Masks select 32 bits at least, so an odd element out is moved by itself.
inline Shorts load_first(const uint16_t* from, int n) {
  const auto pairs =
      _mm_maskload_epi32(reinterpret_cast<const int*>(from), _mm256_castsi256_si128(first(n / 2)));
  const Shorts last = Shorts(Shorts{0, 1, 2, 3, 4, 5, 6, 7} == uint16_t(n - 1)) & from[n - 1];
  return Shorts(pairs) | last;
}

// AMD's masked stores are slower than this.
template <typename T, typename Vector>
inline void store_first(T* to, Vector x, int n) {
  for (int lane = 0; lane < kLanes; ++lane)
    if (lane < n) to[lane] = x[lane];
}

inline Ints widen(Shorts x) { return Ints(_mm256_cvtepu16_epi32(__m128i(x))); }
inline Shorts narrow(Ints x) {
  const auto low = __m256i(x & 0xffff);
  return Shorts(_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}
inline Floats from_float16(Shorts x) { return _mm256_cvtph_ps(__m128i(x)); }
inline Shorts to_float16(Floats x) { return Shorts(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

using Words = Ints;
constexpr int kMaxDot = INT32_MAX;

struct FineCodes {
  using Code = int16_t;
  static constexpr int kMax = INT16_MAX;
  static constexpr int kPanelBias = 0;

  static void store(Code* to, Ints x) {
    const auto words = __m256i(x);
    _mm_storeu_si128(
        reinterpret_cast<__m128i*>(to),
        _mm_packs_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
  }

  static Words dot(Words sum, Words panel, Words row) {
    const auto products = _mm256_madd_epi16(__m256i(panel), __m256i(row));
    asm("vpaddd %1, %0, %0" : "+x"(sum) : "x"(products));  // keeps the sum in one register
    return sum;
  }
};

// Bytes would multiply no faster here, since their products must be widened by a second multiply.
using CoarseCodes = FineCodes;

// Unless a run of them is first summed in 16 bits, which takes half the instructions.
struct NetworkCodes {
  using Code = int8_t;
  using Sums = uint16_t __attribute__((vector_size(32)));
  static constexpr int kMax = INT8_MAX;
  static constexpr int kPanelBias = 128;
  static constexpr int kRunWords = 16;

  static Words dot(Words sum, Words panel, Words row) {
    const auto products = _mm256_maddubs_epi16(__m256i(panel), __m256i(row));
    asm("vpaddw %1, %0, %0" : "+x"(sum) : "x"(products));
    return sum;
  }

  static Words total(Words sum) {
    return Words(_mm256_madd_epi16(__m256i(sum), _mm256_set1_epi16(1)));
  }
};

}  // namespace pyscene::avx2
