// Each task scans a slice of the candidates for a block of queries, a cache-sized chunk at a time,
// and keeps a shortlist for each query. With many queries it rounds the chunk to integers, filters,
// and measures only the few keys left at the end. Where that would cost more than it saves, with
// few queries or few and short keys, it measures every key. Tasks share nothing, so no thread waits
// for another.
#include "kernels/cpu/search/search.h"

#include "kernels/cpu/search/distance.h"
#include "kernels/cpu/search/plan.h"

namespace pyscene::PYSCENE_LEVEL {
namespace {

bool all_finite(const float* row, int64_t width) {
  Floats zero{};
  for_each_vector(width, [&](int64_t at, int n) { zero += read<Float32>(row + at, n) * 0.f; });
  return at_most(zero, Floats{}) == kAllLanes;
}

class Shortlists {
 public:
  Shortlists(const Plan& plan, int64_t count)
      : plan_(plan), room_(plan.list_room()), values_(2 * count * room_), rows_(count * room_) {}

  Shortlist empty(int64_t i) const {
    float* values = values_ + 2 * i * room_;
    return {values, values + room_, rows_ + i * room_, 0, plan_.k + plan_.growth(), kInfinity};
  }

 private:
  const Plan& plan_;
  int64_t room_;
  Buffer<float> values_;
  Buffer<int32_t> rows_;
};

// What both kinds of scan work with.
class Scan {
 protected:
  Scan(const Search& search, const Plan& plan, int64_t lists)
      : plan_(plan),
        keys_(search.keys),
        width_(keys_.width()),
        storage_(plan, lists),
        lists_(lists),
        chunk_(plan.chunk),
        spare_keys_(kLanes * keys_.padded_width()),
        spare_values_(plan.list_room()) {}

  const Plan& plan_;
  const Rows keys_;
  const int64_t width_;
  Shortlists storage_;
  Buffer<Shortlist> lists_;
  Buffer<int32_t> chunk_;
  Buffer<float> spare_keys_, spare_values_;
};

class ExactScan : Scan {
 public:
  ExactScan(const Search& search, const Plan& plan)
      : Scan(search, plan, plan.block),
        pitch_(plan.chunk + kLanes),
        spare_queries_(plan.block * keys_.padded_width()),
        squares_(plan.block * pitch_),
        columns_(keys_.padded_width()) {}

  // Calls finish(query, finite, list) for each of `count` queries from `first` on.
  template <typename Finish>
  void run(const Rows& queries, int64_t first, int64_t count, Candidates& candidates,
           Finish finish) {
    for (int64_t q = 0; q < count; ++q) {
      queries_[q] = queries.get(first + q, spare_queries_ + q * queries.padded_width());
      lists_[q] = storage_.empty(q);
      limits_[q] = kLargest;
    }
    while (!candidates.done()) {
      const int64_t keys = candidates.take(chunk_, plan_.chunk);
      keys_.with_own_type([&](auto type) {
        using Type = decltype(type);
        plan_.method == Method::columns ? measure_transposed<Type>(count, keys)
                                        : measure_in_place<Type>(count, keys);
      });
      for (int64_t q = 0; q < count; ++q) admit(squares_ + q * pitch_, keys, lists_[q], limits_[q]);
    }
    for (int64_t q = 0; q < count; ++q) keep_nearest(lists_[q], plan_.k);
    for (int64_t q = 0; q < count; ++q)
      finish(first + q, all_finite(queries_[q], width_), lists_[q]);
  }

 private:
  template <typename Type>
  __attribute__((noinline)) void measure_in_place(int64_t queries, int64_t keys) {
    const int64_t tiles = queries / kExactQueries + count(queries % kExactQueries), width = width_;
    const auto measure_group = [&](int64_t at, const auto* group, Lookahead ahead) PYSCENE_INLINED {
      for_each_tile(0, queries, at, [&](auto size, int64_t q, Floats* tile) PYSCENE_INLINED {
        measure<Type, decltype(size)::value>(queries_ + q, group, width, ahead, tile);
      });
    };
    for_each_group<Type>(keys_, chunk_, keys, tiles, spare_keys_, measure_group);
  }

  template <typename Type>
  void measure_transposed(int64_t queries, int64_t keys) {
    const auto measure_group = [&](int64_t at, const auto* group, Lookahead ahead) {
      for (int64_t d = 0; d < keys_.padded_width(); ++d) ahead.fetch();
      to_columns<Type>(group, width_, columns_);
      measure_all_columns(queries, at);
    };
    for_each_group<Type>(keys_, chunk_, keys, 1, spare_keys_, measure_group);
  }

