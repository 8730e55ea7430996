#include "csrc/call.h"

#include <dlfcn.h>
#include <torch/csrc/stable/ops.h>

#include <exception>

#include "kernels/cpu/levels.h"
#include "kernels/cpu/pages.h"

namespace pyscene {
namespace {

std::string device_name(bool cuda, int index) {
  return cuda ? "cuda:" + std::to_string(index) : "cpu";
}

// An allocation also fails after a device-side assertion, or in a graph capture that has gone
// wrong. An older torch logs the cause instead of keeping it.
std::string last_torch_error() {
  static const auto what = reinterpret_cast<const char* (*)()>(
      dlsym(RTLD_DEFAULT, "torch_exception_get_what_without_backtrace"));
  return what ? what() : "torch has logged the cause";
}

}  // namespace

const char* type_name(const Tensor& tensor) {
  switch (const ScalarType type = tensor.scalar_type()) {
    case ScalarType::Double:
      return "float64";
    case ScalarType::Float:
      return "float32";
    case ScalarType::Half:
      return "float16";
    case ScalarType::BFloat16:
      return "bfloat16";
    case ScalarType::Long:
      return "int64";
    case ScalarType::Int:
      return "int32";
    case ScalarType::Byte:
      return "uint8";
    case ScalarType::Bool:
      return "bool";
    default:
      return c10::toString(type);
  }
}

std::atomic<const Backend*> cpu_backend{cpu_levels().front()};

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  out << '(';
  for (int64_t axis = 0; axis < tensor.dim(); ++axis)
    out << (axis ? ", " : "") << tensor.size(axis);
  return out << ')';
}

Call::Call(const Tensor& first) : cuda_(first.is_cuda()), device_(first.get_device_index()) {
  if (cuda_) guard_.emplace(device_);
}

const Backend& Call::backend() const {
  if (!cuda_) return *cpu_backend;
#ifdef PYSCENE_CUDA_ARCHITECTURES
  return cuda::backend();
#else
  throw std::runtime_error(
      "pyscene was built without its CUDA kernels. Use the CPU, or put nvcc on the PATH, unset "
      "PYSCENE_CPU_ONLY, and run `pip install --no-cache-dir .` in pyscene's source folder.");
#endif
}

Dtype Call::float_type(const Tensor& tensor, const char* name) {
  const ScalarType type = tensor.scalar_type();
  if (type == ScalarType::Half) return Dtype::float16;
  if (type == ScalarType::BFloat16) return Dtype::bfloat16;
  require(type == ScalarType::Float, name, " must be float32, float16 or bfloat16, not ",
          type_name(tensor));
  return Dtype::float32;
}

Dtype Call::integer_type(const Tensor& tensor, const char* name) {
  const ScalarType type = tensor.scalar_type();
  if (type == ScalarType::Byte) return Dtype::uint8;
  if (type == ScalarType::Char) return Dtype::int8;
  if (type == ScalarType::Short) return Dtype::int16;
  if (type == ScalarType::Int) return Dtype::int32;
  require(type == ScalarType::Long, name, " must be int64, int32, int16, int8 or uint8, not ",
          type_name(tensor));
  return Dtype::int64;
}

void Call::check_device(const Tensor& tensor, const char* name) const {
  const bool cuda = tensor.is_cuda();
  const int32_t device = tensor.get_device_index();
  if (cuda == cuda_ && (!cuda || device == device_)) return;
  require(false, name, " is on ", device_name(cuda, device), " but the first argument is on ",
          device_name(cuda_, device_), "; put them on one device");
}

Tensor Call::empty(const std::vector<int64_t>& sizes, ScalarType type,
                   std::vector<int64_t> strides) const {
  if (strides.empty()) {
    strides.assign(sizes.size(), 1);
    for (int axis = int(sizes.size()) - 1; axis > 0; --axis)
      strides[axis - 1] = strides[axis] * std::max<int64_t>(sizes[axis], 1);
  }
  using torch::stable::detail::from, torch::stable::detail::to;
  AtenTensorHandle tensor;
  const auto error = aoti_torch_empty_strided(
      sizes.size(), sizes.data(), strides.data(), to<int32_t>(from(type)),
      cuda_ ? aoti_torch_device_type_cuda() : aoti_torch_device_type_cpu(), device_, &tensor);
  if (error != AOTI_TORCH_SUCCESS)
    throw std::runtime_error("cannot allocate on " + device_name(cuda_, device_) + ": " +
                             last_torch_error());
  Tensor result(tensor);
  if (!cuda_) prefer_huge_pages(result.mutable_data_ptr(), result.numel() * result.element_size());
  return result;
}

void* Call::scratch(size_t bytes) {
  return output<void>(scratch_.emplace_back(empty({int64_t(bytes)}, ScalarType::Byte)));
}

void* Call::stream() {
  if (!cuda_) return nullptr;
  // Only CUDA builds of torch have this function, and one binary must load under either kind.
  static const auto current_stream = reinterpret_cast<AOTITorchError (*)(int32_t, void**)>(dlsym(
      dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD), "aoti_torch_get_current_cuda_stream"));
  void* stream = nullptr;
  if (!current_stream || current_stream(device_, &stream) != AOTI_TORCH_SUCCESS)
    throw std::runtime_error("torch did not give its current CUDA stream");
  return stream;
}

int Call::threads() { return torch::stable::get_num_threads(); }

void Call::parallel(int workers, void (*body)(const void*, int), const void* state) {
  std::vector<std::exception_ptr> errors(workers);  // torch's C interface would lose their messages
  torch::stable::parallel_for(0, workers, 1, [&](int64_t first, int64_t last) {
    try {
      for (int64_t worker = first; worker < last; ++worker) body(state, worker);
    } catch (...) {
      errors[first] = std::current_exception();
    }
  });
  for (const auto& error : errors)
    if (error) std::rethrow_exception(error);
}

}  // namespace pyscene
