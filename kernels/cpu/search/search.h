// The exact k-nearest-neighbour search.
#pragma once

#include <functional>

#include "kernels/backend.h"
#include "kernels/cpu/simd.h"

namespace pyscene::PYSCENE_LEVEL {

// One query's neighbours, in no order. Both arrays may be overwritten, up to a vector past the end.
struct Neighbours {
  int64_t image, query;
  bool finite;  // whether the query is
  int64_t count;
  float* squares;
  int32_t* rows;
};

// Each thread asks for one Report, which may own the memory it works in, and calls it for each
// query.
using Report = std::function<void(const Neighbours&)>;

// `vote`, if any, says which keys are candidates.
void search(const Search&, const KnnBelief* vote, Context&,
            const std::function<Report()>& make_report);

}  // namespace pyscene::PYSCENE_LEVEL
