#include "csrc/call.h"

namespace pyscene {
namespace {

std::tuple<Tensor, Tensor> upsample_argmax(const Tensor& belief, int64_t height, int64_t width) {
  require(belief.dim() == 3 && belief.numel() > 0, "belief must be classes×rows×columns, not ",
          belief);
  require(belief.scalar_type() == ScalarType::Float, "belief must be float32, not ",
          type_name(belief));
  require(height > 0 && width > 0, "the size must be positive, not ", height, "×", width);
  Call call(belief);
  const Tensor labels = call.empty({height, width}, ScalarType::Int);
  const Tensor confidence = call.empty({height, width}, ScalarType::Float);
  call.backend().upsample_argmax({call.floats<3>(belief, "belief"), height, width,
                                  output<int32_t>(labels), output<float>(confidence)},
                                 call);
  return {labels, confidence};
}

void implement(torch::stable::detail::StableLibrary& m) {
  m.impl("upsample_argmax", TORCH_BOX(&upsample_argmax));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(pyscene, m) {
  m.def("upsample_argmax(Tensor belief, SymInt height, SymInt width) -> (Tensor, Tensor)");
}
STABLE_TORCH_LIBRARY_IMPL(pyscene, CPU, m) { implement(m); }
STABLE_TORCH_LIBRARY_IMPL(pyscene, CUDA, m) { implement(m); }

}  // namespace pyscene
