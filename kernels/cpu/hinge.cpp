// Two passes. In the first a task owns a strip of rows, one a lane, and meets the rows from there
// on. Squared distances stay in registers, and a pair leaves one bit: whether its margin is
// positive. In the second a task owns some rows of the gradient, with lanes along the features. It
// turns their bits into pulls (ℓ where the bit is set, else 0) and multiplies the rows by those.
//
// So a pair is measured once, only bits pass between threads, and the result does not depend on
// who takes which task. Strips go in batches, which keeps the bits to kBatch a row.
#include <numeric>
#include <stdexcept>
#include <thread>
#include <vector>

#include "kernels/cpu/elements.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/workers.h"

namespace pyscene::PYSCENE_LEVEL {
namespace {

// A register tile is kTile broadcast rows by kTileVectors vectors.
constexpr int kTile = std::min(kRegisters / 4, kLanes);
constexpr int kTileVectors = 2;
constexpr int kStrip = kTileVectors * kLanes;
constexpr int kBlock = 64;       // rows that are summed apart before they join a total
constexpr int kMostOwned = 128;  // rows of the gradient in a task
constexpr int64_t kBatch = 128 * kLanes;

// The rows that take part. Everything below numbers them by their place here.
struct Labelled {
  explicit Labelled(const Array<1>& labels)
      : rows(labels.size[0]), classes(round_up(labels.size[0], kStrip)) {
    std::vector<int64_t> large;
    for (int64_t row = 0; row < labels.size[0]; ++row) {
      const int64_t label = labels.integer(row);
      if (label < kUnlabelled) throw std::invalid_argument(PYSCENE_BAD_HINGE_LABEL);
      if (label > INT32_MAX) large.push_back(label);
      if (label != kUnlabelled) rows[count] = row, classes[count++] = label;
    }
    // A label too large for a lane becomes a negative number, from its rank among such labels.
    std::sort(large.begin(), large.end());
    for (int64_t i = 0; !large.empty() && i < count; ++i)
      if (const int64_t label = labels.integer(rows[i]); label > INT32_MAX)
        classes[i] = large.begin() - std::upper_bound(large.begin(), large.end(), label);
  }

  // ℓ between each of kLanes rows and one other.
  Floats signs(int64_t first, int64_t other) const {
    return load<Ints>(&classes[first]) == classes[other] ? splat(1.f) : splat(-1.f);
  }

  std::vector<int32_t> rows, classes;
  int64_t count = 0;
};

// For each kLanes rows of a batch and each row from there on, a bit for each lane: whether the pair
// has a positive margin.
class Marks {
 public:
  explicit Marks(int64_t rows)
      : rows_(round_up(rows, kStrip)), bits_(std::min(rows_, kBatch) / kLanes * rows_) {}

  uint16_t* of(int64_t first, int64_t row) const {
    return bits_ + first % kBatch / kLanes * rows_ + row;
  }

  // Two groups' marks are kept with the earlier.
  const uint16_t* between(int64_t a, int64_t b) const { return of(std::min(a, b), std::max(a, b)); }

 private:
  int64_t rows_;
  Buffer<uint16_t> bits_;
};

// What both passes work with.
struct Pairs {
  const Hinge& problem;
  const Rows embeddings;
  const Labelled labelled;
  const float* centre;
  const Marks marks{labelled.count};

  // Points to `size` rows from `first` on. The first stands in for any past the end.
  void get(int64_t first, int size, float* spare, const float** found) const {
    const int present = std::min<int64_t>(size, labelled.count - first);
    embeddings.get(&labelled.rows[first], present, spare, found);
    std::fill(found + present, found + size, found[0]);
  }
};

class Strip {
  using Column = Floats[kTileVectors];  // one value for each row of the strip

 public:
  explicit Strip(const Pairs& pairs)
      : pairs_(pairs),
        own_(pairs.embeddings.padded_width()),
        spare_(kStrip * pairs.embeddings.padded_width()) {}

  // Whether a marked pair so far was too close, for its distance from the centre, for products.
  bool cancels() const { return cancels_; }

  // Marks the pairs whose earlier row is in the strip, and returns their margins in both orders.
  double measure(int64_t first) {
    const int64_t count = pairs_.labelled.count;
    const int32_t rows = std::min<int64_t>(kStrip, count - first);
    double loss = open(first) ? 0 : kNaN;
    if (pairs_.problem.gradient) find_limits(rows);
    for (int64_t block = first, size; block < count; block += size) {
      const bool itself = block == first;
      size = itself ? rows : std::min<int64_t>(kBlock, count - block);
      Column margins{};
      for (int64_t j = 0; j < size; j += kTile) meet(first, block + j, margins);
      for (int v = 0; v < kTileVectors; ++v)
        loss += (itself ? 1. : 2.) *
                reduce(lane_numbers() + v * kLanes < rows ? margins[v] : Floats{}, add);
    }
    return loss;
  }

