// Rounds a cache-sized chunk of keys at a time, filters it into a shortlist for each query, and
// measures only the few keys that are left at the end.
//
// Packed keys need no rounding, and come straight from memory. So several tiles of queries meet
// each panel while a later one is fetched, and a few queries take about one read of the codes. One
// tile of queries reads the 4-bit codes instead, for as long as those leave few keys to be
// measured.
#pragma once

#include "kernels/cpu/search/packed.h"
#include "kernels/cpu/search/scan.h"

namespace pyscene::PYSCENE_LEVEL {

template <typename Codes, bool Packed = false>
class FilteredScan : Scan {
  static constexpr int kGroup = (Packed ? 4 : 1) * kTileRows;  // queries that take a panel together

 public:
  FilteredScan(const Search& search, const Plan& plan)
      : Scan(search, plan, plan.single_chunk ? kGroup : round_up(plan.block, kTileRows)),
        centre_(keys_.padded_width()),
        tiles_({width_, centre_}, plan.block),
        panels_(make_panels(search)),
        spare_query_(keys_.padded_width()),
        first_squares_(kTileRows * first_pitch()),
        first_radii_(plan.first_look()),
        first_places_(plan.first_look() + kLanes),
        picked_(std::max(plan.list_room(), plan.block)),
        picked_rows_(plan.list_room()) {
    if (Packed)
      std::copy_n(PackedKeys(search.packed, width_).centre(), keys_.padded_width(), +centre_);
  }

  template <typename Finish>
  void run(const Rows& queries, int64_t first, int64_t count, Candidates& candidates,
           Finish finish) {
    bool started = false;
    visited_ = credit_ = 0, next_try_ = 1;
    do {
      const int64_t keys = candidates.take(chunk_, plan_.chunk);
      if (!started) {
        if (!Packed) find_centre(keys_, chunk_, keys, centre_, spare_keys_);
        std::iota(+picked_, picked_ + count, 0);
        tiles_.fill(queries.from(first), picked_, count, spare_keys_);
      }
      panels_.fill(keys_, chunk_, keys, spare_keys_);
      for (int64_t q = 0; q < count; q += kGroup) {
        const int64_t slot = plan_.single_chunk ? 0 : q;
        const int present = std::min<int64_t>(kGroup, count - q);
        const RoundedRow* rows = tiles_.rows() + q;
        Shortlist* lists = lists_ + slot;
        for (int i = 0; !started && i < round_up(present, kTileRows); ++i) {
          lists[i] = storage_.empty(slot + i);
          if (i >= present) lists[i].bound = kNaN;  // which no key is within
        }
        const int64_t look = started ? 0 : std::min(keys, plan_.first_look());
        for (int i = 0; look && i < present; i += kTileRows)
          take_first_look(queries, first + q + i, rows + i, lists + i, present - i, look);
        if constexpr (Packed) {
          if (q == 0) scan<true>(queries, first, rows, lists, present, look, keys);
        }
        if (!Packed || q > 0) scan<false>(queries, first + q, rows, lists, present, look, keys);
        if (!candidates.done()) continue;
        // Each step waits for the one before, so the queries take it together.
        bool finite[kGroup];
        for (int i = 0; i < present; ++i) thin(lists[i], plan_.k, spare_values_);
        for (int i = 0; i < present; ++i) {
          const float* query = queries.get(first + q + i, spare_query_);
          measure_contenders(query, lists[i]);
          finite[i] = rows[i].radius < kInfinity || all_finite(query, width_);
        }
        for (int i = 0; i < present; ++i) keep_nearest(lists[i], plan_.k);
        for (int i = 0; i < present; ++i) finish(first + q + i, finite[i], lists[i]);
      }
      started = true;
    } while (!candidates.done());
  }

 private:
  using KeyPanels = std::conditional_t<Packed, PackedPanels, Panels<Codes>>;

  KeyPanels make_panels(const Search& search) const {
    if constexpr (Packed)
      return {PackedKeys(search.packed, width_), width_, plan_.chunk};
    else
      return {{width_, centre_}, plan_.chunk};
  }

  // Panels that were just rounded, or that earlier queries have read, are in the cache.
  template <bool Cold>
  PYSCENE_INLINE auto lookahead(int64_t at, int products) const {
    if constexpr (Cold)
      return panels_.lookahead(at, products);
    else
      return NoLookahead{};
  }

  // Calls `body` with the rows of a tile that are worth multiplying, as a constant. Beside rounding
  // the keys, a few idle rows cost nothing.
  template <typename Body>
  PYSCENE_INLINE static void with_tile_size(int present, Body body) {
    if constexpr (Packed)
      if (present <= 4) return present <= 2 ? body(Constant<2>{}) : body(Constant<4>{});
    body(Constant<kTileRows>{});
  }

