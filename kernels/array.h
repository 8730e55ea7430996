// A strided view of someone else's memory, whose element type is known at run time.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define PYSCENE_INLINE __host__ __device__ __forceinline__
#else
// Always inlined, so that the linker never hands one vector level another level's copy.
#define PYSCENE_INLINE inline __attribute__((always_inline))
#endif

namespace pyscene {

enum class Dtype { float32, float16, bfloat16, uint8, int8, int16, int32, int64 };

template <int Rank>
struct Array {
  void* data;  // aligned to one element and no more
  Dtype dtype;
  int64_t size[Rank];
  int64_t stride[Rank];  // in elements; zero where the array is broadcast

  template <typename... Index>
  PYSCENE_INLINE int64_t offset(Index... index) const {
    static_assert(sizeof...(Index) == Rank);
    int64_t sum = 0;
    int axis = 0;
    ((sum += index * stride[axis++]), ...);
    return sum;
  }

  template <typename T>
  PYSCENE_INLINE T* as() const {
    return static_cast<T*>(data);
  }

  // One element of an array of any integer type.
  template <typename... Index>
  PYSCENE_INLINE int64_t integer(Index... index) const {
    const int64_t at = offset(index...);
    switch (dtype) {
      case Dtype::uint8:
        return as<uint8_t>()[at];
      case Dtype::int8:
        return as<int8_t>()[at];
      case Dtype::int16:
        return as<int16_t>()[at];
      case Dtype::int32:
        return as<int32_t>()[at];
      default:
        return as<int64_t>()[at];
    }
  }
};

PYSCENE_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
PYSCENE_INLINE int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace pyscene
