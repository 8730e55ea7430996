// Linear layers with a scale for each output's weights and for each token's activations. A panel
// of tokens goes from the norm to the residual without leaving the cache.
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/transformer/products.h"
#include "kernels/cpu/workers.h"

namespace pyscene::PYSCENE_LEVEL {
namespace {

using namespace transformer;

// A packed layer is its smoothing, and then each tile: this header, and its rows' words
// interleaved.
struct TileHeader {
  float scale[kTileRows], bias[kTileRows];
};

struct Layout {
  int64_t words, runs, smoothing_bytes, tile_bytes, tiles;

  explicit Layout(const LinearShape& shape)
      : words(shape.inputs / (shape.precise ? kPerWord<FineCodes> : kPerWord<NetworkCodes>)),
        runs(shape.precise ? 1 : count_runs<NetworkCodes>(words)),
        smoothing_bytes(shape.inputs * sizeof(float)),
        tile_bytes(sizeof(TileHeader) + (words + runs) * kTileRows * sizeof(Word)),
        tiles(ceil_div(shape.outputs, kTileRows)) {}

  TileHeader* tile(const void* packed, int64_t index) const {
    return reinterpret_cast<TileHeader*>(uintptr_t(packed) + smoothing_bytes + index * tile_bytes);
  }
};

template <typename Body>
void with_codes(const LinearShape& shape, Body body) {
  shape.precise ? body(FineCodes{}) : body(NetworkCodes{});
}

// Within 3·10⁻⁴. The polynomial is a minimax fit of −|x|·Φ(−|x|), with roots at 0 and 4.
PYSCENE_INLINE Floats gelu(Floats x) {
  constexpr float kTail[] = {6.375224380e-4f, -9.851313900e-3f, 5.720445888e-2f, -1.390524099e-1f,
                             4.162433679e-2f, 3.915284359e-1f,  -5.006368472e-1f};
  const Floats size = min(abs(x), splat(4.f));
  return fma(polynomial(size, kTail), size, max(x, Floats{}));
}

class Worker {
 public:
  explicit Worker(const FeedForward& problem)
      : problem_(problem),
        hidden_width_(problem.second.packed ? problem.second.shape.inputs : 0),
        hidden_(hidden_width_ * round_up(kPanelVectors * kLanes, kBlockTokens)),
        rotated_(std::max(problem.first.shape.inputs, hidden_width_)),
        panel_(std::max(problem.first.shape.inputs, hidden_width_) * kPanelVectors) {}

  template <int Vectors>
  void run(int64_t first) {
    const auto& [blocks, input, epsilon, one, two, residual, output] = problem_;
    const int64_t width = one.shape.inputs;
    for (int v = 0; v < Vectors; ++v) {
      const Column x(input, width, first + v);
      const Floats mean = epsilon < 0 ? Floats{} : average(width, [=](int64_t i) { return x[i]; });
      const auto centred = [=](int64_t i) { return x[i] - mean; };
      take(one, v, centred);
      if (epsilon < 0) continue;
      const auto square = [=](int64_t i) { return centred(i) * centred(i); };
      scales_[v] /= sqrt(average(width, square) + epsilon);
    }
    if (!two.packed) return give<Vectors>(one, residual, output, first);

    give<Vectors>(one, nullptr, hidden_, 0);
    for (int v = 0; v < Vectors; ++v) {
      const Column<float> x(hidden_, hidden_width_, v);
      take(two, v, [=](int64_t i) PYSCENE_INLINED { return gelu(x[i]); });
    }
    give<Vectors>(two, residual, output, first);
  }

 private:
  template <typename Feature>
  static Floats average(int64_t width, Feature feature) {
    Floats sums[4] = {};
    for (int64_t at = 0; at < width; at += 4) PYSCENE_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] += feature(at + i);
    return (sums[0] + sums[1] + sums[2] + sums[3]) / float(width);
  }

