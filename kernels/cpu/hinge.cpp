// A task owns a strip of rows, one a lane, and meets every other row in blocks. A block's squared
// distances stay in registers until they have become pulls (ℓ where the margin is positive, else
// 0), and the pulls stay in the L1 cache until they have been multiplied into the strip's gradient.
//
// Each pair is met from both sides. That costs a third more than meeting it once, and in return no
// two tasks write one row, so the result does not depend on the threads.
#include <numeric>
#include <stdexcept>
#include <vector>

#include "kernels/cpu/elements.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/workers.h"

namespace pyscene::PYSCENE_LEVEL {
namespace {

constexpr int kStripVectors = 2;
constexpr int kStrip = kStripVectors * kLanes;
constexpr int kTile = kRegisters / 4;  // the other rows, or the features, in a register tile
constexpr int kBlock = 128;

using Column = Floats[kStripVectors];  // one value for each row of a strip

// The labelled rows, less their centre so that the gradient's two terms do not cancel.
class Packed {
 public:
  explicit Packed(const Hinge& problem)
      : rows(labelled_rows(problem.labels)),
        count(rows.size()),
        width(round_up(problem.embeddings.size[1], kTile)),
        classes(round_up(count, kStrip)),
        values_(round_up(count, kTile) * width) {
    number_classes(problem.labels);
  }

  void fill(const Rows& embeddings, Context& context) {
    const int64_t padded = round_up(width, kLanes), tiles = ceil_div(count, kTile);
    const Buffer<float> centre(2 * padded);
    find_centre(embeddings, rows.data(), count, centre, centre + padded);
    share(context, ceil_div(tiles, 16), 2. * count * width, [&](Tasks& tasks) {
      const Buffer<float> spare(padded);
      for (int64_t task; tasks.take(task);)
        for (int64_t i = task * 16 * kTile; i < std::min((task + 1) * 16, tiles) * kTile; ++i) {
          const int64_t filled = i < count ? embeddings.width() : 0;
          const float* row = filled ? embeddings.get(rows[i], spare) : nullptr;
          float* to = at(i);
          for (int64_t d = 0; d < filled; ++d) to[d * kTile] = row[d] - centre[d];
          for (int64_t d = filled; d < width; ++d) to[d * kTile] = 0;
        }
    });
  }

  // Rows are interleaved kTile at a time, so feature d is at(row)[d * kTile].
  float* at(int64_t row) const { return values_ + row / kTile * kTile * width + row % kTile; }

  const std::vector<int32_t> rows;
  const int64_t count, width;
  std::vector<int32_t> classes;

 private:
  static std::vector<int32_t> labelled_rows(const Array<1>& labels) {
    std::vector<int32_t> rows;
    rows.reserve(labels.size[0]);
    for (int64_t row = 0; row < labels.size[0]; ++row) {
      const int64_t label = labels.integer(row);
      if (label < kUnlabelled) throw std::invalid_argument(PYSCENE_BAD_HINGE_LABEL);
      if (label != kUnlabelled) rows.push_back(row);
    }
    return rows;
  }

  // A label too large for a lane is replaced by a negative number, from its rank among such labels.
  void number_classes(const Array<1>& labels) {
    std::vector<int64_t> large;
    for (const int32_t row : rows)
      if (labels.integer(row) > INT32_MAX) large.push_back(labels.integer(row));
    std::sort(large.begin(), large.end());
    for (int64_t i = 0; i < count; ++i) {
      const int64_t label = labels.integer(rows[i]);
      classes[i] = label <= INT32_MAX
                       ? label
                       : large.begin() - std::upper_bound(large.begin(), large.end(), label);
    }
  }

  Buffer<float> values_;
};

class Strip {
 public:
  Strip(const Hinge& problem, const Packed& packed)
      : problem_(problem), packed_(packed), own_(packed.width), pulled_(packed.width) {}

  // Writes the gradient of the rows from `first` on, and returns the sum of their margins.
  double run(int64_t first, double scale) {
    const int64_t rows = std::min<int64_t>(kStrip, packed_.count - first);
    for (int64_t d = 0; d < packed_.width; ++d)
      for (int i = 0; i < kStrip; i += kTile)
        std::memcpy(reinterpret_cast<float*>(own_[d]) + i,
                    packed_.at(first + (i < rows ? i : 0)) + d * kTile, kTile * sizeof(float));
    std::memset(pulled_, 0, packed_.width * sizeof(Column));
    std::memset(net_pull_, 0, sizeof(Column));

    Floats zero{};  // or NaN, if a row is not finite; no margin would show an infinite one
    for (int64_t d = 0; d < packed_.width; ++d)
      for (const Floats x : own_[d]) zero += x * 0.f;
    double loss = reduce(zero, add);
    for (int64_t block = 0; block < packed_.count; block += kBlock) {
      const int64_t size = std::min<int64_t>(kBlock, packed_.count - block);
      Column margins{};
      for (int64_t j = 0; j < size; j += kTile) meet(first, block + j, pulls_ + j, margins);
      for (int i = 0; i < rows; ++i) loss += margins[i / kLanes][i % kLanes];
      for (int64_t d = 0; problem_.gradient && d < packed_.width; d += kTile) pull(block, size, d);
    }
    if (problem_.gradient) write_gradient(first, rows, 4 * scale);
    return loss;
  }

