// Gathers a round's queries and candidates for the filter. Types, strides and ranges end here.
#pragma once

#include "kernels/cuda/search/round.cuh"

namespace pyscene::cuda {

constexpr int kSurveyThreads = 1024;
constexpr int kPackThreads = kTile * kQuad;

// Each image has one block for its ranges, and one for its frame.
template <typename T, typename Problem>
__global__ void __launch_bounds__(kSurveyThreads, 1) survey(Problem problem, Round round) {
  const int64_t image = round.first_image + blockIdx.x;
  if (blockIdx.y == 0) return round.positions[blockIdx.x].merge(problem, image);
  const Span stretch = sample_stretch(round.queries);
  const bool present = stretch.start < stretch.stop;
  round.frames[blockIdx.x].fit(
      Row<T>(present, problem.search.queries, image, round.first_query + stretch.start), present);
}

// A block packs one tile, of queries or else of keys.
template <typename T, typename Problem>
__global__ void __launch_bounds__(kPackThreads) pack_tiles(Problem problem, Round round) {
  const int image = blockIdx.y;
  const Frame frame = round.frames[image];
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
    const int key = position < positions.count() ? positions.row(position) : -1;
    const bool present = key >= 0 && is_candidate(problem, key);
    const int at = image * round.key_room + position;
    const Row<T> row(present, problem.search.keys, key);
    const float norm = frame.map(row, [&](int chunk, const Eight&, const Eight& mapped) {
      round.packed_keys.put_right(chunk, at, to_piece(mapped));
    });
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

}  // namespace pyscene::cuda