  __attribute__((noinline)) void measure_all_columns(int64_t queries, int64_t at) {
    const Floats* columns = columns_;
    const int64_t width = width_;
    for_each_tile(0, queries, at, [&](auto size, int64_t q, Floats* tile) PYSCENE_INLINED {
      measure_columns<decltype(size)::value>(queries_ + q, columns, width, tile);
    });
  }

  // Fills squares_ for the group of keys at `at`, by fill(size, first query, tile).
  template <int Size = kExactQueries, typename Fill>
  PYSCENE_INLINE void for_each_tile(int64_t q, int64_t queries, int64_t at, Fill fill) {
    float* squares = squares_ + at;
    for (const int64_t pitch = pitch_; q + Size <= queries; q += Size) {
      Floats tile[Size];
      fill(Constant<Size>{}, q, tile);
      for (int i = 0; i < Size; ++i) store(squares + (q + i) * pitch, tile[i]);
    }
    if constexpr (Size > 1) for_each_tile<Size / 2>(q, queries, at, fill);
  }

  // Appends to a list the keys of the chunk whose squares are within its limit.
  void admit(float* squares, int64_t keys, Shortlist& kept, float& limit) const {
    for (int64_t at = keys; at < round_up(keys, kPanelKeys); at += kLanes)
      store(squares + at, splat(kNaN));
    const auto vector = [=](int64_t i) { return load(squares + i * kLanes); };
    const int64_t vectors = ceil_div(keys, kLanes);
    if (kept.count == 0)
      limit = std::min(limit, first_limit(vectors, plan_.k, spare_values_, vector));

    Shortlist list = kept;
    const int32_t* rows = chunk_;
    for (int64_t first = 0; first < vectors; first += kPanelVectors) {
      Floats least = splat(kInfinity);
      for (int v = 0; v < kPanelVectors; ++v) least = min(least, vector(first + v));
      const Floats limits = splat(limit);
      if (!at_most(least, limits)) continue;
      PYSCENE_UNROLL
      for (int64_t i = first; i < first + kPanelVectors; ++i)
        list.append(at_most(vector(i), limits), vector(i), Floats{}, load<Ints>(rows + i * kLanes));
      if (list.count < list.due) continue;
      limit = keep_nearest(kept = list, plan_.k);
      list = kept;
    }
    kept = list;
  }

  const int64_t pitch_;  // of squares_, which has a row for each query
  Buffer<float> spare_queries_, squares_;
  Buffer<Floats> columns_;
  const float* queries_[kMaxExactBlock];
  float limits_[kMaxExactBlock];
};

template <typename Codes>
class FilteredScan : Scan {
  using Code = typename Codes::Code;

 public:
  FilteredScan(const Search& search, const Plan& plan)
      : Scan(search, plan,
             plan.single_chunk ? kFilterQueries : round_up(plan.block, kFilterQueries)),
        centre_(keys_.padded_width()),
        filter_(width_, centre_),
        query_codes_(round_up(plan.block, kLanes) * filter_.codes_per_row()),
        key_codes_(kLanes * filter_.codes_per_row()),
        rounded_queries_(round_up(plan.block, kFilterQueries)),
        rounded_keys_(plan.chunk / kLanes),
        panels_(plan.chunk / kLanes * filter_.words()),
        spare_query_(keys_.padded_width()),
        first_partials_(plan.first_look() / kPanelKeys),
        picked_(std::max(plan.list_room(), plan.block)),
        picked_rows_(plan.list_room()) {}

