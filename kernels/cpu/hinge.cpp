// A task owns a strip of rows, one a lane, and meets the rows from there on, a block at a time.
// Squared distances stay in registers until they have become pulls (ℓ where the margin is positive,
// else 0), and pulls stay in the L1 cache until they have been multiplied into the strip's
// gradient.
//
// A pair is measured once, and leaves one bit: whether it pulls. From those bits a second pass
// gives the later row its share. So no two tasks write one row, and the result does not depend on
// the threads. Strips go in bands, which keeps the bits to kBand a row.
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
constexpr int kTile =
    std::min(kRegisters / 4, kLanes);  // the other rows, or the features, in a register tile
constexpr int kBlock = 128;
constexpr int64_t kBand = 2048;

constexpr int kTilesInTask = 8;  // for packing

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
    const Buffer<float> centre(4 * padded);
    find_centre(embeddings, rows.data(), count, centre, centre + padded);
    share(context, ceil_div(tiles, kTilesInTask), 0.5 * count * width, [&](Tasks& tasks) {
      const Buffer<float> spare(kTile * padded);
      for (int64_t task; tasks.take(task);)
        for (int64_t tile = task * kTilesInTask; tile < std::min((task + 1) * kTilesInTask, tiles);
             ++tile)
          fill_tile(embeddings, tile * kTile, centre, spare);
    });
  }

  // Rows are interleaved kTile at a time, so feature d is at(row)[d * kTile].
  float* at(int64_t row) const { return values_ + row / kTile * kTile * width + row % kTile; }

  const std::vector<int32_t> rows;
  const int64_t count, width;
  std::vector<int32_t> classes;

 private:
  // The last tile is filled up with its first row.
  void fill_tile(const Rows& embeddings, int64_t first, const float* centre, float* spare) {
    const int present = std::min<int64_t>(kTile, count - first);
    const float* tile[kTile];
    embeddings.get(&rows[first], present, spare, tile);
    std::fill(tile + present, std::end(tile), tile[0]);
    float* to = at(first);
    for_each_vector(embeddings.width(), [&](int64_t d, int n) __attribute__((always_inline)) {
      Floats block[kLanes] = {};
      PYSCENE_UNROLL
      for (int i = 0; i < kTile; ++i) block[i] = read<Float32>(tile[i] + d, n) - load(centre + d);
      transpose(block);
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i)
        if (i < n) std::memcpy(to + (d + i) * kTile, &block[i], kTile * sizeof(float));
    });
    std::fill(to + embeddings.width() * kTile, to + width * kTile, 0.f);
  }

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

// For each strip of a band and each later row, a bit for each of the strip's rows that it pulls.
class Pulling {
 public:
  explicit Pulling(int64_t rows)
      : rows_(round_up(rows, kStrip)), bits_(std::min(rows_, kBand) / kStrip * rows_) {}

  uint32_t* of_strip(int64_t row) const { return bits_ + row % kBand / kStrip * rows_; }

 private:
  int64_t rows_;
  Buffer<uint32_t> bits_;
};

class Strip {
 public:
  Strip(const Hinge& problem, const Packed& packed, const Pulling& pulling)
      : problem_(problem),
        packed_(packed),
        pulling_(pulling),
        own_(packed.width),
        pulled_(packed.width) {}

  void open(int64_t first) {
    first_ = first;
    rows_ = std::min<int64_t>(kStrip, packed_.count - first);
    for (int i = 0; i < kStrip; i += kTile) {
      const float* from = packed_.at(first + (i < rows_ ? i : 0));
      float* to = reinterpret_cast<float*>(+own_) + i;
      for (int64_t d = 0, width = packed_.width; d < width; ++d)
        std::memcpy(to + d * kStrip, from + d * kTile, kTile * sizeof(float));
    }
    std::memcpy(classes_, &packed_.classes[first], sizeof classes_);
    std::memset(pulled_, 0, packed_.width * sizeof(Column));
    std::memset(net_pull_, 0, sizeof(Column));
  }

  // Returns the margins of the ordered pairs whose earlier row is in the strip.
  double meet_later_rows() {
    double loss = finite() ? 0 : kNaN;
    for (int64_t block = first_, size; block < packed_.count; block += size) {
      const bool itself = block == first_;
      size = itself ? rows_ : std::min<int64_t>(kBlock, packed_.count - block);
      Column margins{};
      for (int64_t j = 0; j < size; j += kTile) meet(block + j, pulls_ + j, margins);
      for (int v = 0; v < kStripVectors; ++v)
        loss += (itself ? 1. : 2.) *
                reduce(lane_numbers() + v * kLanes < rows_ ? margins[v] : Floats{}, add);
      if (problem_.gradient) pull(block, size);
    }
    return loss;
  }

  void recall_earlier_rows(int64_t band) {
    const int64_t stop = std::min(first_, band + kBand);
    for (int64_t block = band; block < stop; block += kBlock) {
      const int64_t size = std::min<int64_t>(kBlock, stop - block);
      for (int64_t j = 0; j < size; j += kStrip) recall(block + j, pulls_ + j);
      pull(block, size);
    }
  }

