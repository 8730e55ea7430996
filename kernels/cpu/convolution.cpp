// Winograd's F(4×4, 3×3), which gets 4×4 outputs from a 6×6 tile of the input with a quarter of the
// multiplications. A task takes a few tiles to the Winograd domain, multiplies them with the
// filters at each of its 36 points, and brings the products back while they are in the cache.
#include <array>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/workers.h"

namespace pyscene::PYSCENE_LEVEL {
namespace {

constexpr int kStep = kWinogradSide - 2;  // between tiles
constexpr int kGroup = 6;                 // tiles that are multiplied together
constexpr int kVectors = kRegisters / 8;  // of outputs; with a group, their sums fill the registers
constexpr int kTaskTiles = 4 * kGroup;

using Line = std::array<Floats, kWinogradSide>;

// Both are for the interpolation points 0, 1, −1, 2, −2 and infinity.
PYSCENE_INLINE Line to_points(const Line& x) {
  const Floats a = x[4] - 4 * x[2], b = x[3] - 4 * x[1], c = x[4] - x[2], d = 2 * (x[3] - x[1]);
  return {4 * (x[0] - x[2]) + c, a + b, a - b, c + d, c - d, x[5] - x[3] - 2 * d};
}

PYSCENE_INLINE Line from_points(const Line& y) {
  const Floats a = y[1] + y[2], b = y[1] - y[2], c = y[3] + y[4], d = y[3] - y[4];
  return {y[0] + a + c, b + 2 * d, a + 4 * c, b + 8 * d + y[5]};
}

// Applies `line` down and then across the tile that get(row, column) gives, for Side×Side results.
template <int Side, Line line(const Line&), typename Get, typename Put>
PYSCENE_INLINE void transform(Get get, Put put) {
  Line columns[kWinogradSide];
  PYSCENE_UNROLL
  for (int x = 0; x < kWinogradSide; ++x)
    columns[x] = line({get(0, x), get(1, x), get(2, x), get(3, x), get(4, x), get(5, x)});
  PYSCENE_UNROLL
  for (int y = 0; y < Side; ++y) {
    const Line row = line(
        {columns[0][y], columns[1][y], columns[2][y], columns[3][y], columns[4][y], columns[5][y]});
    PYSCENE_UNROLL
    for (int x = 0; x < Side; ++x) put(y, x, row[x]);
  }
}

class Tiles {
 public:
  explicit Tiles(const Convolution& problem)
      : problem_(problem),
        channels_(problem.input.size[1]),
        pitch_(kTaskTiles * channels_ + kFilterBlock),
        zeros_(channels_),
        points_(kWinogradPoints * pitch_),
        products_(kWinogradPoints * kProductPitch) {
    std::fill_n(+zeros_, channels_, 0.f);
  }

  // Tiles are numbered image by image and row by row.
  void convolve(int64_t first, int count) {
    const int64_t down = ceil_div(problem_.output.size[2], kStep);
    const int64_t across = ceil_div(problem_.output.size[3], kStep);
    for (int i = 0; i < round_up(count, kGroup); ++i) {
      const int64_t tile = first + std::min(i, count - 1);
      corners_[i] = {tile / across / down, tile / across % down * kStep, tile % across * kStep};
      read(corners_[i], points_ + i * channels_);
    }
    convolve_from<kVectors>(0, count);
  }

 private:
  struct Corner {
    int64_t image, row, column;
  };

  // Pitches are odd numbers of cache lines, so that a tile's points fall into different sets.
  static constexpr int kProductPitch = kTaskTiles * kVectors + kFilterBlock / kLanes;

  // A pixel's channels, or null outside the image.
  static float* pixel(const Array<4>& maps, int64_t image, int64_t row, int64_t column) {
    if (row < 0 || row >= maps.size[2] || column < 0 || column >= maps.size[3]) return nullptr;
    return maps.as<float>() + maps.offset(image, 0, row, column);
  }

  void read(const Corner& corner, float* points) const {
    const int64_t top = corner.row - problem_.padding, left = corner.column - problem_.padding;
    const float* pixels[kWinogradSide][kWinogradSide];
    for (int y = 0; y < kWinogradSide; ++y)
      for (int x = 0; x < kWinogradSide; ++x) {
        const float* found = pixel(problem_.input, corner.image, top + y, left + x);
        pixels[y][x] = found ? found : +zeros_;
      }
    for (int64_t at = 0, end = channels_, pitch = pitch_; at < end; at += kLanes)
      transform<kWinogradSide, to_points>(
          [&](int y, int x) PYSCENE_INLINED { return load(pixels[y][x] + at); },
          [&](int y, int x, Floats value)
              PYSCENE_INLINED { store(points + (y * kWinogradSide + x) * pitch + at, value); });
  }

