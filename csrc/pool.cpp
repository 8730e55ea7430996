#include "csrc/call.h"

namespace pyscene {
namespace {

void check_pyramid(int64_t height, int64_t width, int64_t levels) {
  require(height > 0 && width > 0, "features must have at least one pixel, not ", height, "×",
          width);
  require(1 <= levels && levels <= kMaxLevels, "levels must be from 1 to ", kMaxLevels, ", not ",
          levels);
}

Tensor pyramid_pool(const Tensor& features, int64_t levels) {
  require(features.dim() == 4, "features must be B×C×H×W, not ", features);
  Call call(features);
  const Array<4> image = call.floats<4>(features, "features");
  const auto [images, channels, height, width] = image.size;
  check_pyramid(height, width, levels);

  const Tensor cells = call.empty({images, first_cell(levels) * channels}, features.scalar_type());
  if (cells.numel())
    call.backend().pool_forward({image, call.floats<2>(cells, "cells"), int(levels)}, call);
  return cells;
}

Tensor pyramid_pool_backward(const Tensor& gradient, int64_t height, int64_t width, int64_t levels,
                             bool channels_last) {
  check_pyramid(height, width, levels);
  require(gradient.dim() == 2 && gradient.size(1) % first_cell(levels) == 0,
          "gradient must be B×(cells·C), not ", gradient);
  Call call(gradient);
  const Array<2> cells = call.floats<2>(gradient, "gradient");
  const int64_t channels = cells.size[1] / first_cell(levels);

  std::vector<int64_t> strides;
  if (channels_last) strides = {height * width * channels, 1, width * channels, channels};
  const Tensor image =
      call.empty({cells.size[0], channels, height, width}, gradient.scalar_type(), strides);
  if (image.numel())
    call.backend().pool_backward({call.floats<4>(image, "image"), cells, int(levels)}, call);
  return image;
}

void implement(torch::stable::detail::StableLibrary& m) {
  m.impl("pyramid_pool", TORCH_BOX(&pyramid_pool));
  m.impl("pyramid_pool.no_grad", TORCH_BOX(&pyramid_pool));
  m.impl("pyramid_pool_backward", TORCH_BOX(&pyramid_pool_backward));
  m.impl("pyramid_pool_backward.no_grad", TORCH_BOX(&pyramid_pool_backward));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(pyscene, m) {
  define_differentiable(m, "pyramid_pool", "(Tensor features, int levels) -> Tensor");
  define_differentiable(
      m, "pyramid_pool_backward",
      "(Tensor gradient, SymInt height, SymInt width, int levels, bool channels_last) -> Tensor");
}
STABLE_TORCH_LIBRARY_IMPL(pyscene, CPU, m) { implement(m); }
STABLE_TORCH_LIBRARY_IMPL(pyscene, CUDA, m) { implement(m); }

}  // namespace pyscene
