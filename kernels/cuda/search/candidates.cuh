// Which rows of the bank an image may choose from. Its ranges are merged, and the rows that they
// cover are numbered from 0: these are positions.
#pragma once

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/threads.cuh"

namespace pyscene::cuda {

constexpr int kRangesOnChip = 4096;

PYSCENE_INLINE int64_t range_count(const Knn&) { return 1; }
PYSCENE_INLINE int64_t range_count(const KnnBelief& problem) {
  return problem.has_ranges ? problem.ranges.size[1] : 1;
}

PYSCENE_DEVICE Span range(const Knn& problem, int64_t, int64_t) {
  return {0, problem.search.keys.size[0]};
}
PYSCENE_DEVICE Span range(const KnnBelief& problem, int64_t image, int64_t i) {
  const int64_t rows = problem.search.keys.size[0];
  if (!problem.has_ranges) return {0, rows};
  const Span span{problem.ranges.integer(image, i, 0), problem.ranges.integer(image, i, 1)};
  return require(valid_range(span.start, span.stop, rows), PYSCENE_BAD_RANGE) ? span : Span{};
}

PYSCENE_DEVICE bool is_candidate(const Knn&, int) { return true; }
PYSCENE_DEVICE bool is_candidate(const KnnBelief& problem, int row) {
  const int64_t label = problem.key_labels.integer(row);
  return require(valid_label(label, problem.num_classes), PYSCENE_BAD_KEY_LABEL) &&
         label != kUnlabelled &&
         (!problem.has_heights || is_finite(real(problem.key_heights, row)));
}

struct Positions {
  struct Size {
    int runs, positions;
  };

  Pair* runs;  // where each run stops: first as a position, second as a row
  Size* size;
  int64_t ranges;

  static Positions allocate(Context& context, int64_t ranges, int64_t images) {
    return {context.allocate<Pair>(images * ranges), context.allocate<Size>(images), ranges};
  }

  PYSCENE_DEVICE Positions operator[](int64_t image) const {
    return {runs + image * ranges, size + image, ranges};
  }

  PYSCENE_DEVICE int count() const { return size->positions; }

  PYSCENE_DEVICE int row(int position) const {
    int low = 0, high = size->runs - 1;
    while (low < high) {
      const int middle = low + (high - low) / 2;
      if (position < static_cast<int>(runs[middle].first()))
        high = middle;
      else
        low = middle + 1;
    }
    return runs[low].second() - runs[low].first() + position;
  }

  PYSCENE_DEVICE bool covers(int row) const {
    int low = 0, high = size->runs;
    while (low < high) {
      const int middle = low + (high - low) / 2;
      if (row < static_cast<int>(runs[middle].second()))
        high = middle;
      else
        low = middle + 1;
    }
    if (low == size->runs) return false;
    const uint32_t length = runs[low].first() - (low ? runs[low - 1].first() : 0);
    return runs[low].second() - row <= length;
  }

  // One block sorts the ranges by their starts, and trims from each what earlier ones cover.
  // With a `unit`, rows and positions count the blocks of that many rows that the ranges touch.
  template <typename Problem>
  PYSCENE_DEVICE void merge(const Problem& problem, int64_t image, uint32_t unit) const {
    int filled = 0;
    for (int64_t i = threadIdx.x; i < ranges; i += blockDim.x) {
      const Span span = range(problem, image, i);
      filled += span.start < span.stop;
    }
    const int total = across_block<Sum>(filled);
    Pair* spans = total <= kRangesOnChip ? shared<Pair[kRangesOnChip]>() : runs;
    const int first = before_thread<Sum>(filled), last = first + filled;
    for (int64_t i = threadIdx.x, next = first; i < ranges; i += blockDim.x) {
      const Span span = range(problem, image, i);
      if (span.start < span.stop)
        spans[next++] = Pair(uint32_t(span.start) / unit, uint32_t(span.stop - 1) / unit + 1);
    }
    sort(spans, total);

    int reach = 0, covered = 0;
    const auto extend = [&](Pair span) {
      const int start = greater<int>(reach, span.first());
      reach = greater<int>(reach, span.second());
      covered += reach - start;
    };
    for (int i = first; i < last; ++i) extend(spans[i]);
    const int reached = before_thread<Max>(reach);
    reach = reached, covered = 0;
    for (int i = first; i < last; ++i) extend(spans[i]);
    reach = reached, covered = before_thread<Sum>(covered);
    for (int i = first; i < last; ++i) {
      extend(spans[i]);
      runs[i] = Pair(covered, reach);
    }
    if (threadIdx.x == blockDim.x - 1) *size = {total, covered};
  }
};

}  // namespace pyscene::cuda
