// Each task scans a slice of the candidates for a block of queries, in the way that the plan
// expects to be quickest. Tasks share nothing, so no thread waits for another.
#include "kernels/cpu/search/search.h"

#include "kernels/cpu/search/exact_scan.h"
#include "kernels/cpu/search/filtered_scan.h"
#include "kernels/cpu/search/sideways_scan.h"

namespace pyscene::PYSCENE_LEVEL {
namespace {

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
  const Plan plan = make_plan(search, vote, context.threads());
  SliceResults results(plan, images * queries);

  const auto work = [&](auto scan, Tasks& tasks) {
    Candidates candidates(search, vote, plan.unit());
    const Report report = make_report();
    for (int64_t task; tasks.take(task);) {
      const int64_t slice = task % plan.slices, image = task / plan.slices / plan.blocks;
      const int64_t first = task / plan.slices % plan.blocks * plan.block;
      candidates.open(image, slice, plan.slices, plan.streaming());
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
      case Method::sideways:
        return work(SidewaysScan(search, plan), tasks);
      case Method::fine:
        return work(FilteredScan<FineCodes>(search, plan), tasks);
      case Method::coarse:
        return work(FilteredScan<CoarseCodes>(search, plan), tasks);
      case Method::packed:
        return work(FilteredScan<CoarseCodes, true>(search, plan), tasks);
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
