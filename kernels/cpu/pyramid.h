// Between the pieces of an image and the cells of its pyramid.
//
// The borders of a level's cells cut the image into a grid of pieces, each wholly inside or outside
// any cell. A finer level has all of those borders, so a cell is a rectangle of its own level's
// pieces, and a piece is a rectangle of the next level's.
#pragma once

#include "kernels/cpu/lines.h"
#include "kernels/cpu/workers.h"
#include "kernels/pool.h"

namespace pyscene::PYSCENE_LEVEL {

// One axis, cut into strips at every level.
class Axis {
 public:
  struct Strip {
    Span pixels, cells, children;
    int64_t parent;
  };
  struct Cell {
    Span strips;
    int64_t length;
  };

  Axis(int64_t extent, int levels) : finest_(levels - 1) {
    for (int level = 0; level < levels; ++level) {
      cut(extent, level);
      if (level) adopt(level);
    }
  }

  int64_t count(int level) const { return counts_[level]; }
  const Strip* strips(int level) const { return strips_ + first_strip(level); }
  const Cell* cells(int level) const { return cells_ + (1 << level) - 1; }

  // Of the finest level.
  int64_t count() const { return counts_[finest_]; }
  Span pixels(int64_t strip) const { return strips(finest_)[strip].pixels; }

 private:
  static int first_strip(int level) { return (2 << level) - 2; }  // fewer than two for each cell

  void cut(int64_t extent, int level) {
    Strip* strips = strips_ + first_strip(level);
    int64_t count = 0, reached = 0;
    for (int cell = 1; cell <= 1 << level; ++cell)
      for (const int64_t border :
           {cell_span(cell, level, extent).start, cell_span(cell - 1, level, extent).stop})
        if (border > reached)
          strips[count++] = {{std::exchange(reached, border), border}, {}, {}, 0};
    counts_[level] = count;

    for (int64_t cell = 0, first = 0; cell < 1 << level; ++cell) {
      const Span span = cell_span(cell, level, extent);
      while (strips[first].pixels.start < span.start) ++first;
      int64_t strip = first;
      for (; strip < count && strips[strip].pixels.stop <= span.stop; ++strip)
        include(strips[strip].cells, cell);
      cells_[(1 << level) - 1 + cell] = {{first, strip}, span.stop - span.start};
    }
  }

  void adopt(int level) {
    Strip *parents = strips_ + first_strip(level - 1), *children = strips_ + first_strip(level);
    for (int64_t child = 0, parent = 0; child < counts_[level]; ++child) {
      parent += children[child].pixels.start == parents[parent].pixels.stop;
      children[child].parent = parent;
      include(parents[parent].children, child);
    }
  }

  static void include(Span& span, int64_t next) {
    span = {span.stop ? span.start : next, next + 1};
  }

  int finest_;
  int64_t counts_[kMaxLevels];
  Strip strips_[2 << kMaxLevels];
  Cell cells_[1 << kMaxLevels];
};

// The pieces of every level, for a block of one image's channels.
template <typename Type>
class Pyramid {
  using Element = typename Type::Element;

 public:
  // A piece has so many vectors of channels.
  Pyramid(const Pool& problem, const Axis& rows, const Axis& columns, int64_t vectors)
      : problem_(problem),
        rows_(rows),
        columns_(columns),
        vectors_(vectors),
        pieces_(rows.count() * columns.count() * vectors),
        spare_((kSpareGrids * kGroupVectors) << 2 * (problem.levels - 1)) {}

  // Those of the finest level, row by row.
  Floats* pieces() const { return pieces_; }

  // Sets a group of each of those to piece(its row, its column).
  template <int Vectors, typename Piece>
  PYSCENE_INLINE void set_pieces(int64_t channel, Piece piece) const {
    set_pieces(problem_.levels - 1, pieces_of(problem_.levels - 1, channel, Vectors), piece);
  }

  void write_cells(Element* cells, int64_t channels) const {
    for_each_vector_group(channels, [&](int64_t at, auto vectors, int n) {
      gather_up<decltype(vectors)::value>(cells + at, at, n);
    });
  }

  void read_cells(const Element* cells, int64_t channels) const {
    for_each_vector_group(channels, [&](int64_t at, auto vectors, int n) {
      hand_down<decltype(vectors)::value>(cells + at * problem_.cells.stride[1], at, n);
    });
  }

 private:
  // Each has room for a group of every cell of the finest level. Two take turns to hold the pieces
  // of a coarser level, which are fewer, and the third holds a level's cells.
  static constexpr int64_t kSpareGrids = 3;

