// Attention by an online softmax: a panel of queries meets a chunk of keys at a time, in the cache.
//
// Keys and values are centred on their means before they are quantised. Softmax does not see the
// first shift, and the second is added back. A chunk's weights are quantised against its own
// largest, so that one key that draws most of the attention does not round all others to zero.
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/transformer/products.h"
#include "kernels/cpu/workers.h"

namespace pyscene::PYSCENE_LEVEL {
namespace {

using namespace transformer;

using KeyCodes = NetworkCodes;
using ValueCodes = CoarseCodes;

constexpr int kChunkKeys = 96;
constexpr int kKeyWords = kHeadWidth / kPerWord<KeyCodes>;
constexpr int kKeyRuns = count_runs<KeyCodes>(kKeyWords);
constexpr int kValueWords = kChunkKeys / kPerWord<ValueCodes>;
// The row after the values' own is all ones, and so gives the sum of the weights.
constexpr int kValueRows = (kHeadWidth / kTileRows + 1) * kTileRows;
// Weights are never negative, so they use the range of a panel's bias too.
constexpr int kMaxWeight = ValueCodes::kMax + ValueCodes::kPanelBias;
constexpr int kMaxValue = std::min(ValueCodes::kMax, INT32_MAX / kChunkKeys / kMaxWeight);

struct Chunk {
  Words keys[kKeyWords + kKeyRuns][kChunkKeys / kLanes];
  Floats key_scales[kChunkKeys / kLanes];
  ValueCodes::Code values[kValueRows][kChunkKeys];
  float value_scales[kValueRows];
};

// 2ˣ for x ≤ 0, times `factor`, within 10⁻⁴ of itself down to 2⁻¹⁰⁰.
PYSCENE_INLINE Floats exp2(Floats x, float factor = 1) {
  const float power[] = {0.05500911f * factor, 0.24221103f * factor, 0.6932829f * factor, factor};
  x = max(x, splat(-100.f));
  const Floats whole = x + kRounder;
  return Floats(Ints(polynomial(x - (whole - kRounder), power)) + (Ints(whole) << 23));
}

class Head {
 public:
  Head(const Attention& problem, int64_t head, Chunk* chunks, float* means)
      : problem_(problem),
        tokens_(problem.tokens),
        width_(problem.heads * kHeadWidth),
        offset_(head * kHeadWidth),
        chunks_(chunks + head * ceil_div(tokens_, kChunkKeys)),
        value_means_(means + offset_) {}

  void pack() const {
    float key_means[kHeadWidth];
    find_means(kKeys, key_means);
    find_means(kValues, value_means_);
    for (int64_t first = 0; first < tokens_; first += kChunkKeys)
      pack_chunk(first / kLanes, key_means, chunks_[first / kChunkKeys]);
  }

  template <int Vectors>
  void attend(int64_t first) const {
    Words queries[kKeyWords + kKeyRuns][kPanelVectors], weights[kValueWords][kPanelVectors];
    Floats scores[kChunkKeys][Vectors], sums[kValueRows][Vectors] = {};
    Floats scales[Vectors], highest[Vectors];
    for (int v = 0; v < Vectors; ++v) {
      Floats rotated[kHeadWidth];
      const auto query = [x = column(kQueries, first + v)](int64_t i) { return x[i]; };
      scales[v] =
          quantise_panel<KeyCodes>(kHeadWidth, query, rotated, &queries[0][v]) * float(M_LOG2E / 8);
      highest[v] = splat(-kLargest);
    }

    for (int64_t start = 0; start < tokens_; start += kChunkKeys) {
      const Chunk& chunk = chunks_[start / kChunkKeys];
      const int keys = std::min<int64_t>(kChunkKeys, tokens_ - start);
      const int words = ceil_div(keys, kPerWord<ValueCodes>);

      // Keys past the last are 0, as the mean key is, so they never raise the highest score of all.
      Floats peak[Vectors], kept[Vectors], added[Vectors];
      std::fill_n(peak, Vectors, splat(-kLargest));
      for (int key = 0; key < words * kPerWord<ValueCodes>; key += kTileRows)
        multiply<KeyCodes, Vectors, 1, kChunkKeys, true>(
            reinterpret_cast<const Word*>(chunk.keys) + key, queries[0], kKeyWords,
            [&](int i, int v, Floats sum) PYSCENE_INLINED {
              scores[key + i][v] = sum *= reinterpret_cast<const float*>(chunk.key_scales)[key + i];
              peak[v] = max(peak[v], sum);
            });

      for (int v = 0; v < Vectors; ++v) {
        const Floats scale = scales[v], top = peak[v], before = highest[v];
        for (int word = 0; word < words; ++word)
          weights[word][v] = pack_words<ValueCodes>([&](int i) PYSCENE_INLINED {
            const Floats score = scores[word * kPerWord<ValueCodes> + i][v];
            return exp2((score - top) * scale, kMaxWeight) + kRounder;
          });
        highest[v] = max(before, top);
        kept[v] = exp2((before - highest[v]) * scale);
        added[v] = exp2((top - highest[v]) * scale);
      }

      for (int row = 0; row < kValueRows; row += kTileRows)
        multiply<ValueCodes, Vectors, kValueWords, 1, false>(
            reinterpret_cast<const Word*>(chunk.values[row]), weights[0], words,
            [&](int i, int v, Floats sum) PYSCENE_INLINED {
              Floats& total = sums[row + i][v];
              total = fma(sum * chunk.value_scales[row + i], added[v], total * kept[v]);
            });
    }

    for (int v = 0; v < Vectors; ++v) {
      const Column output(problem_.output + offset_ * kBlockTokens, width_, first + v);
      const Floats inverse = 1.f / sums[kHeadWidth][v];
      for (int i = 0; i < kHeadWidth; ++i)
        output.set(i, fma(sums[i][v], inverse, splat(value_means_[i])));
    }
  }

