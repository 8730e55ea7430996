// Keys that were rounded ahead of any search, and the panels of them that one scan visits.
#pragma once

#include "kernels/cpu/search/operands.h"

namespace pyscene::PYSCENE_LEVEL {

// The centre, and then for each kPanelRows keys their Rounded values and their coarse codes. Room
// for more keys changes no address.
class PackedKeys {
 public:
  static constexpr int64_t kRoundedBytes = kPanelVectors * sizeof(Rounded);

  PackedKeys(void* memory, int64_t width)
      : memory_(static_cast<char*>(memory)),
        centre_bytes_(round_up(width * sizeof(float), kCacheLine)),
        code_bytes_(filter(width).words() * kPanelVectors * sizeof(Words)) {}

  Filter<CoarseCodes> filter(int64_t width) const { return {width, centre()}; }
  float* centre() const { return reinterpret_cast<float*>(memory_); }
  int64_t code_bytes() const { return code_bytes_; }  // of a panel

  // Where the panel that holds a row begins.
  int64_t offset(int64_t row) const {
    return centre_bytes_ + row / kPanelRows * (kRoundedBytes + code_bytes_);
  }
  Rounded* rounded(int64_t row) const { return reinterpret_cast<Rounded*>(memory_ + offset(row)); }
  Words* codes(int64_t row) const { return reinterpret_cast<Words*>(rounded(row) + kPanelVectors); }

 private:
  char* memory_;
  int64_t centre_bytes_, code_bytes_;
};

// Stands in for Panels, with nothing to round. The rows that it is filled from are whole panels of
// the keys, as Candidates lists them.
class PackedPanels {
 public:
  PackedPanels(const PackedKeys& keys, int64_t width, int64_t capacity)
      : keys_(keys),
        filter_(keys.filter(width)),
        lead_(ceil_div(kLeadBytes, keys.code_bytes() + PackedKeys::kRoundedBytes)),
        panels_(capacity / kPanelRows),
        masked_(capacity / kLanes) {}

  void fill(const Rows&, const int32_t* rows, int64_t count, float*) {
    count_ = count / kPanelRows;
    for (int64_t i = 0; i < count_; ++i, rows += kPanelRows) {
      const int32_t first = std::max(rows[0], ~rows[0]);
      const Rounded* stored = keys_.rounded(first);
      panels_[i] = {stored, keys_.codes(first)};

      Ints any{};
      for (int v = 0; v < kPanelVectors; ++v) any |= load<Ints>(rows + v * kLanes);
      if (!at_most(to_floats(any), splat(-1.f))) continue;
      Rounded* masked = masked_ + i * kPanelVectors;
      for (int v = 0; v < kPanelVectors; ++v) {
        const Ints candidate = load<Ints>(rows + v * kLanes) >= 0;
        masked[v] = {candidate ? stored[v].scale : Floats{},
                     candidate ? stored[v].square : splat(kNaN),
                     candidate ? stored[v].radius : Floats{}};
      }
      panels_[i].rounded = masked;
    }
  }

  const Rounded* rounded(int64_t at) const { return panels_[at / kPanelRows].rounded; }

  // Brings a later panel from memory in the course of so many products with the one at `at`.
  PYSCENE_INLINE Lookahead lookahead(int64_t at, int products) const {
    const Panel& later = panels_[std::min(at / kPanelRows + lead_, count_ - 1)];
    prefetch(later.rounded, kPanelVectors);
    return {uintptr_t(later.codes), int(sizeof(Words) + products - 1) / products};
  }

  template <int Size, typename Ahead>
  PYSCENE_INLINE void multiply(const RoundedRow* tile, int64_t at, Partials& partials,
                               Ahead& ahead) const {
    const Panel& panel = panels_[at / kPanelRows];
    filter_.multiply<Size>(tile, panel.codes, panel.rounded, partials, ahead);
  }

 private:
  struct Panel {
    const Rounded* rounded;
    const Words* codes;
  };

  const PackedKeys keys_;
  const Filter<CoarseCodes> filter_;
  const int64_t lead_;  // in panels
  int64_t count_ = 0;
  Buffer<Panel> panels_;
  Buffer<Rounded> masked_;
};

}  // namespace pyscene::PYSCENE_LEVEL
