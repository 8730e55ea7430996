// What every operator's binding shares: argument checks, and one call into a backend.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <array>
#include <atomic>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "kernels/backend.h"

namespace pyscene {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

// The backend for CPU tensors.
extern std::atomic<const Backend*> cpu_backend;

std::ostream& operator<<(std::ostream&, const Tensor&);  // its shape
const char* type_name(const Tensor&);

// Python sees the exception as a ValueError.
template <typename... Parts>
void require(bool condition, const Parts&... message) {
  if (condition) return;
  std::ostringstream text;
  (text << ... << message);
  throw std::invalid_argument(text.str());
}

// Makes the first argument's device the current one, checks that the others are on it too, and
// lends a kernel torch's memory, stream and threads.
class Call final : public Context {
 public:
  explicit Call(const Tensor& first);

  const Backend& backend() const;

  // Views of a tensor with up to Rank axes. Missing ones are added in front.
  template <int Rank>
  Array<Rank> floats(const Tensor& tensor, const char* name) const {
    return view<Rank>(tensor, name, float_type(tensor, name));
  }

  template <int Rank>
  Array<Rank> integers(const Tensor& tensor, const char* name) const {
    return view<Rank>(tensor, name, integer_type(tensor, name));
  }

  // Contiguous unless strides are given.
  Tensor empty(const std::vector<int64_t>& sizes, ScalarType,
               std::vector<int64_t> strides = {}) const;

  void* scratch(size_t bytes) override;
  void* stream() override;
  int threads() override;
  void parallel(int workers, void (*body)(const void*, int), const void* state) override;

 private:
  static Dtype float_type(const Tensor&, const char* name);
  static Dtype integer_type(const Tensor&, const char* name);
  void check_device(const Tensor&, const char* name) const;

  template <int Rank>
  Array<Rank> view(const Tensor& tensor, const char* name, Dtype dtype) const {
    check_device(tensor, name);
    Array<Rank> array{const_cast<void*>(tensor.const_data_ptr()), dtype, {}, {}};
    const auto sizes = tensor.sizes(), strides = tensor.strides();
    for (int axis = 0, own = int(sizes.size()) - Rank; axis < Rank; ++axis, ++own) {
      array.size[axis] = own < 0 ? 1 : sizes[own];
      array.stride[axis] = own < 0 ? 0 : strides[own];
    }
    return array;
  }

  const bool cuda_;
  const int32_t device_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
  std::vector<Tensor> scratch_;
};

// Also defines the overload `no_grad`, which skips the derivative that ops/autograd.py registers.
inline void define_differentiable(torch::stable::detail::StableLibrary& library,
                                  const std::string& name, const char* signature) {
  for (const char* overload : {"", ".no_grad"}) library.def((name + overload + signature).c_str());
}

template <typename T>
T* output(const Tensor& tensor) {
  return static_cast<T*>(tensor.mutable_data_ptr());
}

}  // namespace pyscene