  // Multiplies a tile of queries with the chunk's first keys, which set the bounds before any is
  // admitted.
  __attribute__((noinline)) void take_first_look(const Rows& queries, int64_t first,
                                                 const RoundedRow* tile, Shortlist* lists,
                                                 int present, int64_t look) {
    const int64_t pitch = first_pitch();
    Floats* squares = first_squares_;
    float* key_radii = first_radii_;
    Floats radii{};
    with_tile_size(present, [&](auto size) PYSCENE_INLINED {
      for (int64_t at = 0; at < look; at += kPanelRows) {
        Partials partials;
        auto ahead = lookahead<Packed>(at, 1);
        panels_.template multiply<size>(tile, at, partials, ahead);
        const Rounded* keys = panels_.rounded(at);
        PYSCENE_UNROLL
        for (int v = 0; v < kPanelVectors; ++v, ++squares) {
          radii = max(radii, keys[v].radius);
          store(key_radii + at + v * kLanes, keys[v].radius);
          PYSCENE_UNROLL
          for (int q = 0; q < size.value; ++q)
            squares[q * pitch] = abs(partials[q][v] + tile[q].square);
        }
      }
    });
    const float widest = reduce(radii, max);
    for (int q = 0; q < std::min(present, kTileRows); ++q)
      admit_first(queries, first + q, tile[q].radius, lists[q], first_squares_ + q * pitch,
                  ceil_div(look, kLanes), widest);
  }

  // So many pass that it pays to note only their places, and to fetch the rest afterwards.
  __attribute__((noinline)) void admit_first(const Rows& queries, int64_t query, float radius,
                                             Shortlist& kept, const Floats* squares,
                                             int64_t vectors, float widest) {
    const float limit =
        first_limit(vectors, plan_.k, spare_values_, [=](int64_t i) { return squares[i]; });
    kept.bound = std::min(kept.bound, std::sqrt(limit) + (widest + radius));

    const float* radii = first_radii_;
    const Floats reach = splat(kept.bound + radius);
    int32_t *next = first_places_, *end = next;
    Ints places = lane_numbers();
    for (int64_t i = 0; i < vectors; ++i, places += kLanes) {
      const Floats furthest = reach + load(radii + i * kLanes);
      const unsigned within = at_most(squares[i], furthest * furthest);
      store(end, compress(within, Floats(places)));
      end += count(within);
    }

    for (const int32_t* rows = chunk_; next < end;) {
      Shortlist list = kept;
      for (int64_t n = std::min(end - next, list.due - list.count); n > 0; --n, ++list.count) {
        const uint32_t place = *next++;
        list.squares[list.count] = reinterpret_cast<const float*>(squares)[place];
        list.radii[list.count] = radii[place] + radius;
        list.rows[list.count] = rows[place];
      }
      kept = list;
      if (kept.count >= kept.due) make_room(queries, query, kept);
    }
  }

  // Odd, so that a tile's rows fall into different cache sets.
  int64_t first_pitch() const { return plan_.first_look() / kLanes | 1; }

  // Filters the chunk's keys from `at` on, for a group of queries.
  template <bool Cold>
  __attribute__((noinline)) void scan(const Rows& queries, int64_t first, const RoundedRow* group,
                                      Shortlist* lists, int present, int64_t at, int64_t keys) {
    const int tiles = Packed ? ceil_div(present, kTileRows) : 1;
    for (Partials partials; at < keys; at += kPanelRows) {
      if constexpr (Cold && kHasNibbles)
        if (tiles == 1 && scan_nibbles(queries, first, group, lists, present, at)) continue;
      auto ahead = lookahead<Cold>(at, tiles);
      for (int i = 0; i < tiles * kTileRows; i += kTileRows) {
        bool due;
        with_tile_size(present - i, [&](auto size) PYSCENE_INLINED {
          panels_.template multiply<size>(group + i, at, partials, ahead);
          due = append<size>(group + i, lists + i, partials, panels_.rounded(at), chunk_ + at);
        });
        for (int q = i; due && q < i + kTileRows; ++q)
          if (lists[q].count >= lists[q].due) make_room(queries, first + q, lists[q]);
      }
    }
  }

  // Filters one panel by its 4-bit codes, or returns false. They admit more keys, and measuring one
  // costs as much as reading some bytes in order. Once that outweighs the bytes that were saved,
  // they wait for tighter bounds.
  PYSCENE_INLINE bool scan_nibbles(const Rows& queries, int64_t first, const RoundedRow* tile,
                                   Shortlist* lists, int present, int64_t at) {
    if (++visited_ < next_try_ || !panels_.has_nibbles(at)) return false;
    const int64_t cost = 2 * keys_.row_bytes() + 768, allowance = 16 * cost;
    for (int q = 0; q < present; ++q) credit_ += cost * lists[q].count;
    with_tile_size(present, [&](auto size) PYSCENE_INLINED {
      Partials partials;
      const Rounded* keys = panels_.template multiply_nibbles<size>(tile, at, partials);
      append<size>(tile, lists, partials, keys, chunk_ + at);
    });
    for (int q = 0; q < present; ++q) {
      credit_ -= cost * lists[q].count;
      if (lists[q].count >= lists[q].due) make_room(queries, first + q, lists[q]);
    }
    credit_ += panels_.saved_by_nibbles();
    if (credit_ < -allowance) credit_ = 0, next_try_ = visited_ + visited_ / 2 + 16;
    return true;
  }

