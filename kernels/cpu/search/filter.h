// A filter in integer arithmetic that cannot drop a true neighbour.
//
// A row x, less a centre c that all rows share, is rounded to x̂ = scale · codes. Its radius is
//
//   r(x) = e(x) + 2⁻¹⁰·(‖x̂‖ + e(x)) + 2⁻⁴³,   where e(x) = ‖x − c − x̂‖.
//
// By the triangle inequality, the first terms of r(q) and r(k) bound how far ‖q − k‖ lies from
// ‖q̂ − k̂‖. The second terms pay for float32 rounding. With u = 2⁻²⁴ and
// m = ‖q̂‖ + e(q) + ‖k̂‖ + e(k):
//
//   - The integer sums are exact, so ‖q̂‖² + ‖k̂‖² − 2·q̂·k̂ comes out within 6u·m², and its root
//     within √(6u)·m < 0.62 · 2⁻¹⁰·m.
//   - No distance exceeds m. For up to kMaxFilterWidth features, the exact distance and the
//     residuals are roots of sums at most 1,030 roundings deep, so each is within 2⁻¹⁴ of its
//     value. Together that is under 0.13 · 2⁻¹⁰·m.
//   - The remaining 2⁻¹²·m is far more than the few roundings in centring and comparing need.
//
// The last term covers rows so small that squares underflow. A row so large that they might
// overflow, or one that is not finite, has an infinite radius: it passes, and is measured exactly.
#pragma once

#include <cmath>

#include "kernels/cpu/elements.h"

namespace pyscene::PYSCENE_LEVEL {

constexpr int64_t kMaxFilterWidth = 4096;

// A tile of rows is multiplied with a panel of others, which lie along the lanes. Either may be the
// queries. Their sums, the panel's vectors and one row fill the registers.
constexpr int kTileRows = 6;
constexpr int kPanelVectors = kRegisters / 8;
constexpr int kPanelRows = kPanelVectors * kLanes;

using Word = std::remove_reference_t<decltype(Words{}[0])>;

// A panel may also hold codes of 4 bits, with this added. Then those of several words share one.
constexpr int kNibbleBias = 8;
constexpr bool kHasNibbles = std::is_integral_v<Word>;

// What kLanes rows have beside their codes.
struct Rounded {
  Floats scale, square, radius;  // square is ‖x̂‖², and NaN for a lane that holds no row
};

struct RoundedRow {
  const char* codes;
  Word first_sum, first_nibble_sum;  // cancel the panel's bias
  float minus_twice_scale, square, radius;
};

// ‖x̂ − ŷ‖² less ‖x̂‖², for each x of a tile and y of a panel.
using Partials = std::array<Floats[kPanelVectors], kTileRows>;

// The lanes whose rounded rows are no further than that from `row`.
PYSCENE_INLINE unsigned may_be_within(Floats furthest, Floats partial, const RoundedRow& row) {
  return at_most(fma(-furthest, furthest, partial), splat(-row.square));
}

template <typename Codes>
class Filter {
 public:
  using Code = typename Codes::Code;
  static constexpr int kCodesPerWord = sizeof(Word) / sizeof(Code);
  static constexpr int kNibblesPerCode = 2 * sizeof(Code);

  // A row's largest value is scaled to at most `max_code` before it is rounded.
  Filter(int64_t width, const float* centre, float max_code = Codes::kMax)
      : width_(width),
        words_(ceil_div(width, kCodesPerWord)),
        max_code_(std::min<float>(max_code,
                                  int(std::sqrt(double(kMaxDot) / std::max<int64_t>(width, 1))))),
        centre_(centre) {}

  int64_t words() const { return words_; }
  int64_t nibble_words() const { return ceil_div(words_, kNibblesPerCode); }
  int64_t codes_per_row() const { return round_up(words_, kLanes) * kCodesPerWord; }

