// Forward reads every pixel once, into the sum of its piece, from which pyramid.h builds all
// levels. Backward goes the other way. A job is one block of an image's channels. Each thread takes
// one unbroken run of jobs: it then reads on where it has prefetched, and no two threads wait for
// the same new page.
#include "kernels/pool.h"

#include <numeric>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/pyramid.h"

namespace pyscene::PYSCENE_LEVEL {
namespace {

constexpr int64_t kL1Bytes = 32 << 10, kL2Bytes = 256 << 10;
constexpr int64_t kRowsAtOnce = 16;    // as many streams as the hardware's prefetcher follows
constexpr int64_t kLongStrip = 16;     // in vectors
constexpr int64_t kSmallPlane = 2048;  // in pixels
// Not whole pages, or each prefetch would compete with a load for one cache set.
constexpr int64_t kPlaneLead = kLeadBytes + 2048 + kCacheLine;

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
    small_pieces = height * width <= 4 * pieces;
    // Pieces are best in the L1 cache, but large ones of channels-last pixels are best read whole.
    const int64_t room = channels_last && !small_pieces ? kL2Bytes : kL1Bytes;
    const int64_t fit =
        std::max<int64_t>(1, room / (pieces * sizeof(Floats) * kGroupVectors)) * kGroupVectors;
    vectors = ceil_div(all, round_up(ceil_div(all, fit), sharers / slices));
    blocks = ceil_div(all, vectors);
    if (channels_last) return;
    for (int64_t strip = 0; strip < columns.count(); ++strip)
      strip_of_column.resize(columns.pixels(strip).stop, strip);
    if (better_whole(problem.image, backward)) list_pixels(height * width);
  }

  // Whether to transpose every pixel of a plane, and not just one line for each strip of rows. The
  // figures are cycles for kLanes planes, on Zen 5.
  bool better_whole(const Array<4>& image, bool backward) const {
    const int64_t height = image.size[2], width = image.size[3], area = height * width;
    if (image.stride[3] != 1 || image.stride[2] != width) return false;
    if (pieces == 1 || area < 2 * kLanes || area > kSmallPlane) return false;
    const int64_t across = ceil_div(width, kLanes), blocks = rows.count() * across;
    const double by_strips = backward ? 40. * height * across + 90 * blocks + 130 * rows.count()
                                      : 21. * height * across + 70 * blocks;
    return area * (image.dtype == Dtype::float32 ? 3.5 : 2.5) < by_strips;
  }

  void list_pixels(int64_t area) {
    piece_of_pixel.reserve(area + 1);
    for (int64_t strip = 0; strip < rows.count(); ++strip)
      for (auto [y, stop] = rows.pixels(strip); y < stop; ++y)
        for (const int32_t column : strip_of_column)
          piece_of_pixel.push_back((strip * columns.count() + column) * vectors);
    piece_of_pixel.push_back(-1);
  }

  Axis rows, columns;
  int64_t pieces;
  bool channels_last, small_pieces;
  std::vector<int32_t> strip_of_column;
  std::vector<int32_t> piece_of_pixel;  // in vectors; only if planes are transposed whole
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
        pyramid_(problem, grid.rows, grid.columns, grid.vectors),
        pieces_(pyramid_.pieces()),
        spare_(grid.channels_last ? 0 : grid.rows.count() * line_size_) {}

  void open(int64_t job) {
    const int64_t slice = job / grid_.blocks % grid_.slices, height = problem_.image.size[2];
    const int64_t image = job / grid_.blocks / grid_.slices;
    const int64_t first = job % grid_.blocks * grid_.vectors * kLanes;
    slice_ = {height * slice / grid_.slices, height * (slice + 1) / grid_.slices};
    channels_ = std::min(grid_.vectors * kLanes, problem_.image.size[1] - first);
    image_ = problem_.image.as<Element>() + problem_.image.offset(image, first, 0, 0);
    const bool last = first + channels_ == problem_.image.size[1];
    next_job_ = problem_.image.offset(last, last ? -first : channels_, 0, 0);
    cells_ = problem_.cells.as<Element>() + problem_.cells.offset(image, first);
  }

