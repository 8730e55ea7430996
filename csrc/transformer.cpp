#include "csrc/call.h"

namespace pyscene {
namespace {

const TransformerKernels& kernels(const Call& call) {
  require(call.backend().transformer, call.backend().name, " has no transformer kernels");
  return *call.backend().transformer;
}

const float* floats(const Tensor& tensor, const char* name, const std::vector<int64_t>& sizes) {
  require(tensor.is_cpu() && tensor.scalar_type() == ScalarType::Float && tensor.is_contiguous(),
          name, " must be contiguous float32 on the CPU");
  require(std::equal(sizes.begin(), sizes.end(), tensor.sizes().begin(), tensor.sizes().end()),
          name, " cannot have the shape ", tensor);
  return static_cast<const float*>(tensor.const_data_ptr());
}

const float* activations(const Tensor& tensor, const char* name) {
  require(tensor.dim() == 3 && tensor.numel() > 0, name, " must be blocks×features×", kBlockTokens,
          ", not ", tensor);
  return floats(tensor, name, {tensor.size(0), tensor.size(1), kBlockTokens});
}

LinearShape linear_shape(int64_t inputs, int64_t outputs, bool precise) {
  for (const int64_t width : {inputs, outputs})
    require(width > 0 && width <= 1 << 16 && width % kHeadWidth == 0,
            "a layer's widths must be multiples of ", kHeadWidth, " up to 65536, not ", width);
  return {inputs, outputs, precise};
}

// The precision shows in the size, wherever it makes a difference.
PackedLinear packed_linear(const Call& call, const Tensor& packed, int64_t inputs,
                           int64_t outputs) {
  LinearShape shape = linear_shape(inputs, outputs, false);
  const int64_t bytes = packed.numel() * sizeof(float);
  shape.precise = bytes != kernels(call).linear_bytes(shape);
  require(bytes == kernels(call).linear_bytes(shape), "the layer was not packed for ", inputs,
          " inputs and ", outputs, " outputs at the vector level ", call.backend().name);
  return {shape, floats(packed, "a packed layer", {packed.numel()})};
}

Tensor pack_linear(const Tensor& weight, const Tensor& bias, const Tensor& smoothing,
                   bool precise) {
  const float* weights = activations(weight, "weight");
  const LinearShape shape = linear_shape(weight.size(1), weight.size(0) * kBlockTokens, precise);
  Call call(weight);
  const Tensor packed = call.empty({kernels(call).linear_bytes(shape) / 4}, ScalarType::Float);
  kernels(call).pack_linear({shape, weights, floats(bias, "bias", {shape.outputs}),
                             floats(smoothing, "smoothing", {shape.inputs}), output<void>(packed)},
                            call);
  return packed;
}

Tensor feed_forward(const Tensor& input, double epsilon, const Tensor& first, int64_t first_width,
                    std::optional<Tensor> second, int64_t second_width,
                    std::optional<Tensor> residual) {
  const float* inputs = activations(input, "input");
  Call call(input);
  const PackedLinear one = packed_linear(call, first, input.size(1), first_width);
  const auto two =
      second ? packed_linear(call, *second, first_width, second_width) : PackedLinear{};
  const std::vector<int64_t> sizes{input.size(0), second ? second_width : first_width,
                                   kBlockTokens};
  const Tensor result = call.empty(sizes, ScalarType::Float);
  kernels(call).feed_forward(
      {input.size(0), inputs, float(epsilon), one, two,
       residual ? floats(*residual, "residual", sizes) : nullptr, output<float>(result)},
      call);
  return result;
}

Tensor attention(const Tensor& input, int64_t tokens) {
  const float* inputs = activations(input, "input");
  require(input.size(1) % (3 * kHeadWidth) == 0, "input must hold queries, keys and values of ",
          kHeadWidth, " features a head, not ", input.size(1), " features");
  require(tokens > 0 && ceil_div(tokens, kBlockTokens) == input.size(0), tokens,
          " tokens do not make ", input.size(0), " blocks");
  Call call(input);
  const int64_t width = input.size(1) / 3;
  const Tensor result = call.empty({input.size(0), width, kBlockTokens}, ScalarType::Float);
  kernels(call).attention({tokens, width / kHeadWidth, inputs, output<float>(result)}, call);
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(pyscene, m) {
  m.def("pack_linear(Tensor weight, Tensor bias, Tensor smoothing, bool precise) -> Tensor");
  m.def(
      "feed_forward(Tensor input, float epsilon, Tensor first, int first_width, Tensor? second, "
      "int second_width, Tensor? residual) -> Tensor");
  m.def("attention(Tensor input, int tokens) -> Tensor");
}
STABLE_TORCH_LIBRARY_IMPL(pyscene, CPU, m) {
  m.impl("pack_linear", TORCH_BOX(&pack_linear));
  m.impl("feed_forward", TORCH_BOX(&feed_forward));
  m.impl("attention", TORCH_BOX(&attention));
}

}  // namespace pyscene