 private:
  void find_limits(int32_t rows) {
    Column norms{};
    for (int64_t d = 0; d < pairs_.embeddings.width(); ++d)
      for (int v = 0; v < kTileVectors; ++v) {
        const Floats centred = own_[d][v] - pairs_.centre[d];
        norms[v] = fma(centred, centred, norms[v]);
      }
    for (int v = 0; v < kTileVectors; ++v)
      limits_[v] = lane_numbers() + v * kLanes < rows ? norms[v] * (2 / kMostGradientCancellation)
                                                      : Floats{};
  }

  // Returns whether the strip's rows are finite.
  bool open(int64_t first) {
    const float* rows[kStrip];
    pairs_.get(first, kStrip, spare_, rows);
    const int64_t width = pairs_.embeddings.width();
    for (int v = 0; v < kTileVectors; ++v)
      to_columns<Float32>(rows + v * kLanes, width, own_[0] + v, kTileVectors);
    Ints peak{};  // as bits, by which NaN is the greatest
    for (int64_t d = 0; d < width; ++d)
      for (const Floats x : own_[d]) peak = max(peak, Ints(abs(x)));
    return at_most(Floats(peak), splat(kLargest)) == kAllLanes;
  }

  // Marks the pairs with kTile other rows, and adds up their margins.
  void meet(int64_t first, int64_t other, Column& margins) {
    const float* others[kTile];
    pairs_.get(other, kTile, spare_, others);
    Column squares[kTile] = {};
    const Column* own = own_;
    for (int64_t d = 0, width = pairs_.embeddings.width(); d < width; ++d) {
      PYSCENE_UNROLL
      for (int j = 0; j < kTile; ++j) PYSCENE_UNROLL
      for (int v = 0; v < kTileVectors; ++v) {
        const Floats gap = own[d][v] - others[j][d];
        squares[j][v] = fma(gap, gap, squares[j][v]);
      }
    }

    const float tau = pairs_.problem.tau;
    const int64_t count = pairs_.labelled.count;
    const bool edge = other < first + kStrip || other + kTile > count;
    PYSCENE_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      const int64_t start = first + v * kLanes;
      uint16_t* marks = pairs_.marks.of(start, other);
      Floats sum{}, closest = squares[0][v];
      PYSCENE_UNROLL
      for (int j = 0; j < kTile; ++j) {
        const Floats sign = pairs_.labelled.signs(start, other + j);
        Floats margin = max(Floats{}, fma(sign, squares[j][v] - tau, splat(1.f)));
        if (edge)
          margin = other + j >= count                             ? Floats{}
                   : lane_numbers() == int32_t(other + j - start) ? Floats{}
                                                                  : margin;
        marks[j] = at_most(margin, Floats{}) ^ kAllLanes;
        sum += margin;
        closest = min(closest, squares[j][v]);
      }
      if (__builtin_expect(at_most(closest, limits_[v]), 0)) {
        PYSCENE_UNROLL
        for (int j = 0; j < kTile; ++j)
          cancels_ |= (marks[j] & ~at_most(limits_[v], squares[j][v])) != 0;
      }
      margins[v] += sum;
    }
  }

  const Pairs& pairs_;
  Buffer<Column> own_;
  Buffer<float> spare_;
  Column limits_{};  // the squared distance below which a row's pair cancels
  bool cancels_ = false;
};

// Row i's gradient is scale · (xᵢ · Σⱼ pull − Σⱼ pull · xⱼ). Rows are taken less their centre, so
// that the two terms do not cancel. Where they still would, as for tight classes far apart, the
// Direct form sums pull · (xᵢ − xⱼ) instead, with twice the arithmetic.
template <bool Direct>
class Gradient {
  static constexpr int kPitch = kBlock + 1;  // keeps one row's vectors in different cache sets

 public:
  Gradient(const Pairs& pairs, int64_t most_owned)
      : pairs_(pairs),
        vectors_(pairs.embeddings.padded_width() / kLanes),
        block_(vectors_ * kPitch),
        pulled_(most_owned * vectors_),
        spare_(kTile * vectors_ * kLanes) {}

