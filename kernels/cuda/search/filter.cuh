// The filter, which lists for each query a few more than k keys, its neighbours among them.
//
// With x and y a query and a key in the image's frame, the nearer key has the higher score
// x·y − ‖y‖²/2. Tensor cores find it to within ε·(‖x‖² + ‖y‖²)/2 (docs/cuda.md has the proof). The
// key's share of that error goes into where the sum starts, which gives a floor or a ceiling of the
// score, and the query's share is its margin.
//
// Keys fall into groups by position modulo the number of groups, so that look-alikes that lie side
// by side are parted. A first sweep finds each group's best floor. k keys are at least as good as
// the k-th best of those, so a second sweep need only list the ceilings that reach it. Neither
// sweep keeps a heap or waits for another block, so both split the keys until the card is full.
// Any k keys give a valid cut, so with many keys for each neighbour the first sweep takes a sample.
#pragma once

#include "kernels/cuda/search/round.cuh"

namespace pyscene::cuda {

constexpr int kSweepThreads = 256;  // 4×2 warps, each with 32 queries and 64 keys
constexpr int kCutThreads = 128;
constexpr int kStages = 3;  // of 16 KB each

// A sweep's grid is query tiles × splits × images. These are a thread's place in its tile.
PYSCENE_DEVICE int sweep_query(int i) {
  return blockIdx.x * kTile + warp() / 2 * kChunk + square_row(i);
}
PYSCENE_DEVICE int sweep_square(int s) { return (warp() % 2 * 2 + s) * kChunk; }
PYSCENE_DEVICE int sweep_key(int s) { return sweep_square(s) + square_column(); }

// Calls visit(tile, scores) for each of this split's key tiles, while later ones are on their way.
// With a stride it takes one tile of every so many, and `tile` counts only those.
template <typename Visit>
PYSCENE_DEVICE void sweep(const Round& round, const float* starts, int stride, Visit visit) {
  struct Stages {
    Piece queries[kStages][kTile * kQuad], keys[kStages][kTile * kQuad];
  };
  auto& stages = shared<Stages>();
  const int image = blockIdx.z, tiles = round.key_tiles(image) / stride,
            chunks = round.frames.chunks;
  const int first_query = image * round.query_room + blockIdx.x * kTile;
  const int first_key = image * round.key_room;
  const bool queries_stay = chunks <= kStages;

  const auto copy = [](Piece* to, const Piece* from) {
#pragma unroll
    for (int i = 0; i < kTile * kQuad; i += kSweepThreads)
      copy_async(to + threadIdx.x + i, from + threadIdx.x + i);
  };
  // The offset varies, or a bank of equal images would show the same part of each.
  const auto place = [&](int tile) { return tile * stride + (tile * 0x9e3779b9u >> 16) % stride; };
  int next_tile = blockIdx.y, next_chunk = 0;
  const auto tile_number = [&] {
    return next_tile < tiles ? round.tile_numbers[first_key / kTile + place(next_tile)] : 0;
  };
  int next_number = tile_number();
  const auto fetch = [&](int stage) {
    if (next_tile < tiles) {
      if (!queries_stay || next_tile == blockIdx.y)
        copy(stages.queries[stage], round.packed_queries.at(next_chunk, first_query));
      copy(stages.keys[stage], round.packed_keys[next_number].at(next_chunk, 0));
      if (++next_chunk == chunks)
        next_chunk = 0, next_tile += gridDim.y, next_number = tile_number();
    }
    commit_copies();
  };
  float start[2] = {};  // of one key in each square, until the tile comes
  const auto fetch_start = [&](int tile) {
#pragma unroll
    for (int s = 0; s < 2; ++s)
      if (tile < tiles)
        start[s] = starts[first_key + place(tile) * kTile + sweep_square(s) + lane()];
  };

  __builtin_assume(chunks > 0);
  for (int stage = 0; stage < kStages - 1; ++stage) fetch(stage);
  fetch_start(blockIdx.y);
  for (int tile = blockIdx.y, stage = 0; tile < tiles; tile += gridDim.y) {
    Square scores[2];
#pragma unroll
    for (int j = 0; j < 16; ++j) {
      const float value = __shfl_sync(kAllLanes, start[j / 8], square_column() + j % 8);
#pragma unroll
      for (int i = 0; i < 4; ++i) scores[j / 8][i][j % 8] = value;
    }
    fetch_start(tile + gridDim.y);
    for (int chunk = 0; chunk < chunks; ++chunk, stage = (stage + 1) % kStages) {
      await_copies<kStages - 2>();
      __syncthreads();  // this stage has landed, and every warp has left the one before
      fetch((stage + kStages - 1) % kStages);
      const Operand queries =
          left_operand(stages.queries[queries_stay ? chunk : stage] + warp() / 2 * kChunk * kQuad);
#pragma unroll
      for (int s = 0; s < 2; ++s)
        add_product(scores[s], queries,
                    right_operand(stages.keys[stage] + sweep_square(s) * kQuad));
    }
    visit(tile, scores);
  }
}

// A stride of s lets about s·k keys survive, each of which costs as much as sweeping some hundreds.
PYSCENE_DEVICE int sample_stride(const Round& round) {
  const int tiles_per_k = round.key_tiles(blockIdx.z) / greater(round.k, 1);
  return tiles_per_k >= 256 ? 8 : tiles_per_k >= 64 ? 4 : tiles_per_k >= 16 ? 2 : 1;
}

__global__ void __launch_bounds__(kSweepThreads, 1) bound_groups(Round round) {
  Square best[2];
#pragma unroll
  for (int i = 0; i < 64; ++i) best[i / 32][i / 8 % 4][i % 8] = -INFINITY;
  sweep(round, round.floors, sample_stride(round), [&](int, const Square(&floors)[2]) {
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      float& group = best[i / 32][i / 8 % 4][i % 8];
      group = fmaxf(group, floors[i / 32][i / 8 % 4][i % 8]);
    }
  });
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (sweep_query(i) >= round.queries) continue;
    float* groups = round.group_floors +
                    (round.index(blockIdx.z, sweep_query(i)) * round.splits + blockIdx.y) * kTile;
#pragma unroll
    for (int s = 0; s < 2; ++s) store(groups + sweep_key(s), best[s][i]);
  }
}

