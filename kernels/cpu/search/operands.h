// Rounded rows, laid out for either side of the filter's product.
#pragma once

#include "kernels/cpu/search/distance.h"
#include "kernels/cpu/search/filter.h"
#include "kernels/cpu/workers.h"

namespace pyscene::PYSCENE_LEVEL {

template <typename Codes>
class Tiles {
 public:
  Tiles(Filter<Codes> filter, int64_t capacity)
      : filter_(filter),
        codes_(round_up(capacity, kLanes) * filter.codes_per_row()),
        rows_(round_up(capacity, kTileRows)) {}

  // The last tile is filled up with the first row. `spare` has room for kLanes padded rows.
  void fill(const Rows& matrix, const int32_t* rows, int64_t count, float* spare) {
    const int64_t pitch = filter_.codes_per_row();
    const auto put = [&](int64_t at, const float* const* group, Lookahead ahead) {
      const Rounded rounded = filter_.round(group, 0, codes_ + at * pitch, ahead);
      for (int i = 0; i < lanes_left(at, count); ++i)
        rows_[at + i] = filter_.row(codes_ + (at + i) * pitch, rounded, i);
    };
    for_each_group<Float32>(matrix, rows, count, 2, spare, put);
    std::fill(rows_ + count, rows_ + round_up(count, kTileRows), rows_[0]);
  }

  const RoundedRow* rows() const { return rows_; }

 private:
  const Filter<Codes> filter_;
  Buffer<typename Codes::Code> codes_;
  Buffer<RoundedRow> rows_;
};

// Rows are named by their place in the list that they were filled from.
template <typename Codes>
class Panels {
 public:
  Panels(Filter<Codes> filter, int64_t capacity)
      : filter_(filter),
        codes_(kLanes * filter.codes_per_row()),
        rounded_(capacity / kLanes),
        words_(capacity / kLanes * filter.words()) {}

  // `spare` has room for kLanes padded rows.
  void fill(const Rows& matrix, const int32_t* rows, int64_t count, float* spare) {
    for_each_group<Float32>(matrix, rows, count, 2, spare,
                            [&](int64_t at, const float* const* group, Lookahead ahead) {
                              put(at, group, count, ahead);
                            });
    close(count);
  }

  // The same in steps: kLanes of `count` rows at a time, and then the rest of the last panel.
  void put(int64_t at, const float* const* group, int64_t count, Lookahead ahead) {
    Rounded rounded = filter_.round(group, Codes::kPanelBias, codes_, ahead);
    rounded.square = lane_numbers() < lanes_left(at, count) ? rounded.square : splat(kNaN);
    place(at, rounded);
  }

  void close(int64_t count) {
    for (int64_t at = round_up(count, kLanes); at % kPanelRows; at += kLanes)
      place(at, {Floats{}, splat(kNaN), Floats{}});
  }

  const Rounded* rounded(int64_t at) const { return rounded_ + size_t(at) / kLanes; }

  template <int Size = kTileRows>
  PYSCENE_INLINE void multiply(const RoundedRow* tile, int64_t at, Partials& partials,
                               NoLookahead ahead = {}) const {
    filter_.template multiply<Size>(tile, panel(at), rounded(at), partials, ahead);
  }

 private:
  Words* panel(int64_t at) const {
    return words_ + at / kPanelRows * kPanelVectors * filter_.words();
  }

  void place(int64_t at, const Rounded& rounded) {
    rounded_[at / kLanes] = rounded;
    filter_.interleave(codes_, panel(at) + at % kPanelRows / kLanes);
  }

  const Filter<Codes> filter_;
  Buffer<typename Codes::Code> codes_;  // of the rows that were put last
  Buffer<Rounded> rounded_;
  Buffer<Words> words_;
};

}  // namespace pyscene::PYSCENE_LEVEL