  Table<float> spare(int grid, int64_t width, int vectors) const {
    Floats* first = spare_ + (int64_t{grid * kGroupVectors} << 2 * (problem_.levels - 1));
    return {reinterpret_cast<float*>(first), width * vectors * kLanes, vectors * kLanes};
  }

  Table<float> pieces_of(int level, int64_t channel, int vectors) const {
    if (level + 1 < problem_.levels) return spare(level % 2, columns_.count(level), vectors);
    return {reinterpret_cast<float*>(+pieces_) + channel, columns_.count() * vectors_ * kLanes,
            vectors_ * kLanes};
  }

  // Calls body(y, x, its place among the cells, 1 / its area) for each cell of a level.
  template <typename Body>
  PYSCENE_INLINE void for_each_cell(int level, Body body) const {
    const int64_t step = problem_.image.size[1] * problem_.cells.stride[1];
    const Axis::Cell *rows = rows_.cells(level), *columns = columns_.cells(level);
    for (int64_t y = 0, place = first_cell(level) * step; y < 1 << level; ++y)
      for (int64_t x = 0; x < 1 << level; ++x, place += step)
        body(y, x, place, 1.f / (rows[y].length * columns[x].length));
  }

  template <typename Piece>
  PYSCENE_INLINE void set_pieces(int level, Table<float> to, Piece piece) const {
    const Axis::Strip *rows = rows_.strips(level), *columns = columns_.strips(level);
    const int64_t height = rows_.count(level), width = columns_.count(level);
    for (int64_t y = 0; y < height; ++y) {
      const Axis::Strip row = rows[y];
      for (int64_t x = 0; x < width; ++x) store_group(to.at(y, x), piece(row, columns[x]));
    }
  }

  template <int Vectors>
  __attribute__((noinline)) void gather_up(Element* cells, int64_t channel, int n) const {
    for (int level = problem_.levels - 1;; --level) {
      const Table<float> pieces = pieces_of(level, channel, Vectors);
      const Axis::Cell *rows = rows_.cells(level), *columns = columns_.cells(level);
      for_each_cell(level, [&](int64_t y, int64_t x, int64_t place, float share) PYSCENE_INLINED {
        prefetch(cells + place + Vectors * kLanes, Vectors * kLanes);
        const auto sums =
            sum_rectangle<Float32, Vectors>(pieces, rows[y].strips, columns[x].strips);
        PYSCENE_UNROLL
        for (int v = 0; v < Vectors; ++v)
          write<Type>(cells + place + v * kLanes, sums[v] * share, v + 1 < Vectors ? kLanes : n);
      });
      if (level == 0) return;
      set_pieces(level - 1, pieces_of(level - 1, channel, Vectors),
                 [&](const Axis::Strip& row, const Axis::Strip& column) PYSCENE_INLINED {
                   return sum_rectangle<Float32, Vectors>(pieces, row.children, column.children);
                 });
    }
  }

  template <int Vectors>
  __attribute__((noinline)) void hand_down(const Element* cells, int64_t channel, int n) const {
    for (int level = 0; level < problem_.levels; ++level) {
      const Table<float> shares = spare(2, 1 << level, Vectors);
      with_stride(problem_.cells.stride[1], [&](auto stride) {
        for_each_cell(level, [&](int64_t y, int64_t x, int64_t place, float share) PYSCENE_INLINED {
          prefetch(cells + place + Vectors * kLanes, Vectors * kLanes);
          PYSCENE_UNROLL
          for (int v = 0; v < Vectors; ++v)
            store(shares.at(y, x) + v * kLanes,
                  share * read<Type>(cells + place + v * kLanes * stride,
                                     v + 1 < Vectors ? kLanes : n, stride));
        });
      });
      const Table<float> parents = pieces_of(std::max(level - 1, 0), channel, Vectors);
      set_pieces(level, pieces_of(level, channel, Vectors),
                 [&](const Axis::Strip& row, const Axis::Strip& column) PYSCENE_INLINED {
                   auto sums = sum_rectangle<Float32, Vectors>(shares, row.cells, column.cells);
                   PYSCENE_UNROLL
                   for (int v = 0; v < Vectors; ++v)
                     if (level) sums[v] += load(parents.at(row.parent, column.parent) + v * kLanes);
                   return sums;
                 });
    }
  }

  const Pool& problem_;
  const Axis &rows_, &columns_;
  const int64_t vectors_;
  Buffer<Floats> pieces_, spare_;
};

}  // namespace pyscene::PYSCENE_LEVEL
