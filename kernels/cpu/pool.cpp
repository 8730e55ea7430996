// The borders of all cells cut an image into a grid of pieces, each wholly inside or outside any
// cell. Forward reads every pixel once, in memory order, into the sum of its piece, and builds all
// levels from those. Backward goes the other way. A job is one block of an image's channels. Each
// thread takes one unbroken run of jobs: it then reads on where it has prefetched, and no two
// threads wait for the same new page.
#include "kernels/pool.h"

#include <numeric>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/lines.h"
#include "kernels/cpu/workers.h"

namespace pyscene::PYSCENE_LEVEL {
namespace {

constexpr int64_t kL1Bytes = 32 << 10, kL2Bytes = 256 << 10;
constexpr int64_t kRowsAtOnce = 16;  // as many streams as the hardware's prefetcher follows
constexpr int64_t kLongBand = 16;    // in vectors
// Not whole pages, or each prefetch would compete with a load for one cache set.
constexpr int64_t kPlaneLead = kLeadBytes + 2048 + kCacheLine;
constexpr int kMostCells = 1 << (kMaxLevels - 1);  // along one axis of one level

// One axis, cut into bands at every border of a cell. The finest level has all the others' borders.
class Bands {
 public:
  Bands(int64_t extent, int levels) {
    cuts_[0] = 0;
    for (int cell = 1; cell <= 1 << (levels - 1); ++cell)
      for (const int64_t cut : {cell_span(cell, levels - 1, extent).start,
                                cell_span(cell - 1, levels - 1, extent).stop})
        if (cut > cuts_[count_]) cuts_[++count_] = cut;
    Span* bands = cells_;
    for (int level = 0; level < levels; ++level)
      for (int cell = 0; cell < 1 << level; ++cell) {
        const Span span = cell_span(cell, level, extent);
        *bands++ = {band_at(span.start), band_at(span.stop)};
      }
  }

  int64_t count() const { return count_; }
  Span pixels(int64_t band) const { return {cuts_[band], cuts_[band + 1]}; }
  Span of_cell(int cell, int level) const { return cells_[(1 << level) - 1 + cell]; }
  int64_t length(Span bands) const { return cuts_[bands.stop] - cuts_[bands.start]; }

 private:
  int64_t band_at(int64_t pixel) const {
    return std::lower_bound(cuts_, cuts_ + count_, pixel) - cuts_;
  }

  int64_t count_ = 0;
  int64_t cuts_[2 * kMostCells];
  Span cells_[2 * kMostCells];
};

// How an image is cut into pieces, and into jobs.
struct Grid {
  Grid(const Pool& problem, bool backward, Context& context)
      : rows(problem.image.size[2], problem.levels),
        columns(problem.image.size[3], problem.levels),
        pieces(rows.count() * columns.count()),
        channels_last(problem.image.stride[1] == 1 && problem.image.stride[3] != 1) {
    const auto [images, channels, height, width] = problem.image.size;
    const int64_t all = ceil_div(channels, kLanes);
    const int64_t reads = channels_last ? all * height * width
                          : pieces == 1 ? channels * ceil_div(height * width, kLanes)
                                        : channels * height * ceil_div(width, kLanes);
    cycles = images * (2. * reads + 2. * all * pieces * problem.levels);
    const int threads = workers(context, images * all * height, cycles);
    const int64_t sharers = images < 8 * threads ? threads / std::gcd(images, threads) : 1;
    // Threads that wrote different channels of one pixel would fight over its cache lines.
    slices = backward && channels_last ? sharers : 1;
    // Pieces are best in the L1 cache, but large ones of channels-last pixels are best read whole.
    const int64_t room = channels_last && height * width > 4 * pieces ? kL2Bytes : kL1Bytes;
    const int64_t fit =
        std::max<int64_t>(1, room / (pieces * sizeof(Floats) * kGroupVectors)) * kGroupVectors;
    vectors = ceil_div(all, round_up(ceil_div(all, fit), sharers / slices));
    blocks = ceil_div(all, vectors);
    for (int64_t band = 0; !channels_last && band < columns.count(); ++band)
      band_of_column.resize(columns.pixels(band).stop, band);
  }

  Bands rows, columns;
  int64_t pieces;
  bool channels_last;
  std::vector<int32_t> band_of_column;
  int64_t vectors, blocks;  // of channels: the vectors in a block, and the blocks in an image
  int64_t slices;           // of an image's rows, each a job of its own
  double cycles;
};

template <typename Type>
class Block {
  using Element = typename Type::Element;

