// The borders of all cells cut an image into a grid of pieces, each wholly inside or outside any
// cell. Forward reads every pixel once, in memory order, into the sum of its piece, and builds all
// levels from those. Backward goes the other way. A task is one image and one block of its
// channels.
#include "kernels/pool.h"

#include <vector>

#include "kernels/cpu/elements.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/workers.h"

namespace pyscene::PYSCENE_LEVEL {
namespace {

constexpr int64_t kMaxPieceBytes = 256 << 10;  // a task's pieces stay in the L2 cache
constexpr int64_t kPrefetchBytes = 4096;

// One axis, cut into bands at every border of a cell. The finest level has all the others' borders.
class Bands {
 public:
  Bands(int64_t extent, int levels) {
    for (int cell = 0; cell < 1 << (levels - 1); ++cell) {
      const Span span = cell_span(cell, levels - 1, extent);
      cuts_.insert(cuts_.end(), {span.start, span.stop});
    }
    std::sort(cuts_.begin(), cuts_.end());
    cuts_.erase(std::unique(cuts_.begin(), cuts_.end()), cuts_.end());
    for (int level = 0; level < levels; ++level)
      for (int cell = 0; cell < 1 << level; ++cell) {
        const Span span = cell_span(cell, level, extent);
        cells_.push_back({band_at(span.start), band_at(span.stop)});
      }
  }

  int64_t count() const { return cuts_.size() - 1; }
  Span pixels(int64_t band) const { return {cuts_[band], cuts_[band + 1]}; }
  Span of_cell(int cell, int level) const { return cells_[(1 << level) - 1 + cell]; }
  int64_t length(Span bands) const { return cuts_[bands.stop] - cuts_[bands.start]; }

 private:
  int64_t band_at(int64_t pixel) const {
    return std::lower_bound(cuts_.begin(), cuts_.end(), pixel) - cuts_.begin();
  }

  std::vector<int64_t> cuts_;
  std::vector<Span> cells_;
};

struct Grid {
  Grid(const Pool& problem, int threads)
      : rows(problem.image.size[2], problem.levels),
        columns(problem.image.size[3], problem.levels),
        pieces(rows.count() * columns.count()),
        channels_last(problem.image.stride[1] == 1 && problem.image.stride[3] != 1) {
    const int64_t images = problem.image.size[0], all = ceil_div(problem.image.size[1], kLanes);
    const int64_t fit = std::max<int64_t>(1, kMaxPieceBytes / (pieces * sizeof(Floats)));
    const int64_t sharers = ceil_div(channels_last ? threads : 4 * threads, images);
    vectors = ceil_div(all, std::max(ceil_div(all, fit), sharers));
    blocks = ceil_div(all, vectors);
  }

  Bands rows, columns;
  int64_t pieces;
  bool channels_last;
  int64_t vectors, blocks;  // of channels: the vectors in a block, and the blocks in an image
};

template <typename Type>
class Block {
  using Element = typename Type::Element;

 public:
  Block(const Pool& problem, const Grid& grid)
      : problem_(problem),
        grid_(grid),
        width_(problem.image.size[3]),
        width_vectors_(ceil_div(width_, kLanes)),
        pieces_(grid.pieces * grid.vectors),
        lines_(grid.channels_last ? 0 : kLanes * grid.rows.count() * width_vectors_ + 1) {}

  void open(int64_t task) {
    const int64_t image = task / grid_.blocks, first = task % grid_.blocks * grid_.vectors * kLanes;
    channels_ = std::min(grid_.vectors * kLanes, problem_.image.size[1] - first);
    image_ = problem_.image.as<Element>() + problem_.image.offset(image, first, 0, 0);
    cells_ = problem_.cells.as<Element>() + problem_.cells.offset(image, first);
    std::fill_n(+pieces_, grid_.pieces * grid_.vectors, Floats{});
  }

