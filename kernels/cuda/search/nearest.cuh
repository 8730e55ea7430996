// The exact distances, which alone decide who is a neighbour. One block serves one query.
#pragma once

#include "kernels/cuda/search/round.cuh"

namespace pyscene::cuda {

constexpr int kQueryThreads = 128;
constexpr uint32_t kNone = 0xffffffff;

// Nearest first. A pair is a squared distance's bits, which sort as it does, and then the key's
// row. Pairs of kNone may follow the last neighbour.
struct Neighbours {
  Pair* pairs;
  int count;
};

// Gives a distance to each pair that has a row. Eight lanes share a key, and read 32 features of
// four keys at a time. A key's sum has one order wherever it stands.
template <typename Features>
PYSCENE_DEVICE void measure(const Search& search, int64_t image, int64_t query, Pair* pairs,
                            uint32_t count) {
  const Features own(true, search.queries, image, query);
  constexpr int kLanes = 8, kKeys = 4, kKeysPerWarp = kWarp / kLanes * kKeys;
  for (uint32_t from = warp() * kKeysPerWarp; from < count;
       from += kQueryThreads / kLanes * kKeys) {
    const uint32_t first = from + lane() / kLanes * kKeys;
    uint32_t rows[kKeys];
#pragma unroll
    for (int j = 0; j < kKeys; ++j) rows[j] = first + j < count ? pairs[first + j].second() : kNone;
    float sums[kKeys] = {};
#pragma unroll 1
    for (int64_t at = lane() % kLanes * 4; at < search.keys.size[1]; at += kLanes * 4) {
      const auto ours = own.four(at);
      decltype(own.four(at)) theirs[kKeys];
#pragma unroll
      for (int j = 0; j < kKeys; ++j)
        theirs[j] = Features(rows[j] != kNone, search.keys, rows[j]).four(at);
#pragma unroll
      for (int i = 0; i < 4 * kKeys; ++i) {
        const float gap = float(ours[i % 4]) - float(theirs[i / 4][i % 4]);
        sums[i / 4] = fmaf(gap, gap, sums[i / 4]);
      }
    }
    __syncwarp();
#pragma unroll
    for (int j = 0; j < kKeys; ++j) {
      const float square = across_lanes<Sum, kLanes>(sums[j]);
      if (lane() % kLanes == 0 && rows[j] != kNone)
        pairs[first + j] =
            is_finite(square) ? Pair(__float_as_uint(square), rows[j]) : Pair(kNone, kNone);
    }
  }
}

// Measures the query's list or, if that overflowed, all its image's candidates. As many as there is
// room for join the k best so far, and a sort keeps the k best of those.
template <typename T, bool InFours, typename Problem>
PYSCENE_DEVICE Neighbours find_nearest(const Problem& problem, const Round& round, int image,
                                       int query) {
  const int index = round.index(image, query);
  const Positions positions = round.positions[image];
  const bool listed = round.filtered(image) && round.listed[index] <= round.list_room;
  const int total = listed ? round.listed[index] : positions.count();
  const int* list = round.lists + index * round.list_room;

  Pair* pairs = round.pairs ? round.pairs + index * round.pair_room : shared<Pair[kPairsOnChip]>();

  int kept = 0;
  for (int done = 0; done < total;) {
    const int fresh = lesser<int64_t>(total - done, round.pair_room - kept);
    for (uint32_t i = threadIdx.x; i < fresh; i += kQueryThreads) {
      const int row = listed ? round.row(image, list[done + i]) : positions.row(done + i);
      pairs[kept + i] = Pair(kNone, listed || is_candidate(problem, row) ? row : kNone);
    }
    __syncthreads();
    measure<Row<T, InFours>>(problem.search, round.first_image + image, round.first_query + query,
                             pairs + kept, fresh);
    sort(pairs, kept + fresh);
    done += fresh;
    kept = lesser(kept + fresh, round.k);
  }
  return {pairs, kept};
}

}  // namespace pyscene::cuda