  // Gives the rows [first, last) their share of the pairs whose earlier row is in the batch.
  void add_batch(int64_t batch, int64_t first, int64_t last, float scale) {
    const int64_t count = pairs_.labelled.count, batch_end = std::min(batch + kBatch, count);
    std::fill_n(+pulled_, round_up(last - first, kTile) * vectors_, Floats{});
    Floats net_pulls[kMostOwned / kLanes] = {};
    for (int64_t block = batch; block < (first < batch_end ? count : batch_end); block += kBlock) {
      const int size = std::min<int64_t>(kBlock, count - block);
      // Other threads wrote these, so they are slow to arrive.
      for (int64_t own = first; own < last; own += kLanes)
        for (int at = 0; at < size; at += kLanes)
          __builtin_prefetch(pairs_.marks.between(own, block + at));
      for (int j = 0; j < size; ++j)
        for_each_centred(block + j, [to = block_ + j](int64_t at, int, Floats x) {
          to[at / kLanes * kPitch] = x;
        });
      for (int64_t own = first; own < last && std::min(own, block) < batch_end; own += kLanes) {
        net_pulls[(own - first) / kLanes] += find_pulls(own, block, size);
        for (int i = 0; i < lanes_left(own, last); i += kTile) {
          Floats* pulled = pulled_ + (own - first + i) * vectors_;
          if constexpr (Direct) {
            pull_differences(own, i, size, pulled);
          } else {
            int64_t v = 0;
            for (; v + kTileVectors <= vectors_; v += kTileVectors)
              pull<kTileVectors>(i, v, size, pulled);
            for (; v < vectors_; ++v) pull<1>(i, v, size, pulled);
          }
        }
      }
    }

    for (int64_t i = 0; i < last - first; ++i) {
      float* to =
          pairs_.problem.gradient + pairs_.labelled.rows[first + i] * pairs_.embeddings.width();
      const Floats* pulled = pulled_ + i * vectors_;
      const float net_pull = Direct ? 0 : net_pulls[i / kLanes][i % kLanes];
      for_each_centred(first + i, [=](int64_t at, int n, Floats x) {
        const Floats before = batch ? read<Float32>(to + at, n) : Floats{};
        write<Float32>(to + at, fma(x * net_pull - pulled[at / kLanes], splat(scale), before), n);
      });
    }
  }

 private:
  template <typename Body>
  PYSCENE_INLINE void for_each_centred(int64_t row, Body body) const {
    const float *values, *centre = pairs_.centre;
    pairs_.embeddings.get(&pairs_.labelled.rows[row], 1, spare_, &values);
    for_each_vector(pairs_.embeddings.width(), [&](int64_t at, int n) PYSCENE_INLINED {
      body(at, n, read<Float32>(values + at, n) - (Direct ? Floats{} : load(centre + at)));
    });
  }

  // Finds the pulls between kLanes rows and each row of a block, and returns their sum.
  Floats find_pulls(int64_t own, int64_t block, int size) {
    Floats net{};
    for (int at = 0; at < size; at += kLanes) {
      const int64_t other = block + at;
      const auto find = [&](auto marked) PYSCENE_INLINED {
        for (int j = 0, n = lanes_left(at, size); j < n; ++j)
          net += pulls_[at + j] = marked(j) != 0 ? pairs_.labelled.signs(own, other + j) : Floats{};
      };
      const uint16_t* marks = pairs_.marks.between(own, other);
      if (own <= other)
        find([=](int j) { return splat(1) << lane_numbers() & splat(int32_t{marks[j]}); });
      else
        find([words = widen(load<Shorts>(marks))](int j) { return words & 1 << j; });
    }
    return net;
  }

  // Adds the block's Σⱼ pull · xⱼ for kTile of those rows from `lane` on, and a few vectors.
  template <int Vectors>
  PYSCENE_INLINE void pull(int lane, int64_t vector, int size, Floats* pulled) const {
    Floats sums[kTile][Vectors] = {};
    const Floats* others = block_ + vector * kPitch;
    const float* pulls = reinterpret_cast<const float*>(pulls_) + lane;
    for (int j = 0; j < size; ++j, pulls += kLanes) {
      PYSCENE_UNROLL
      for (int i = 0; i < kTile; ++i) PYSCENE_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sums[i][v] = fma(splat(pulls[i]), others[v * kPitch + j], sums[i][v]);
    }
    PYSCENE_UNROLL
    for (int i = 0; i < kTile; ++i) PYSCENE_UNROLL
    for (int v = 0; v < Vectors; ++v) pulled[i * vectors_ + vector + v] += sums[i][v];
  }

