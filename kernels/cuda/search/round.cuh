// A search goes in rounds of so many images and queries that its workspace stays within a budget.
// That also keeps its counts of rows, groups and list entries within 32 bits.
#pragma once

#include <algorithm>

#include "kernels/cuda/search/candidates.cuh"
#include "kernels/cuda/tensor_cores.cuh"

namespace pyscene::cuda {

constexpr int kTile = 128;          // a block of the filter pairs this many queries and keys
constexpr int kGroupsPerK = 4;      // then the k-th best group is about the 1.15·k-th best key
constexpr int kMostGroups = 4096;   // what a warp can hold in registers
constexpr int kPairsOnChip = 2048;  // room to sort for k up to half of this
constexpr int64_t kWidestFilter = 1 << 16;            // the error bound is derived up to this width
constexpr int64_t kBytesPerMultiprocessor = 2 << 20;  // the budget, which keeps a card busy

struct Round {
  int64_t first_image, first_query;
  int images, queries;  // the queries of each image
  int k;

  int query_room, key_room;  // packed rows for each image, in whole tiles
  int splits;                // each has kTile groups
  int list_room;
  int64_t pair_room;

  // For each image
  Positions positions;
  Frame frames;
  Halves packed_queries, packed_keys;
  float *floors, *ceilings;  // what a key adds to a product to bound its score

  // For each query
  float* margins;
  float* group_floors;
  float* cuts;
  int* listed;
  int* lists;
  Pair* pairs;  // null if they fit the chip

  PYSCENE_DEVICE int index(int image, int query) const { return image * queries + query; }

  // An image with more positions than there is room for skips the filter.
  PYSCENE_DEVICE bool filtered(int image) const { return positions[image].count() <= key_room; }
  PYSCENE_DEVICE int key_tiles(int image) const {
    return filtered(image) ? ceil_div(positions[image].count(), kTile) : 0;
  }

  // The first and largest round, with its workspace.
  static Round plan(const Search& search, int64_t ranges, int64_t candidates, Context& context) {
    const int64_t width = search.keys.size[1], k = search.k;
    const int chunks = chunks_for(width);
    Round round{};
    round.k = k;
    if (width <= kWidestFilter)
      round.key_room = round_up(lesser<int64_t>(candidates, 1 << 30), kTile);
    // A query whose list overflows measures every key, so there is room for a tight cluster.
    const int cluster = lesser(2048 + round.key_room / 32, 1 << 15);
    round.list_room = lesser<int64_t>(round.key_room, 2 * k + cluster);
    round.pair_room = greater<int64_t>(kPairsOnChip, lesser<int64_t>(2 * k, search.keys.size[0]));
    const bool pairs_on_chip = round.pair_room == kPairsOnChip;
    const int64_t groups = round_up(std::clamp<int64_t>(kGroupsPerK * k, 1, kMostGroups), kTile);

    const int64_t row_bytes = int64_t{chunks} * kQuad * sizeof(Piece) + 2 * sizeof(float);
    const int64_t query_bytes = row_bytes + groups * sizeof(float) + round.list_room * sizeof(int) +
                                (pairs_on_chip ? 0 : round.pair_room * sizeof(Pair));
    const int64_t budget = kBytesPerMultiprocessor * multiprocessors();
    const auto fitting = [&](int64_t bytes, int64_t most) {
      return std::clamp<int64_t>(budget / bytes, 1, most);
    };
    round.queries = fitting(query_bytes, search.queries.size[1]);
    round.query_room = round_up(round.queries, kTile);
    round.images =
        fitting(round.query_room * query_bytes + round.key_room * row_bytes + ranges * sizeof(Pair),
                search.queries.size[0]);
    const int64_t images = round.images, queries = images * round.queries;
    round.splits = round.splits_within(greater(
        groups / kTile, splits_to_fill(multiprocessors(), images * round.query_room / kTile)));

    round.positions = Positions::allocate(context, ranges, images);
    round.frames = Frame::allocate(context, chunks, images);
    round.packed_queries = Halves::allocate(context, chunks, images * round.query_room);
    round.packed_keys = Halves::allocate(context, chunks, images * round.key_room);
    round.floors = context.allocate<float>(images * round.key_room);
    round.ceilings = context.allocate<float>(images * round.key_room);
    round.margins = context.allocate<float>(queries);
    round.group_floors = context.allocate<float>(queries * round.splits * kTile);
    round.cuts = context.allocate<float>(queries);
    round.listed = context.allocate<int>(queries);
    round.lists = context.allocate<int>(queries * round.list_room);
    if (!pairs_on_chip) round.pairs = context.allocate<Pair>(queries * round.pair_room);
    return round;
  }

  int splits_within(int64_t wanted) const {
    return greater<int64_t>(1, lesser<int64_t>(wanted, key_room / kTile));
  }
};

}  // namespace pyscene::cuda
