// Sharing tasks among threads, and the memory that each thread works in.
#pragma once

#include <atomic>
#include <memory>
#include <new>

#include "kernels/backend.h"
#include "kernels/cpu/pages.h"
#include "kernels/cpu/simd.h"

namespace pyscene::PYSCENE_LEVEL {

// Waking other threads takes about this long, so less work than this stays on the caller's.
constexpr double kForkCycles = 2e4;

// Uninitialised, and aligned to a cache line.
template <typename T>
class Buffer {
 public:
  explicit Buffer(int64_t count) : data_(static_cast<T*>(operator new(count * sizeof(T), kAlign))) {
    prefer_huge_pages(data_, count * sizeof(T));
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { operator delete(data_, kAlign); }
  operator T*() const { return data_; }

 private:
  static constexpr std::align_val_t kAlign{kCacheLine};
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

// Runs worker(tasks) on as many threads as `cycles`, an estimate of all the work, can keep busy.
template <typename Worker>
void share(Context& context, int64_t count, double cycles, Worker worker) {
  Tasks tasks(count);
  const auto run = [&] { worker(tasks); };
  const int workers =
      std::min<double>({double(context.threads()), double(count), cycles / kForkCycles});
  if (workers <= 1) return run();
  context.parallel(
      workers, [](const void* state, int) { (*static_cast<decltype(&run)>(state))(); }, &run);
}

}  // namespace pyscene::PYSCENE_LEVEL
