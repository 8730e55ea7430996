// Sharing tasks among threads, and the memory that each thread works in.
#pragma once

#include <atomic>
#include <memory>

#include "kernels/backend.h"
#include "kernels/cpu/pages.h"
#include "kernels/cpu/simd.h"

namespace pyscene::PYSCENE_LEVEL {

// Waking other threads takes about this long, so less work than this stays on the caller's.
constexpr double kForkCycles = 1e4;

// Uninitialised, and aligned to a cache line: by hand, since malloc's own way is far slower.
template <typename T>
class Buffer {
 public:
  explicit Buffer(int64_t count)
      : memory_(new char[count * sizeof(T) + kCacheLine]),
        data_(reinterpret_cast<T*>(round_up(intptr_t(memory_.get()), kCacheLine))) {
    prefer_huge_pages(data_, count * sizeof(T));
  }
  operator T*() const { return data_; }

 private:
  std::unique_ptr<char[]> memory_;
  T* data_;
};

// Hands out each of the numbers 0 to count − 1 once. No result may depend on who gets which.
class Tasks {
 public:
  explicit Tasks(int64_t count) : count_(count) {}

  bool take(int64_t& task) {
    task = next_.fetch_add(1, std::memory_order_relaxed);
    return task < count_;
  }

 private:
  const int64_t count_;
  std::atomic<int64_t> next_{0};
};

// How many threads `count` tasks can keep busy. `cycles` is an estimate of them all.
inline int workers(Context& context, int64_t count, double cycles) {
  return std::max(1., std::min({double(context.threads()), double(count), cycles / kForkCycles}));
}

// Runs worker(tasks) on that many.
template <typename Worker>
void share(Context& context, int64_t count, double cycles, Worker worker) {
  Tasks tasks(count);
  const auto run = [&] { worker(tasks); };
  const int threads = workers(context, count, cycles);
  if (threads == 1) return run();
  context.parallel(
      threads, [](const void* state, int) { (*static_cast<decltype(&run)>(state))(); }, &run);
}

}  // namespace pyscene::PYSCENE_LEVEL
