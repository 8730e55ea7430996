// The hinge loss and its gradient, as two matrix products with the hinge between them.
//
// A warp owns 32 rows, and meets the others 32 at a time. The first product gives the distances and
// so the signs W, each 1, -1 or 0. W stays in registers for the second product, since the gradient
// is rowsum(W)·X − W·X. X is the sum of two float16 matrices, which carries 22 bits. A pair that
// this cannot settle is left out of W, and taken directly from the float32 rows. The rows met are
// split across blocks until the card is full, and a last kernel adds the parts in a fixed order.
//
// A warp holds only a slice of the gradient's features. So for wider rows a team of warps owns the
// same 32: each finds W for different others, and all apply every W to their own slice.
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/tensor_cores.cuh"

namespace pyscene::cuda {
namespace {

constexpr int kSurveyThreads = 1024;
constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarp;
constexpr int kTeamWarps = 8;  // in a block of teams, and the most in a team
constexpr int kSlice = 2;      // the chunks of the gradient that a warp can hold
// The products give a squared distance to within about 2⁻²² of the two squared norms, so those may
// exceed it only so many times.
constexpr float kMostCancellation = 32;  // to 1 + the square, which is the margin's size

struct Workspace {
  int64_t rows, width;  // padded to whole chunks
  int splits, team;
  Frame frame;
  int64_t* labelled;
  int64_t* labels;
  float *values, *norms;
  Halves left[2], right[2], transposed[2];  // the high part, and what it leaves
  double* losses;                           // splits × team × rows / kChunk
  float* gradients;                         // splits × rows × width
};

PYSCENE_DEVICE int64_t label(const Hinge& problem, int64_t row) {
  if (row >= problem.embeddings.size[0]) return kUnlabelled;
  const int64_t label = problem.labels.integer(row);
  return require(label >= kUnlabelled, PYSCENE_BAD_HINGE_LABEL) ? label : kUnlabelled;
}

template <typename T>
__global__ void __launch_bounds__(kSurveyThreads, 1) survey(Hinge problem, Workspace work) {
  if (blockIdx.x == 0) {
    int labelled = 0;
    for (int64_t row = threadIdx.x; row < work.rows; row += kSurveyThreads)
      labelled += label(problem, row) != kUnlabelled;
    labelled = across_block<Sum>(labelled);
    if (threadIdx.x == 0) *work.labelled = labelled;
  } else {
    auto [row, stop] = sample_stretch(problem.embeddings.size[0]);
    while (row < stop && label(problem, row) == kUnlabelled) ++row;
    work.frame.fit(Row<T>(row < stop, problem.embeddings, row), row < stop);
  }
}

template <typename T>
__global__ void __launch_bounds__(kChunk* kQuad) pack(Hinge problem, Workspace work) {
  const int member = threadIdx.x / kQuad;
  const int64_t row = int64_t{blockIdx.x} * kChunk + member, own_label = label(problem, row);
  const Row<T> features(own_label != kUnlabelled, problem.embeddings, row);
  const float norm =
      work.frame.map(features, [&](int64_t chunk, const Eight& values, const Eight& mapped) {
        const int64_t at = chunk * kChunk + square_column();
        Eight rest;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const __half high(mapped[i]);
          rest[i] = mapped[i] - float(high);
          reinterpret_cast<__half*>(work.transposed[0].at(blockIdx.x, at + i))[member] = high;
          reinterpret_cast<__half*>(work.transposed[1].at(blockIdx.x, at + i))[member] =
              __half(rest[i]);
        }
#pragma unroll
        for (int part = 0; part < 2; ++part) {
          const Piece piece = to_piece(part ? rest : mapped);
          work.left[part].put_left(chunk, row, piece);
          work.right[part].put_right(chunk, row, piece);
        }
        store(work.values + row * work.width + at, values);
      });
  if (lane() % kQuad > 0) return;
  work.labels[row] = own_label;
  work.norms[row] = norm / *work.frame.scale / *work.frame.scale;
}

// Tensor cores truncate where they should round, so long sums are left to the float32 units.
PYSCENE_DEVICE void add_scaled(Square& sums, float factor, const Square& part) {
#pragma unroll
  for (int i = 0; i < 32; ++i) sums[i / 8][i % 8] += factor * part[i / 8][i % 8];
}

// A warp's 32 rows, and its slice of their gradient.
class Rows {
 public:
  PYSCENE_DEVICE Rows(const Workspace& work, int64_t first, int slice, float tau)
      : work_(work), first_(first), slice_(slice), tau_(tau), unit_(1 / *work.frame.scale) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      labels_[i] = work.labels[first + square_row(i)];
      norms_[i] = work.norms[first + square_row(i)];
      if (norms_[i] != norms_[i]) loss_ = NAN;
    }
  }

  // Returns the pairs that `signs` leaves out, as apply_hinge does.
  PYSCENE_DEVICE uint32_t find_signs(int64_t others, Operand& signs) {
    Square products = {};
    for (int chunk = 0; chunk < work_.frame.chunks; ++chunk) {
      Square part = {};
      const Operand high = left_operand(work_.left[0].at(chunk, first_));
      const Operand their_high = right_operand(work_.right[0].at(chunk, others));
      add_product(part, left_operand(work_.left[1].at(chunk, first_)), their_high);
      add_product(part, high, right_operand(work_.right[1].at(chunk, others)));
      add_product(part, high, their_high);
      add_scaled(products, 1, part);
    }
    return apply_hinge(products, others, signs);
  }

  // Only the warp that found the signs counts the loss of the unsettled pairs.
  PYSCENE_DEVICE void pull(int64_t others, const Operand& signs, uint32_t unsettled, bool finder) {
#pragma unroll
    for (int s = 0; s < kSlice; ++s) {
      if (!holds(s)) continue;

      Square pulls = {};
      add_product(pulls, signs,
                  right_operand(work_.transposed[1].at(others / kChunk, slice_start(s))));
      add_product(pulls, signs,
                  right_operand(work_.transposed[0].at(others / kChunk, slice_start(s))));
      add_scaled(gradient_[s], -unit_, pulls);
    }
    if (__any_sync(kAllLanes, unsettled)) settle(unsettled, others, finder);
  }

  PYSCENE_DEVICE Vector<float, 4>& balances() { return balances_; }

  PYSCENE_DEVICE void finish(int split) {
    const double loss = across_lanes<Sum>(loss_);
    if (blockIdx.z == 0 && lane() == 0)
      work_.losses[((split * work_.team + slice_) * work_.rows + first_) / kChunk] = loss;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int64_t row = first_ + square_row(i);
      const float balance = across_lanes<Sum, kQuad>(balances_[i]);
#pragma unroll
      for (int s = 0; s < kSlice; ++s) {
        if (!holds(s)) continue;
        const int64_t at = slice_start(s) + square_column();
        const Eight own = values(row, slice_start(s)), centre = load<8>(work_.frame.centre + at);
#pragma unroll
        for (int j = 0; j < 8; ++j)
          if (balance != 0) gradient_[s][i][j] += balance * (own[j] - centre[j]);
        store(work_.gradients + (split * work_.rows + row) * work_.width + at, gradient_[s][i]);
      }
    }
  }

 private:
  PYSCENE_DEVICE int64_t slice_start(int s) const { return (slice_ * kSlice + s) * kChunk; }
  PYSCENE_DEVICE bool holds(int s) const { return work_.gradients && slice_start(s) < work_.width; }
  PYSCENE_DEVICE float margin(float sign, float square) const { return 1 - sign * (tau_ - square); }
  PYSCENE_DEVICE Eight values(int64_t row, int64_t chunk_start) const {
    return load<8>(work_.values + row * work_.width + chunk_start + square_column());
  }

  // Returns a bit for each of this lane's pairs that lies too near the hinge, or too far from the
  // centre for its distance, or that has a row which float16 cannot hold.
  PYSCENE_DEVICE uint32_t apply_hinge(const Square& products, int64_t others, Operand& signs) {
    const auto their_labels = load<8>(work_.labels + others + square_column());
    const Eight their_norms = load<8>(work_.norms + others + square_column());
    const float epsilon = 0x1p-19f + work_.width * 0x1p-28f;
    const float subnormals = work_.width * 0x1p-6f * unit_ * unit_;  // their rounding, as a norm
    uint32_t unsettled = 0;
    float loss = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int itself = others == first_ ? square_row(i) - square_column() : -1;
      Eight active;
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const bool is_pair = (labels_[i] | their_labels[j]) >= 0 && j != itself;
        const float sign = labels_[i] == their_labels[j] ? 1 : -1;
        const float norms = norms_[i] + their_norms[j], size = norms + subnormals;
        const float square = norms - 2 * unit_ * unit_ * products[i][j];
        const float excess = margin(sign, square);
        const bool clear = excess < -epsilon * size;
        const bool counts =
            is_pair && excess > epsilon * size &&
            size < fminf(kMostCancellation * (1 + square), kMostGradientCancellation * square);
        if (is_pair && !clear && !counts) unsettled |= 1u << (8 * i + j);
        active[j] = counts ? sign : 0;
        loss += counts ? excess : 0;
        balances_[i] += active[j];
      }