 private:
  enum Part { kQueries, kKeys, kValues };

  Column<const float> column(Part part, int64_t vector) const {
    return {problem_.input + (part * width_ + offset_) * kBlockTokens, 3 * width_, vector};
  }

  Ints present(int64_t vector) const {
    return lane_numbers() < lanes_left(vector * kLanes, tokens_);
  }

  // A function from a feature to its values less their mean, with 0 for the tokens past the last.
  auto centred(Part part, int64_t vector, const float* means) const {
    const auto x = column(part, std::min(vector, (tokens_ - 1) / kLanes));
    return [=, mask = present(vector)](int64_t i) { return Floats(Ints(x[i] - means[i]) & mask); };
  }

  void find_means(Part part, float* means) const {
    Floats sums[kHeadWidth] = {};
    std::fill_n(means, kHeadWidth, 0);
    for (int64_t vector = 0; vector * kLanes < tokens_; ++vector) {
      const auto feature = centred(part, vector, means);
      for (int i = 0; i < kHeadWidth; ++i) sums[i] += feature(i);
    }
    for (int i = 0; i < kHeadWidth; ++i) means[i] = reduce(sums[i], add) / tokens_;
  }

  void pack_chunk(int64_t first, const float* key_means, Chunk& chunk) const {
    constexpr int kVectors = kChunkKeys / kLanes;
    Floats rotated[kHeadWidth], values[kValueRows][kVectors] = {};
    for (int v = 0; v < kVectors; ++v) {
      chunk.key_scales[v] = quantise<KeyCodes, false>(
          kHeadWidth, centred(kKeys, first + v, key_means), rotated, &chunk.keys[0][v], kVectors);
      append_first_sums<KeyCodes>(&chunk.keys[0][v], kKeyWords, kVectors);
      const auto value = centred(kValues, first + v, value_means_);
      for (int i = 0; i < kHeadWidth; ++i) values[i][v] = value(i);
      values[kHeadWidth][v] = -to_floats(present(first + v));
    }
    for (int row = 0; row < kValueRows; ++row) {
      Floats peak = splat(0x1p-60f);
      for (const Floats x : values[row]) peak = max(peak, abs(x));
      chunk.value_scales[row] = reduce(peak, max) / kMaxValue;
      const float inverse = 1 / chunk.value_scales[row];
      for (int v = 0; v < kVectors; ++v)
        ValueCodes::store(chunk.values[row] + v * kLanes, nearest(values[row][v] * inverse));
    }
  }

  const Attention& problem_;
  const int64_t tokens_, width_, offset_;
  Chunk* const chunks_;
  float* const value_means_;
};

}  // namespace

void attention(const Attention& problem, Context& context) {
  const int64_t tokens = problem.tokens, heads = problem.heads;
  const Buffer<Chunk> chunks(heads * ceil_div(tokens, kChunkKeys));
  const Buffer<float> means(heads * kHeadWidth);
  share(context, heads, heads * tokens * 100., [&](Tasks& tasks) {
    for (int64_t head; tasks.take(head);) Head(problem, head, chunks, means).pack();
  });
  const Panels panels(ceil_div(tokens, kBlockTokens) * kBlockVectors, 1);
  share(context, heads * panels.count, double(heads) * tokens * tokens, [&](Tasks& tasks) {
    for (int64_t task; tasks.take(task);) {
      const Head head(problem, task / panels.count, chunks, means);
      panels.visit(task % panels.count,
                   [&](int64_t first, auto size) { head.attend<size.value>(first); });
    }
  });
}

}  // namespace pyscene::PYSCENE_LEVEL
