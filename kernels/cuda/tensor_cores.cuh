// Rows as tensor cores take them: centred, scaled into float16, and multiplied in 32×32 squares.
//
// A warp is eight quads of four lanes. In a square, quad g holds rows g, g + 8, g + 16 and g + 24,
// and its lane t holds columns 8t to 8t + 7. A dot product does not care in which order it meets
// the features, so lane t holds the same eight of each operand row. So an operand is four plain
// 16-byte loads, and one product's result can be the next one's left operand where it lies.
#pragma once

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/threads.cuh"

namespace pyscene::cuda {

constexpr int kChunk = 32;  // the side of a square, and the features that one product consumes
constexpr int kQuad = 4;

using Eight = Vector<float, 8>;
using Piece = Vector<uint32_t, 4>;  // eight float16 values
using Square = Eight[4];
using Operand = Vector<Piece, 4>;

PYSCENE_DEVICE int square_row(int i) { return lane() / kQuad + 8 * i; }
PYSCENE_DEVICE int square_column() { return lane() % kQuad * 8; }

inline int chunks_for(int64_t width) { return greater<int64_t>(1, ceil_div(width, kChunk)); }

PYSCENE_DEVICE Piece to_piece(const Eight& values) {
  Piece piece;
#pragma unroll
  for (int i = 0; i < 4; ++i) piece[i] = half_pair(values[2 * i], values[2 * i + 1]);
  return piece;
}

// In a left operand, rows g and g + 8 take turns. Its word for the pair `f` of a lane's row `i`:
template <int Stride = 1>
PYSCENE_DEVICE uint32_t& left_word(Piece* pieces, int i, int f) {
  return pieces[(i / 2 * 2 + f / 2) * Stride][f % 2 * 2 + i % 2];
}

// A float16 matrix stored chunk by chunk, so that any 32 rows are contiguous within a chunk. It is
// filled as one operand or the other, by a quad for each row.
struct Halves {
  Piece* pieces;
  int64_t rows;

  static Halves allocate(Context& context, int64_t chunks, int64_t rows) {
    return {context.allocate<Piece>(chunks * rows * kQuad), rows};
  }

  PYSCENE_DEVICE Piece* at(int64_t chunk, int64_t row) const {
    return pieces + (chunk * rows + row) * kQuad;
  }

  PYSCENE_DEVICE void put_left(int64_t chunk, int64_t row, const Piece& piece) const {
    Piece* own = at(chunk, row / kChunk * kChunk + row % 8) + lane() % kQuad;
#pragma unroll
    for (int f = 0; f < 4; ++f) left_word<kWarp>(own, row % kChunk / 8, f) = piece[f];
  }

  PYSCENE_DEVICE void put_right(int64_t chunk, int64_t row, const Piece& piece) const {
    at(chunk, row)[lane() % kQuad] = piece;
  }
};

// The 32 rows from `rows` on, which become a product's rows.
PYSCENE_DEVICE Operand left_operand(const Piece* rows) {
  Operand operand;
#pragma unroll
  for (int i = 0; i < 4; ++i) operand[i] = rows[i * kWarp + lane()];
  return operand;
}

// The 32 rows that become its columns, dealt out so that each lane ends with eight neighbours.
PYSCENE_DEVICE Operand right_operand(const Piece* rows) {
  Operand operand;
#pragma unroll
  for (int j = 0; j < 4; ++j) operand[j] = rows[(lane() / 8 * 8 + 2 * j) * kQuad + lane() % 8];
  return operand;
}

// sums += left · rightᵀ
PYSCENE_DEVICE void add_product(Square& sums, const Operand& left, const Operand& right) {
#pragma unroll
  for (int f = 0; f < 4; f += 2)
#pragma unroll
    for (int i = 0; i < 4; i += 2)
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        float *top = &sums[i][2 * j], *bottom = &sums[i + 1][2 * j];
        float c[4] = {top[0], top[1], bottom[0], bottom[1]};
        mma(c, left[i + f / 2].items, {right[j][f], right[j][f + 1]});
        top[0] = c[0], top[1] = c[1], bottom[0] = c[2], bottom[1] = c[3];
      }
}

// x ↦ (x − centre) · scale, which takes out a common offset and suits float16's range. It is fitted
// to a sample. A poor fit sends more pairs to the exact arithmetic, and costs time alone.
struct Frame {
  float* centre;  // chunks · kChunk values
  float* scale;   // a power of two
  int chunks;

  static Frame allocate(Context& context, int chunks, int64_t count = 1) {
    return {context.allocate<float>(count * chunks * kChunk), context.allocate<float>(count),
            chunks};
  }

  PYSCENE_DEVICE Frame operator[](int64_t i) const {
    return {centre + i * chunks * kChunk, scale + i, chunks};
  }

  // Each lane brings a row of the sample, the same in every warp of the block.
  template <typename T>
  PYSCENE_DEVICE void fit(const Row<T>& row, bool present) const {
    float extent = 0;
    for (int64_t at = 4 * warp(); at < int64_t{chunks} * kChunk; at += 4 * blockDim.x / kWarp) {
      const Vector<T, 4> values = row.four(at);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float value = values[i];
        const bool counts = present && is_finite(value);
        const int count = __popc(__ballot_sync(kAllLanes, counts));
        const float mean = across_lanes<Sum>(counts ? value / count : 0.f);
        if (lane() == 0) centre[at + i] = mean;
        // The mean gives an extent to a sample that has no spread.
        if (counts) extent = fmaxf(extent, fmaxf(fabsf(value - mean), fabsf(mean) / 64));
      }
    }
    // The extent lands near 2⁴. Between these limits, whatever fits float16 has a float32 distance
    // that neither overflows nor loses anything of weight to underflow.
    extent = across_block<Max>(extent);
    if (threadIdx.x == 0)
      *scale = extent == 0 ? 1 : ldexpf(16, -ilogbf(fminf(fmaxf(extent, 0x1p-36f), 0x1p34f)));
  }

  // A quad maps one row, and calls keep(chunk, values, mapped) with each lane's eight features.
  // Returns the mapped row's squared norm: NaN if the row is not finite, and infinity if it does
  // not fit float16. What is kept is always finite.
  template <typename T, typename Keep>
  PYSCENE_DEVICE float map(const Row<T>& row, Keep keep) const {
    const float factor = *scale;
    float norm = 0;
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const int64_t at = int64_t{chunk} * kChunk + square_column();
      const Vector<T, 4> fours[] = {row.four(at), row.four(at + 4)};
      Eight values, mapped = load<8>(centre + at);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        values[i] = fours[i / 4][i % 4];
        const float x = (values[i] - mapped[i]) * factor;
        const bool fits = fabsf(x) <= 65504;
        norm += fits ? x * x : is_finite(values[i]) ? INFINITY : NAN;
        mapped[i] = fits ? x : 0;
      }
      keep(chunk, values, mapped);
    }
    return across_lanes<Sum, kQuad>(norm);
  }
};

// The stretch of `rows` rows from which this lane takes its row of a sample.
PYSCENE_DEVICE Span sample_stretch(int64_t rows) {
  return {rows * lane() / kWarp, rows * (lane() + 1) / kWarp};
}

}  // namespace pyscene::cuda
