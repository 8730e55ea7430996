// Pyramid pooling, at one pass over the image each way.
//
// The rows are cut into as many strips as the finest level has cells down a side. A cell of any
// level is some whole strips and, where the height does not divide, one row that it shares with the
// next. A block takes a few channels of one image. Each thread walks down one strip with up to four
// values that lie side by side in memory, be they columns or channels. Forward, it leaves their
// sums in shared memory, and the block adds up the cells from those. Backward, it works out the
// gradient once and writes it to each row.
//
// A large image is spread over many blocks instead, and its strips are cut into short parts, so
// that even one channel fills the card. Its sums go through global memory. The choice depends only
// on an image's own shape, so it gets the same bits in any batch.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/threads.cuh"

namespace pyscene::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kSumsOnChip = 4096;
constexpr int kBurstBytes = 64;  // the least that is worth reading in one place
constexpr int kPartRows = 64;
constexpr int64_t kMostUnspreadPixels = 256 * 256;

struct Plan {
  int64_t channels, height, width;
  int finest, side;
  int strips;  // `side` of them and then, if they are needed, the row that each one's cell shares
  bool channels_last;
  int64_t group;   // channels for each block, or all if the image is spread
  int64_t groups;  // for each image
  int parts;       // of each strip
  float* sums;     // of spread images

  PYSCENE_INLINE int64_t sum_count() const { return strips * group * width; }  // for each part

  PYSCENE_DEVICE Span rows(int strip, int part) const {
    const Span cell = cell_span(strip % side, finest, height);
    const int64_t next = cell_span(strip % side + 1, finest, height).start;
    const Span all = strip < side ? Span{cell.start, next} : Span{next, cell.stop};
    const int64_t start = all.start + int64_t{part} * kPartRows;
    return {start, part + 1 < parts ? lesser(start + kPartRows, all.stop) : all.stop};
  }
};

// The grid is groups × the blocks that share each. These are a thread's place among those blocks.
PYSCENE_DEVICE int sharer() { return blockIdx.y * kThreads + threadIdx.x; }
PYSCENE_DEVICE int sharers() { return gridDim.y * kThreads; }

// Some channels of one image.
struct Group {
  int64_t image, first, count;

  PYSCENE_DEVICE Group(const Plan& plan, int64_t index)
      : image(index / plan.groups),
        first(index % plan.groups * plan.group),
        count(lesser(plan.group, plan.channels - first)) {}

  // Shares out body(strip, part, channel in the group, column), so that a warp's addresses are
  // close.
  template <int Size, typename Body>
  PYSCENE_DEVICE void for_each_walk(const Plan& plan, Body body) const {
    const int64_t inner = plan.channels_last ? count : plan.width, strip_size = count * plan.width;
    for (int64_t i = sharer() * Size; i < strip_size * plan.strips * plan.parts;
         i += sharers() * Size) {
      const int64_t fast = i % inner, slow = i % strip_size / inner;
      const int piece = i / strip_size;
      body(piece % plan.strips, piece / plan.strips, plan.channels_last ? fast : slow,
           plan.channels_last ? slow : fast);
    }
  }
};

PYSCENE_DEVICE float area(Span rows, Span columns) {
  return (rows.stop - rows.start) * (columns.stop - columns.start);
}

template <typename T, int Size>
PYSCENE_DEVICE void sum_strips(const Pool& problem, const Plan& plan, const Group& group,
                               float* sums) {
  group.for_each_walk<Size>(plan, [&](int strip, int part, int64_t channel, int64_t x) {
    const Span rows = plan.rows(strip, part);
    const T* top =
        problem.image.as<T>() + problem.image.offset(group.image, group.first + channel, 0, x);
    float sum[Size] = {};
#pragma unroll 8
    for (int64_t y = rows.start; y < rows.stop; ++y) {
      const Vector<T, Size> values = load<Size>(top + y * problem.image.stride[2]);
#pragma unroll
      for (int i = 0; i < Size; ++i) sum[i] += float(values[i]);
    }
#pragma unroll
    for (int i = 0; i < Size; ++i)
      sums[((part * plan.strips + strip) * plan.group + channel) * plan.width + x +
           i * (plan.channels_last ? plan.width : 1)] = sum[i];
  });
}