#pragma unroll
      for (int f = 0; f < 4; ++f)
        left_word(signs.items, i, f) = half_pair(active[2 * f], active[2 * f + 1]);
    }
    loss_ += loss;
    return unsettled;
  }

  // Each quad takes its rows' unsettled pairs one by one. A quad that has none left idles in step.
  PYSCENE_DEVICE void settle(uint32_t unsettled, int64_t others, bool finder) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int64_t row = first_ + square_row(i);
      uint32_t left = across_lanes<Sum, kQuad>((unsettled >> 8 * i & 0xff) << square_column());
      for (; __any_sync(kAllLanes, left); left &= left - 1) {
        const int64_t other = left ? others + __ffs(left) - 1 : row;
        float square = 0;
#pragma unroll 1
        for (int64_t at = 0; at < work_.width; at += kChunk) {
          const Eight own = values(row, at), theirs = values(other, at);
#pragma unroll
          for (int j = 0; j < 8; ++j) square = fmaf(own[j] - theirs[j], own[j] - theirs[j], square);
        }
        const float sign = labels_[i] == work_.labels[other] ? 1 : -1;
        const float excess = margin(sign, across_lanes<Sum, kQuad>(square));
        if (!(left && excess > 0)) continue;
        if (finder && lane() % kQuad == 0) loss_ += excess;
#pragma unroll
        for (int s = 0; s < kSlice; ++s) {
          if (!holds(s)) continue;
          const Eight own = values(row, slice_start(s)), theirs = values(other, slice_start(s));
#pragma unroll
          for (int j = 0; j < 8; ++j) gradient_[s][i][j] += sign * (own[j] - theirs[j]);
        }
      }
    }
  }

  const Workspace& work_;
  const int64_t first_;
  const int slice_;
  const float tau_, unit_;
  int64_t labels_[4];
  float norms_[4];
  Vector<float, 4> balances_ = {};  // this lane's share of rowsum(W)
  Square gradient_[kSlice] = {};
  double loss_ = 0;
};

