// Stands in for CUDA and for kernels/cuda/hardware.cuh, so that the kernels compile as plain C++.
#pragma once
#define PYSCENE_CUDA_HARDWARE

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/backend.h"
#include "tests/emulator/fibers.h"

#define __global__
#define __launch_bounds__(...)
#define __builtin_assume(holds) ((holds) ? void() : emulator::block.fail("false assumption"))
#define PYSCENE_DEVICE inline

struct dim3 {
  unsigned x, y, z;

  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

inline dim3 gridDim, blockIdx, blockDim;
#define threadIdx dim3(emulator::block.thread(), 0, 0)

using __half = _Float16;

struct __nv_bfloat16 {
  uint16_t bits;

  __nv_bfloat16() = default;
  explicit __nv_bfloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = std::isnan(value) ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline int __popc(uint32_t bits) { return std::popcount(bits); }
inline int __ffs(uint32_t bits) { return __builtin_ffs(bits); }

namespace emulator {

// All ones is NaN as any float, and -1 as any integer.
constexpr int kPoison = 0xff;

// So few, unless a test sets more, that small problems take every loop more than once.
inline int multiprocessors = 1;
inline int64_t blocks_run, added_atomically;

struct Copy {
  void* to;
  const void* from;
  int age;  // the commits since it was started
};
inline std::vector<Copy> copies[kMostThreads];

// Each lane gets result(lane, value), where value(lane) is what a lane brought.
template <typename T, typename Result>
T exchange(unsigned mask, int line, T mine, Result result) {
  if (mask != ~0u) block.fail("only whole warps are emulated");
  block.meet_warp(line, mine, [&](auto value) {
    T results[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) results[lane] = result(lane, value);
    for (int lane = 0; lane < kLanes; ++lane) value(lane) = results[lane];
  });
  return mine;
}

}  // namespace emulator

inline int atomicAdd(int* to, int value) {
  emulator::added_atomically += value;
  return std::exchange(*to, *to + value);
}

inline void __syncthreads(int line = __builtin_LINE()) { emulator::block.meet_block(line); }

inline void __syncwarp(int line = __builtin_LINE()) {
  emulator::block.meet_warp(line, line, [](auto) {});
}

template <typename T>
T __shfl_sync(unsigned mask, T mine, int from, int line = __builtin_LINE()) {
  return emulator::exchange(
             mask, line, std::pair(mine, from),
             [](int lane, auto value) { return value(value(lane).second % emulator::kLanes); })
      .first;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T mine, int flip, int line = __builtin_LINE()) {
  return __shfl_sync(mask, mine, threadIdx.x ^ flip, line);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T mine, int step, int line = __builtin_LINE()) {
  return __shfl_sync(mask, mine, threadIdx.x - (threadIdx.x % emulator::kLanes < step ? 0 : step),
                     line);
}

inline unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  return emulator::exchange(mask, line, unsigned{vote}, [](int, auto value) {
    unsigned votes = 0;
    for (int lane = 0; lane < emulator::kLanes; ++lane) votes |= value(lane) << lane;
    return votes;
  });
}

inline bool __any_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  return __ballot_sync(mask, vote, line);
}

namespace pyscene::cuda {

inline int multiprocessors() { return emulator::multiprocessors; }

template <typename... Args>
void launch(void (*kernel)(Args...), dim3 grid, int threads, Context&, Args... args) {
  using namespace emulator;
  if (grid.x - 1 >= 0x7fffffff || grid.y - 1 >= 65535 || grid.z - 1 >= 65535 || threads < kLanes ||
      threads > kMostThreads || !std::has_single_bit(unsigned(threads)))
    throw std::logic_error("invalid launch configuration");
  gridDim = grid, blockDim = threads;
  std::vector<int64_t> order(int64_t{grid.x} * grid.y * grid.z);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), block.random);
  for (const int64_t i : order) {
    blockIdx = dim3(i % grid.x, i / grid.x % grid.y, i / grid.x / grid.y);
    ++blocks_run;
    block.run(threads, [&] {
      copies[block.thread()].clear();
      kernel(args...);
      if (!copies[block.thread()].empty()) block.fail("a thread ends before its copies do");
    });
  }
}

template <typename T>
T& shared() {
  static T memory;
  static int64_t owner;
  if (std::exchange(owner, emulator::blocks_run) != emulator::blocks_run)
    std::memset(&memory, emulator::kPoison, sizeof memory);
  return memory;
}

inline bool require(bool holds, const char* message) {
  if (!holds) emulator::block.fail<std::invalid_argument>(message);
  return holds;
}

inline uint32_t half_pair(float low, float high) {
  return std::bit_cast<uint16_t>(__half(low)) | std::bit_cast<uint16_t>(__half(high)) << 16;
}

// The fragments are those of mma.m16n8k16 in the PTX manual. Like the hardware, it truncates.
inline void mma(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2],
                int line = __builtin_LINE()) {
  struct Fragments {
    __half a[8], b[4];
    float* c;
  } mine{.c = c};
  std::memcpy(mine.a, a, sizeof a);
  std::memcpy(mine.b, b, sizeof b);
  emulator::block.meet_warp(line, mine, [](auto fragments) {
    float left[16][16], right[16][8];
    for (int lane = 0; lane < emulator::kLanes; ++lane) {
      const int group = lane / 4, pair = lane % 4 * 2;
      for (int i = 0; i < 8; ++i)
        left[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = fragments(lane).a[i];
      for (int i = 0; i < 4; ++i) right[pair + i % 2 + i / 2 * 8][group] = fragments(lane).b[i];
    }
    for (int row = 0; row < 16; ++row) {
      double sums[8] = {};
      for (int k = 0; k < 16; ++k)
        for (int column = 0; column < 8; ++column)
          sums[column] += double(left[row][k]) * right[k][column];
      for (int column = 0; column < 8; ++column) {
        float& sum = fragments(row % 8 * 4 + column / 2).c[row / 8 * 2 + column % 2];
        sum = std::bit_cast<double>(std::bit_cast<uint64_t>(sum + sums[column]) >> 29 << 29);
      }
    }
  });
}

// A copy spoils its target as soon as it may, and arrives as late as it may.
inline void copy_async(void* to, const void* from) {
  if ((uintptr_t(to) | uintptr_t(from)) % 16) emulator::block.fail("misaligned copy");
  std::memset(to, emulator::kPoison, 16);
  emulator::copies[threadIdx.x].push_back({to, from, 0});
}

inline void commit_copies() {
  for (auto& copy : emulator::copies[threadIdx.x]) ++copy.age;
}

template <int Latest>
void await_copies() {
  std::erase_if(emulator::copies[threadIdx.x], [](const emulator::Copy& copy) {
    return copy.age > Latest && std::memcpy(copy.to, copy.from, 16);
  });
}

}  // namespace pyscene::cuda
