// The likeliest class of each pixel, from a coarse grid of probabilities enlarged bilinearly.
#pragma once

#include "kernels/array.h"

namespace pyscene {

struct UpsampleArgmax {
  Array<3> belief;  // classes×rows×columns of float32, from 0 to 1; no size is 0
  int64_t height, width;
  int32_t* labels;    // height×width; a tie goes to the lower class
  float* confidence;  // height×width
};

// A product that is rounded by itself, so that plain torch can give the same bits.
PYSCENE_INLINE float unfused_product(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

// Along one axis, the two cells nearest to a pixel, and the share of the second.
struct Taps {
  int64_t first, second;
  float share;

  PYSCENE_INLINE Taps(int64_t pixel, float cells_per_pixel, int64_t cells) {
    const float free = unfused_product(float(pixel) + 0.5f, cells_per_pixel) - 0.5f;
    const float position = free < 0 ? 0 : free > float(cells - 1) ? float(cells - 1) : free;
    first = int64_t(position);
    second = first + 1 < cells ? first + 1 : first;
    share = position - float(first);
  }

  PYSCENE_INLINE float blend(float a, float b) const { return a + unfused_product(b - a, share); }

  // These taps across one row of one class.
  PYSCENE_INLINE float across(const Array<3>& belief, int64_t label, int64_t row) const {
    const float* values = belief.as<float>();
    return blend(values[belief.offset(label, row, first)],
                 values[belief.offset(label, row, second)]);
  }
};

}  // namespace pyscene