// The grid is rows × splits. A block's warps meet the same rows, and share them in cache.
__global__ void __launch_bounds__(kThreads, 2) meet_pairs(Workspace work, float tau) {
  const int64_t first = (int64_t{blockIdx.x} * kWarps + warp()) * kChunk;
  if (first >= work.rows) return;
  Rows rows(work, first, 0, tau);
  for (int64_t others = blockIdx.y * kChunk; others < work.rows; others += work.splits * kChunk) {
    Operand signs;
    const uint32_t unsettled = rows.find_signs(others, signs);
    rows.pull(others, signs, unsettled, true);
  }
  rows.finish(blockIdx.y);
}

// The grid is rows × splits × as many teams as the features need.
__global__ void __launch_bounds__(kTeamWarps* kWarp, 1) meet_in_teams(Workspace work, float tau) {
  struct Exchange {
    Piece signs[kTeamWarps][4 * kWarp];
    uint32_t unsettled[kTeamWarps][kWarp];
    Vector<float, 4> balances[kTeamWarps][kWarp];
  };
  auto& exchange = shared<Exchange>();
  const int member = warp() % work.team, leader = warp() - member;
  const int64_t first = (int64_t{blockIdx.x} * kTeamWarps + warp()) / work.team * kChunk;
  const bool present = first < work.rows;  // a team with no rows still meets the barriers
  Rows rows(work, present ? first : 0, blockIdx.z * work.team + member, tau);
  const int chunks = work.rows / kChunk;
  for (int chunk = blockIdx.y * work.team; chunk < chunks; chunk += work.splits * work.team) {
    const int finders = present ? lesser(work.team, chunks - chunk) : 0;
    if (member < finders) {
      Operand signs;
      exchange.unsettled[warp()][lane()] = rows.find_signs(int64_t{chunk + member} * kChunk, signs);
#pragma unroll
      for (int i = 0; i < 4; ++i) exchange.signs[warp()][i * kWarp + lane()] = signs[i];
    }
    __syncthreads();
#pragma unroll 1
    for (int i = 0; i < finders; ++i)
      rows.pull(int64_t{chunk + i} * kChunk, left_operand(exchange.signs[leader + i]),
                exchange.unsettled[leader + i][lane()], i == member);
    __syncthreads();
  }

  exchange.balances[warp()][lane()] = rows.balances();
  __syncthreads();
  rows.balances() = {};
  for (int other = leader; other < leader + work.team; ++other)
#pragma unroll
    for (int i = 0; i < 4; ++i) rows.balances()[i] += exchange.balances[other][lane()][i];
  if (present) rows.finish(blockIdx.y);
}

