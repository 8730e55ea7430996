// Quantising vectors of tokens, and multiplying a panel of them with a tile of rows.
#pragma once

#include <cmath>

#include "kernels/cpu/simd.h"
#include "kernels/transformer.h"

namespace pyscene::PYSCENE_LEVEL::transformer {

// The sums of a tile with a panel, the panel's vectors and one row fill the registers.
constexpr int kTileRows = 6;
constexpr int kPanelVectors = kRegisters / 8;
constexpr int kBlockVectors = kBlockTokens / kLanes;

using Word = std::remove_reference_t<decltype(Words{}[0])>;

template <typename Codes>
constexpr int kPerWord = sizeof(Word) / sizeof(typename Codes::Code);

// 0 for codes that are summed in 32 bits throughout.
template <typename Codes, typename = void>
constexpr int kRunWords = 0;
template <typename Codes>
constexpr int kRunWords<Codes, std::void_t<typename Codes::Sums>> = Codes::kRunWords;

template <typename Codes>
constexpr int64_t count_runs(int64_t words) {
  return kRunWords<Codes> ? words / std::max(1, kRunWords<Codes>) : 1;
}

// Added to a small float, it leaves the nearest integer in the low bits.
constexpr float kRounder = 0x1.8p23f;

// One vector of tokens in an array of activations.
template <typename Float>
struct Column {
  Float* first;

  Column() = default;
  Column(Float* activations, int64_t features, int64_t vector)
      : first(activations + vector / kBlockVectors * features * kBlockTokens +
              vector % kBlockVectors * kLanes) {}

  Floats operator[](int64_t feature) const { return load(first + feature * kBlockTokens); }
  void set(int64_t feature, Floats x) const { store(first + feature * kBlockTokens, x); }
};

// Splits vectors of tokens into panels of nearly equal size, as many for each thread.
struct Panels {
  int64_t vectors, count;

  Panels(int64_t vectors, int threads)
      : vectors(vectors),
        count(std::min(vectors, round_up(ceil_div(vectors, kPanelVectors), threads))) {}