 public:
  Block(const Pool& problem, const Grid& grid)
      : problem_(problem),
        grid_(grid),
        row_vectors_(grid.columns.count() * grid.vectors),
        line_size_(round_up(problem.image.size[3], kLanes)),
        pieces_(grid.pieces * grid.vectors),
        spare_(std::max(row_vectors_, grid.channels_last ? 0 : grid.rows.count() * line_size_)) {}

  void open(int64_t job) {
    const int64_t slice = job / grid_.blocks % grid_.slices, height = problem_.image.size[2];
    const int64_t image = job / grid_.blocks / grid_.slices;
    const int64_t first = job % grid_.blocks * grid_.vectors * kLanes;
    slice_ = {height * slice / grid_.slices, height * (slice + 1) / grid_.slices};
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
      read_planes();
    write_cells();
  }

  void backward() {
    read_cells();
    if (grid_.channels_last)
      write_pixels();
    else if (planes_are_runs())
      for (int64_t c = 0; c < channels_; ++c) write_run(c);
    else
      for (int64_t c = 0; c < channels_; c += kLanes) write_planes(c);
  }

 private:
  Floats* piece(int64_t y, int64_t x) const {
    return pieces_ + y * row_vectors_ + x * grid_.vectors;
  }

  // Pieces and cells. A row of cells meets its rows of pieces through their sum, in spare_.

  template <typename Body>
  PYSCENE_INLINE void for_each_row_of_cells(Body body) const {
    for (int level = 0; level < problem_.levels; ++level)
      for (int y = 0; y < 1 << level; ++y) body(level, y, grid_.rows.of_cell(y, level));
  }

  template <typename Body>
  PYSCENE_INLINE void for_each_cell(int level, int y, Body body) const {
    const int64_t step = problem_.image.size[1] * problem_.cells.stride[1];
    const int64_t height = grid_.rows.length(grid_.rows.of_cell(y, level));
    Element* cell = cells_ + (first_cell(level) + (y << level)) * step;
    for (int x = 0; x < 1 << level; ++x, cell += step) {
      const Span columns = grid_.columns.of_cell(x, level);
      body(cell, columns, 1.f / (height * grid_.columns.length(columns)));
    }
  }

  // Sums the `span` of rows, each of so many vectors.
  template <typename Take>
  PYSCENE_INLINE static void sum_span(Floats* rows, Span span, int64_t vectors, int64_t width,
                                      Take take) {
    sum_lines<Float32>({reinterpret_cast<float*>(rows + span.start * vectors),
                        span.stop - span.start, vectors * kLanes, width},
                       Constant<0>{}, take);
  }

  void write_cells() {
    Floats* sums = spare_;
    for_each_row_of_cells([&](int level, int y, Span rows) {
      sum_span(pieces_, rows, row_vectors_, row_vectors_ * kLanes,
               [=](size_t at, Floats sum, int) { sums[at / kLanes] = sum; });
      for_each_cell(level, y, [&](Element* cell, Span columns, float share) {
        sum_span(sums, columns, grid_.vectors, channels_,
                 [=](int64_t c, Floats sum, int n) { write<Type>(cell + c, sum * share, n); });
      });
    });
  }

  void read_cells() {
    Floats *sums = spare_, *pieces = pieces_;
    const int64_t stride = problem_.cells.stride[1], vectors = grid_.vectors, size = row_vectors_;
    for_each_row_of_cells([&](int level, int y, Span rows) {
      std::fill_n(sums, size, Floats{});
      for_each_cell(level, y, [&](const Element* cell, Span columns, float share) {
        for_each_vector(channels_, [&](size_t c, int n) PYSCENE_INLINED {
          const Floats each = read<Type>(cell + c * stride, n, stride) * share;
          for (int64_t x = columns.start; x < columns.stop; ++x)
            sums[x * vectors + c / kLanes] += each;
        });
      });
      for (int64_t row = rows.start; row < rows.stop; ++row)
        for (int64_t i = 0; i < size; ++i) pieces[row * size + i] += sums[i];
    });
  }

  // Channels last.

  // Calls body(pixels, piece) for each unbroken stretch of a piece's pixels, in memory order.
  template <typename Body>
  PYSCENE_INLINE void for_each_stretch(Body body) const {
    const Array<4>& image = problem_.image;
    const bool joined =
        grid_.columns.count() == 1 && image.stride[2] == image.size[3] * image.stride[3];
    for (int64_t band = 0; band < grid_.rows.count(); ++band) {
      const int64_t top = std::max(grid_.rows.pixels(band).start, slice_.start);
      const int64_t bottom = std::min(grid_.rows.pixels(band).stop, slice_.stop);
      for (int64_t y = top, rows = joined ? bottom - top : 1; y < bottom; y += rows)
        for (int64_t x = 0; x < grid_.columns.count(); ++x) {
          const auto [start, stop] = grid_.columns.pixels(x);
          body(Lines<Element>{image_ + image.offset(0, 0, y, start), rows * (stop - start),
                              image.stride[3], channels_},
               piece(band, x));
        }
    }
  }

