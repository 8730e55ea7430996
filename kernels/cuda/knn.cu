// The search and the vote. Tensor cores filter the candidates within a proven error (filter.cuh).
// Then a block for each query measures the survivors exactly and sorts them in shared memory
// (nearest.cuh), and there they vote. The result does not depend on what the filter lets through,
// so it is the same for a query alone or in a batch.
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/search/filter.cuh"
#include "kernels/cuda/search/nearest.cuh"
#include "kernels/cuda/search/pack.cuh"

namespace pyscene::cuda {

PYSCENE_DEVICE float value(Pair pair) { return __uint_as_float(pair.first()); }
PYSCENE_DEVICE float distance(Pair pair) { return sqrtf(value(pair)); }

PYSCENE_DEVICE void report(const Knn& problem, int64_t, int64_t query, bool finite,
                           Neighbours found) {
  const int64_t k = problem.search.k;
  for (int64_t i = threadIdx.x; i < k; i += kQueryThreads) {
    const bool exists = i < found.count && found.pairs[i].first() != kNone;
    problem.distances[query * k + i] = exists ? distance(found.pairs[i]) : finite ? INFINITY : NAN;
    problem.indices[query * k + i] = exists ? int64_t{found.pairs[i].second()} : -1;
  }
}

// Each pair turns into a weight and a class, and a thread tallies each class, nearest first.
PYSCENE_DEVICE void report(const KnnBelief& problem, int64_t image, int64_t query, bool finite,
                           Neighbours found) {
  const int64_t classes = problem.num_classes;
  float* belief = problem.belief + (image * problem.search.queries.size[1] + query) * classes;
  const float height = problem.has_heights ? real(problem.query_heights, image, query) : 0;
  finite &= is_finite(height);
  if (!finite || found.count == 0 || found.pairs[0].first() == kNone) {
    for (int64_t c = threadIdx.x; c < classes; c += kQueryThreads)
      belief[c] = finite ? 1.f / classes : NAN;
    return;
  }

  const float nearest = distance(found.pairs[0]);
  __syncthreads();
  float least = FLT_MAX;
  for (uint32_t i = threadIdx.x; i < found.count; i += kQueryThreads) {
    const Pair pair = found.pairs[i];
    if (pair.first() == kNone) continue;
    const float gap =
        problem.has_heights ? fabsf(real(problem.key_heights, pair.second()) - height) : 0;
    const float cost =
        fminf(vote_cost(distance(pair) - nearest, gap, problem.alpha, problem.gamma), FLT_MAX);
    found.pairs[i] = Pair(__float_as_uint(cost), problem.key_labels.integer(pair.second()));
    least = fminf(least, cost);
  }
  least = across_block<Min>(least, FLT_MAX);
  for (uint32_t i = threadIdx.x; i < found.count; i += kQueryThreads) {
    const Pair pair = found.pairs[i];
    const float weight = pair.first() == kNone ? 0 : expf(least - value(pair));
    found.pairs[i] = Pair(__float_as_uint(weight), pair.second());
  }
  __syncthreads();

  for (int64_t c = threadIdx.x; c < classes; c += kQueryThreads) {
    float tally = 0, total = 0;
    for (int i = 0; i < found.count; ++i) {
      const Pair vote = found.pairs[i];
      total += value(vote);
      if (vote.second() == uint32_t(c)) tally += value(vote);
    }
    belief[c] = tally / total;
  }
}

template <typename T, bool InFours, typename Problem>
__global__ void __launch_bounds__(kQueryThreads, InFours ? 8 : 4)
    answer(Problem problem, Round round) {
  const int image = blockIdx.y, query = blockIdx.x;
  const float margin = round.margins[round.index(image, query)];
  const bool finite = margin == margin;
  report(problem, round.first_image + image, round.first_query + query, finite,
         finite ? find_nearest<T, InFours>(problem, round, image, query) : Neighbours{});
}

template <typename Problem>
void search(const Problem& problem, int64_t most_candidates, Context& context) {
  const int64_t images = problem.search.queries.size[0], queries = problem.search.queries.size[1];
  const Round largest = Round::plan(problem.search, range_count(problem), most_candidates, context);
  Round round = largest;
  for (round.first_image = 0; round.first_image < images; round.first_image += largest.images) {
    round.images = lesser<int64_t>(largest.images, images - round.first_image);
    for (round.first_query = 0; round.first_query < queries; round.first_query += largest.queries) {
      round.queries = lesser<int64_t>(largest.queries, queries - round.first_query);
      with_type(problem.search.keys.dtype, [&](auto element) {
        using T = decltype(element);
        pack<T>(problem, round, context);
        filter(round, context);
        if (round.slices)
          launch(find_finalists<T, Problem>, dim3(round.queries, round.images, round.slices),
                 kQueryThreads, context, problem, round);
        const bool in_fours =
            lies_in_fours<T>(problem.search.queries, 2) && lies_in_fours<T>(problem.search.keys, 1);
        launch(in_fours ? answer<T, true, Problem> : answer<T, false, Problem>,
               dim3(round.queries, round.images), kQueryThreads, context, problem, round);
      });
    }
  }
}

int64_t packed_bytes(int64_t rows, int64_t width) {
  if (width > kWidestFilter) return 0;
  const int chunks = chunks_for(width);
  return PackedKeys::frame_floats(chunks) * sizeof(float) +
         ceil_div(rows, kTile) * KeyTiles{nullptr, chunks}.tile_pieces() * sizeof(Piece);
}

void pack_keys(const PackKeys& problem, Context& context) {
  const PackedKeys packed(problem.packed, problem.keys.size[1]);
  const int tiles = ceil_div(problem.keys.size[0], kTile) - problem.first / kTile;
  with_type(problem.keys.dtype, [&](auto element) {
    using T = decltype(element);
    if (problem.first == 0)
      launch(fit_frame<T>, 1, kSurveyThreads, context, problem.keys, packed.frame);
    launch(prepack<T>, tiles, kPackThreads, context, problem, packed);
  });
}

void knn(const Knn& problem, Context& context) {
  search(problem, problem.search.keys.size[0], context);
}

void knn_belief(const KnnBelief& problem, Context& context) {
  search(problem, problem.max_candidates, context);
}

}  // namespace pyscene::cuda