  // Adds the block's Σⱼ pull · (xⱼ − xᵢ) for kTile of the rows that start at `own`.
  void pull_differences(int64_t own, int lane, int size, Floats* pulled) const {
    const float* rows[kTile];
    pairs_.get(own + lane, kTile, spare_, rows);
    for_each_vector(pairs_.embeddings.width(), [&](int64_t at, int n) PYSCENE_INLINED {
      Floats x[kTile], sums[kTile] = {};
      PYSCENE_UNROLL
      for (int i = 0; i < kTile; ++i) x[i] = read<Float32>(rows[i] + at, n);
      const Floats* others = block_ + at / kLanes * kPitch;
      const float* pulls = reinterpret_cast<const float*>(pulls_) + lane;
      for (int j = 0; j < size; ++j, pulls += kLanes) {
        PYSCENE_UNROLL
        for (int i = 0; i < kTile; ++i) sums[i] = fma(splat(pulls[i]), others[j] - x[i], sums[i]);
      }
      PYSCENE_UNROLL
      for (int i = 0; i < kTile; ++i) pulled[i * vectors_ + at / kLanes] += sums[i];
    });
  }

  const Pairs& pairs_;
  const int64_t vectors_;
  Buffer<Floats> block_, pulled_;
  Buffer<float> spare_;
  Floats pulls_[kBlock];
};

void hinge_of_rows(const Hinge& problem, const Rows& embeddings, Context& context) {
  const int64_t padded = embeddings.padded_width();
  const Buffer<float> centre(4 * padded);
  const Pairs pairs{problem, embeddings, Labelled(problem.labels), centre};
  const int64_t count = pairs.labelled.count;
  if (problem.gradient) {
    find_centre(embeddings, pairs.labelled.rows.data(), count, centre, centre + padded);
    if (count < problem.labels.size[0])
      std::fill_n(problem.gradient, problem.labels.size[0] * embeddings.width(), 0.f);
  }

  const double scale = hinge_scale(count, problem.mean);
  std::vector<double> losses(ceil_div(count, kStrip));
  for (int64_t batch = 0; batch < count; batch += kBatch) {
    const int64_t later = count - batch, own = std::min(kBatch, later);
    const int64_t strips = ceil_div(own, kStrip), groups = ceil_div(later, kLanes);
    // Less than the arithmetic takes, since each further thread has to fetch every row again.
    const double cycles = own * (later - own / 2.) * (padded + 8) / kLanes / 2;
    const int64_t parts = round_up(ceil_div(later, kMostOwned), workers(context, strips, cycles));
    const auto start = [&](int64_t part) {
      return std::min(count, batch + groups * part / parts * kLanes);
    };
    // One fork serves both passes. A thread waits only once every strip is in running hands.
    std::atomic<int64_t> measured{0};
    std::atomic<bool> cancels{false};
    Tasks second_pass(parts);
    share(context, strips, cycles, [&](Tasks& first_pass) {
      Strip strip(pairs);
      int64_t done = 0;
      for (int64_t task; first_pass.take(task); ++done)
        losses[batch / kStrip + task] = strip.measure(batch + task * kStrip);
      if (!problem.gradient) return;
      if (strip.cancels()) cancels = true;
      measured += done;
      const auto add_gradients = [&](auto gradient) {
        for (int64_t task; second_pass.take(task);)
          gradient.add_batch(batch, start(task), start(task + 1), 4 * scale);
      };
      while (measured < strips) std::this_thread::yield();
      const int64_t most_owned = ceil_div(groups, parts) * kLanes;
      cancels ? add_gradients(Gradient<true>(pairs, most_owned))
              : add_gradients(Gradient<false>(pairs, most_owned));
    });
  }
  *problem.loss = std::accumulate(losses.begin(), losses.end(), 0.) * scale;
}

}  // namespace

void hinge(const Hinge& problem, Context& context) {
  const Rows given(problem.embeddings);
  if (problem.embeddings.stride[1] == 1) return hinge_of_rows(problem, given, context);

  // Each row is read many times, so scattered features are gathered once.
  const auto [rows, width] = problem.embeddings.size;
  const Buffer<float> copy(rows * given.padded_width());
  for (int64_t row = 0; row < rows; ++row) given.get(row, copy + row * given.padded_width());
  hinge_of_rows(problem, Rows({copy, Dtype::float32, {rows, width}, {given.padded_width(), 1}}),
                context);
}

}  // namespace pyscene::PYSCENE_LEVEL