  // Makes `feature` a vector of the panel.
  template <typename Feature>
  void take(const PackedLinear& layer, int vector, Feature feature) {
    const auto* smoothing = static_cast<const float*>(layer.packed);
    const auto smoothed = [=](int64_t i) PYSCENE_INLINED { return feature(i) * smoothing[i]; };
    with_codes(layer.shape, [&](auto codes) {
      scales_[vector] =
          quantise_panel<decltype(codes)>(layer.shape.inputs, smoothed, rotated_, panel_ + vector);
    });
  }

  // Applies the layer to the panel, and writes the vectors from `first` on.
  template <int Vectors>
  void give(const PackedLinear& layer, const float* residual, float* output, int64_t first) const {
    const Layout layout(layer.shape);
    const int64_t width = layer.shape.outputs;
    Column<float> to[Vectors];
    for (int v = 0; v < Vectors; ++v) to[v] = {output, width, first + v};
    with_codes(layer.shape, [&](auto codes) {
      for (int64_t row = 0; row < width; row += kTileRows) {
        const TileHeader* tile = layout.tile(layer.packed, row / kTileRows);
        multiply<decltype(codes), Vectors, 1, kTileRows, true, true>(
            reinterpret_cast<const Word*>(tile + 1), panel_, layout.words,
            [&](int i, int v, Floats sum) PYSCENE_INLINED {
              if (row + i >= width) return;
              Floats y = fma(sum * scales_[v], splat(tile->scale[i]), splat(tile->bias[i]));
              if (residual) y += load(residual + (to[v].first - output) + (row + i) * kBlockTokens);
              to[v].set(row + i, y);
            });
      }
    });
  }

  const FeedForward& problem_;
  const int64_t hidden_width_;
  const Buffer<float> hidden_;
  const Buffer<Floats> rotated_;
  const Buffer<Words> panel_;
  Floats scales_[kPanelVectors];
};

}  // namespace

int64_t linear_bytes(const LinearShape& shape) {
  const Layout layout(shape);
  return layout.smoothing_bytes + layout.tiles * layout.tile_bytes;
}

void pack_linear(const PackLinear& problem, Context& context) {
  const int64_t inputs = problem.shape.inputs, outputs = problem.shape.outputs;
  const Layout layout(problem.shape);
  std::memcpy(problem.packed, problem.smoothing, layout.smoothing_bytes);
  std::memset(layout.tile(problem.packed, layout.tiles - 1), 0, layout.tile_bytes);
  share(context, outputs / kLanes, inputs * outputs, [&](Tasks& tasks) {
    const Buffer<Floats> rotated(inputs);
    const Buffer<Words> words(layout.words + layout.runs);
    for (int64_t vector; tasks.take(vector);)
      with_codes(problem.shape, [&](auto codes) {
        const Column weights(problem.weight, inputs, vector);
        const auto smoothed = [&](int64_t i) { return weights[i] / problem.smoothing[i]; };
        const Floats scales = quantise<decltype(codes), false>(inputs, smoothed, rotated, words, 1);
        append_first_sums<decltype(codes)>(words, layout.words, 1);
        for (int lane = 0; lane < kLanes; ++lane) {
          const int64_t row = vector * kLanes + lane, i = row % kTileRows;
          TileHeader* tile = layout.tile(problem.packed, row / kTileRows);
          tile->scale[i] = scales[lane];
          tile->bias[i] = problem.bias[row];
          for (int64_t word = 0; word < layout.words + layout.runs; ++word)
            reinterpret_cast<Word*>(tile + 1)[word * kTileRows + i] = words[word][lane];
        }
      });
  });
}

void feed_forward(const FeedForward& problem, Context& context) {
  const Panels panels(problem.blocks * kBlockVectors, context.threads());
  const double cycles = panels.vectors * problem.first.shape.inputs * problem.first.shape.outputs;
  share(context, panels.count, cycles / 8, [&](Tasks& tasks) {
    Worker worker(problem);
    for (int64_t panel; tasks.take(panel);)
      panels.visit(panel, [&](int64_t first, auto size) { worker.run<size.value>(first); });
  });
}

}  // namespace pyscene::PYSCENE_LEVEL