  void forward() {
    if (grid_.channels_last && grid_.small_pieces)
      read_rectangles({image_, problem_.image.stride[2], problem_.image.stride[3]});
    else if (grid_.channels_last)
      read_pixels();
    else if (planes_are_runs())
      for (int64_t c = 0; c < channels_; c += kLanes) read_runs(c);
    else if (!grid_.piece_of_pixel.empty())
      read_whole_planes();
    else
      read_planes();
    pyramid_.write_cells(cells_, channels_);
  }

  void backward() {
    pyramid_.read_cells(cells_, channels_);
    if (grid_.channels_last)
      write_pixels();
    else if (planes_are_runs())
      for (int64_t c = 0; c < channels_; ++c) write_run(c);
    else if (!grid_.piece_of_pixel.empty())
      write_whole_planes();
    else
      for (int64_t c = 0; c < channels_; c += kLanes) write_planes(c);
  }

 private:
  Floats* piece(int64_t y, int64_t x) const {
    return pieces_ + y * row_vectors_ + x * grid_.vectors;
  }

  void clear_pieces() { std::fill_n(pieces_, grid_.pieces * grid_.vectors, Floats{}); }

  // Channels last.

  // Calls body(pixels, piece) for each unbroken stretch of a piece's pixels, in memory order.
  template <typename Body>
  PYSCENE_INLINE void for_each_stretch(Body body) const {
    const Array<4>& image = problem_.image;
    const bool joined =
        grid_.columns.count() == 1 && image.stride[2] == image.size[3] * image.stride[3];
    for (int64_t strip = 0; strip < grid_.rows.count(); ++strip) {
      const int64_t top = std::max(grid_.rows.pixels(strip).start, slice_.start);
      const int64_t bottom = std::min(grid_.rows.pixels(strip).stop, slice_.stop);
      for (int64_t y = top, rows = joined ? bottom - top : 1; y < bottom; y += rows)
        for (int64_t x = 0; x < grid_.columns.count(); ++x) {
          const auto [start, stop] = grid_.columns.pixels(x);
          body(Lines<Element>{image_ + image.offset(0, 0, y, start), rows * (stop - start),
                              image.stride[3], channels_},
               piece(strip, x));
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

  // Small pieces are quicker summed one by one, while the next job's channels are prefetched.
  void read_rectangles(Table<Element> pixels) {
    const int64_t lead = next_job_ * sizeof(Element) + kCacheLine - 1;
    for_each_vector_group(channels_, [&](int64_t at, auto vectors, int n) {
      const Table<Element> group{pixels.first + at, pixels.down, pixels.across};
      pyramid_.template set_pieces<decltype(vectors)::value>(
          at, [=](const Axis::Strip& row, const Axis::Strip& column) PYSCENE_INLINED {
            return sum_rectangle<Type, decltype(vectors)::value>(group, row.pixels, column.pixels,
                                                                 n, lead);
          });
    });
  }

  void read_pixels() {
    clear_pieces();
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
    const int64_t next = next_job_, width = grid_.blocks > 1 && grid_.small_pieces ? channels_ : 0;
    for_each_stretch([=](Lines<Element> pixels, const Floats* piece) PYSCENE_INLINED {
      for (int64_t i = 0; width && i < pixels.count; ++i)
        prefetch(pixels.first + i * pixels.step + next, width);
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

  // Small dense planes, kLanes at a time. A block has a vector of pixels from each, whatever rows
  // they are in, and transposing it makes the lanes channels. Short elements stay two to a lane.

  static constexpr int kPerLane = sizeof(float) / sizeof(Element), kStep = kPerLane * kLanes;

  // Calls body(first plane, planes, first pixel, pixels done already) for each block. The last of a
  // plane overlaps the one before.
  template <typename Body>
  PYSCENE_INLINE void for_each_whole_block(Body body) const {
    const int64_t area = this->area();
    for_each_vector(channels_, [&](int64_t first, int planes) PYSCENE_INLINED {
      int64_t at = 0;
      for (; at + kStep <= area; at += kStep) body(first, planes, at, 0);
      if (at < area) body(first, planes, area - kStep, at + kStep - area);
    });
  }

  __attribute__((noinline)) void read_whole_planes() {
    clear_pieces();
    const int64_t apart = problem_.image.stride[1];
    Floats total{};
    for_each_whole_block([&](int64_t first, int planes, int64_t at, int done) PYSCENE_INLINED {
      const Element* from = image_ + first * apart + at;
      Ints block[kLanes] = {};
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i, from += apart)
        if (i < planes) __builtin_prefetch(from + kLanes * apart), block[i] = load<Ints>(from);
      transpose(block);
      const int32_t* places = &grid_.piece_of_pixel[at];
      Floats* pieces = pieces_ + first / kLanes;
      PYSCENE_UNROLL
      for (int i = 0; i < kStep; ++i) {
        if (i < done) continue;
        total += Type::unpack(block[i / kPerLane], i % kPerLane);
        if (places[i + 1] != places[i]) pieces[places[i]] += std::exchange(total, Floats{});
      }
    });
  }

  __attribute__((noinline)) void write_whole_planes() {
    for (int64_t i = 0; kPerLane > 1 && i < grid_.pieces * grid_.vectors; ++i)
      pieces_[i] = Floats(Type::bits(pieces_[i]));
    const int64_t apart = problem_.image.stride[1];
    for_each_whole_block([&](int64_t first, int planes, int64_t at, int) PYSCENE_INLINED {
      const int32_t* places = &grid_.piece_of_pixel[at];
      const Floats* pieces = pieces_ + first / kLanes;
      Ints block[kLanes] = {};
      PYSCENE_UNROLL
      for (int i = 0; i < kStep; ++i)
        block[i / kPerLane] |= Ints(pieces[places[i]]) << 16 * (i % kPerLane);
      transpose(block);
      Element* to = image_ + first * apart + at;
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i, to += apart)
        if (i < planes) __builtin_prefetch(to + kLanes * apart), store(to, block[i]);
    });
  }

  // Other planes, kLanes at a time. A block has a vector of columns of one strip from each of them,
  // and transposing it makes the lanes channels, as in the pieces.

  // Calls body(strip, x) for each block, whose first column is x.
  template <typename Body>
  PYSCENE_INLINE void for_each_block(Body body) const {
    const int64_t strips = grid_.rows.count(), width = problem_.image.size[3];
    for (int64_t strip = 0; strip < strips; ++strip)
      for (int64_t x = 0; x < width; x += kLanes) body(strip, x);
  }

  // Calls body(rows, plane, strip) for each strip of each plane, in memory order.
  template <typename Body>
  PYSCENE_INLINE void for_each_strip(int64_t first, Body body) const {
    const int64_t step = problem_.image.stride[2], width = problem_.image.size[3];
    const int64_t strips = grid_.rows.count();
    for (int plane = 0, planes = lanes_left(first, channels_); plane < planes; ++plane) {
      Element* pixels = image_ + (first + plane) * problem_.image.stride[1];
      for (int64_t strip = 0; strip < strips; ++strip) {
        const auto [start, stop] = grid_.rows.pixels(strip);
        body(Lines<Element>{pixels + start * step, stop - start, step, width}, plane, strip);
      }
    }
  }

  PYSCENE_INLINE void add_block(Floats* block, int64_t first, int64_t strip, int64_t x) const {
    const int n = lanes_left(x, problem_.image.size[3]);
    const int32_t* strips = &grid_.strip_of_column[x];
    const int64_t vectors = grid_.vectors;
    Floats *pieces = piece(strip, 0) + first / kLanes, total{};
    transpose(block);
    PYSCENE_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      total += block[i];
      if (i + 1 == n || (i + 1 < n && strips[i + 1] != strips[i]))
        pieces[strips[i] * vectors] += std::exchange(total, Floats{});
    }
  }

  // Memory is quickest read in order, with the blocks kept in spare_ until the last plane is in.
  void read_planes_in_turn(int64_t first) {
    Floats* blocks = spare_;
    const int64_t size = line_size_;
    std::fill_n(blocks, grid_.rows.count() * size, Floats{});
    for_each_strip(first, [=](Lines<Element> rows, int plane, int64_t strip) PYSCENE_INLINED {
      add_lines(rows, kPlaneLead, blocks + strip * size + plane, kLanes);
    });
    for_each_block([&](int64_t strip, int64_t x) PYSCENE_INLINED {
      Floats block[kLanes];
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i) block[i] = blocks[strip * size + x + i];
      add_block(block, first, strip, x);
    });
  }

  // Short strips are quicker summed side by side in registers, while later planes are prefetched.
  template <typename Stride>
  PYSCENE_INLINE void read_planes_abreast(int64_t first, int planes, Stride stride) {
    const Array<4>& image = problem_.image;
    const int64_t apart = image.stride[1], step = image.stride[2], width = image.size[3];
    const Element* pixels = image_ + first * apart;
    Lookahead ahead{uintptr_t(pixels + planes * apart) + kLeadBytes,
                    ceil_div(width * sizeof(Element), ceil_div(width, kLanes))};
    for_each_block([&](int64_t strip, int64_t x) PYSCENE_INLINED {
      const int n = lanes_left(x, width);
      Floats block[kLanes] = {};
      for (auto [y, stop] = grid_.rows.pixels(strip); y < stop; ++y) {
        const Element* from = pixels + y * step + x * stride;
        PYSCENE_UNROLL
        for (int i = 0; i < kLanes; ++i, from += apart)
          if (i < planes) ahead.fetch(), block[i] += read<Type>(from, n, stride);
      }
      add_block(block, first, strip, x);
    });
  }

  void read_planes() {
    clear_pieces();
    const int64_t reads = problem_.image.size[2] * line_size_ / kLanes;
    if (problem_.image.stride[3] == 1 && reads >= kLongStrip * grid_.rows.count())
      for (int64_t c = 0; c < channels_; c += kLanes) read_planes_in_turn(c);
    else
      with_stride(problem_.image.stride[3], [&](auto stride) {
        for_each_vector(channels_, [&](int64_t c, int n)
                                       PYSCENE_INLINED { read_planes_abreast(c, n, stride); });
      });
  }

  // Each strip of each plane gets a line in spare_, which is then copied over its rows.
  void write_planes(int64_t first) {
    const int64_t vectors = grid_.vectors, last = problem_.image.size[3] - 1;
    const auto line = [lines = reinterpret_cast<Element*>(+spare_), size = line_size_](
                          int64_t strip, int plane) {
      return lines + (strip * kLanes + plane) * size;
    };
    for_each_block([&](int64_t strip, int64_t x) PYSCENE_INLINED {
      const Floats* pieces = piece(strip, 0) + first / kLanes;
      Floats block[kLanes];
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i)
        block[i] = pieces[grid_.strip_of_column[std::min(x + i, last)] * vectors];
      transpose(block);
      PYSCENE_UNROLL
      for (int i = 0; i < kLanes; ++i) write<Type>(line(strip, i) + x, block[i], kLanes);
    });
    for_each_strip(first, [=](Lines<Element> rows, int plane, int64_t strip)
                              PYSCENE_INLINED { fill_lines(rows, line(strip, plane)); });
  }

  const Pool& problem_;
  const Grid& grid_;
  const int64_t row_vectors_, line_size_;  // vectors in a row of pieces; elements in a padded row
  const Pyramid<Type> pyramid_;
  Floats* const pieces_;
  Buffer<Floats> spare_;
  Span slice_{};
  int64_t channels_ = 0, next_job_ = 0;  // the latter in elements from image_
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