  // Writes the codes of kLanes rows, one row after another, with `bias` added. Makes two passes.
  Rounded round(const float* const* rows, int bias, Code* codes, Lookahead ahead) const {
    constexpr int kAbreast = kRegisters / 8;  // rows, since each one's sums wait on themselves
    const int64_t width = width_, stride = codes_per_row();
    const float* centre = centre_;
    const auto centred = [&](const float* row, int64_t at, int n) {
      ahead.fetch();
      return read<Float32>(row + at, n) - load(centre + at);
    };

    Ints peaks[kLanes];  // compared as bits, by which NaN is the greatest
    for (int first = 0; first < kLanes; first += kAbreast) {
      Ints peak[kAbreast];
      std::fill_n(peak, kAbreast, Ints(splat(0x1p-50f)));
      for_each_vector(width, [&](int64_t at, int n) PYSCENE_INLINED {
        PYSCENE_UNROLL
        for (int i = 0; i < kAbreast; ++i)
          peak[i] = max(peak[i], Ints(abs(centred(rows[first + i], at, n))));
      });
      std::copy_n(peak, kAbreast, peaks + first);
    }
    const Floats peak = Floats(reduce_each(peaks, max));
    const Ints tame = peak <= 0x1p50f;
    const Floats scale = tame ? peak / max_code_ : Floats{}, inverse = 1.f / scale;

    Floats residuals[kLanes];
    Ints norms[kLanes];
    for (int first = 0; first < kLanes; first += kAbreast) {
      Floats residual[kAbreast] = {};
      Ints norm[kAbreast] = {};
      const float* own[kAbreast];
      float factors[kAbreast];
      for (int i = 0; i < kAbreast; ++i) {
        own[i] = tame[first + i] ? rows[first + i] : centre;  // whose codes are all 0
        factors[i] = tame[first + i] ? inverse[first + i] : 0;
      }
      for_each_vector(width, [&](int64_t at, int n) PYSCENE_INLINED {
        PYSCENE_UNROLL
        for (int i = 0; i < kAbreast; ++i) {
          const Floats x = centred(own[i], at, n) * factors[i];
          const Ints code = nearest(x);
          const Floats error = x - to_floats(code);
          residual[i] = fma(error, error, residual[i]);
          norm[i] += code * code;
          Codes::store(codes + (first + i) * stride + at, code + bias);
        }
      });
      std::copy_n(residual, kAbreast, residuals + first);
      std::copy_n(norm, kAbreast, norms + first);
    }
    const Floats norm = to_floats(reduce_each(norms, add));
    const Floats residual = sqrt(reduce_each(residuals, add));
    const Floats radius = scale * (residual + 0x1p-10f * (sqrt(norm) + residual));
    return {scale, scale * scale * norm, tame ? radius + 0x1p-43f : splat(kInfinity)};
  }

  RoundedRow row(const Code* codes, const Rounded& rounded, int lane) const {
    int32_t sum = 0;
    for (int64_t i = 0; kHasNibbles && i < width_; ++i) sum += codes[i];
    return {reinterpret_cast<const char*>(codes),
            Word(-Codes::kPanelBias * sum),
            Word(-kNibbleBias * sum),
            -2 * rounded.scale[lane],
            rounded.square[lane],
            rounded.radius[lane]};
  }

  // Lays kLanes rows' codes into their column of a panel, which is words() × kPanelVectors vectors.
  void interleave(const Code* codes, Words* column) const {
    for (int64_t word = 0; word < words_; word += kLanes) {
      Words block[kLanes];
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i)
        block[i] = load<Words>(codes + i * codes_per_row() + word * kCodesPerWord);
      transpose(block);
      const int n = lanes_left(word, words_);
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i)
        if (i < n) column[(word + i) * kPanelVectors] = block[i];
    }
  }

  // Packs a column of 4-bit codes into one of nibble_words().
  void join_nibbles(const Words* column, Words* joined) const {
    for (int64_t word = 0; word < words_; word += kNibblesPerCode, joined += kPanelVectors) {
      Ints all{};
      for (int part = 0; part < kNibblesPerCode && word + part < words_; ++part)
        all |= Ints(column[(word + part) * kPanelVectors]) << 4 * part;
      *joined = Words(all);
    }
  }

  // Takes the first Size rows of the tile. Fetches once for each vector of the panel.
  template <int Size, bool Nibbles = false, typename Ahead>
  PYSCENE_INLINE void multiply(const RoundedRow* tile, const Words* panel, const Rounded* lanes,
                               Partials& partials, Ahead& ahead) const {
    Words sums[Size][kPanelVectors];
    PYSCENE_UNROLL
    for (int i = 0; i < Size; ++i) PYSCENE_UNROLL
    for (int v = 0; v < kPanelVectors; ++v)
      sums[i][v] = splat(Nibbles ? tile[i].first_nibble_sum : tile[i].first_sum);

    constexpr int kParts = Nibbles ? kNibblesPerCode : 1;
    for (int64_t word = 0; word < words_; word += kParts, panel += kPanelVectors) {
      PYSCENE_UNROLL
      for (int v = 0; v < kPanelVectors; ++v) ahead.fetch();
      PYSCENE_UNROLL
      for (int part = 0; part < kParts; ++part) PYSCENE_UNROLL
      for (int i = 0; i < Size; ++i) {
        const Words row = splat(load<Word>(tile[i].codes + (word + part) * sizeof(Word)));
        PYSCENE_UNROLL
        for (int v = 0; v < kPanelVectors; ++v)
          sums[i][v] = Codes::dot(sums[i][v], Nibbles ? nibbles(panel[v], part) : panel[v], row);
      }
    }

    PYSCENE_UNROLL
    for (int i = 0; i < Size; ++i) PYSCENE_UNROLL
    for (int v = 0; v < kPanelVectors; ++v)
      partials[i][v] = fma(to_floats(sums[i][v]) * lanes[v].scale, splat(tile[i].minus_twice_scale),
                           lanes[v].square);
  }

 private:
  static Words nibbles(Words words, int part) {
    return Words(Ints(words) >> 4 * part & (sizeof(Code) == 1 ? 0x0f0f0f0f : 0x000f000f));
  }

  int64_t width_, words_;
  float max_code_;
  const float* centre_;
};

}  // namespace pyscene::PYSCENE_LEVEL