// A warp folds a query's groups into `Groups` of them, and bisects for a floor that k reach.
template <int Groups>
__global__ void __launch_bounds__(kCutThreads) find_cuts(Round round) {
  constexpr int kHeld = Groups / kWarp, kBisections = 32;
  const int query = blockIdx.x * (kCutThreads / kWarp) + warp();
  if (query >= round.queries) return;
  const int index = round.index(blockIdx.y, query);
  const float* groups = round.group_floors + index * round.splits * kTile + 4 * lane();

  float floors[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) floors[i] = -INFINITY;
  for (int first = 0; first < round.splits; first += Groups / kTile) {
#pragma unroll
    for (int split = 0; split < Groups / kTile; ++split) {
      if (first + split >= round.splits) continue;
      const Vector<float, 4> four = load<4>(groups + (first + split) * kTile);
#pragma unroll
      for (int i = 0; i < 4; ++i) floors[4 * split + i] = fmaxf(floors[4 * split + i], four[i]);
    }
  }
  const auto reaching = [&](float level) {
    int count = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) count += floors[i] >= level;
    return across_lanes<Sum>(count);
  };

  float low = FLT_MAX, high = -FLT_MAX;
#pragma unroll
  for (int i = 0; i < kHeld; ++i)
    if (is_finite(floors[i])) low = fminf(low, floors[i]), high = fmaxf(high, floors[i]);
  low = across_lanes<Min>(low), high = across_lanes<Max>(high);
  int reach_low = reaching(low);
  for (int i = 0; i < kBisections && reach_low - round.k > round.k / 64; ++i) {
    const float middle = (low + high) / 2;
    const int count = reaching(middle);
    if (count >= round.k)
      low = middle, reach_low = count;
    else
      high = middle;
  }

  if (lane() > 0) return;
  // No score reaches NaN, and all but those of absent keys reach -FLT_MAX.
  const float margin = round.margins[index];
  const float cut = reach_low < round.k ? -FLT_MAX : fmaxf(low - margin, -FLT_MAX);
  round.cuts[index] = margin == margin ? cut : NAN;
  round.listed[index] = 0;
}

