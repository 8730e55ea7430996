// Rounds keys for later searches. A task takes a stretch of rows.
#include <numeric>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/search/packed.h"

namespace pyscene::PYSCENE_LEVEL {

int64_t packed_bytes(int64_t rows, int64_t width) {
  if (width > kMaxFilterWidth) return 0;
  return PackedKeys(nullptr, width).offset(round_up(rows, PackedKeys::kGroupRows));
}

void pack_keys(const PackKeys& problem, Context& context) {
  constexpr int kTaskRows = 1024, kSample = 96;
  const int64_t rows = problem.keys.size[0], width = problem.keys.size[1];
  const Rows keys(problem.keys);
  const PackedKeys packed(problem.packed, width);
  const Filter<CoarseCodes> filter = packed.filter(width);
  const Filter<CoarseCodes> nibble_filter(width, packed.centre(), kNibbleBias - 0.51f);
  if (problem.first == 0) {
    int32_t sample[kSample];
    for (int i = 0; i < kSample; ++i) sample[i] = rows * i / kSample;
    find_centre(keys, sample, kSample, packed.centre(), Buffer<float>(3 * keys.padded_width()));
  }

  // Older rows that share a vector with new ones get the bytes that they had.
  const int64_t start = problem.first / kLanes * kLanes;
  const double cycles = (rows - start) * (11. + 9. * width / kLanes);
  share(context, ceil_div(rows - start, kTaskRows), cycles, [&](Tasks& tasks) {
    const Buffer<float> spare(kLanes * keys.padded_width());
    const Buffer<CoarseCodes::Code> codes(kLanes * filter.codes_per_row());
    const Buffer<Words> column(filter.words() * kPanelVectors);
    int32_t listed[kTaskRows];
    for (int64_t task; tasks.take(task);) {
      const int64_t first = start + task * kTaskRows;
      const int64_t count = std::min<int64_t>(kTaskRows, rows - first);
      std::iota(listed, listed + count, first);
      const auto put = [&](int64_t at, const float* const* group, Lookahead ahead) {
        const int64_t row = first + at, v = row % kPanelRows / kLanes;
        const Panel coarse = packed.panel(row, false), nibbles = packed.panel(row, true);
        coarse.rounded[v] = filter.round(group, CoarseCodes::kPanelBias, codes, ahead);
        filter.interleave(codes, coarse.codes + v);
        if (!packed.has_nibbles(row)) return;
        nibbles.rounded[v] = nibble_filter.round(group, kNibbleBias, codes, ahead);
        filter.interleave(codes, column);
        filter.join_nibbles(column, nibbles.codes + v);
      };
      for_each_group<Float32>(keys, listed, count, 2, spare, put);
    }
  });
}

}  // namespace pyscene::PYSCENE_LEVEL
