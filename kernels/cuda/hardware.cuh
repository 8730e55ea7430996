// All that only a GPU can do, behind thin functions. tests/emulator/hardware.h defines the same
// names, and this guard, to run every other file here on the CPU.
#ifndef PYSCENE_CUDA_HARDWARE
#define PYSCENE_CUDA_HARDWARE

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cassert>
#include <cstring>
#include <stdexcept>
#include <string>

#include "kernels/backend.h"

#define PYSCENE_DEVICE __device__ __forceinline__

namespace pyscene::cuda {

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

inline int multiprocessors() {
  int device, count;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device));
  return count;
}

template <typename... Args>
void launch(void (*kernel)(Args...), dim3 grid, int threads, Context& context, Args... args) {
  kernel<<<grid, threads, 0, static_cast<cudaStream_t>(context.stream())>>>(args...);
  check(cudaGetLastError());
}

// The block's one T. It is static, so the compiler holds a kernel to the 48 KB that every card has.
template <typename T>
PYSCENE_DEVICE T& shared() {
  __shared__ T memory;
  return memory;
}

PYSCENE_DEVICE bool require(bool holds, const char* message) {
  if (!holds) __assert_fail(message, __FILE__, __LINE__, "pyscene");
  return holds;
}

// Two float16 values in one register, rounded to nearest.
PYSCENE_DEVICE uint32_t half_pair(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  uint32_t bits;
  memcpy(&bits, &pair, sizeof bits);
  return bits;
}

// C (16×8, float32) += A (16×16) · B (16×8), by a whole warp. With g = lane / 4 and t = lane % 4,
// each register holds a pair of neighbours along the sum:
//   a = A[g][2t], A[g+8][2t], A[g][2t+8], A[g+8][2t+8]    b = B[2t][g], B[2t+8][g]
//   c = C[g][2t], C[g][2t+1], C[g+8][2t], C[g+8][2t+1]
PYSCENE_DEVICE void mma(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
  for (int i = 0; i < 2; ++i)
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
#endif
}

// Starts to copy 16 aligned bytes from global to shared memory. sm_75 copies them at once.
PYSCENE_DEVICE void copy_async(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(to))),
                 "l"(__cvta_generic_to_global(from))
               : "memory");
#else
  *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
#endif
}

// Closes this thread's group of copies, which may be empty.
PYSCENE_DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's latest groups. Other threads see the bytes after a barrier.
template <int Latest>
PYSCENE_DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Latest) : "memory");
#endif
}

}  // namespace pyscene::cuda

#endif
