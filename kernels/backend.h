// The seam between torch and the kernels. Each CPU vector level is one Backend, and so is CUDA.
#pragma once

#include <cstddef>

#include "kernels/convolution.h"
#include "kernels/hinge.h"
#include "kernels/knn.h"
#include "kernels/pool.h"
#include "kernels/transformer.h"
#include "kernels/upsample.h"

namespace pyscene {

// What a kernel borrows from its caller for the length of one call.
struct Context {
  // Uninitialised memory on the problem's device, aligned to 64 bytes, from torch's allocator (so
  // it is safe in stream order and under graph capture). Call it from the calling thread only.
  virtual void* scratch(size_t bytes) = 0;

  // CUDA: the caller's cudaStream_t. The problem's device is the current one.
  virtual void* stream() = 0;

  // CPU: runs body(state, worker) for each worker in [0, workers) on torch's threads.
  virtual int threads() = 0;
  virtual void parallel(int workers, void (*body)(const void*, int), const void* state) = 0;

  template <typename T>
  T* allocate(int64_t count) {
    return static_cast<T*>(scratch(count * sizeof(T)));
  }
};

// Shapes, types and devices are checked before a backend is called, and failures are exceptions.
// A bad label or range is a std::invalid_argument on the CPU. On CUDA, where waiting for the answer
// would stall the stream, it is a device-side assertion with the same message, as in torch's own
// indexing kernels. Neither reads or writes out of bounds.
struct Backend {
  const char* name;
  void (*knn)(const Knn&, Context&);
  void (*knn_belief)(const KnnBelief&, Context&);
  int64_t (*packed_bytes)(int64_t rows, int64_t width);  // 0 for rows too wide to filter
  void (*pack_keys)(const PackKeys&, Context&);
  void (*hinge)(const Hinge&, Context&);
  void (*pool_forward)(const Pool&, Context&);
  void (*pool_backward)(const Pool&, Context&);
  void (*upsample_argmax)(const UpsampleArgmax&, Context&);
  // Only the CPU has these.
  const TransformerKernels* transformer = nullptr;
  void (*convolve)(const Convolution&, Context&) = nullptr;
};

namespace cuda {
const Backend& backend();
}

}  // namespace pyscene
