// Keys that were rounded ahead of any search, and the panels of them that one scan visits.
#pragma once

#include "kernels/cpu/search/operands.h"
#include "kernels/cpu/search/plan.h"

namespace pyscene::PYSCENE_LEVEL {

struct Panel {
  Rounded* rounded;
  Words* codes;
};

// The centre, and then groups of keys. A group has its panels of coarse codes, and then the same
// keys' panels of 4-bit codes. Room for more keys changes no address.
class PackedKeys {
 public:
  static constexpr int64_t kGroupRows = 2048;

  PackedKeys(void* memory, int64_t width)
      : memory_(static_cast<char*>(memory)),
        centre_bytes_(round_up(width * sizeof(float), kCacheLine)),
        panel_bytes_{bytes_of(filter(width).words()),
                     kHasNibbles ? bytes_of(filter(width).nibble_words()) : 0},
        first_nibble_row_(round_up(kCachedBytes / panel_bytes_[0] * kPanelRows, kGroupRows)) {}

  Filter<CoarseCodes> filter(int64_t width) const { return {width, centre()}; }
  float* centre() const { return reinterpret_cast<float*>(memory_); }
  int64_t panel_bytes(bool nibbles) const { return panel_bytes_[nibbles]; }

  // A bank that fits the cache gains nothing from them, so its rows are spared the packing.
  bool has_nibbles(int64_t row) const { return kHasNibbles && row >= first_nibble_row_; }

  // Where the group that holds a row begins.
  int64_t offset(int64_t row) const {
    return centre_bytes_ + row / kGroupRows * kGroupPanels * (panel_bytes_[0] + panel_bytes_[1]);
  }

  Panel panel(int64_t row, bool nibbles) const {
    const int64_t at = offset(row) + nibbles * kGroupPanels * panel_bytes_[0] +
                       row % kGroupRows / kPanelRows * panel_bytes_[nibbles];
    Rounded* rounded = reinterpret_cast<Rounded*>(memory_ + at);
    return {rounded, reinterpret_cast<Words*>(rounded + kPanelVectors)};
  }

 private:
  static constexpr int64_t kGroupPanels = kGroupRows / kPanelRows;

  static int64_t bytes_of(int64_t words) {
    return kPanelVectors * (sizeof(Rounded) + words * sizeof(Words));
  }

  char* memory_;
  int64_t centre_bytes_, panel_bytes_[2], first_nibble_row_;
};

// Stands in for Panels, with nothing to round. The rows that it is filled from are whole panels of
// the keys, as Candidates lists them.
class PackedPanels {
 public:
  PackedPanels(const PackedKeys& keys, int64_t width, int64_t capacity)
      : keys_(keys),
        filter_(keys.filter(width)),
        lead_(ceil_div(kLeadBytes, keys.panel_bytes(false))),
        panels_(capacity / kPanelRows),
        nibbles_(capacity / kPanelRows),
        masked_(capacity / kLanes) {}

  void fill(const Rows&, const int32_t* rows, int64_t count, float*) {
    count_ = count / kPanelRows;
    for (int64_t i = 0; i < count_; ++i, rows += kPanelRows) {
      const int32_t first = std::max(rows[0], ~rows[0]);
      panels_[i] = keys_.panel(first, false);
      nibbles_[i] = keys_.has_nibbles(first) ? keys_.panel(first, true) : Panel{};

      Ints any{};
      for (int v = 0; v < kPanelVectors; ++v) any |= load<Ints>(rows + v * kLanes);
      if (!at_most(to_floats(any), splat(-1.f))) continue;
      Rounded *masked = masked_ + i * kPanelVectors, *stored = panels_[i].rounded;
      for (int v = 0; v < kPanelVectors; ++v) {
        const Ints candidate = load<Ints>(rows + v * kLanes) >= 0;
        masked[v] = {candidate ? stored[v].scale : Floats{},
                     candidate ? stored[v].square : splat(kNaN),
                     candidate ? stored[v].radius : Floats{}};
      }
      panels_[i].rounded = masked, nibbles_[i] = {};
    }
  }

  const Rounded* rounded(int64_t at) const { return panels_[at / kPanelRows].rounded; }

  // Brings a later panel from memory in the course of so many products with the one at `at`.
  PYSCENE_INLINE Lookahead lookahead(int64_t at, int products) const {
    const Panel& later = panels_[std::min(at / kPanelRows + lead_, count_ - 1)];
    prefetch(later.rounded, kPanelVectors);
    return {uintptr_t(later.codes), int(sizeof(Words) + products - 1) / products};
  }

  bool has_nibbles(int64_t at) const { return nibbles_[at / kPanelRows].codes; }
  int64_t saved_by_nibbles() const { return keys_.panel_bytes(false) - keys_.panel_bytes(true); }

  // Returns the keys' Rounded values, and fetches a later panel.
  template <int Size>
  PYSCENE_INLINE const Rounded* multiply_nibbles(const RoundedRow* tile, int64_t at,
                                                 Partials& partials) const {
    const Panel& panel = nibbles_[at / kPanelRows];
    const int64_t next = std::min(at / kPanelRows + 2 * lead_, count_ - 1);
    const Panel& later = nibbles_[next].codes ? nibbles_[next] : panels_[next];
    prefetch(later.rounded, kPanelVectors);
    Lookahead ahead{uintptr_t(later.codes), sizeof(Words)};
    filter_.multiply<Size, true>(tile, panel.codes, panel.rounded, partials, ahead);
    return panel.rounded;
  }

  template <int Size, typename Ahead>
  PYSCENE_INLINE void multiply(const RoundedRow* tile, int64_t at, Partials& partials,
                               Ahead& ahead) const {
    const Panel& panel = panels_[at / kPanelRows];
    filter_.multiply<Size>(tile, panel.codes, panel.rounded, partials, ahead);
  }

 private:
  const PackedKeys keys_;
  const Filter<CoarseCodes> filter_;
  const int64_t lead_;  // in panels
  int64_t count_ = 0;
  Buffer<Panel> panels_, nibbles_;
  Buffer<Rounded> masked_;
};

}  // namespace pyscene::PYSCENE_LEVEL
