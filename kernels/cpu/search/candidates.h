// The rows that one image's queries search, a run at a time.
#pragma once

#include <cmath>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "kernels/cpu/elements.h"
#include "kernels/knn.h"

namespace pyscene::PYSCENE_LEVEL {

// Runs come in a scattered order, so that any prefix is a fair sample and thresholds fall quickly,
// even where the keys are sorted farthest first or stored image by image.
//
// Packed keys can only be read by whole panels. With such a `unit`, ranges are widened to multiples
// of it, and a row that is no candidate keeps its place in the list, as ~row.
class Candidates {
 public:
  static constexpr int kRun = 128;

  // Without a vote, every key is a candidate.
  Candidates(const Search& search, const KnnBelief* vote, int unit = 1)
      : search_(search), vote_(vote), unit_(unit) {}

  // The most rows that any image can have. Checks the ranges.
  int64_t most() const {
    const int64_t rows = search_.keys.size[0];
    if (!has_ranges()) return up(rows);
    int64_t most = 0;
    for (int64_t image = 0; image < vote_->ranges.size[0]; ++image) {
      int64_t sum = 0;
      for (int64_t i = 0; i < vote_->ranges.size[1]; ++i) {
        const auto [start, stop] = range(image, i);
        if (!valid_range(start, stop, rows)) throw std::invalid_argument(PYSCENE_BAD_RANGE);
        if (start < stop) sum += up(stop) - down(start);
      }
      most = std::max(most, sum);
    }
    return std::min(most, rows + 2 * (unit_ - 1) * vote_->ranges.size[1]);
  }

  // Starts on one of `slices` even shares of an image's rows. With `streaming`, the runs of a large
  // bank are scattered in spans of several, since memory delivers those half as fast again.
  void open(int64_t image, int64_t slice, int64_t slices, bool streaming) {
    merge_ranges(image);
    runs_ = ceil_div(size_, kRun);
    next_ = runs_ * slice / slices;
    end_ = runs_ * (slice + 1) / slices;
    span_ = streaming ? std::clamp<int64_t>(runs_ / 128, 1, 32) : 1;
    spans_ = runs_ / span_;
    step_ = spans_ * 0.618;  // multiples of the golden ratio spread most evenly
    while (std::gcd(step_, spans_) != 1) ++step_;
  }

  bool done() const { return next_ == end_; }

  // Writes whole runs while they are sure to fit, and returns the number of rows.
  int64_t take(int32_t* rows, int64_t capacity) {
    int64_t count = 0;
    while (!done() && count + kRun <= capacity) {
      const int64_t span = next_ / span_, place = span < spans_ ? span * step_ % spans_ : span;
      const int n = list_run(place * span_ + next_++ % span_, rows + count);
      count += vote_ ? keep_voters(rows + count, n) : n;
    }
    return count;
  }

 private:
  // Positions number the rows of all pieces in turn. A piece holds positions up to `end`, and
  // is the rows [start, stop) once widened.
  struct Piece {
    int64_t end, row_minus_position, start, stop;
  };

  int64_t down(int64_t row) const { return row & -unit_; }
  int64_t up(int64_t row) const { return down(row + unit_ - 1); }

  bool has_ranges() const { return vote_ && vote_->has_ranges; }

  std::pair<int64_t, int64_t> range(int64_t image, int64_t i) const {
    return {vote_->ranges.integer(image, i, 0), vote_->ranges.integer(image, i, 1)};
  }

  void merge_ranges(int64_t image) {
    ranges_.clear();
    if (!has_ranges()) ranges_.push_back({0, search_.keys.size[0]});
    for (int64_t i = 0; has_ranges() && i < vote_->ranges.size[1]; ++i)
      if (const auto rows = range(image, i); rows.first < rows.second) ranges_.push_back(rows);
    std::sort(ranges_.begin(), ranges_.end());

    pieces_.clear();
    size_ = 0;
    int64_t covered = 0;
    for (const auto& [start, stop] : ranges_) {
      if (stop <= covered) continue;
      const int64_t first = std::max(start, covered);
      size_ += up(stop) - down(first);
      pieces_.push_back({size_, up(stop) - size_, first, stop});
      covered = stop;
    }
  }

  int list_run(int64_t run, int32_t* rows) {
    const int64_t first = run * kRun, last = std::min(first + kRun, size_);
    auto piece = std::partition_point(pieces_.begin(), pieces_.end(),
                                      [&](const Piece& piece) { return piece.end <= first; });
    for (int64_t at = first; at < last; ++piece) {
      const int64_t count = std::min(piece->end, last) - at, start = at + piece->row_minus_position;
      const int64_t place = at - first, low = std::max<int64_t>(piece->start - start, 0);
      const int64_t high = std::min(piece->stop - start, count);
      const auto exclude = [&](int64_t from, int64_t to) {
        for (int64_t i = place + from; i < place + to; ++i)
          rows[i] = ~rows[i], labels_[i] = kUnlabelled;
      };
      std::iota(rows + place, rows + place + count, uint32_t(start));
      exclude(0, low), exclude(high, count);

      const auto row = [=](int64_t i) { return start + low + i; };
      if (vote_) gather(vote_->key_labels, high - low, row, labels_ + place + low);
      if (vote_ && vote_->has_heights)
        gather(vote_->key_heights, high - low, row, heights_ + place + low);
      at += count;
    }
    return last - first;
  }

  int keep_voters(int32_t* rows, int count) const {
    const auto votes = [&](int i) {
      return (labels_[i] != kUnlabelled) & (std::abs(heights_[i]) <= kLargest);
    };

    int valid = 0, voters = 0;
    for (int i = 0; i < count; ++i)
      valid += valid_label(labels_[i], vote_->num_classes), voters += votes(i);
    if (valid < count) throw std::invalid_argument(PYSCENE_BAD_KEY_LABEL);
    if (voters == count) return count;
    if (unit_ > 1) {
      for (int i = 0; i < count; ++i) rows[i] = votes(i) ? rows[i] : std::min(rows[i], ~rows[i]);
      return count;
    }
    for (int i = 0, kept = 0; i < count; kept += votes(i++)) rows[kept] = rows[i];
    return voters;
  }

  const Search& search_;
  const KnnBelief* vote_;
  const int64_t unit_;  // a power of two that divides kRun
  std::vector<std::pair<int64_t, int64_t>> ranges_;
  std::vector<Piece> pieces_;
  int64_t size_ = 0, runs_ = 0, span_ = 1, spans_ = 0, step_ = 0, next_ = 0, end_ = 0;
  int64_t labels_[kRun];  // of the run that was listed last
  float heights_[kRun] = {};
};

}  // namespace pyscene::PYSCENE_LEVEL