// The first block adds up the loss, and each of the others the gradient of kWarps rows.
__global__ void __launch_bounds__(kThreads) add_splits(Hinge problem, Workspace work) {
  const double scale = hinge_scale(*work.labelled, problem.mean);
  if (blockIdx.x == 0) {
    double loss = 0;
    for (int64_t i = threadIdx.x; i < work.splits * work.team * work.rows / kChunk; i += kThreads)
      loss += work.losses[i];
    loss = across_block<Sum>(loss);
    if (threadIdx.x == 0) *problem.loss = scale * loss;
    return;
  }
  const int64_t row = int64_t{blockIdx.x - 1} * kWarps + warp(), width = problem.embeddings.size[1];
  for (int64_t at = lane(); row < problem.embeddings.size[0] && at < width; at += kWarp) {
    float sum = 0;
    for (int split = 0; split < work.splits; ++split)
      sum += work.gradients[(split * work.rows + row) * work.width + at];
    problem.gradient[row * width + at] = float(4 * scale) * sum;
  }
}

}  // namespace

void hinge(const Hinge& problem, Context& context) {
  const int64_t rows = problem.embeddings.size[0];
  const int chunks = chunks_for(problem.embeddings.size[1]), row_chunks = chunks_for(rows);
  const int slices = ceil_div(chunks, kSlice);

  Workspace work{int64_t{row_chunks} * kChunk, int64_t{chunks} * kChunk};
  // The work is cut alike with or without the gradient, which gives the same loss.
  for (work.team = 1; work.team < lesser(slices, kTeamWarps);) work.team *= 2;
  const bool in_teams = work.team > 1;
  const int blocks = ceil_div(row_chunks, in_teams ? kTeamWarps / work.team : kWarps);
  work.splits = lesser(ceil_div(row_chunks, work.team),
                       splits_to_fill((in_teams ? 1 : 2) * multiprocessors(), blocks));
  work.frame = Frame::allocate(context, chunks);
  work.labelled = context.allocate<int64_t>(1);
  work.labels = context.allocate<int64_t>(work.rows);
  work.values = context.allocate<float>(work.rows * work.width);
  work.norms = context.allocate<float>(work.rows);
  for (int part = 0; part < 2; ++part) {
    work.left[part] = Halves::allocate(context, chunks, work.rows);
    work.right[part] = Halves::allocate(context, chunks, work.rows);
    work.transposed[part] = Halves::allocate(context, row_chunks, work.width);
  }
  work.losses = context.allocate<double>(int64_t{work.splits} * work.team * row_chunks);
  if (problem.gradient)
    work.gradients = context.allocate<float>(work.splits * work.rows * work.width);

  with_type(problem.embeddings.dtype, [&](auto element) {
    launch(survey<decltype(element)>, 2, kSurveyThreads, context, problem, work);
    launch(pack<decltype(element)>, row_chunks, kChunk * kQuad, context, problem, work);
  });
  const dim3 grid(blocks, work.splits, problem.gradient ? ceil_div(slices, work.team) : 1);
  launch(in_teams ? meet_in_teams : meet_pairs, grid, in_teams ? kTeamWarps * kWarp : kThreads,
         context, work, problem.tau);
  launch(add_splits, 1 + (problem.gradient ? ceil_div(rows, kWarps) : 0), kThreads, context,
         problem, work);
}

}  // namespace pyscene::cuda
