// Reading the caller's arrays, whatever their float type and strides.
#pragma once

#include <cfloat>
#include <cmath>

#include "kernels/cuda/hardware.cuh"

namespace pyscene::cuda {

// Moves in the widest loads and stores that there are.
template <typename T, int Size>
struct alignas(sizeof(T) * Size < 16 ? sizeof(T) * Size : 16) Vector {
  T items[Size];

  PYSCENE_DEVICE T& operator[](int i) { return items[i]; }
  PYSCENE_DEVICE const T& operator[](int i) const { return items[i]; }
};

template <int Size, typename T>
PYSCENE_DEVICE Vector<T, Size> load(const T* from) {
  return *reinterpret_cast<const Vector<T, Size>*>(from);
}

template <int Size, typename T>
PYSCENE_DEVICE void store(T* to, const Vector<T, Size>& value) {
  *reinterpret_cast<Vector<T, Size>*>(to) = value;
}

PYSCENE_DEVICE bool is_finite(float value) { return fabsf(value) <= FLT_MAX; }

// Calls body with a value of the C++ type that a float Dtype names.
template <typename Body>
void with_type(Dtype dtype, Body body) {
  if (dtype == Dtype::float16)
    body(__half{});
  else if (dtype == Dtype::bfloat16)
    body(__nv_bfloat16{});
  else
    body(float{});
}

// One element of an array of any float type.
template <int Rank, typename... Index>
PYSCENE_DEVICE float real(const Array<Rank>& array, Index... index) {
  const int64_t at = array.offset(index...);
  if (array.dtype == Dtype::float16) return array.template as<__half>()[at];
  if (array.dtype == Dtype::bfloat16) return array.template as<__nv_bfloat16>()[at];
  return array.template as<float>()[at];
}

// Whether every four elements along `axis` are one aligned Vector.
template <typename T, int Rank>
PYSCENE_INLINE bool lies_in_fours(const Array<Rank>& array, int axis) {
  int64_t steps = reinterpret_cast<uintptr_t>(array.data) / sizeof(T);
  bool dense = true;
  for (int i = 0; i < Rank; ++i) {
    steps |= i == axis ? array.size[i] : array.size[i] > 1 ? array.stride[i] : 0;
    dense &= i != axis || array.stride[i] == 1;
  }
  return dense && steps % 4 == 0;
}

// The last axis of an array, followed by zeros. An absent row is all zeros, and is never read.
// InFours is a promise that lies_in_fours, which takes a branch out of a hot loop.
template <typename T, bool InFours = false>
class Row {
 public:
  template <int Rank, typename... Index>
  PYSCENE_DEVICE Row(bool present, const Array<Rank>& array, Index... index)
      : data_(array.template as<T>() + (present ? array.offset(index..., 0) : 0)),
        stride_(array.stride[Rank - 1]),
        width_(present ? array.size[Rank - 1] : 0),
        in_fours_(InFours || lies_in_fours<T>(array, Rank - 1)) {}

  // `at` is a multiple of four.
  PYSCENE_DEVICE Vector<T, 4> four(int64_t at) const {
    Vector<T, 4> values = {};
    if (in_fours_) return at < width_ ? load<4>(data_ + at) : values;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (at + i < width_) values[i] = data_[(at + i) * stride_];
    return values;
  }

 private:
  const T* data_;
  int64_t stride_, width_;
  bool in_fours_;
};

}  // namespace pyscene::cuda
