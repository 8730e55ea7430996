#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace pyscene::PYSCENE_LEVEL {

constexpr TransformerKernels kTransformer{linear_bytes, pack_linear, feed_forward, attention};

extern const Backend backend{PYSCENE_STRING(PYSCENE_LEVEL),
                             knn,
                             knn_belief,
                             packed_bytes,
                             pack_keys,
                             hinge,
                             pool_forward,
                             pool_backward,
                             upsample_argmax,
                             &kTransformer,
                             convolve};

}  // namespace pyscene::PYSCENE_LEVEL
