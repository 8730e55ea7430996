// The large-margin loss over all pairs of embeddings, with its gradient (Shuai et al., eq. 7).
#pragma once

#include "kernels/array.h"

namespace pyscene {

// With ℓ = 1 for rows of one class and -1 otherwise, over ordered pairs i ≠ j of the n labelled
// rows:
//   loss       = scale · Σ max(0, margin),  margin = 1 − ℓ·(tau − ‖xᵢ − xⱼ‖²)
//   gradient i = 4 · scale · Σⱼ [margin > 0] · ℓ · (xᵢ − xⱼ)
// An unlabelled row may hold anything, and its gradient is 0. A labelled row that is not finite
// makes the loss NaN. A large offset common to all rows must cost no accuracy.
struct Hinge {
  Array<2> embeddings;  // N×D, of any float type; 0 ≤ N < 2³¹, and D may be 0
  Array<1> labels;      // N integers of up to 64 bits; -1 is unlabelled
  float tau;
  bool mean;
  float* loss;      // one value, uninitialised
  float* gradient;  // N×D, uninitialised; null when only the loss is wanted
};

// Matrix products give xᵢ − xⱼ only to within a rounding of the centred rows. So it is taken
// directly where their squared norms are over this many times their squared distance.
constexpr float kMostGradientCancellation = 1024;

#define PYSCENE_BAD_HINGE_LABEL "labels must be -1 (unlabelled) or a class from 0 up"

PYSCENE_INLINE double hinge_scale(int64_t labelled, bool mean) {
  const double n = static_cast<double>(labelled);
  return labelled < 2 ? 0 : 1 / (mean ? n * (n - 1) : 2 * n);
}

}  // namespace pyscene
