// A 3×3 convolution with a stride of 1, a bias and a ReLU, in float32.
#pragma once

#include "kernels/array.h"

namespace pyscene {

constexpr int kFilterBlock = 16;  // both numbers of channels are multiples of this
constexpr int kWinogradSide = 6, kWinogradPoints = kWinogradSide * kWinogradSide;

struct Convolution {
  Array<4> input;        // B×C×H×W, with a stride of 1 along C
  Array<4> output;       // B×K×(H + 2·padding − 2)×(W + 2·padding − 2), likewise
  int64_t padding;       // with zeros
  const float* filters;  // in the Winograd domain: K/16 × kWinogradPoints × C × 16
  const float* bias;     // K
};

}  // namespace pyscene
