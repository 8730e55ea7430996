// Runs the portable kernels without torch, so that test_arm.py can try them on another
// architecture. Reads kRows×kWidth float16 values and kRows int64 labels, and writes each result in
// turn.
#include <cstdio>
#include <vector>

#include "kernels/cpu/levels.h"

using namespace pyscene;

constexpr int64_t kRows = 600, kWidth = 21, kNeighbours = 9, kClasses = 4;

struct OneThread : Context {
  void* scratch(size_t) override { return nullptr; }
  void* stream() override { return nullptr; }
  int threads() override { return 1; }
  void parallel(int, void (*)(const void*, int), const void*) override {}
};

template <typename T>
std::vector<T> read(size_t count) {
  std::vector<T> values(count);
  values.resize(fread(values.data(), sizeof(T), count, stdin));
  return values;
}

template <typename... Vector>
void write(const Vector&... values) {
  (fwrite(values.data(), sizeof values[0], values.size(), stdout), ...);
}

int main() {
  auto values = read<uint16_t>(kRows * kWidth);
  auto classes = read<int64_t>(kRows);
  const Array<2> rows{values.data(), Dtype::float16, {kRows, kWidth}, {kWidth, 1}};
  const Array<1> labels{classes.data(), Dtype::int64, {kRows}, {1}};
  const Search search{
      {rows.data, rows.dtype, {1, kRows, kWidth}, {0, kWidth, 1}}, rows, kNeighbours};
  const Backend& backend = *cpu_levels().back();
  OneThread context;

  std::vector<float> distances(kRows * kNeighbours), belief(kRows * kClasses), loss(1),
      gradient(values.size());
  std::vector<int64_t> indices(distances.size());
  backend.knn({search, distances.data(), indices.data()}, context);
  backend.knn_belief(
      {search, false, {}, kRows, labels, false, {}, {}, kClasses, 5, 5, belief.data()}, context);
  backend.hinge({rows, labels, 1.5, false, loss.data(), gradient.data()}, context);

  std::vector<uint16_t> cells(5 * 40), spread(values.size());
  Pool pool{{rows.data, rows.dtype, {1, 40, 15, kWidth}, {0, 15 * kWidth, kWidth, 1}},
            {cells.data(), rows.dtype, {1, 5 * 40}, {0, 1}},
            2};
  backend.pool_forward(pool, context);
  pool.image.data = spread.data();
  backend.pool_backward(pool, context);
  write(distances, indices, belief, loss, gradient, cells, spread);
}