// A list's order differs from run to run, and its count goes on when it is full.
__global__ void __launch_bounds__(kSweepThreads, 2) list_survivors(Round round) {
  const int first = round.index(blockIdx.z, sweep_query(0)), rest = round.queries - sweep_query(0);
  sweep(round, round.ceilings, 1, [&](int tile, const Square(&ceilings)[2]) {
    uint32_t survivors[4] = {};
    int next[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float cut = 8 * i < rest ? round.cuts[first + 8 * i] : NAN;
#pragma unroll
      for (int j = 0; j < 16; ++j)
        if (ceilings[j / 8][i][j % 8] >= cut) survivors[i] |= 1 << j;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (survivors[i]) next[i] = atomicAdd(round.listed + first + 8 * i, __popc(survivors[i]));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      for (; survivors[i] && next[i] < round.list_room; survivors[i] &= survivors[i] - 1) {
        const int j = __ffs(survivors[i]) - 1;
        round.lists[(first + 8 * i) * round.list_room + next[i]++] =
            tile * kTile + sweep_key(j / 8) + j % 8;
      }
    }
  });
}

// Sweeps again for the queries whose lists overflowed, as many duplicates make them, and sets a bit
// for each survivor. Nearly always there is no such query, and every block returns at once.
__global__ void __launch_bounds__(kSweepThreads, 1) mark_survivors(Round round) {
  const int first = round.index(blockIdx.z, sweep_query(0)), rest = round.queries - sweep_query(0);
  int overflowed = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) overflowed |= (8 * i < rest && round.overflows(first + 8 * i)) << i;
  // The sweep takes all the shared memory there is, so every warp looks at the whole tile's
  // queries.
  bool any = false;
  for (int query = blockIdx.x * kTile + lane();
       query < lesser<int>((blockIdx.x + 1) * kTile, round.queries); query += kWarp)
    any |= round.overflows(round.index(blockIdx.z, query));
  if (!__any_sync(kAllLanes, any)) return;

  sweep(round, round.ceilings, 1, [&](int tile, const Square(&ceilings)[2]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!(overflowed >> i & 1)) continue;
      const float cut = round.cuts[first + 8 * i];
#pragma unroll
      for (int s = 0; s < 2; ++s) {
        uint32_t bits = 0;
#pragma unroll
        for (int j = 0; j < 8; ++j) bits |= (ceilings[s][i][j] >= cut) << j;
        round.marks(first + 8 * i)[(tile * kTile + sweep_key(s)) / 8] = bits;
      }
    }
  });
}

inline void filter(const Round& round, Context& context) {
  const int images = round.images, tiles = ceil_div(round.queries, kTile);
  const int splits = round.splits_within(splits_to_fill(2 * multiprocessors(), tiles * images));
  launch(bound_groups, dim3(tiles, round.splits, images), kSweepThreads, context, round);
  launch(round.k <= kMostGroups / 4 / kGroupsPerK ? find_cuts<kMostGroups / 4>
                                                  : find_cuts<kMostGroups>,
         dim3(ceil_div(round.queries, kCutThreads / kWarp), images), kCutThreads, context, round);
  launch(list_survivors, dim3(tiles, splits, images), kSweepThreads, context, round);
  if (round.slices && round.marks_fit())
    launch(mark_survivors, dim3(tiles, splits, images), kSweepThreads, context, round);
}

}  // namespace pyscene::cuda