// So many lanes add up each channel of each cell.
template <typename T, int Lanes>
PYSCENE_DEVICE void sum_cells(const Pool& problem, const Plan& plan, const Group& group,
                              const float* sums, int level) {
  const int side = 1 << level, strips = plan.side >> level;
  const int64_t total = side * side * group.count;
  for (int64_t from = (sharer() - lane()) / Lanes; from < total; from += sharers() / Lanes) {
    const int64_t mine = from + lane() / Lanes, channel = mine % group.count;
    const int cell = lesser(mine, total - 1) / group.count, row = cell >> level;
    const Span columns = cell_span(cell & (side - 1), level, plan.width);
    const auto strip_sum = [&](int strip) {
      float sum = 0;
      for (int64_t x = columns.start + lane() % Lanes; x < columns.stop; x += Lanes)
        sum += sums[(strip * plan.group + channel) * plan.width + x];
      return sum;
    };
    float sum = plan.strips > plan.side ? strip_sum(plan.side + (row + 1) * strips - 1) : 0;
    for (int strip = 0; strip < strips; ++strip) sum += strip_sum(row * strips + strip);
    sum = across_lanes<Sum, Lanes>(sum) / area(cell_span(row, level, plan.height), columns);
    const int64_t at = (first_cell(level) + cell) * plan.channels + group.first + channel;
    if (mine < total && lane() % Lanes == 0)
      problem.cells.as<T>()[problem.cells.offset(group.image, at)] = T(sum);
  }
}

template <typename T, int Size>
__global__ void __launch_bounds__(kThreads, 4) forward(Pool problem, Plan plan) {
  float* sums = shared<float[kSumsOnChip]>();
  for (int64_t index = blockIdx.x; index < problem.image.size[0] * plan.groups;
       index += gridDim.x) {
    const Group group(plan, index);
    sum_strips<T, Size>(problem, plan, group, sums);
    __syncthreads();
    for (int level = 0; level < problem.levels; ++level)
      sum_cells<T, 4>(problem, plan, group, sums, level);
    __syncthreads();
  }
}

// A spread image takes these three kernels in place of `forward`.
PYSCENE_DEVICE float* own_sums(const Plan& plan) {
  return plan.sums + blockIdx.x * plan.sum_count() * plan.parts;
}

template <typename T, int Size>
__global__ void __launch_bounds__(kThreads, 4) spread_strips(Pool problem, Plan plan) {
  sum_strips<T, Size>(problem, plan, Group(plan, blockIdx.x), own_sums(plan));
}