  // The output channels from `at` on, as many vectors of them at a time as fit.
  template <int Vectors>
  void convolve_from(int64_t at, int count) {
    for (; at + Vectors * kLanes <= problem_.output.size[1]; at += Vectors * kLanes) {
      for (int point = 0; point < kWinogradPoints; ++point)
        for (int tile = 0; tile < count; tile += kGroup) multiply<Vectors>(point, tile, at);
      for (int tile = 0; tile < count; ++tile) write(tile, at, Vectors);
    }
    if constexpr (Vectors * kLanes > kFilterBlock) convolve_from<Vectors / 2>(at, count);
  }

  template <int Vectors>
  PYSCENE_INLINE void multiply(int point, int tile, int64_t at) {
    const int64_t channels = channels_, block = kWinogradPoints * channels;
    const float* inputs = points_ + point * pitch_ + tile * channels;
    const float* filters[Vectors];
    for (int v = 0; v < Vectors; ++v, at += kLanes)
      filters[v] = problem_.filters + at % kFilterBlock +
                   (at / kFilterBlock * block + point * channels) * kFilterBlock;

    Floats sums[kGroup][Vectors] = {};
    for (int64_t c = 0; c < channels; ++c) {
      Floats weights[Vectors];
      PYSCENE_UNROLL
      for (int v = 0; v < Vectors; ++v) weights[v] = load(filters[v] + c * kFilterBlock);
      // The next point's filters, one vector with each group.
      __builtin_prefetch(filters[tile / kGroup % Vectors] + (channels + c) * kFilterBlock, 0, 2);
      PYSCENE_UNROLL
      for (int i = 0; i < kGroup; ++i) PYSCENE_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sums[i][v] = fma(splat(inputs[i * channels + c]), weights[v], sums[i][v]);
    }
    Floats* products = products_ + point * kProductPitch + tile * kVectors;
    PYSCENE_UNROLL
    for (int i = 0; i < kGroup; ++i) PYSCENE_UNROLL
    for (int v = 0; v < Vectors; ++v) products[i * kVectors + v] = sums[i][v];
  }

  void write(int tile, int64_t at, int vectors) const {
    const auto [image, top, left] = corners_[tile];
    float* pixels[kStep][kStep];
    for (int y = 0; y < kStep; ++y)
      for (int x = 0; x < kStep; ++x)
        pixels[y][x] = pixel(problem_.output, image, top + y, left + x);
    for (int v = 0; v < vectors; ++v, at += kLanes) {
      const Floats bias = load(problem_.bias + at), *products = products_ + tile * kVectors + v;
      transform<kStep, from_points>(
          [&](int y, int x)
              PYSCENE_INLINED { return products[(y * kWinogradSide + x) * kProductPitch]; },
          [&](int y, int x, Floats value) PYSCENE_INLINED {
            if (pixels[y][x]) store(pixels[y][x] + at, max(value + bias, Floats{}));
          });
    }
  }

  const Convolution& problem_;
  const int64_t channels_, pitch_;
  Buffer<float> zeros_, points_;
  Buffer<Floats> products_;
  Corner corners_[kTaskTiles];
};

}  // namespace

void convolve(const Convolution& problem, Context& context) {
  const auto [images, outputs, height, width] = problem.output.size;
  const int64_t count = images * ceil_div(height, kStep) * ceil_div(width, kStep);
  const int64_t groups = ceil_div(count, kGroup);
  const int64_t shares = std::min(groups, round_up(ceil_div(count, kTaskTiles), context.threads()));
  const double cycles = 0.5 * count * kWinogradPoints * problem.input.size[1] * outputs / kLanes;
  share(context, shares, cycles, [&](Tasks& tasks) {
    Tiles tiles(problem);
    for (int64_t task; tasks.take(task);) {
      const int64_t first = groups * task / shares * kGroup;
      tiles.convolve(first, std::min(count, groups * (task + 1) / shares * kGroup) - first);
    }
  });
}

}  // namespace pyscene::PYSCENE_LEVEL
