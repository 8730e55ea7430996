#include "csrc/call.h"

namespace pyscene {
namespace {

Tensor convolve(const Tensor& input, const Tensor& filters, const Tensor& bias, int64_t padding) {
  for (const Tensor* tensor : {&input, &filters, &bias})
    require(tensor->is_cpu() && tensor->scalar_type() == ScalarType::Float,
            "the input, the filters and the bias must be float32 on the CPU");
  require(input.dim() == 4 && input.stride(1) == 1 && input.size(1) % kFilterBlock == 0,
          "input must be B×C×H×W with its channels last, and C a multiple of 16, not ", input);
  const int64_t outputs = bias.numel(), images = input.size(0);
  const std::array<int64_t, 4> shape{outputs / kFilterBlock, kWinogradPoints, input.size(1),
                                     kFilterBlock};
  require(outputs % kFilterBlock == 0 && filters.sizes().equals({shape.data(), shape.size()}) &&
              filters.is_contiguous() && bias.is_contiguous(),
          "filters ", filters, " and bias ", bias, " do not suit the input ", input);
  const int64_t height = input.size(2) + 2 * padding - 2, width = input.size(3) + 2 * padding - 2;
  require(height > 0 && width > 0, "input ", input, " is smaller than the filters");

  Call call(input);
  require(call.backend().convolve, call.backend().name, " has no convolution kernel");
  const Tensor result = call.empty({images, outputs, height, width}, ScalarType::Float,
                                   {height * width * outputs, 1, width * outputs, outputs});
  if (result.numel())
    call.backend().convolve({call.floats<4>(input, "input"), call.floats<4>(result, "result"),
                             padding, static_cast<const float*>(filters.const_data_ptr()),
                             static_cast<const float*>(bias.const_data_ptr())},
                            call);
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(pyscene, m) {
  m.def("convolve(Tensor input, Tensor filters, Tensor bias, int padding) -> Tensor");
}
STABLE_TORCH_LIBRARY_IMPL(pyscene, CPU, m) { m.impl("convolve", TORCH_BOX(&convolve)); }

}  // namespace pyscene