  void forward() {
    if (grid_.channels_last)
      read_pixels();
    else
      for (int64_t c = 0; c < channels_; c += kLanes) read_planes(c);
    for_each_cell([&](Element* cell, Span rows, Span columns, float share) {
      for_each_vector(channels_, [&](int64_t c, int n) {
        Floats sum{};
        for (int64_t y = rows.start; y < rows.stop; ++y)
          for (int64_t x = columns.start; x < columns.stop; ++x) sum += piece(y, x)[c / kLanes];
        write<Type>(cell + c, sum * share, n);
      });
    });
  }

  void backward() {
    const int64_t stride = problem_.cells.stride[1];
    for_each_cell([&](const Element* cell, Span rows, Span columns, float share) {
      for_each_vector(channels_, [&](int64_t c, int n) {
        const Floats each = read<Type>(cell + c * stride, n, stride) * share;
        for (int64_t y = rows.start; y < rows.stop; ++y)
          for (int64_t x = columns.start; x < columns.stop; ++x) piece(y, x)[c / kLanes] += each;
      });
    });
    if (grid_.channels_last)
      write_pixels();
    else
      for (int64_t c = 0; c < channels_; c += kLanes) write_planes(c);
  }

 private:
  Floats* piece(int64_t y, int64_t x) const {
    return pieces_ + (y * grid_.columns.count() + x) * grid_.vectors;
  }

  // For planar images: one value for each column, of one band of one of kLanes channels.
  Floats* line(int plane, int64_t band) const {
    return lines_ + (plane * grid_.rows.count() + band) * width_vectors_;
  }

  template <typename Body>
  void for_each_cell(Body body) const {
    Element* cell = cells_;
    for (int level = 0; level < problem_.levels; ++level)
      for (int y = 0; y < 1 << level; ++y)
        for (int x = 0; x < 1 << level; ++x) {
          const Span rows = grid_.rows.of_cell(y, level), columns = grid_.columns.of_cell(x, level);
          body(cell, rows, columns,
               1.f / (grid_.rows.length(rows) * grid_.columns.length(columns)));
          cell += problem_.image.size[1] * problem_.cells.stride[1];
        }
  }

  // Calls body(pixels, count, piece) for each piece's part of each row, in memory order.
  template <typename Body>
  PYSCENE_INLINE void for_each_stretch(Body body) const {
    for (int64_t band = 0; band < grid_.rows.count(); ++band)
      for (auto [y, stop] = grid_.rows.pixels(band); y < stop; ++y)
        for (int64_t x = 0; x < grid_.columns.count(); ++x) {
          const Span span = grid_.columns.pixels(x);
          body(image_ + problem_.image.offset(0, 0, y, span.start), span.stop - span.start,
               piece(band, x));
        }
  }

  // The sum of `count` vectors that lie `step` apart, in two chains to hide the latency of adding.
  PYSCENE_INLINE static Floats sum(const Element* from, int64_t count, int64_t step, int n,
                                   int64_t stride) {
    const auto next = [&] {
      __builtin_prefetch(reinterpret_cast<const char*>(from) + kPrefetchBytes);
      return read<Type>(std::exchange(from, from + step), n, stride);
    };
    Floats even{}, odd = count % 2 ? next() : Floats{};
    for (int64_t pair = 0; pair < count / 2; ++pair) even += next(), odd += next();
    return even + odd;
  }

  // So many streams at once keep the hardware's prefetcher on course.
  static constexpr int64_t kStreams = 16;

  void read_pixels() {
    const int64_t step = problem_.image.stride[3], channels = channels_;
    for_each_stretch([&](const Element* pixels, int64_t count, Floats* piece) {
      for (int64_t x = 0; x < count; x += kStreams)
        for_each_vector(channels, [&](int64_t c, int n) {
          piece[c / kLanes] +=
              sum(pixels + x * step + c, std::min(kStreams, count - x), step, n, 1);
        });
    });
  }

  void write_pixels() {
    const int64_t step = problem_.image.stride[3], channels = channels_;
    for_each_stretch([&](Element* pixels, int64_t count, const Floats* piece) {
      for (int64_t x = 0; x < count; ++x)
        for_each_vector(channels, [&](int64_t c, int n) {
          write<Type>(pixels + x * step + c, piece[c / kLanes], n);
        });
    });
  }

