// Average pooling over a spatial pyramid.
#pragma once

#include "kernels/array.h"

namespace pyscene {

constexpr int kMaxLevels = 8;

// Forward reads `image` and writes `cells`. Backward reads the gradient in `cells` and writes all
// of `image`. What is read has any strides. What is written is uninitialised and contiguous, though
// `image` may be channels-last instead.
struct Pool {
  Array<4> image;  // B×C×H×W, of any float type; no size is 0
  Array<2> cells;  // B×(first_cell(levels)·C), of the same type: coarse to fine, row by row, then C
  int levels;      // 1 ≤ levels ≤ kMaxLevels
};

struct Span {
  int64_t start, stop;
};

// The pixels of one cell along one axis, as in adaptive_avg_pool2d. Neighbours share a pixel where
// 2^level does not divide the extent, and many do where it exceeds the extent.
PYSCENE_INLINE Span cell_span(int64_t cell, int level, int64_t extent) {
  return {(cell * extent) >> level, ((cell + 1) * extent + (1 << level) - 1) >> level};
}

// The cells along one axis that hold a pixel.
PYSCENE_INLINE Span cells_over(int64_t pixel, int level, int64_t extent) {
  return {(pixel << level) / extent, ceil_div((pixel + 1) << level, extent)};
}

// The number of cells in all coarser levels.
PYSCENE_INLINE int64_t first_cell(int level) { return ((int64_t{1} << 2 * level) - 1) / 3; }

}  // namespace pyscene
