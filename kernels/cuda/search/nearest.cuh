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

// Measures `fresh` pairs after the `kept` nearest so far, and returns how many it keeps of them
// all.
template <typename Features>
PYSCENE_DEVICE int keep_nearest(const Search& search, const Round& round, int image, int query,
                                Pair* pairs, int kept, int fresh) {
  __syncthreads();
  measure<Features>(search, round.first_image + image, round.first_query + query, pairs + kept,
                    fresh);
  if (kept == round.k) {  // later duplicates lose every tie, and need no sort
    __syncthreads();
    int nearer = 0;
    for (int i = threadIdx.x; i < fresh; i += kQueryThreads)
      nearer += pairs[kept + i].bits < pairs[kept - 1].bits;
    if (across_block<Sum>(nearer) == 0) return kept;
  }
  sort(pairs, kept + fresh);
  return lesser(kept + fresh, round.k);
}

// Finds the finalists of a query whose list overflowed. The grid is queries × images × slices, and
// a block measures a slice of the marked keys or, where there are no marks, of all candidates.
template <typename T, typename Problem>
__global__ void __launch_bounds__(kQueryThreads, 4) find_finalists(Problem problem, Round round) {
  constexpr int kStep = 8 * kQueryThreads;
  const int image = blockIdx.y, query = blockIdx.x, index = round.index(image, query);
  if (!round.overflows(index)) return;
  const Positions positions = round.positions[image];
  const int total = round.marks_fit() ? round.key_tiles(image) * kTile : positions.count();
  const int length = round_up(ceil_div(total, round.slices), kStep);
  const int stop = lesser<int64_t>(total, int64_t{length} * (blockIdx.z + 1));

  Pair* pairs = shared<Pair[kPairsOnChip]>();
  int kept = 0;
  for (int done = length * blockIdx.z; done < stop;) {
    int fresh = 0;
    for (; done < stop && kept + fresh + kStep <= kPairsOnChip; done += kStep) {
      const int first = done + 8 * threadIdx.x;
      uint32_t bits = first >= stop       ? 0
                      : round.marks_fit() ? round.marks(index)[first / 8]
                                          : 0xff >> greater(first + 8 - stop, 0);
      const int count = __popc(bits);
      for (int at = kept + fresh + before_thread<Sum>(count); bits; bits &= bits - 1) {
        const int place = first + __ffs(bits) - 1;
        const int row = round.marks_fit() ? round.row(image, place) : positions.row(place);
        pairs[at++] = Pair(kNone, round.marks_fit() || is_candidate(problem, row) ? row : kNone);
      }
      fresh += across_block<Sum>(count);
    }
    kept = keep_nearest<Row<T>>(problem.search, round, image, query, pairs, kept, fresh);
  }
  uint32_t* finalists = round.finalists + (index * round.slices + blockIdx.z) * round.k;
  for (int i = threadIdx.x; i < round.k; i += kQueryThreads)
    finalists[i] = i < kept ? pairs[i].second() : kNone;
}

// Measures the query's list or, if that overflowed, its finalists or all its image's candidates. As
// many as there is room for join the k best so far, and a sort keeps the k best of those.
template <typename T, bool InFours, typename Problem>
PYSCENE_DEVICE Neighbours find_nearest(const Problem& problem, const Round& round, int image,
                                       int query) {
  const int index = round.index(image, query), finalists = round.slices * round.k;
  const Positions positions = round.positions[image];
  const bool listed = round.filtered(image) && !round.overflows(index);
  const bool narrowed = round.overflows(index) && finalists > 0;
  const int total = listed ? round.listed[index] : narrowed ? finalists : positions.count();
  const auto candidate = [&](int i) -> uint32_t {
    if (listed) return round.row(image, round.lists[index * round.list_room + i]);
    if (narrowed) return round.finalists[index * finalists + i];
    const int row = positions.row(i);
    return is_candidate(problem, row) ? row : kNone;
  };

  Pair* pairs = round.pairs ? round.pairs + index * round.pair_room : shared<Pair[kPairsOnChip]>();
  int kept = 0;
  for (int done = 0, fresh; done < total; done += fresh) {
    fresh = lesser<int64_t>(total - done, round.pair_room - kept);
    for (uint32_t i = threadIdx.x; i < fresh; i += kQueryThreads)
      pairs[kept + i] = Pair(kNone, candidate(done + i));
    kept = keep_nearest<Row<T, InFours>>(problem.search, round, image, query, pairs, kept, fresh);
  }
  return {pairs, kept};
}

}  // namespace pyscene::cuda
