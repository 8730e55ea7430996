#include <cmath>

#include "csrc/call.h"

namespace pyscene {
namespace {

// The gradient has no rows unless it is asked for.
std::tuple<Tensor, Tensor> pairwise_hinge(const Tensor& embeddings, const Tensor& labels,
                                          double tau, bool mean, bool with_gradient) {
  require(embeddings.dim() == 2, "embeddings must be N×D, not ", embeddings);
  const int64_t rows = embeddings.size(0);
  require(rows <= INT32_MAX, "there must be fewer than 2³¹ embeddings, not ", rows);
  require(labels.dim() == 1 && labels.size(0) == rows, "labels ", labels,
          " must have one label for each row of embeddings ", embeddings);
  require(std::isfinite(float(tau)), "tau must be finite, not ", tau);

  Call call(embeddings);
  const Tensor loss = call.empty({}, ScalarType::Float);
  const Tensor gradient =
      call.empty({with_gradient ? rows : 0, embeddings.size(1)}, ScalarType::Float);
  call.backend().hinge(
      {call.floats<2>(embeddings, "embeddings"), call.integers<1>(labels, "labels"), float(tau),
       mean, output<float>(loss), gradient.numel() ? output<float>(gradient) : nullptr},
      call);
  return {loss, gradient};
}

void implement(torch::stable::detail::StableLibrary& m) {
  m.impl("pairwise_hinge", TORCH_BOX(&pairwise_hinge));
  m.impl("pairwise_hinge.no_grad", TORCH_BOX(&pairwise_hinge));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(pyscene, m) {
  define_differentiable(
      m, "pairwise_hinge",
      "(Tensor embeddings, Tensor labels, float tau, bool mean, bool with_gradient) "
      "-> (Tensor, Tensor)");
}
STABLE_TORCH_LIBRARY_IMPL(pyscene, CPU, m) { implement(m); }
STABLE_TORCH_LIBRARY_IMPL(pyscene, CUDA, m) { implement(m); }

}  // namespace pyscene
