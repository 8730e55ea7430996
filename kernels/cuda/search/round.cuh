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

// Keys in float16, a tile after another: its chunks, and then its squared norms. Room for more keys
// changes no address.
struct KeyTiles {
  Piece* pieces;
  int chunks;

  PYSCENE_INLINE int64_t tile_pieces() const { return int64_t{chunks} * kTile * kQuad + kTile / 4; }
  PYSCENE_DEVICE Halves operator[](int tile) const {
    return {pieces + tile * tile_pieces(), kTile};
  }
  PYSCENE_DEVICE float* norms(int tile) const {
    return reinterpret_cast<float*>((*this)[tile].at(chunks, 0));
  }
};

// What pack_keys writes: a frame that is fitted to the first keys, and then the tiles.
struct PackedKeys {
  Frame frame;
  KeyTiles tiles;

  static int64_t frame_floats(int chunks) { return (chunks / 4 + 1) * 4 * kChunk; }

  PackedKeys(void* memory, int64_t width) {
    const int chunks = chunks_for(width);
    float* floats = static_cast<float*>(memory);
    frame = {floats, floats + chunks * kChunk, chunks};
    tiles = {reinterpret_cast<Piece*>(floats + frame_floats(chunks)), chunks};
  }
};

struct Round {
  int64_t first_image, first_query;
  int images, queries;  // the queries of each image
  int k;
  bool prepacked;  // then all images share the caller's packed keys and their frame

  int query_room, key_room;  // packed rows for each image, in whole tiles
  int splits;                // each has kTile groups
  int list_room;
  int slices;  // blocks that share a query whose list overflows; 0 if `answer` scans all for it
  int64_t pair_room;

  // For each image
  Positions positions;
  Positions touched;  // if prepacked, the tiles that hold those
  Frame frames;
  Halves packed_queries;
  KeyTiles packed_keys;
  int* tile_numbers;         // which of the packed tiles it sweeps
  float *floors, *ceilings;  // what a key adds to a product to bound its score

  // For each query
  float* margins;
  float* group_floors;
  float* cuts;
  int* listed;
  int* lists;
  uint32_t* finalists;  // the k nearest rows of each slice
  Pair* pairs;          // null if they fit the chip

  PYSCENE_DEVICE int index(int image, int query) const { return image * queries + query; }

  PYSCENE_DEVICE Frame frame(int image) const { return frames[prepacked ? 0 : image]; }

  // An image with more tiles than there is room for skips the filter.
  PYSCENE_DEVICE int tiles_needed(int image) const {
    return prepacked ? touched[image].count() : ceil_div(positions[image].count(), kTile);
  }
  PYSCENE_DEVICE bool filtered(int image) const { return tiles_needed(image) <= key_room / kTile; }
  PYSCENE_DEVICE int key_tiles(int image) const {
    return filtered(image) ? tiles_needed(image) : 0;
  }

  PYSCENE_DEVICE bool overflows(int index) const { return listed[index] > list_room; }

  // A list that overflows gives its memory to a bit for each key, if those fit.
  PYSCENE_INLINE bool marks_fit() const { return key_room / 32 <= list_room; }
  PYSCENE_DEVICE uint8_t* marks(int index) const {
    return reinterpret_cast<uint8_t*>(lists + index * list_room);
  }

  // The row of the bank at a place in an image's tiles.
  PYSCENE_DEVICE int row(int image, int place) const {
    if (!prepacked) return positions[image].row(place);
    return tile_numbers[(image * key_room + place) / kTile] * kTile + place % kTile;
  }

  // The first and largest round, with its workspace.
  static Round plan(const Search& search, int64_t ranges, int64_t candidates, Context& context) {
    const int64_t width = search.keys.size[1], k = search.k;
    const int chunks = chunks_for(width);
    Round round{};
    round.k = k;
    // Packed keys are swept by whole tiles. If ranges are short, gathering their rows is less work.
    const int64_t widened = lesser(candidates + 2 * kTile * ranges, search.keys.size[0]);
    round.prepacked = search.packed && widened <= 2 * candidates + 2 * kTile;
    if (round.prepacked) candidates = widened;
    if (width <= kWidestFilter)
      round.key_room = round_up(lesser<int64_t>(candidates, 1 << 30), kTile);
    // A list that overflows is slow, so there is room for a tight cluster.
    const int cluster = lesser(2048 + round.key_room / 32, 1 << 15);
    round.list_room = lesser<int64_t>(round.key_room, 2 * k + cluster);
    round.pair_room = greater<int64_t>(kPairsOnChip, lesser<int64_t>(2 * k, search.keys.size[0]));
    const bool pairs_on_chip = round.pair_room == kPairsOnChip;
    const int64_t groups = round_up(std::clamp<int64_t>(kGroupsPerK * k, 1, kMostGroups), kTile);

    const int64_t row_bytes = int64_t{chunks} * kQuad * sizeof(Piece) + 3 * sizeof(float);
    const int64_t key_bytes = round.prepacked ? 2 * sizeof(float) : row_bytes;
    const int64_t query_bytes = row_bytes + groups * sizeof(float) + round.list_room * sizeof(int) +
                                (pairs_on_chip ? 0 : round.pair_room * sizeof(Pair));
    const int64_t budget = kBytesPerMultiprocessor * multiprocessors();
    const auto fitting = [&](int64_t bytes, int64_t most) {
      return std::clamp<int64_t>(budget / bytes, 1, most);
    };
    round.queries = fitting(query_bytes, search.queries.size[1]);
    round.query_room = round_up(round.queries, kTile);
    round.images = fitting(
        round.query_room * query_bytes + round.key_room * key_bytes + 2 * ranges * sizeof(Pair),
        search.queries.size[0]);
    const int64_t images = round.images, queries = images * round.queries;
    round.splits = round.splits_within(greater(
        groups / kTile, splits_to_fill(multiprocessors(), images * round.query_room / kTile)));

    // On fewer keys, a scan of them all costs too little to be worth two more launches in every
    // call.
    if (pairs_on_chip && round.key_room > 8 * round.list_room) {
      const int64_t most = lesser<int64_t>(round.key_room / (2 * kPairsOnChip), kPairsOnChip / k);
      round.slices = lesser(ceil_div(16 * multiprocessors(), queries), most);
      round.finalists = context.allocate<uint32_t>(queries * round.slices * k);
    }

    round.positions = Positions::allocate(context, ranges, images);
    const int64_t tiles = images * round.key_room / kTile;
    if (round.prepacked) {
      const PackedKeys packed(search.packed, width);
      round.touched = Positions::allocate(context, ranges, images);
      round.frames = packed.frame;
      round.packed_keys = packed.tiles;
    } else {
      round.frames = Frame::allocate(context, chunks, images);
      round.packed_keys.chunks = chunks;
      round.packed_keys.pieces = context.allocate<Piece>(tiles * round.packed_keys.tile_pieces());
    }
    round.tile_numbers = context.allocate<int>(tiles);
    round.packed_queries = Halves::allocate(context, chunks, images * round.query_room);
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
