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
constexpr int64_t kRowsAtOnce = 16;          // as many streams as the hardware's prefetcher follows
constexpr int64_t kRunAtOnce = 32 * kLanes;  // short sums overlap in the pipeline, and round less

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

// Rows of one band that are summed in registers.
struct Strip {
  int32_t band, rows;
  bool opens_band;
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
    for (int64_t band = 0; band < columns.count(); ++band)
      band_of_column.resize(columns.pixels(band).stop, band);
    for (int32_t band = 0; band < rows.count(); ++band) {
      const auto [start, stop] = rows.pixels(band);
      for (int64_t y = start; y < stop; y += kRowsAtOnce)
        strips.push_back({band, int32_t(std::min(kRowsAtOnce, stop - y)), y == start});
    }
  }

  Bands rows, columns;
  std::vector<int32_t> band_of_column;
  std::vector<Strip> strips;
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
        pieces_(grid.pieces * grid.vectors),
        lines_(grid.channels_last ? 0
                                  : grid.rows.count() * round_up(problem.image.size[3], kLanes)) {}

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
    else if (planes_are_runs())
      for (int64_t c = 0; c < channels_; c += kLanes) read_runs(c);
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
    else if (planes_are_runs())
      for (int64_t c = 0; c < channels_; ++c) write_run(c);
    else
      for (int64_t c = 0; c < channels_; c += kLanes) write_planes(c);
  }

 private:
  Floats* piece(int64_t y, int64_t x) const {
    return pieces_ + (y * grid_.columns.count() + x) * grid_.vectors;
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

  void read_pixels() {
    const int64_t step = problem_.image.stride[3], channels = channels_;
    for_each_stretch([&](const Element* pixels, int64_t count, Floats* piece) {
      Lookahead ahead{uintptr_t(pixels) + kLeadBytes, kLanes * sizeof(Element)};
      const auto add_pixels = [&](auto at_once) {
        constexpr int kAtOnce = decltype(at_once)::value;
        for (; count >= kAtOnce; count -= kAtOnce, pixels += kAtOnce * step)
          for_each_vector(channels, [&](int64_t c, int n) {
            Floats sum{};
            PYSCENE_UNROLL
            for (int x = 0; x < kAtOnce; ++x) {
              ahead.fetch();
              sum += read<Type>(pixels + x * step + c, n);
            }
            piece[c / kLanes] += sum;
          });
      };
      add_pixels(std::integral_constant<int, 4>{});
      add_pixels(std::integral_constant<int, 1>{});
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

  // With one piece, a dense plane is one run of memory, however narrow its rows.
  bool planes_are_runs() const {
    const Array<4>& image = problem_.image;
    return grid_.pieces == 1 && image.stride[3] == 1 && image.stride[2] == image.size[3];
  }

  int64_t area() const { return problem_.image.size[2] * problem_.image.size[3]; }

  void read_runs(int64_t first) {
    Floats sums[kLanes] = {};
    for (int plane = 0, planes = lanes_left(first, channels_); plane < planes; ++plane) {
      const Element* run = image_ + (first + plane) * problem_.image.stride[1];
      for (int64_t left = area(); left > 0; left -= kRunAtOnce, run += kRunAtOnce) {
        Floats sum{};
        for_each_vector(std::min(left, kRunAtOnce),
                        [&](int64_t at, int n) { sum += read<Type>(run + at, n); });
        sums[plane] += sum;
      }
    }
    pieces_[first / kLanes] = reduce_each(sums, add);
  }

  void write_run(int64_t channel) {
    Element* run = image_ + channel * problem_.image.stride[1];
    const Floats value = splat(pieces_[channel / kLanes][channel % kLanes]);
    for_each_vector(area(), [&](int64_t at, int n) { write<Type>(run + at, value, n); });
  }

  // Calls body(rows, count, line, fresh) for up to kRowsAtOnce rows of one band at a time, in
  // memory order.
  template <typename Body>
  PYSCENE_INLINE void for_each_strip(int64_t first, Body body) const {
    const int64_t step = problem_.image.stride[2],
                  line_size = round_up(problem_.image.size[3], kLanes);
    const Strip *begin = grid_.strips.data(), *end = begin + grid_.strips.size();
    for (int plane = 0, planes = lanes_left(first, channels_); plane < planes; ++plane) {
      Element* rows = image_ + problem_.image.offset(0, first + plane, 0, 0);
      Floats* lines = lines_ + plane;
      for (const Strip* strip = begin; strip < end; rows += strip++->rows * step)
        body(rows, strip->rows, lines + strip->band * line_size, strip->opens_band);
    }
  }

  // Calls body(block, n, pieces, bands) for each square block of the lines. It has n columns, and
  // column i belongs to pieces[bands[i] * grid_.vectors].
  template <typename Body>
  PYSCENE_INLINE void for_each_block(int64_t first, Body body) const {
    const int64_t width = problem_.image.size[3];
    Floats* block = lines_;
    for (int64_t band = 0; band < grid_.rows.count(); ++band)
      for (int64_t x = 0; x < width; x += kLanes, block += kLanes)
        body(block, lanes_left(x, width), piece(band, 0) + first / kLanes,
             &grid_.band_of_column[x]);
  }

  // Sums each band down its columns, then transposes so that lanes are channels, as in the pieces.
  void read_planes(int64_t first) {
    const int64_t step = problem_.image.stride[2], width = problem_.image.size[3];
    const int64_t pace = ceil_div(width * sizeof(Element), ceil_div(width, kLanes));
    with_stride(problem_.image.stride[3], [&](auto stride) {
      for_each_strip(first, [&](const Element* rows, int64_t count, Floats* line,
                                bool fresh) __attribute__((always_inline)) {
        Lookahead ahead{uintptr_t(rows + count * step) + kLeadBytes, pace};
        for_each_vector(width, [&](int64_t x, int n) __attribute__((always_inline)) {
          const Element* from = rows + x * stride;
          Floats sum = fresh ? Floats{} : line[x];
          for (int64_t y = 0; y < count; ++y, from += step) {
            ahead.fetch();
            sum += read<Type>(from, n, stride);
          }
          line[x] = sum;
        });
      });
    });

    const int64_t vectors = grid_.vectors;
    for_each_block(first, [&](const Floats* block, int n, Floats* pieces, const int32_t* bands) {
      Floats columns[kLanes], total{};
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i) columns[i] = block[i];
      transpose(columns);
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        total += columns[i];
        if (i + 1 == n || (i + 1 < n && bands[i + 1] != bands[i]))
          pieces[bands[i] * vectors] += std::exchange(total, Floats{});
      }
    });
  }

  void write_planes(int64_t first) {
    const int64_t step = problem_.image.stride[2], width = problem_.image.size[3],
                  vectors = grid_.vectors;
    for_each_block(first, [&](Floats* block, int n, const Floats* pieces, const int32_t* bands) {
      Floats columns[kLanes];
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i) columns[i] = pieces[bands[std::min(i, n - 1)] * vectors];
      transpose(columns);
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i) block[i] = columns[i];
    });

    // A whole vector is the quicker store, where later rows will overwrite its excess.
    const Element* end = image_ + channels_ * problem_.image.stride[1];
    for_each_strip(first, [&](Element* row, int64_t count, const Floats* line,
                              bool) __attribute__((always_inline)) {
      for (int64_t y = 0; y < count; ++y, row += step)
        for_each_vector(width, [&](int64_t x, int n) {
          write<Type>(row + x, line[x], end - (row + x) >= kLanes ? kLanes : n);
        });
    });
  }

  const Pool& problem_;
  const Grid& grid_;
  Buffer<Floats> pieces_;
  // For kLanes planes of a planar image: a value for each band, vector of columns and plane.
  Buffer<Floats> lines_;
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
