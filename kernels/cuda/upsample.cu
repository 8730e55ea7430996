// A thread takes a few pixels of one column. They nearly always lie between the same two rows of
// cells, so each class is read and blended across once for all of them. A warp's reads fall on a
// few neighbouring cells, and its writes are contiguous.
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/threads.cuh"

namespace pyscene::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRun =
    4;  // strips start half a cell down, so at 8 pixels a cell no run straddles two

__global__ void __launch_bounds__(kThreads)
    decide(UpsampleArgmax problem, float cells_per_row, float cells_per_column) {
  const Array<3>& belief = problem.belief;
  const int64_t job = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t x = job % problem.width, top = job / problem.width * kRun;
  if (top >= problem.height) return;

  const Taps column(x, cells_per_column, belief.size[2]);
  const auto row = [&](int i) { return Taps(top + i, cells_per_row, belief.size[1]); };
  const Taps rows[kRun] = {row(0), row(1), row(2), row(3)};
  float best[kRun] = {};
  int32_t labels[kRun] = {};
  for (int32_t label = 0; label < belief.size[0]; ++label) {
    float above = 0, below = 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i == 0 || rows[i].first != rows[greater(i - 1, 0)].first) {
        above = column.across(belief, label, rows[i].first);
        below = column.across(belief, label, rows[i].second);
      }
      const float value = rows[i].blend(above, below);
      if (label == 0 || value > best[i]) best[i] = value, labels[i] = label;
    }
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (top + i >= problem.height) continue;
    problem.labels[(top + i) * problem.width + x] = labels[i];
    problem.confidence[(top + i) * problem.width + x] = best[i];
  }
}

}  // namespace

void upsample_argmax(const UpsampleArgmax& problem, Context& context) {
  const int blocks = ceil_div(ceil_div(problem.height, kRun) * problem.width, kThreads);
  launch(decide, blocks, kThreads, context, problem,
         float(double(problem.belief.size[1]) / problem.height),
         float(double(problem.belief.size[2]) / problem.width));
}

}  // namespace pyscene::cuda
