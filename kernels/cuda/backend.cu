#include "kernels/cuda/kernels.h"

namespace pyscene::cuda {

const Backend& backend() {
  static const Backend table{"cuda", knn,          knn_belief,    packed_bytes,   pack_keys,
                             hinge,  pool_forward, pool_backward, upsample_argmax};
  return table;
}

}  // namespace pyscene::cuda