  template <typename Finish>
  void run(const Rows& queries, int64_t first, int64_t count, Candidates& candidates,
           Finish finish) {
    bool started = false;
    do {
      const int64_t keys = candidates.take(chunk_, plan_.chunk);
      if (!started) {
        find_centre(keys_, chunk_, keys, centre_, spare_keys_);
        round_queries(queries, first, count);
      }
      round_keys(keys);
      for (int64_t q = 0; q < count; q += kFilterQueries) {
        const int64_t slot = plan_.single_chunk ? 0 : q;
        Shortlist* lists = lists_ + slot;
        for (int i = 0; !started && i < kFilterQueries; ++i) {
          lists[i] = storage_.empty(slot + i);
          if (q + i >= count) lists[i].bound = kNaN;  // which no key is within
        }
        scan(queries, first + q, rounded_queries_ + q, lists, keys,
             started ? 0 : std::min(keys, plan_.first_look()));
        if (!candidates.done()) continue;
        // Each step waits for the one before, so the queries take it together.
        const int64_t present = std::min<int64_t>(kFilterQueries, count - q);
        bool finite[kFilterQueries];
        for (int i = 0; i < present; ++i) thin(lists[i], plan_.k, spare_values_);
        for (int i = 0; i < present; ++i) {
          const float* query = queries.get(first + q + i, spare_query_);
          measure_contenders(query, lists[i]);
          finite[i] = rounded_queries_[q + i].radius < kInfinity || all_finite(query, width_);
        }
        for (int i = 0; i < present; ++i) keep_nearest(lists[i], plan_.k);
        for (int i = 0; i < present; ++i) finish(first + q + i, finite[i], lists[i]);
      }
      started = true;
    } while (!candidates.done());
  }

 private:
  void round_queries(const Rows& queries, int64_t first, int64_t count) {
    std::iota(+picked_, picked_ + count, 0);
    const Rows block = queries.from(first);
    for_each_group<Float32>(block, picked_, count, 2, spare_keys_,
                            [&](int64_t at, const float* const* group, Lookahead ahead) {
                              Code* codes = query_codes_ + at * filter_.codes_per_row();
                              const Rounded rounded = filter_.round(group, 0, codes, ahead);
                              for (int i = 0; i < lanes_left(at, count); ++i)
                                rounded_queries_[at + i] =
                                    filter_.query(codes + i * filter_.codes_per_row(), rounded, i);
                            });
    std::fill(rounded_queries_ + count, rounded_queries_ + round_up(count, kFilterQueries),
              rounded_queries_[0]);
  }

  void round_keys(int64_t count) {
    for_each_group<Float32>(
        keys_, chunk_, count, 2, spare_keys_,
        [&](int64_t at, const float* const* group, Lookahead ahead) {
          Rounded rounded = filter_.round(group, Codes::kKeyBias, key_codes_, ahead);
          rounded.square = lane_numbers() < lanes_left(at, count) ? rounded.square : splat(kNaN);
          rounded_keys_[at / kLanes] = rounded;
          filter_.interleave(key_codes_, panel(at) + at % kPanelKeys / kLanes);
        });
    for (int64_t at = round_up(count, kLanes); at % kPanelKeys; at += kLanes) {
      rounded_keys_[at / kLanes] = {Floats{}, splat(kNaN), Floats{}};
      filter_.interleave(key_codes_, panel(at) + at % kPanelKeys / kLanes);
    }
  }

  Words* panel(int64_t key) const {
    return panels_ + key / kPanelKeys * kPanelVectors * filter_.words();
  }

  // Filters the chunk's keys for a tile of queries. The first `look` of them set the bounds before
  // any is admitted.
  __attribute__((noinline)) void scan(const Rows& queries, int64_t first,
                                      const RoundedQuery* rounded, Shortlist* lists, int64_t keys,
                                      int64_t look) {
    const auto multiply = [&](int64_t at, Partials& partials) PYSCENE_INLINED {
      filter_.multiply(rounded, panel(at), rounded_keys_ + at / kLanes, partials);
    };
    const auto admit = [&](int64_t at, const Partials& partials) PYSCENE_INLINED {
      if (!filter_.admit(rounded, lists, partials, rounded_keys_ + at / kLanes, chunk_ + at))
        return;
      for (int q = 0; q < kFilterQueries; ++q)
        if (lists[q].count >= lists[q].due) make_room(queries, first + q, lists[q]);
    };
    int64_t at = 0;
    for (; at < look; at += kPanelKeys) multiply(at, first_partials_[at / kPanelKeys]);
    if (look) set_bounds(rounded, lists, ceil_div(look, kLanes));
    for (at = 0; at < look; at += kPanelKeys) admit(at, first_partials_[at / kPanelKeys]);
    for (Partials partials; at < keys; at += kPanelKeys)
      multiply(at, partials), admit(at, partials);
  }

