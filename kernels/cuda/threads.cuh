// What the threads of a warp or a block do together. All of them must make the call. The order of
// operations is fixed, so sums give the same bits on every run.
#pragma once

#include "kernels/cuda/hardware.cuh"

namespace pyscene::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;

PYSCENE_DEVICE int lane() { return threadIdx.x % kWarp; }
PYSCENE_DEVICE int warp() { return threadIdx.x / kWarp; }

template <typename T>
PYSCENE_INLINE T lesser(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
PYSCENE_INLINE T greater(T a, T b) {
  return a < b ? b : a;
}

struct Sum {
  template <typename T>
  PYSCENE_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};
struct Min {
  template <typename T>
  PYSCENE_DEVICE T operator()(T a, T b) const {
    return lesser(a, b);
  }
};
struct Max {
  template <typename T>
  PYSCENE_DEVICE T operator()(T a, T b) const {
    return greater(a, b);
  }
};

// Each thread gets the result for its own group of neighbouring lanes.
template <typename Op, int Lanes = kWarp, typename T>
PYSCENE_DEVICE T across_lanes(T value) {
#pragma unroll
  for (int step = Lanes / 2; step > 0; step /= 2)
    value = Op()(value, __shfl_xor_sync(kAllLanes, value, step));
  return value;
}

// Joins `from` with the values that the last lanes of the first `warps` warps bring.
template <typename Op, typename T>
PYSCENE_DEVICE T join_warps(T from, T value, int warps) {
  auto& values = shared<T[kWarp]>();
  __syncthreads();
  if (lane() == kWarp - 1) values[warp()] = value;
  __syncthreads();
  for (int i = 0; i < warps; ++i) from = Op()(from, values[i]);
  return from;
}

template <typename Op, typename T>
PYSCENE_DEVICE T across_block(T value, T identity = 0) {
  return join_warps<Op>(identity, across_lanes<Op>(value), blockDim.x / kWarp);
}

// The result for all earlier threads of the block, starting from 0.
template <typename Op>
PYSCENE_DEVICE int before_thread(int value) {
  for (int step = 1; step < kWarp; step *= 2) {
    const int earlier = __shfl_up_sync(kAllLanes, value, step);
    if (lane() >= step) value = Op()(earlier, value);
  }
  const int earlier = __shfl_up_sync(kAllLanes, value, 1);
  return join_warps<Op>(lane() > 0 ? earlier : 0, value, warp());
}

// Two words that sort as one number, by the first and then the second.
struct Pair {
  uint64_t bits;

  Pair() = default;
  PYSCENE_DEVICE Pair(uint32_t first, uint32_t second) : bits(uint64_t{first} << 32 | second) {}

  PYSCENE_DEVICE uint32_t first() const { return bits >> 32; }
  PYSCENE_DEVICE uint32_t second() const { return bits; }
};

// A bitonic network between two barriers. Every comparison points one way, so `count` needs no
// padding. A warp keeps to its own runs of 64 items while the stride allows, with no block barrier.
PYSCENE_DEVICE void sort(Pair* items, uint32_t count) {
  __syncthreads();
  for (uint32_t run = 1; run < count; run *= 2) {
    for (uint32_t stride = run; stride > 0; stride /= 2) {
      const uint32_t flip = stride == run ? 2 * run - 1 : stride;
      if (stride == run && stride > kWarp) __syncthreads();
      for (uint32_t i = threadIdx.x, low; (low = 2 * i - (i & (stride - 1))) < count;
           i += blockDim.x) {
        const uint32_t high = low ^ flip;
        if (high >= count) continue;
        const uint64_t a = items[low].bits, b = items[high].bits;
        if (b < a) items[low].bits = b, items[high].bits = a;
      }
      if (stride > kWarp)
        __syncthreads();
      else
        __syncwarp();
    }
  }
  __syncthreads();
}

// Into how many parts to split each of `blocks` jobs, where `resident` blocks fit the card at once:
// one full wave if that leaves little idle, and else enough waves that the last hardly matters.
inline int64_t splits_to_fill(int64_t resident, int64_t blocks) {
  return 4 * blocks <= resident ? resident / blocks : ceil_div(4 * resident, blocks);
}

}  // namespace pyscene::cuda
