// A vision transformer's layers in integer arithmetic, for inference on a CPU.
//
// Activations are float32, contiguous, and blocks×features×kBlockTokens: tokens lie along a
// vector's lanes. So normalisation, quantisation and softmax need no shuffles, and no token's
// result depends on how the tokens are shared among threads.
#pragma once

#include "kernels/array.h"

namespace pyscene {

struct Context;

constexpr int kBlockTokens = 16;
constexpr int kHeadWidth = 64;  // every width is a multiple of it

struct LinearShape {
  int64_t inputs, outputs;
  bool precise;  // 16-bit codes in the place of 8-bit ones
};

struct PackLinear {
  LinearShape shape;
  const float* weight;     // outputs×inputs, laid out as activations with a token for each output
  const float* bias;       // outputs
  const float* smoothing;  // inputs: multiplies the activations and divides the weights
  void* packed;            // linear_bytes(shape), in a layout of the vector level's own
};

struct PackedLinear {
  LinearShape shape;
  const void* packed;
};

// output = residual + second(gelu(first(layer_norm(input))))
struct FeedForward {
  int64_t blocks;
  const float* input;
  float epsilon;               // of the norm, which has no gain or bias; negative for no norm
  PackedLinear first, second;  // without second.packed there is no GELU either
  const float* residual;       // or null
  float* output;
};

// softmax(queries · keys / √kHeadWidth) · values, for each head.
struct Attention {
  int64_t tokens, heads;
  const float* input;  // the features of all heads' queries, then of their keys and their values
  float* output;
};

struct TransformerKernels {
  int64_t (*linear_bytes)(const LinearShape&);
  void (*pack_linear)(const PackLinear&, Context&);
  void (*feed_forward)(const FeedForward&, Context&);
  void (*attention)(const Attention&, Context&);
};

}  // namespace pyscene