 private:
  // Finds the pulls of kTile other rows, and adds up their margins.
  void meet(int64_t first, int64_t other, Column* pulls, Column& margins) {
    Column squares[kTile] = {};
    const float* others = packed_.at(other);
    const Column* own = own_;
    for (int64_t d = 0; d < packed_.width; ++d, others += kTile) {
      PYSCENE_UNROLL
      for (int j = 0; j < kTile; ++j) PYSCENE_UNROLL
      for (int v = 0; v < kStripVectors; ++v) {
        const Floats gap = own[d][v] - others[j];
        squares[j][v] = fma(gap, gap, squares[j][v]);
      }
    }

    const float tau = problem_.tau;
    const int32_t* classes = packed_.classes.data();
    PYSCENE_UNROLL
    for (int v = 0; v < kStripVectors; ++v) {
      const Ints own_classes = load<Ints>(classes + first + v * kLanes);
      const Ints own_rows = lane_numbers() + int32_t(first + v * kLanes);
      Floats sum{}, net{};
      PYSCENE_UNROLL
      for (int j = 0; j < kTile; ++j) {
        Floats sign = own_classes == classes[other + j] ? splat(1.f) : splat(-1.f);
        Floats margin = fma(sign, squares[j][v] - tau, splat(1.f));
        margin = own_rows == int32_t(other + j) ? Floats{} : margin;
        if (other + j >= packed_.count) margin = Floats{};
        sign = margin > 0 ? sign : Floats{};
        sum += max(Floats{}, margin);
        net += sign;
        pulls[j][v] = sign;
      }
      margins[v] += sum;
      net_pull_[v] += net;
    }
  }

  // Adds a block's Σⱼ pull · xⱼ for kTile features.
  void pull(int64_t block, int64_t size, int64_t feature) {
    Column sums[kTile] = {};
    for (int64_t tile = 0; tile < size; tile += kTile) {
      const float* others = packed_.at(block + tile) + feature * kTile;
      _Pragma("GCC unroll 1") for (int j = 0; j < kTile; ++j) PYSCENE_UNROLL
      for (int d = 0; d < kTile; ++d) PYSCENE_UNROLL
      for (int v = 0; v < kStripVectors; ++v)
        sums[d][v] = fma(pulls_[tile + j][v], splat(others[d * kTile + j]), sums[d][v]);
    }
    PYSCENE_UNROLL
    for (int d = 0; d < kTile; ++d) PYSCENE_UNROLL
    for (int v = 0; v < kStripVectors; ++v) pulled_[feature + d][v] += sums[d][v];
  }

  void write_gradient(int64_t first, int64_t rows, float scale) const {
    const int64_t width = problem_.embeddings.size[1];
    for (int v = 0; v * kLanes < rows; ++v)
      for_each_vector(width, [&](int64_t at, int n) {
        Floats block[kLanes] = {};
        for (int d = 0; d < n; ++d)
          block[d] = (own_[at + d][v] * net_pull_[v] - pulled_[at + d][v]) * scale;
        transpose(block);
        for (int i = 0; i < lanes_left(v * kLanes, rows); ++i)
          write<Float32>(problem_.gradient + packed_.rows[first + v * kLanes + i] * width + at,
                         block[i], n);
      });
  }

  const Hinge& problem_;
  const Packed& packed_;
  Buffer<Column> own_, pulled_;
  Column net_pull_, pulls_[kBlock];
};

}  // namespace

void hinge(const Hinge& problem, Context& context) {
  const auto [size, width] = problem.embeddings.size;
  Packed packed(problem);
  if (problem.gradient && packed.count < size) std::fill_n(problem.gradient, size * width, 0.f);
  packed.fill(Rows(problem.embeddings), context);

  const double scale = hinge_scale(packed.count, problem.mean);
  std::vector<double> losses(ceil_div(packed.count, kStrip));
  const double cycles = double(packed.count) * packed.count * (packed.width + 8) / kLanes;
  share(context, losses.size(), cycles, [&](Tasks& tasks) {
    Strip strip(problem, packed);
    for (int64_t task; tasks.take(task);) losses[task] = strip.run(task * kStrip, scale);
  });
  *problem.loss = std::accumulate(losses.begin(), losses.end(), 0.) * scale;
}

}  // namespace pyscene::PYSCENE_LEVEL