  // Sums each band down its columns, then transposes so that lanes are channels, as in the pieces.
  void read_planes(int64_t first) {
    const int planes = lanes_left(first, channels_);
    const int64_t step = problem_.image.stride[2], stride = problem_.image.stride[3],
                  width = width_;
    for (int plane = 0; plane < planes; ++plane)
      for (int64_t band = 0; band < grid_.rows.count(); ++band) {
        Floats* sums = line(plane, band);
        const auto [start, stop] = grid_.rows.pixels(band);
        for (int64_t y = start; y < stop; y += kStreams) {
          const Element* rows = image_ + problem_.image.offset(0, first + plane, y, 0);
          const int64_t count = std::min(kStreams, stop - y);
          const bool fresh = y == start;
          for_each_vector(width, [&](int64_t x, int n) {
            const Floats part = sum(rows + x * stride, count, step, n, stride);
            sums[x / kLanes] = fresh ? part : sums[x / kLanes] + part;
          });
        }
      }

    for (int64_t band = 0; band < grid_.rows.count(); ++band) {
      Floats columns[kLanes];
      for (int64_t x = 0; x < grid_.columns.count(); ++x) {
        Floats total{};
        for (auto [column, stop] = grid_.columns.pixels(x); column < stop; ++column) {
          if (column % kLanes == 0) {
            PYSCENE_UNROLL
            for (int plane = 0; plane < kLanes; ++plane)
              columns[plane] = line(std::min(plane, planes - 1), band)[column / kLanes];
            transpose(columns);
          }
          total += columns[column % kLanes];
        }
        piece(band, x)[first / kLanes] = total;
      }
    }
  }

  void write_planes(int64_t first) {
    const int64_t width = width_, step = problem_.image.stride[2];
    for (int64_t band = 0; band < grid_.rows.count(); ++band) {
      Floats columns[kLanes] = {};
      for (int64_t x = 0; x < grid_.columns.count(); ++x)
        for (auto [column, stop] = grid_.columns.pixels(x); column < stop; ++column) {
          columns[column % kLanes] = piece(band, x)[first / kLanes];
          if (column % kLanes != kLanes - 1 && column != width - 1) continue;
          transpose(columns);
          PYSCENE_UNROLL
          for (int plane = 0; plane < kLanes; ++plane)
            line(plane, band)[column / kLanes] = columns[plane];
        }
    }

    for (int plane = 0; plane < lanes_left(first, channels_); ++plane) {
      Element* row = image_ + problem_.image.offset(0, first + plane, 0, 0);
      for (int64_t band = 0; band < grid_.rows.count(); ++band) {
        const Floats* values = line(plane, band);
        for (auto [y, stop] = grid_.rows.pixels(band); y < stop; ++y, row += step)
          for_each_vector(width,
                          [&](int64_t x, int n) { write<Type>(row + x, values[x / kLanes], n); });
      }
    }
  }

  const Pool& problem_;
  const Grid& grid_;
  const int64_t width_, width_vectors_;
  Buffer<Floats> pieces_, lines_;
  int64_t channels_ = 0;
  Element *image_ = nullptr, *cells_ = nullptr;
};

template <typename Pass>
void pool(const Pool& problem, Context& context, Pass pass) {
  const Grid grid(problem, context.threads());
  const auto [images, channels, height, width] = problem.image.size;
  const double cycles =
      double(images) * channels * (height * width + 4 * first_cell(problem.levels)) / 4;
  share(context, images * grid.blocks, cycles, [&](Tasks& tasks) {
    with_type(problem.image.dtype, [&](auto type) {
      Block<decltype(type)> block(problem, grid);
      for (int64_t task; tasks.take(task);) {
        block.open(task);
        pass(block);
      }
    });
  });
}

}  // namespace

void pool_forward(const Pool& problem, Context& context) {
  pool(problem, context, [](auto& block) { block.forward(); });
}

void pool_backward(const Pool& problem, Context& context) {
  pool(problem, context, [](auto& block) { block.backward(); });
}

}  // namespace pyscene::PYSCENE_LEVEL
