#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace pyscene::PYSCENE_LEVEL {

extern const Backend backend{PYSCENE_STRING(PYSCENE_LEVEL),
                             knn,
                             knn_belief,
                             packed_bytes,
                             pack_keys,
                             hinge,
                             pool_forward,
                             pool_backward,
                             upsample_argmax};

}  // namespace pyscene::PYSCENE_LEVEL