  void set_bounds(const RoundedQuery* rounded, Shortlist* lists, int64_t vectors) const {
    Floats radii{};
    for (int64_t i = 0; i < vectors; ++i) radii = max(radii, rounded_keys_[i].radius);
    const float widest = reduce(radii, max);
    const Partials* partials = first_partials_;
    for (int q = 0; q < kFilterQueries; ++q) {
      const float limit =
          first_limit(vectors, plan_.k, spare_values_, [=, own = rounded[q].square](size_t i) {
            return abs(partials[i / kPanelVectors][q][i % kPanelVectors] + own);
          });
      lists[q].bound = std::min(lists[q].bound, std::sqrt(limit) + (widest + rounded[q].radius));
    }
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
  const Filter<Codes> filter_;
  Buffer<Code> query_codes_, key_codes_;
  Buffer<RoundedQuery> rounded_queries_;
  Buffer<Rounded> rounded_keys_;
  Buffer<Words> panels_;
  Buffer<float> spare_query_;
  Buffer<Partials> first_partials_;
  Buffer<int32_t> picked_, picked_rows_;
};

// Each query's nearest in each slice, until all slices are in.
class SliceResults {
 public:
  SliceResults(const Plan& plan, int64_t queries)
      : plan_(plan),
        parts_(plan.slices > 1 ? queries * plan.slices : 0),
        counts_(parts_),
        finite_(parts_),
        squares_(parts_ * plan.k),
        rows_(parts_ * plan.k) {}

  void save(int64_t query, int64_t slice, bool finite, const Shortlist& list) {
    const int64_t part = query * plan_.slices + slice;
    counts_[part] = list.count;
    finite_[part] = finite;
    std::copy_n(list.squares, list.count, squares_ + part * plan_.k);
    std::copy_n(list.rows, list.count, rows_ + part * plan_.k);
  }

  // Returns whether the query is finite.
  bool merge(int64_t query, Shortlist& list) const {
    for (int64_t part = query * plan_.slices; part < (query + 1) * plan_.slices; ++part) {
      std::copy_n(squares_ + part * plan_.k, counts_[part], list.squares + list.count);
      std::copy_n(rows_ + part * plan_.k, counts_[part], list.rows + list.count);
      list.count += counts_[part];
      keep_nearest(list, plan_.k);
    }
    return finite_[query * plan_.slices];
  }

 private:
  const Plan& plan_;
  int64_t parts_;
  Buffer<int64_t> counts_;
  Buffer<bool> finite_;
  Buffer<float> squares_;
  Buffer<int32_t> rows_;
};

}  // namespace

void search(const Search& search, const KnnBelief* vote, Context& context,
            const std::function<Report()>& make_report) {
  const int64_t images = search.queries.size[0], queries = search.queries.size[1];
  const Plan plan = make_plan(search, Candidates(search, vote).most(), context.threads());
  SliceResults results(plan, images * queries);

  const auto work = [&](auto scan, Tasks& tasks) {
    Candidates candidates(search, vote);
    const Report report = make_report();
    for (int64_t task; tasks.take(task);) {
      const int64_t slice = task % plan.slices, image = task / plan.slices / plan.blocks;
      const int64_t first = task / plan.slices % plan.blocks * plan.block;
      candidates.open(image, slice, plan.slices);
      scan.run(Rows(search.queries, image), first, std::min(plan.block, queries - first),
               candidates, [&](int64_t query, bool finite, const Shortlist& list) {
                 if (plan.slices > 1)
                   results.save(image * queries + query, slice, finite, list);
                 else
                   report({image, query, finite, list.count, list.squares, list.rows});
               });
    }
  };
  share(context, images * plan.blocks * plan.slices, plan.cycles, [&](Tasks& tasks) {
    switch (plan.method) {
      case Method::rows:
      case Method::columns:
        return work(ExactScan(search, plan), tasks);
      case Method::fine:
        return work(FilteredScan<FineCodes>(search, plan), tasks);
      case Method::coarse:
        return work(FilteredScan<CoarseCodes>(search, plan), tasks);
    }
  });
  if (plan.slices == 1) return;

  const double cycles = images * queries * plan.slices * (200. + 10 * plan.k);
  share(context, images * queries, cycles, [&](Tasks& tasks) {
    const Shortlists storage(plan, 1);
    const Report report = make_report();
    for (int64_t task; tasks.take(task);) {
      Shortlist list = storage.empty(0);
      const bool finite = results.merge(task, list);
      report({task / queries, task % queries, finite, list.count, list.squares, list.rows});
    }
  });
}

}  // namespace pyscene::PYSCENE_LEVEL