  // Adds the rows' sum to line[0], line[pitch] and so on. Short sums round less.
  PYSCENE_INLINE static void add_lines(Lines<Element> rows, int64_t lead, Floats* line, int pitch) {
    for (int64_t left = rows.count; left > 0; left -= kRowsAtOnce) {
      rows.count = std::min(left, kRowsAtOnce);
      sum_lines<Type>(rows, lead,
                      [=](size_t at, Floats sum, int) { line[at / kLanes * pitch] += sum; });
      rows.first += kRowsAtOnce * rows.step;
    }
  }

  void read_pixels() {
    // Whole pixels ahead, where the channels are this job's.
    const int64_t lead =
        round_up(2 * kLeadBytes, std::max<int64_t>(problem_.image.stride[3], 1) * sizeof(Element));
    for_each_stretch([=](Lines<Element> pixels, Floats* piece)
                         PYSCENE_INLINED { add_lines(pixels, lead, piece, 1); });
  }

  void write_pixels() {
    // Each piece is rounded once, in place.
    for (int64_t i = 0; i < grid_.pieces; ++i) {
      Floats* piece = pieces_ + i * grid_.vectors;
      for (int64_t v = 0; sizeof(Element) < sizeof(float) && v < grid_.vectors; ++v)
        write<Type>(reinterpret_cast<Element*>(piece) + v * kLanes, load(piece + v), kLanes);
    }
    for_each_stretch([](Lines<Element> pixels, const Floats* piece) PYSCENE_INLINED {
      fill_lines(pixels, reinterpret_cast<const Element*>(piece));
    });
  }

  // Planes, with one piece. A dense plane is then one run of memory, however narrow its rows.

  bool planes_are_runs() const {
    const Array<4>& image = problem_.image;
    return grid_.pieces == 1 && image.stride[3] == 1 && image.stride[2] == image.size[3];
  }

  int64_t area() const { return problem_.image.size[2] * problem_.image.size[3]; }

  void read_runs(int64_t first) {
    constexpr int64_t kFold = kGroupVectors * kLanes;
    const int64_t folds = area() / kFold, rest = area() % kFold;
    Floats sums[kLanes] = {};
    for (int plane = 0, planes = lanes_left(first, channels_); plane < planes; ++plane) {
      Element* run = image_ + (first + plane) * problem_.image.stride[1];
      Floats sum{};
      add_lines({run, folds, kFold, kFold}, kLeadBytes, &sum, 0);
      add_lines({run + folds * kFold, 1, 0, rest}, kLeadBytes, &sum, 0);
      sums[plane] = sum;
    }
    pieces_[first / kLanes] = reduce_each(sums, add);
  }

  void write_run(int64_t channel) {
    Element* run = image_ + channel * problem_.image.stride[1];
    const Floats value = splat(pieces_[channel / kLanes][channel % kLanes]);
    for_each_vector(area(), [&](int64_t at, int n) { write<Type>(run + at, value, n); });
  }

  // Planes, kLanes at a time. A block has a vector of columns of one band from each of them, and
  // transposing it makes the lanes channels, as in the pieces.

  // Calls body(band, x) for each block, whose first column is x.
  template <typename Body>
  PYSCENE_INLINE void for_each_block(Body body) const {
    const int64_t bands = grid_.rows.count(), width = problem_.image.size[3];
    for (int64_t band = 0; band < bands; ++band)
      for (int64_t x = 0; x < width; x += kLanes) body(band, x);
  }

  // Calls body(rows, plane, band) for each band of each plane, in memory order.
  template <typename Body>
  PYSCENE_INLINE void for_each_band(int64_t first, Body body) const {
    const int64_t step = problem_.image.stride[2], width = problem_.image.size[3];
    const int64_t bands = grid_.rows.count();
    for (int plane = 0, planes = lanes_left(first, channels_); plane < planes; ++plane) {
      Element* pixels = image_ + (first + plane) * problem_.image.stride[1];
      for (int64_t band = 0; band < bands; ++band) {
        const auto [start, stop] = grid_.rows.pixels(band);
        body(Lines<Element>{pixels + start * step, stop - start, step, width}, plane, band);
      }
    }
  }

  PYSCENE_INLINE void add_block(Floats* block, int64_t first, int64_t band, int64_t x) const {
    const int n = lanes_left(x, problem_.image.size[3]);
    const int32_t* bands = &grid_.band_of_column[x];
    const int64_t vectors = grid_.vectors;
    Floats *pieces = piece(band, 0) + first / kLanes, total{};
    transpose(block);
    PYSCENE_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      total += block[i];
      if (i + 1 == n || (i + 1 < n && bands[i + 1] != bands[i]))
        pieces[bands[i] * vectors] += std::exchange(total, Floats{});
    }
  }