__global__ void __launch_bounds__(kThreads) add_parts(Plan plan) {
  float* sums = own_sums(plan);
  for (int64_t i = sharer(); i < plan.sum_count(); i += sharers()) {
    float sum = 0;
#pragma unroll 8
    for (int part = 0; part < plan.parts; ++part) sum += sums[part * plan.sum_count() + i];
    sums[i] = sum;
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads) spread_cells(Pool problem, Plan plan) {
  sum_cells<T, kWarp>(problem, plan, Group(plan, blockIdx.x), own_sums(plan), blockIdx.z);
}

// `down` and `across` are the finest cells over the pixel. A coarser level halves their numbers.
template <typename T>
PYSCENE_DEVICE float pixel_gradient(const Pool& problem, const Plan& plan, int64_t image,
                                    int64_t channel, Span down, Span across) {
  float sum = 0;
#pragma unroll 1
  for (int level = 0; level < problem.levels; ++level) {
    const int up = plan.finest - level;
#pragma unroll 1
    for (int row = down.start >> up; row <= int(down.stop - 1) >> up; ++row)
#pragma unroll 1
      for (int column = across.start >> up; column <= int(across.stop - 1) >> up; ++column) {
        const int64_t at = (first_cell(level) + (row << level) + column) * plan.channels + channel;
        sum += float(problem.cells.as<T>()[problem.cells.offset(image, at)]) /
               area(cell_span(row, level, plan.height), cell_span(column, level, plan.width));
      }
  }
  return sum;
}

template <typename T, int Size>
__global__ void __launch_bounds__(kThreads, 2) backward(Pool problem, Plan plan) {
  for (int64_t index = blockIdx.x; index < problem.image.size[0] * plan.groups;
       index += gridDim.x) {
    const Group group(plan, index);
    group.for_each_walk<Size>(plan, [&](int strip, int part, int64_t channel, int64_t x) {
      const Span rows = plan.rows(strip, part);
      channel += group.first;
      T* top = problem.image.as<T>() + problem.image.offset(group.image, channel, 0, x);
      // Only a strip's first row can lie in another strip's cell too.
      for (int64_t y = rows.start; y < rows.stop;) {
        const Span down = cells_over(y, plan.finest, plan.height);
        Vector<T, Size> values;
#pragma unroll
        for (int i = 0; i < Size; ++i)
          values[i] = T(pixel_gradient<T>(
              problem, plan, group.image, plan.channels_last ? channel + i : channel, down,
              cells_over(plan.channels_last ? x : x + i, plan.finest, plan.width)));
        for (const int64_t stop = down.start < strip ? y + 1 : rows.stop; y < stop; ++y)
          store(top + y * problem.image.stride[2], values);
      }
    });
  }
}

template <typename T>
void pool(const Pool& problem, bool is_forward, Context& context) {
  const Array<4>& image = problem.image;
  Plan plan{image.size[1], image.size[2], image.size[3], problem.levels - 1,
            1 << (problem.levels - 1)};
  plan.strips = is_forward && plan.height % plan.side ? 2 * plan.side : plan.side;
  plan.channels_last = plan.channels > 1 && (plan.width == 1 || image.stride[1] < image.stride[3]);
  const bool in_fours = lies_in_fours<T>(image, plan.channels_last ? 1 : 3);
  // A walk for each thread.
  const int64_t wanted = ceil_div(kThreads * (in_fours ? 4 : 1), plan.side * plan.width);
  plan.group =
      lesser(plan.channels, round_up(wanted, plan.channels_last ? kBurstBytes / sizeof(T) : 1));
  const bool spread = plan.height * plan.width > kMostUnspreadPixels ||
                      (is_forward && plan.sum_count() > kSumsOnChip);
  if (spread) plan.group = plan.channels;
  plan.groups = ceil_div(plan.channels, plan.group);
  plan.parts = spread ? ceil_div(ceil_div(plan.height, plan.side), kPartRows) : 1;

  const int64_t images = image.size[0], most_blocks = lesser(64 * multiprocessors(), 65535);
  const auto grid = [&](int64_t threads, int levels = 1) {
    if (!spread) return dim3(lesser(images * plan.groups, most_blocks));
    return dim3(images, lesser(ceil_div(threads, kThreads), ceil_div(most_blocks, images)), levels);
  };
  const dim3 walks = grid(plan.parts * plan.sum_count() / (in_fours ? 4 : 1));
  if (!is_forward)
    return launch(in_fours ? backward<T, 4> : backward<T, 1>, walks, kThreads, context, problem,
                  plan);
  if (!spread)
    return launch(in_fours ? forward<T, 4> : forward<T, 1>, walks, kThreads, context, problem,
                  plan);

  plan.sums = context.allocate<float>(images * plan.parts * plan.sum_count());
  launch(in_fours ? spread_strips<T, 4> : spread_strips<T, 1>, walks, kThreads, context, problem,
         plan);
  if (plan.parts > 1) launch(add_parts, grid(plan.sum_count()), kThreads, context, plan);
  launch(spread_cells<T>, grid(plan.side * plan.side * plan.channels * kWarp, problem.levels),
         kThreads, context, problem, plan);
}

}  // namespace

void pool_forward(const Pool& problem, Context& context) {
  with_type(problem.image.dtype,
            [&](auto element) { pool<decltype(element)>(problem, true, context); });
}

void pool_backward(const Pool& problem, Context& context) {
  with_type(problem.image.dtype,
            [&](auto element) { pool<decltype(element)>(problem, false, context); });
}

}  // namespace pyscene::cuda