  // Calls body(first vector, Constant<vectors>).
  template <int Size = kPanelVectors, typename Body>
  void visit(int64_t panel, Body body) const {
    const int64_t first = panel * vectors / count, last = (panel + 1) * vectors / count;
    if (last - first == Size) return body(first, Constant<Size>{});
    if constexpr (Size > 1) visit<Size - 1>(panel, body);
  }
};

// A word for each lane, from the kPerWord values code(i), to each of which kRounder was added.
template <typename Codes, typename Code>
PYSCENE_INLINE Words pack_words(Code code) {
  if constexpr (kPerWord<Codes> == 1) {
    return code(0) - kRounder;
  } else {
    using Bits = uint32_t __attribute__((vector_size(sizeof(Words))));
    constexpr int kBits = 32 / kPerWord<Codes>;
    Bits words = Bits(code(0)) & ((1u << kBits) - 1);
    PYSCENE_UNROLL
    for (int i = 1; i < kPerWord<Codes>; ++i)
      words |= Bits(code(i)) << kBits * i & ((1u << kBits) - 1) << kBits * i;
    return Words(words);
  }
}

// The Walsh–Hadamard transform of eight vectors, times √8.
PYSCENE_INLINE void hadamard(Floats (&x)[8]) {
  PYSCENE_UNROLL
  for (int step = 1; step < 8; step *= 2) PYSCENE_UNROLL
  for (int i = 0; i < 8; ++i) {
    if (i & step) continue;
    const Floats a = x[i], b = x[i + step];
    x[i] = a + b, x[i + step] = a - b;
  }
}

// The value that may get the code 127, if runs are summed in 16 bits.
//
// By Cauchy–Schwarz a sum is at most the product of its two sides' lengths, which rounding raises
// by under 3 each: (197 + 3) · (160 + 3) < 2¹⁵. The panel's bias may wrap a sum around, as the
// first sum takes it out again. But two neighbouring products saturate, so a row's two codes stay
// within 128 together.
template <typename Codes, bool Panel>
PYSCENE_INLINE Floats peak_for_short_sums(const Floats* x, int64_t width) {
  static_assert(kRunWords<Codes> <= 16);
  Floats square{}, pair{};
  for (const Floats* end = x + width; x < end;) {
    Floats halves[2] = {};
    PYSCENE_UNROLL
    for (int i = 0; i < 2 * kRunWords<Codes>; ++i, x += 2) {
      halves[i % 2] += fma(x[0], x[0], x[1] * x[1]);
      if (!Panel) pair = max(pair, abs(x[0]) + abs(x[1]));
    }
    square = max(square, max(halves[0], halves[1]));
  }
  return max(pair, sqrt(square) * (127.f / (Panel ? 197 : 160)));
}

// Quantises each lane of feature(0), …, feature(width − 1) with a scale of its own, and returns the
// scales. Each 64 features are first rotated by a Hadamard matrix. That keeps dot products as they
// are, and spreads out the few large features that would otherwise leave no levels for the rest.
template <typename Codes, bool Panel, typename Feature>
PYSCENE_INLINE Floats quantise(int64_t width, Feature feature, Floats* rotated, Words* words,
                               int64_t stride) {
  Floats peak = splat(0x1p-60f);
  for (int64_t at = 0; at < width; at += 64) {
    Floats x[8];
    PYSCENE_KEEP_LOOP
    for (int64_t run = at; run < at + 64; run += 8) {
      PYSCENE_UNROLL
      for (int i = 0; i < 8; ++i) x[i] = feature(run + i);
      hadamard(x);
      PYSCENE_UNROLL
      for (int i = 0; i < 8; ++i) rotated[run + i] = x[i];
    }
    PYSCENE_KEEP_LOOP
    for (int64_t run = at; run < at + 8; ++run) {
      PYSCENE_UNROLL
      for (int i = 0; i < 8; ++i) x[i] = rotated[run + 8 * i];
      hadamard(x);
      Ints largest{};  // compared as bits, by which NaN is the greatest
      PYSCENE_UNROLL
      for (int i = 0; i < 8; ++i) {
        rotated[run + 8 * i] = x[i];
        largest = max(largest, Ints(abs(x[i])));
      }
      peak = Floats(max(Ints(peak), largest));
    }
  }
  if constexpr (kRunWords<Codes>)
    peak = max(peak, peak_for_short_sums<Codes, Panel>(rotated, width));
  const float top = std::min<int>(Codes::kMax, std::sqrt(double(INT32_MAX) / width));
  const Floats inverse = top / peak, offset = splat(kRounder + Panel * Codes::kPanelBias);
  for (int64_t at = 0; at < width; at += kPerWord<Codes>, words += stride)
    *words = pack_words<Codes>([&](int i) { return fma(rotated[at + i], inverse, offset); });
  return peak / (8 * top);
}

// The same for a vector of a panel. If there are runs, each has scales of its own, which follow the
// words and which `multiply` applies.
template <typename Codes, typename Feature>
PYSCENE_INLINE Floats quantise_panel(int64_t width, Feature feature, Floats* rotated,
                                     Words* words) {
  if constexpr (constexpr int kRun = kRunWords<Codes> * kPerWord<Codes>; kRun > 0) {
    Words* scales = words + width / kPerWord<Codes> * kPanelVectors;
    for (int64_t at = 0; at < width; at += kRun, scales += kPanelVectors)
      *scales = Words(quantise<Codes, true>(
          kRun, [&](int64_t i) PYSCENE_INLINED { return feature(at + i); }, rotated,
          words + at / kPerWord<Codes> * kPanelVectors, kPanelVectors));
    return splat(1.f);
  } else {
    return quantise<Codes, true>(width, feature, rotated, words, kPanelVectors);
  }
}

// Appends to each lane's words, for each run, the sum that cancels a panel's bias.
template <typename Codes>
inline void append_first_sums(Words* words, int64_t count, int64_t stride) {
  const Words bias = pack_words<Codes>([](int) { return splat(kRounder + Codes::kPanelBias); });
  const int64_t runs = count_runs<Codes>(count), length = count / runs;
  for (int64_t run = 0; run < runs; ++run) {
    Words sum{};
    for (int64_t word = run * length; word < (run + 1) * length; ++word)
      sum = Codes::dot(sum, bias, words[word * stride]);
    if constexpr (kRunWords<Codes>)
      words[(count + run) * stride] = Words(-typename Codes::Sums(sum));
    else
      words[count * stride] = -sum;
  }
}

// Calls finish(row, vector, dot products) for each row of the tile and vector of the panel, which
// is words×kPanelVectors. A row's words are WordStride apart, and the rows RowStride. Rows have
// their first sums if the panel is Biased, and are prefetched if they are Streamed.
template <typename Codes, int Vectors, int RowStride, int WordStride, bool Biased,
          bool Streamed = false, typename Finish>
PYSCENE_INLINE void multiply(const Word* tile, const Words* panel, int64_t words, Finish finish) {
  const Word* first_sums = tile + words * WordStride;
  const Words* scales = panel + words * kPanelVectors;
  Floats totals[kTileRows][Vectors] = {};
  do {
    Words sums[kTileRows][Vectors];
    PYSCENE_UNROLL
    for (int i = 0; i < kTileRows; ++i) PYSCENE_UNROLL
    for (int v = 0; v < Vectors; ++v)
      sums[i][v] = Biased ? splat(load<Word>(first_sums + i * RowStride)) : Words{};

    const int64_t length = kRunWords<Codes> ? kRunWords<Codes> : words;
    PYSCENE_KEEP_LOOP
    for (int64_t word = 0; word < length; ++word, tile += WordStride, panel += kPanelVectors) {
      if (Streamed) __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(tile) + 2048));
      PYSCENE_UNROLL
      for (int i = 0; i < kTileRows; ++i) {
        const Words row = splat(load<Word>(tile + i * RowStride));
        PYSCENE_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[i][v] = Codes::dot(sums[i][v], panel[v], row);
      }
    }

    PYSCENE_UNROLL
    for (int i = 0; i < kTileRows; ++i) PYSCENE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      if constexpr (kRunWords<Codes>)
        totals[i][v] = fma(to_floats(Codes::total(sums[i][v])), Floats(scales[v]), totals[i][v]);
      else
        totals[i][v] = to_floats(sums[i][v]);
    }
    words -= length, first_sums += WordStride, scales += kPanelVectors;
  } while (words > 0);

  PYSCENE_UNROLL
  for (int i = 0; i < kTileRows; ++i) PYSCENE_UNROLL
  for (int v = 0; v < Vectors; ++v) finish(i, v, totals[i][v]);
}

template <size_t Size>
PYSCENE_INLINE Floats polynomial(Floats x, const float (&highest_first)[Size]) {
  Floats sum = splat(highest_first[0]);
  PYSCENE_UNROLL
  for (size_t i = 1; i < Size; ++i) sum = fma(sum, x, splat(highest_first[i]));
  return sum;
}

}  // namespace pyscene::PYSCENE_LEVEL::transformer
