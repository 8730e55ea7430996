// AVX-512 with VNNI: Cascade Lake, Zen 4 and later. simd.h says what each name must do.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace pyscene::avx512 {

constexpr int kLanes = 16;
constexpr int kRegisters = 32;

using Floats = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));
using Shorts = uint16_t __attribute__((vector_size(32)));

inline Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats sqrt(Floats x) { return _mm512_sqrt_ps(x); }
inline Ints nearest(Floats x) { return Ints(_mm512_cvtps_epi32(x)); }

inline unsigned at_most(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
inline int count(unsigned mask) { return __builtin_popcount(mask); }
inline Floats compress(unsigned mask, Floats x) { return _mm512_mask_compress_ps(x, mask, x); }

inline __mmask16 first(int n) { return (1u << n) - 1; }
inline Floats load_first(const float* from, int n) { return _mm512_maskz_loadu_ps(first(n), from); }
inline Shorts load_first(const uint16_t* from, int n) {
  return Shorts(_mm256_maskz_loadu_epi16(first(n), from));
}
inline void store_first(float* to, Floats x, int n) { _mm512_mask_storeu_ps(to, first(n), x); }
inline void store_first(uint16_t* to, Shorts x, int n) {
  _mm256_mask_storeu_epi16(to, first(n), __m256i(x));
}

inline Ints widen(Shorts x) { return Ints(_mm512_cvtepu16_epi32(__m256i(x))); }
inline Shorts narrow(Ints x) { return Shorts(_mm512_cvtepi32_epi16(__m512i(x))); }
inline Floats from_float16(Shorts x) { return _mm512_cvtph_ps(__m256i(x)); }
inline Shorts to_float16(Floats x) { return Shorts(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

// Given the intrinsics for `dot`, GCC copies every sum to another register and back.
using Words = Ints;
constexpr int kMaxDot = INT32_MAX;

struct CoarseCodes {
  using Code = int8_t;
  static constexpr int kMax = INT8_MAX;
  static constexpr int kPanelBias = 128;  // the instruction takes one side's bytes as unsigned

  static void store(Code* to, Ints x) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(__m512i(x)));
  }

  static Words dot(Words sum, Words panel, Words row) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(panel), "v"(row));
    return sum;
  }
};

struct FineCodes {
  using Code = int16_t;
  static constexpr int kMax = INT16_MAX;
  static constexpr int kPanelBias = 0;

  static void store(Code* to, Ints x) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), __m256i(narrow(x)));
  }

  static Words dot(Words sum, Words panel, Words row) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(panel), "v"(row));
    return sum;
  }
};

using NetworkCodes = CoarseCodes;

}  // namespace pyscene::avx512