  void add_to_gradient(float scale) const {
    const int64_t width = problem_.embeddings.size[1];
    for (int v = 0; v * kLanes < rows_; ++v) {
      const int32_t* rows = &packed_.rows[first_ + v * kLanes];
      const int count = lanes_left(v * kLanes, rows_);
      for_each_vector(width, [&](int64_t at, int n) __attribute__((always_inline)) {
        Floats block[kLanes] = {};
        PYSCENE_UNROLL
        for (int d = 0; d < kLanes; ++d)
          if (d < n) block[d] = own_[at + d][v] * net_pull_[v] - pulled_[at + d][v];
        transpose(block);
        float* gradient = problem_.gradient + at;
        PYSCENE_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          if (i >= count) continue;
          float* to = gradient + rows[i] * width;
          write<Float32>(to, fma(block[i], splat(scale), read<Float32>(to, n)), n);
        }
      });
    }
  }

 private:
  bool finite() const {
    Ints peak{};  // as bits, by which NaN is the greatest
    for (int64_t d = 0; d < packed_.width; ++d)
      for (const Floats x : own_[d]) peak = max(peak, Ints(abs(x)));
    return at_most(Floats(peak), splat(kLargest)) == kAllLanes;
  }

  Floats signs(int v, int64_t other) const {
    return classes_[v] == packed_.classes[other] ? splat(1.f) : splat(-1.f);
  }

  // Finds the pulls of kTile other rows, and adds up their margins.
  void meet(int64_t other, Column* pulls, Column& margins) {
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
    const bool edge = other < first_ + kStrip || other + kTile > packed_.count;
    uint32_t bits[kTile] = {};
    PYSCENE_UNROLL
    for (int v = 0; v < kStripVectors; ++v) {
      const Ints rows = lane_numbers() + int32_t(first_ + v * kLanes);
      Floats sum{}, net{};
      PYSCENE_UNROLL
      for (int j = 0; j < kTile; ++j) {
        const Floats sign = signs(v, other + j);
        Floats margin = max(Floats{}, fma(sign, squares[j][v] - tau, splat(1.f)));
        if (edge)
          margin = other + j >= packed_.count   ? Floats{}
                   : rows == int32_t(other + j) ? Floats{}
                                                : margin;
        bits[j] |= (at_most(margin, Floats{}) ^ kAllLanes) << v * kLanes;
        sum += margin;
        net += pulls[j][v] = margin <= 0 ? Floats{} : sign;
      }
      margins[v] += sum;
      net_pull_[v] += net;
    }
    uint32_t* kept = pulling_.of_strip(first_) + other;
    PYSCENE_UNROLL
    for (int j = 0; j < kTile; ++j) kept[j] = bits[j];
  }

  // Finds the pulls of an earlier strip.
  void recall(int64_t other, Column* pulls) {
    for (int v = 0; v < kStripVectors; ++v) {
      const Ints bits = load<Ints>(pulling_.of_strip(other) + first_ + v * kLanes);
      Floats net{};
      for (int j = 0; j < kStrip; ++j)
        net += pulls[j][v] = (bits & int32_t(1u << j)) != 0 ? signs(v, other + j) : Floats{};
      net_pull_[v] += net;
    }
  }

  // Adds a block's Σⱼ pull · xⱼ.
  void pull(int64_t block, int64_t size) {
    for (int64_t feature = 0; feature < packed_.width; feature += kTile) {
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
  }

  const Hinge& problem_;
  const Packed& packed_;
  const Pulling& pulling_;
  int64_t first_;
  int32_t rows_;
  Buffer<Column> own_, pulled_;
  Ints classes_[kStripVectors];
  Column net_pull_, pulls_[kBlock];
};

}  // namespace

void hinge(const Hinge& problem, Context& context) {
  Packed packed(problem);
  if (problem.gradient)
    std::fill_n(problem.gradient, problem.embeddings.size[0] * problem.embeddings.size[1], 0.f);
  packed.fill(Rows(problem.embeddings), context);

  const double scale = hinge_scale(packed.count, problem.mean);
  std::vector<double> losses(ceil_div(packed.count, kStrip));
  const Pulling pulling(packed.count);
  for (int64_t band = 0; band < packed.count; band += kBand) {
    const int64_t later = packed.count - band, own = std::min(kBand, later);
    const double cycles = double(own) * later * (packed.width + 8) / kLanes / 2;
    share(context, ceil_div(own, kStrip), cycles, [&](Tasks& tasks) {
      Strip strip(problem, packed, pulling);
      for (int64_t task; tasks.take(task);) {
        strip.open(band + task * kStrip);
        losses[band / kStrip + task] = strip.meet_later_rows();
        if (problem.gradient) strip.add_to_gradient(4 * scale);
      }
    });
    if (!problem.gradient) continue;

    const int64_t last = (later - 1) / kStrip;  // has most to recall, so it goes first
    share(context, last, cycles / 2, [&](Tasks& tasks) {
      Strip strip(problem, packed, pulling);
      for (int64_t task; tasks.take(task);) {
        strip.open(band + (last - task) * kStrip);
        strip.recall_earlier_rows(band);
        strip.add_to_gradient(4 * scale);
      }
    });
  }
  *problem.loss = std::accumulate(losses.begin(), losses.end(), 0.) * scale;
}

}  // namespace pyscene::PYSCENE_LEVEL
