// The kernels of one vector level.
#pragma once

#include "kernels/backend.h"

namespace pyscene::PYSCENE_LEVEL {

void knn(const Knn&, Context&);
void knn_belief(const KnnBelief&, Context&);
int64_t packed_bytes(int64_t rows, int64_t width);
void pack_keys(const PackKeys&, Context&);
void hinge(const Hinge&, Context&);
void pool_forward(const Pool&, Context&);
void pool_backward(const Pool&, Context&);
void upsample_argmax(const UpsampleArgmax&, Context&);
void convolve(const Convolution&, Context&);
int64_t linear_bytes(const LinearShape&);
void pack_linear(const PackLinear&, Context&);
void feed_forward(const FeedForward&, Context&);
void attention(const Attention&, Context&);

}  // namespace pyscene::PYSCENE_LEVEL