  // Memory is quickest read in order, with the blocks kept in spare_ until the last plane is in.
  void read_planes_in_turn(int64_t first) {
    Floats* blocks = spare_;
    const int64_t size = line_size_;
    std::fill_n(blocks, grid_.rows.count() * size, Floats{});
    for_each_band(first, [=](Lines<Element> rows, int plane, int64_t band) PYSCENE_INLINED {
      add_lines(rows, kPlaneLead, blocks + band * size + plane, kLanes);
    });
    for_each_block([&](int64_t band, int64_t x) PYSCENE_INLINED {
      Floats block[kLanes];
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i) block[i] = blocks[band * size + x + i];
      add_block(block, first, band, x);
    });
  }

  // Short bands are quicker summed side by side in registers, while later planes are prefetched.
  template <typename Stride>
  PYSCENE_INLINE void read_planes_abreast(int64_t first, int planes, Stride stride) {
    const Array<4>& image = problem_.image;
    const int64_t apart = image.stride[1], step = image.stride[2], width = image.size[3];
    const Element* pixels = image_ + first * apart;
    Lookahead ahead{uintptr_t(pixels + planes * apart) + kLeadBytes,
                    ceil_div(width * sizeof(Element), ceil_div(width, kLanes))};
    for_each_block([&](int64_t band, int64_t x) PYSCENE_INLINED {
      const int n = lanes_left(x, width);
      Floats block[kLanes] = {};
      for (auto [y, stop] = grid_.rows.pixels(band); y < stop; ++y) {
        const Element* from = pixels + y * step + x * stride;
        PYSCENE_UNROLL
        for (int i = 0; i < kLanes; ++i, from += apart)
          if (i < planes) ahead.fetch(), block[i] += read<Type>(from, n, stride);
      }
      add_block(block, first, band, x);
    });
  }

  void read_planes() {
    const int64_t reads = problem_.image.size[2] * line_size_ / kLanes;
    if (problem_.image.stride[3] == 1 && reads >= kLongBand * grid_.rows.count())
      for (int64_t c = 0; c < channels_; c += kLanes) read_planes_in_turn(c);
    else
      with_stride(problem_.image.stride[3], [&](auto stride) {
        for_each_vector(channels_, [&](int64_t c, int n)
                                       PYSCENE_INLINED { read_planes_abreast(c, n, stride); });
      });
  }

  // Each band of each plane gets a line in spare_, which is then copied over its rows.
  void write_planes(int64_t first) {
    const int64_t vectors = grid_.vectors, last = problem_.image.size[3] - 1;
    const auto line = [lines = reinterpret_cast<Element*>(+spare_), size = line_size_](int64_t band,
                                                                                       int plane) {
      return lines + (band * kLanes + plane) * size;
    };
    for_each_block([&](int64_t band, int64_t x) PYSCENE_INLINED {
      const Floats* pieces = piece(band, 0) + first / kLanes;
      Floats block[kLanes];
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i)
        block[i] = pieces[grid_.band_of_column[std::min(x + i, last)] * vectors];
      transpose(block);
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i) write<Type>(line(band, i) + x, block[i], kLanes);
    });
    for_each_band(first, [=](Lines<Element> rows, int plane, int64_t band)
                             PYSCENE_INLINED { fill_lines(rows, line(band, plane)); });
  }

  const Pool& problem_;
  const Grid& grid_;
  const int64_t row_vectors_, line_size_;  // vectors in a row of pieces; elements in a padded row
  Buffer<Floats> pieces_, spare_;
  Span slice_{};
  int64_t channels_ = 0;
  Element *image_ = nullptr, *cells_ = nullptr;
};

void pool(const Pool& problem, bool backward, Context& context) {
  const Grid grid(problem, backward, context);
  const int64_t jobs = problem.image.size[0] * grid.slices * grid.blocks;
  const int runs = workers(context, jobs, grid.cycles);
  share(context, runs, grid.cycles, [&](Tasks& tasks) {
    with_type(problem.image.dtype, [&](auto type) {
      Block<decltype(type)> block(problem, grid);
      for (int64_t run; tasks.take(run);)
        for (int64_t job = jobs * run / runs; job < jobs * (run + 1) / runs; ++job) {
          block.open(job);
          backward ? block.backward() : block.forward();
        }
    });
  });
}

}  // namespace

void pool_forward(const Pool& problem, Context& context) { pool(problem, false, context); }
void pool_backward(const Pool& problem, Context& context) { pool(problem, true, context); }

}  // namespace pyscene::PYSCENE_LEVEL
