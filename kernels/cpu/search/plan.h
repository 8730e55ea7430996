// How a search is cut into tasks, and whether it filters. No choice here changes a result.
#pragma once

#include <cmath>

#include "kernels/cpu/search/candidates.h"
#include "kernels/cpu/search/distance.h"
#include "kernels/cpu/search/filter.h"
#include "kernels/cpu/workers.h"

namespace pyscene::PYSCENE_LEVEL {

// The first two measure every key, in place or transposed. The others filter.
// Coarse codes multiply twice as fast as fine ones, and leave more keys to be measured. The
// sideways scan sees for itself which pay. Packed keys are coarse codes that are rounded already.
enum class Method { rows, columns, sideways, fine, coarse, packed };

// A task is one block of an image's queries against one slice of its candidates.
struct Plan {
  Method method;
  int64_t k;          // no more than there are candidates, but at least 1
  int64_t block;      // queries in a task
  int64_t blocks;     // for each image
  int64_t slices;     // more than one only when queries are too few to occupy the threads
  int64_t chunk;      // rows that a task takes at a time
  bool single_chunk;  // then a query is finished as soon as it is scanned, and lists are reused
  double cycles;      // of all tasks together

  bool filtered() const { return method >= Method::sideways; }
  int unit() const { return method == Method::packed ? kPanelRows : 1; }  // of the candidates
  // Whether reading the keys takes longer than multiplying them.
  bool streaming() const { return method == Method::packed && block <= 16; }
  int code_bytes() const {
    return method == Method::fine ? sizeof(FineCodes::Code) : sizeof(CoarseCodes::Code);
  }
  // The keys that set a filter's first bound.
  int64_t first_look() const { return std::min(chunk, round_up(512 + 32 * k, kPanelRows)); }
  int64_t growth() const { return std::max<int64_t>(k + k / 2, 64); }
  int64_t first_thinning() const { return k + (filtered() ? 2 : 1) * growth(); }
  int64_t longest_list() const { return k + 2 * growth() + (filtered() ? 128 : 0); }
  int64_t list_room() const { return round_up(longest_list(), kLanes) + kPanelRows + kLanes; }
};

constexpr int64_t kChunkBytes = 512 << 10;   // a chunk's codes stay in the L2 cache
constexpr int64_t kExactChunk = 2048;        // and so do its squares for a block of queries
constexpr int64_t kCachedBytes = 8 << 20;    // of keys, beyond which survivors come from memory
constexpr int64_t kListBytes = 32 << 20;     // for all the lists of a task
constexpr int64_t kMaxFilteredBlock = 2048;  // beyond which rounding the keys again costs little
constexpr int64_t kMaxExactBlock = 64;       // the block is read again for every kLanes keys
constexpr int64_t kWideRow = 640;            // beyond which kLanes keys overflow the L1 cache
constexpr int64_t kMaxSidewaysKeys = 4096, kMaxSidewaysK = 32;
constexpr int64_t kGroupsPerK = 8;  // of keys, whose minima give the sideways scan its bound

// Rough counts of cycles, fitted on Zen 5.

inline double pair_cycles(double width) { return 9 + 2 * std::ceil(width / kLanes); }

// Whether measuring so many needless keys of a query is quicker than finer products would be.
inline bool coarse_codes_pay(double needless, double keys, double width) {
  return needless * pair_cycles(width) < 0.12 * (keys + 32) * width / kLanes;
}

inline double task_cycles(const Plan& plan, double keys, double width) {
  const double vectors = std::ceil(width / kLanes), k = std::min<double>(plan.k, keys);
  const double selection = k / kLanes * std::log2(2 * (keys + 1) / (k + 1));
  const double spill = plan.block > kExactQueries && width > kWideRow ? 1.5 : 1;
  if (plan.method == Method::rows)
    return keys * (3 + vectors / 2) +
           plan.block * (keys * (1.5 + 0.7 * spill * vectors) + 270 + 70 * selection);
  if (plan.method == Method::columns)
    return keys * (1.5 + 3.5 * vectors) +
           plan.block * (keys * 0.75 * spill * width / kLanes + 270 + 70 * selection);
  const double rounding = 11 + 9 * vectors;
  const double pair = (5 + 0.14 * width * plan.code_bytes()) / kLanes;
  // In many dimensions distances crowd together, so that a byte's error spans more of them.
  const double crowding = plan.code_bytes() == 1 ? 0.02 * std::sqrt(width) : 0.05;
  const double survivors = k * std::exp(crowding * std::sqrt(2 * std::log((keys + 1) / (k + 1))));
  if (plan.method == Method::sideways)
    return 2 * keys * rounding + round_up(plan.block, kPanelRows) * (keys * pair + 1.1 * k * k) +
           plan.block * (rounding + 80 + survivors * pair_cycles(width));
  const double fetch = keys * width * sizeof(float) > 2 * kChunkBytes ? 2.4 : 1.7;
  const double misses = keys * width * sizeof(float) > kCachedBytes ? 2.5 : 1;
  const double measuring = std::min(keys, survivors + kLanes / 4) * (20 + fetch * vectors) * misses;
  const bool packed = plan.method == Method::packed;
  const double preparing = packed ? 1 + width * plan.code_bytes() / 32 : rounding;
  return keys * preparing + round_up(plan.block, packed ? 2 : kTileRows) * keys * pair +
         plan.block * (rounding + 300 + 33 * selection + measuring);
}

inline Plan make_plan(const Search& search, const KnnBelief* vote, int threads) {
  const auto [images, queries, width] = search.queries.size;
  int64_t candidates = Candidates(search, vote).most();
  const int64_t k = std::max<int64_t>(1, std::min(search.k, candidates));
  Plan best{};
  double least = kInfinity;
  for (const Method method : {Method::rows, Method::columns, Method::sideways, Method::fine,
                              Method::coarse, Method::packed}) {
    if (method >= Method::sideways && width > kMaxFilterWidth) break;
    if (method == Method::packed) {
      if (!search.packed) break;
      candidates = Candidates(search, vote, kPanelRows).most();
    }

    for (int slices = 1; slices <= threads; ++slices) {
      if (threads % slices) continue;
      Plan plan{};
      plan.method = method;
      plan.k = k;
      plan.slices = slices;

      const int64_t keys =
          ceil_div(ceil_div(candidates, Candidates::kRun), slices) * Candidates::kRun;
      const int64_t fit = plan.filtered()
                              ? kChunkBytes / (std::max<int64_t>(width, 32) * plan.code_bytes())
                              : kExactChunk;
      plan.chunk = round_up(std::max<int64_t>(1, std::min(keys, fit)), Candidates::kRun);
      plan.single_chunk = keys <= plan.chunk;
      if (method == Method::sideways &&
          !(plan.single_chunk && keys <= kMaxSidewaysKeys && plan.k <= kMaxSidewaysK))
        continue;

      const int64_t largest =
          std::clamp<int64_t>(kListBytes / (12 * plan.list_room()), 1,
                              plan.filtered() ? kMaxFilteredBlock : kMaxExactBlock);
      const int64_t sharers = threads / slices;  // they should get equal numbers of blocks
      const int64_t blocks =
          round_up(ceil_div(queries, largest), sharers / std::gcd(sharers, images));
      plan.block = ceil_div(queries, blocks);
      plan.blocks = ceil_div(queries, plan.block);

      const int64_t tasks = images * plan.blocks * slices;
      const double each = task_cycles(plan, std::min(keys, candidates), width);
      plan.cycles = each * tasks;
      const double wait = each * ceil_div(tasks, threads) + (slices > 1 ? kForkCycles : 0);
      if (wait < least) least = wait, best = plan;
    }
  }
  return best;
}

}  // namespace pyscene::PYSCENE_LEVEL