  // Appends to each of a tile's lists the keys of a panel that may lie within its bound.
  // Returns whether a list is due to be thinned.
  template <int Size>
  PYSCENE_INLINE static bool append(const RoundedRow* queries, Shortlist* lists,
                                    const Partials& partials, const Rounded* keys,
                                    const int32_t* rows) {
    const auto within = [&](int q, Floats partial, Floats radius) {
      return may_be_within((lists[q].bound + queries[q].radius) + radius, partial, queries[q]);
    };
    // Most panels hold nothing for most queries, so first look at each lane's best case, without a
    // branch.
    Floats widest = keys[0].radius;
    for (int v = 1; v < kPanelVectors; ++v) widest = max(widest, keys[v].radius);
    unsigned hopeful = 0;
    PYSCENE_UNROLL
    for (int q = 0; q < Size; ++q) {
      // Among packed keys, a lane with no candidate (NaN) may come before one that has one.
      Floats least = Packed ? min(splat(kInfinity), partials[q][0]) : partials[q][0];
      PYSCENE_UNROLL
      for (int v = 1; v < kPanelVectors; ++v) least = min(least, partials[q][v]);
      hopeful |= (within(q, least, widest) != 0) << q;
    }

    bool due = false;
    for (; hopeful; hopeful &= hopeful - 1) {
      const int q = __builtin_ctz(hopeful);
      const RoundedRow query = queries[q];
      Shortlist list = lists[q];
      PYSCENE_UNROLL
      for (int v = 0; v < kPanelVectors; ++v)
        list.append(within(q, partials[q][v], keys[v].radius), abs(partials[q][v] + query.square),
                    keys[v].radius + query.radius, load<Ints>(rows + v * kLanes));
      lists[q].count = list.count;
      due |= list.count >= list.due;
    }
    return due;
  }

  __attribute__((noinline)) void make_room(const Rows& queries, int64_t query, Shortlist& list) {
    thin(list, plan_.k, spare_values_);
    if (list.count + plan_.growth() > plan_.longest_list()) {
      measure_contenders(queries.get(query, spare_query_), list);
      const float limit = keep_nearest(list, plan_.k);
      if (list.count == plan_.k) list.bound = std::min(list.bound, std::sqrt(limit));
    }
    list.due = list.count + plan_.growth();
  }

  // Leaves only measured entries. Measuring the likeliest first spares many of the others.
  void measure_contenders(const float* query, Shortlist& list) {
    if (list.count > plan_.k + plan_.k / 2 + kLanes) {
      measure_up_to(query, list, kth_least(list.squares, list.count, plan_.k, plan_.k / 8));
      thin(list, plan_.k, spare_values_);
    }
    measure_up_to(query, list, kInfinity);
  }

  void measure_up_to(const float* query, Shortlist& list, float limit) {
    int64_t picks = 0;
    for (int64_t at = 0; at < list.count; at += kLanes) {
      const unsigned pick = at_most(load(list.squares + at), splat(limit)) &
                            ~at_most(load(list.radii + at), Floats{}) &
                            kAllLanes >> (kLanes - lanes_left(at, list.count));
      store(picked_ + picks, compress(pick, Floats(lane_numbers() + int32_t(at))));
      store(picked_rows_ + picks, compress(pick, load(list.rows + at)));
      picks += count(pick);
    }
    keys_.with_own_type([&](auto type) {
      using Type = decltype(type);
      for_each_group<Type>(keys_, picked_rows_, picks, 1, spare_keys_,
                           [&](int64_t at, const auto* group, Lookahead ahead) {
                             Floats squares;
                             measure<Type, 1>(&query, group, width_, ahead, &squares,
                                              lanes_left(at, picks));
                             store(spare_values_ + at, min(splat(kInfinity), squares));
                           });
    });
    for (int64_t i = 0; i < picks; ++i) {
      list.squares[picked_[i]] = spare_values_[i];
      list.radii[picked_[i]] = 0;
    }
  }

  Buffer<float> centre_;
  Tiles<Codes> tiles_;  // of queries
  KeyPanels panels_;
  Buffer<float> spare_query_;
  Buffer<Floats> first_squares_;
  Buffer<float> first_radii_;
  Buffer<int32_t> first_places_, picked_, picked_rows_;
  int64_t visited_, next_try_;  // in panels
  int64_t credit_;              // in bytes
};

}  // namespace pyscene::PYSCENE_LEVEL
