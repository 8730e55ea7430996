// Gathers a round's queries and candidates for the filter. Types, strides and ranges end here.
#pragma once

#include "kernels/cuda/search/round.cuh"

namespace pyscene::cuda {

constexpr int kSurveyThreads = 1024;
constexpr int kPackThreads = kTile * kQuad;

// Each image has one block for its ranges, and one for its frame or for the packed tiles it needs.
template <typename T, typename Problem>
__global__ void __launch_bounds__(kSurveyThreads, 1) survey(Problem problem, Round round) {
  const int64_t image = round.first_image + blockIdx.x;
  if (blockIdx.y == 0 || round.prepacked)
    return (blockIdx.y ? round.touched : round.positions)[blockIdx.x].merge(problem, image,
                                                                            blockIdx.y ? kTile : 1);
  const Span stretch = sample_stretch(round.queries);
  const bool present = stretch.start < stretch.stop;
  round.frames[blockIdx.x].fit(
      Row<T>(present, problem.search.queries, image, round.first_query + stretch.start), present);
}

// A quad packs one row of a tile, and returns its squared norm.
template <typename T>
PYSCENE_DEVICE float pack_key(const Frame& frame, const Row<T>& row, const Halves& tile,
                              bool write = true) {
  return frame.map(row, [&](int chunk, const Eight&, const Eight& mapped) {
    if (write) tile.put_right(chunk, threadIdx.x / kQuad, to_piece(mapped));
  });
}

// A block packs one tile, of queries or else of keys. Prepacked keys need only their bounds.
template <typename T, typename Problem>
__global__ void __launch_bounds__(kPackThreads) pack_tiles(Problem problem, Round round) {
  const int image = blockIdx.y;
  const Frame frame = round.frame(image);
  const float width = problem.search.keys.size[1];
  const float epsilon = 0x1p-10f + 0x1p-14f + width * 0x1p-20f;  // see filter.cuh
  const int query = blockIdx.x * kTile + threadIdx.x / kQuad, position = query - round.query_room;
  const bool leads = lane() % kQuad == 0;

  if (position < 0) {
    const bool present = query < round.queries;
    const Row<T> row(present, problem.search.queries, round.first_image + image,
                     round.first_query + query);
    const float norm = frame.map(row, [&](int chunk, const Eight&, const Eight& mapped) {
      round.packed_queries.put_left(chunk, image * round.query_room + query, to_piece(mapped));
    });
    if (present && leads)
      round.margins[round.index(image, query)] = epsilon * norm + width * 0x1p-30f;
  } else if (position / kTile < round.key_tiles(image)) {
    const Positions positions = round.positions[image];
    const int at = image * round.key_room + position;
    const int tile = round.prepacked ? round.touched[image].row(position / kTile) : at / kTile;
    if (threadIdx.x == 0) round.tile_numbers[at / kTile] = tile;
    bool present;
    float norm;
    if (round.prepacked) {
      const int key = tile * kTile + position % kTile;
      present = leads && positions.covers(key) && is_candidate(problem, key);
      norm = present ? round.packed_keys.norms(tile)[position % kTile] : 0;
    } else {
      const int key = position < positions.count() ? positions.row(position) : -1;
      present = key >= 0 && is_candidate(problem, key);
      norm = pack_key(frame, Row<T>(present, problem.search.keys, key), round.packed_keys[tile]);
    }
    if (!leads) return;
    if (present && is_finite(norm)) {
      round.floors[at] = -(1 + epsilon) / 2 * norm;
      round.ceilings[at] = -(1 - epsilon) / 2 * norm;
    } else {
      // A key too large for float16 could score anything, and the others here are no neighbours.
      round.floors[at] = -INFINITY;
      round.ceilings[at] = present && norm == INFINITY ? INFINITY : -INFINITY;
    }
  }
}

template <typename T, typename Problem>
void pack(const Problem& problem, const Round& round, Context& context) {
  launch(survey<T, Problem>, dim3(round.images, 2), kSurveyThreads, context, problem, round);
  launch(pack_tiles<T, Problem>, dim3((round.query_room + round.key_room) / kTile, round.images),
         kPackThreads, context, problem, round);
}

template <typename T>
__global__ void __launch_bounds__(kSurveyThreads, 1) fit_frame(Array<2> keys, Frame frame) {
  const Span stretch = sample_stretch(keys.size[0]);
  const bool present = stretch.start < stretch.stop;
  frame.fit(Row<T>(present, keys, stretch.start), present);
}

// A block takes one tile of the caller's packed keys.
template <typename T>
__global__ void __launch_bounds__(kPackThreads) prepack(PackKeys problem, PackedKeys packed) {
  const int tile = problem.first / kTile + blockIdx.x, place = threadIdx.x / kQuad;
  const int key = tile * kTile + place;
  const bool fresh = key >= problem.first;
  const Row<T> row(fresh && key < problem.keys.size[0], problem.keys, key);
  const float norm = pack_key(packed.frame, row, packed.tiles[tile], fresh);
  if (fresh && lane() % kQuad == 0) packed.tiles.norms(tile)[place] = norm;
}

}  // namespace pyscene::cuda
