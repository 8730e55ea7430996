// Each task scans a slice of the candidates for a block of queries, a cache-sized chunk at a time,
// and keeps a shortlist for each query. With many queries it rounds the chunk to integers, filters,
// and measures only the few keys left at the end. With few, rounding would cost more than it saves,
// and it measures every key in place. Tasks share nothing, so no thread waits for another.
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
        spare_keys_(kLanes * keys_.padded_width()) {}

  const Plan& plan_;
  const Rows keys_;
  const int64_t width_;
  Shortlists storage_;
  Buffer<Shortlist> lists_;
  Buffer<int32_t> chunk_;
  Buffer<float> spare_keys_;
};

class ExactScan : Scan {
 public:
  ExactScan(const Search& search, const Plan& plan)
      : Scan(search, plan, plan.block), spare_queries_(plan.block * keys_.padded_width()) {}

  // Calls finish(query, finite, list) for each of `count` queries from `first` on.
  template <typename Finish>
  void run(const Rows& queries, int64_t first, int64_t count, Candidates& candidates,
           Finish finish) {
    for (int64_t q = 0; q < count; ++q) {
      queries_[q] = queries.get(first + q, spare_queries_ + q * queries.padded_width());
      lists_[q] = storage_.empty(q);
      limits_[q] = kLargest;
    }
    while (!candidates.done()) scan(count, candidates.take(chunk_, plan_.chunk));
    for (int64_t q = 0; q < count; ++q) {
      keep_nearest(lists_[q], plan_.k);
      finish(first + q, all_finite(queries_[q], width_), lists_[q]);
    }
  }

 private:
  __attribute__((noinline)) void scan(int64_t queries, int64_t keys) {
    const int64_t tiles = queries / kExactQueries + queries % kExactQueries;
    for_each_group(keys_, chunk_, keys, tiles, spare_keys_,
                   [&](int64_t at, const float* const* group, Lookahead ahead) {
                     const unsigned present = kAllLanes >> (kLanes - lanes_left(at, keys));
                     const Ints rows = load<Ints>(chunk_ + at);
                     int64_t q = 0;
                     for (; q + kExactQueries <= queries; q += kExactQueries)
                       tile<kExactQueries>(q, group, ahead, present, rows);
                     for (; q < queries; ++q) tile<1>(q, group, ahead, present, rows);
                   });
  }

  template <int Queries>
  PYSCENE_INLINE void tile(int64_t first, const float* const* group, Lookahead& ahead,
                           unsigned present, Ints rows) {
    Floats squares[Queries];
    measure<Queries>(queries_ + first, group, width_, ahead, squares);
    for (int q = 0; q < Queries; ++q) {
      const unsigned near = at_most(squares[q], splat(limits_[first + q])) & present;
      if (!near) continue;
      Shortlist& list = lists_[first + q];
      list.append(near, squares[q], Floats{}, rows);
      if (list.count >= list.due) limits_[first + q] = keep_nearest(list, plan_.k);
    }
  }

  Buffer<float> spare_queries_;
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
        spare_values_(plan.list_room()),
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
        scan(queries, first + q, rounded_queries_ + q, lists, keys);
        for (int i = 0; candidates.done() && i < kFilterQueries && q + i < count; ++i) {
          const float* query = queries.get(first + q + i, spare_query_);
          thin(lists[i], plan_.k, spare_values_);
          settle(query, lists[i]);
          finish(first + q + i, all_finite(query, width_), lists[i]);
        }
      }
      started = true;
    } while (!candidates.done());
  }

 private:
  void round_queries(const Rows& queries, int64_t first, int64_t count) {
    std::iota(+picked_, picked_ + count, 0);
    const Rows block = queries.from(first);
    for_each_group(block, picked_, count, 2, spare_keys_,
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
    for_each_group(keys_, chunk_, count, 2, spare_keys_,
                   [&](int64_t at, const float* const* group, Lookahead ahead) {
                     Rounded rounded = filter_.round(group, Codes::kKeyBias, key_codes_, ahead);
                     rounded.square =
                         lane_numbers() < lanes_left(at, count) ? rounded.square : splat(kNaN);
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

  __attribute__((noinline)) void scan(const Rows& queries, int64_t first,
                                      const RoundedQuery* rounded, Shortlist* lists, int64_t keys) {
    for (int64_t at = 0; at < keys; at += kPanelKeys) {
      if (!filter_.scan(rounded, lists, panel(at), rounded_keys_ + at / kLanes, chunk_ + at))
        continue;
      for (int q = 0; q < kFilterQueries; ++q)
        if (lists[q].count >= lists[q].due) make_room(queries, first + q, lists[q]);
    }
  }

  __attribute__((noinline)) void make_room(const Rows& queries, int64_t query, Shortlist& list) {
    thin(list, plan_.k, spare_values_);
    if (list.count + plan_.growth() > plan_.longest_list())
      settle(queries.get(query, spare_query_), list);
    list.due = list.count + plan_.growth();
  }

  // Leaves the k nearest, measured. Measuring the likeliest first spares many of the others.
  void settle(const float* query, Shortlist& list) {
    if (list.count > plan_.k + plan_.k / 2 + kLanes) {
      measure_up_to(query, list, kth_least(list.squares, list.count, plan_.k, plan_.k / 8));
      thin(list, plan_.k, spare_values_);
    }
    measure_up_to(query, list, kInfinity);
    const float limit = keep_nearest(list, plan_.k);
    if (list.count == plan_.k) list.bound = std::min(list.bound, std::sqrt(limit));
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
    for_each_group(keys_, picked_rows_, picks, 1, spare_keys_,
                   [&](int64_t at, const float* const* group, Lookahead ahead) {
                     Floats squares;
                     measure<1>(&query, group, width_, ahead, &squares);
                     store(spare_values_ + at, min(splat(kInfinity), squares));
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
  Buffer<float> spare_query_, spare_values_;
  Buffer<int32_t> picked_, picked_rows_;
};

// Each query's nearest in each slice, until all slices are in.
class Partials {
 public:
  Partials(const Plan& plan, int64_t queries)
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
  Partials partials(plan, images * queries);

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
                   partials.save(image * queries + query, slice, finite, list);
                 else
                   report({image, query, finite, list.count, list.squares, list.rows});
               });
    }
  };
  share(context, images * plan.blocks * plan.slices, plan.cycles, [&](Tasks& tasks) {
    switch (plan.method) {
      case Method::exact:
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
      const bool finite = partials.merge(task, list);
      report({task / queries, task % queries, finite, list.count, list.squares, list.rows});
    }
  });
}

}  // namespace pyscene::PYSCENE_LEVEL
