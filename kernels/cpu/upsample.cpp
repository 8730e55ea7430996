// A task is a strip: the pixel rows between two rows of cells. A blend lies between the extremes of
// its cells, so for each vector of columns only a class or two can win. The strip finds those and
// blends them across once. A pixel then costs one blend down for each of them.
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/workers.h"

namespace pyscene::PYSCENE_LEVEL {
namespace {

constexpr float kRounding = 1e-6f;  // more than two blends of values up to 1 can overshoot

struct Contender {
  Floats top, rise;  // the upper row of cells, and the lower less that
  int32_t label;
  bool last;  // of its vector of columns
};

class Strip {
 public:
  Strip(const UpsampleArgmax& problem, const std::vector<Taps>& columns)
      : problem_(problem), columns_(columns), highest_(problem.belief.size[0]) {}

  void open(const Taps& down) {
    contenders_.clear();
    for (int64_t at = 0; at < problem_.width; at += kLanes)
      find_contenders(down, &columns_[at], lanes_left(at, problem_.width));
  }

  void write_row(int64_t row, float share) const {
    const Contender* next = contenders_.data();
    for (int64_t at = 0; at < problem_.width; at += kLanes) {
      Floats best = next->top + next->rise * share;
      Ints labels = splat(next->label);
      while (!next++->last) {
        const Floats value = next->top + next->rise * share;
        labels = value > best ? splat(next->label) : labels;
        best = max(best, value);
      }
      const int64_t pixel = row * problem_.width + at;
      const int n = lanes_left(at, problem_.width);
      store_first(problem_.confidence + pixel, best, n);
      store_first(reinterpret_cast<float*>(problem_.labels + pixel), Floats(labels), n);
    }
  }

 private:
  void find_contenders(const Taps& down, const Taps* columns, int count) {
    const Array<3>& belief = problem_.belief;
    float floor = -kInfinity;  // some class reaches this in every pixel
    int64_t surest = 0;
    for (int64_t label = 0; label < belief.size[0]; ++label) {
      float low = kInfinity, high = -kInfinity;
      for (int64_t cell = columns[0].first; cell <= columns[count - 1].second; ++cell) {
        const float above = belief.as<float>()[belief.offset(label, down.first, cell)];
        const float below = belief.as<float>()[belief.offset(label, down.second, cell)];
        low = min(low, min(above, below));
        high = max(high, max(above, below));
      }
      highest_[label] = high;
      if (low > floor) floor = low, surest = label;
    }
    for (int64_t label = 0; label < belief.size[0]; ++label) {
      if (highest_[label] < floor - kRounding && label != surest) continue;
      Floats top{}, bottom{};
      for (int i = 0; i < count; ++i) {
        top[i] = columns[i].across(belief, label, down.first);
        bottom[i] = columns[i].across(belief, label, down.second);
      }
      contenders_.push_back({top, bottom - top, int32_t(label), false});
    }
    contenders_.back().last = true;
  }

  const UpsampleArgmax& problem_;
  const std::vector<Taps>& columns_;
  Buffer<float> highest_;
  std::vector<Contender> contenders_;
};

std::vector<Taps> all_taps(int64_t pixels, int64_t cells) {
  std::vector<Taps> taps;
  taps.reserve(pixels);
  for (int64_t pixel = 0; pixel < pixels; ++pixel)
    taps.emplace_back(pixel, double(cells) / pixels, cells);
  return taps;
}

}  // namespace

void upsample_argmax(const UpsampleArgmax& problem, Context& context) {
  const auto rows = all_taps(problem.height, problem.belief.size[1]);
  const auto columns = all_taps(problem.width, problem.belief.size[2]);
  // Threads work far apart, or each would fault in and clear the same huge page of the result.
  const int64_t parts = context.threads(), length = ceil_div(problem.belief.size[1], parts);
  share(context, parts * length, 2. * problem.height * problem.width, [&](Tasks& tasks) {
    Strip strip(problem, columns);
    for (int64_t turn; tasks.take(turn);) {
      const int64_t task = turn % parts * length + turn / parts;
      const auto start = std::partition_point(rows.begin(), rows.end(),
                                              [&](const Taps& row) { return row.first < task; });
      for (auto row = start; row != rows.end() && row->first == task; ++row) {
        if (row == start) strip.open(*row);
        strip.write_row(row - rows.begin(), row->share);
      }
    }
  });
}

}  // namespace pyscene::PYSCENE_LEVEL
