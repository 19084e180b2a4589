#include "channelwise.h"

#include "simd.h"
#include "slide.h"

namespace lowerpy {
namespace {

using namespace simd;

// What the float windows share. With `Averages`, a sum is divided by the number of its cells.
template <bool Averages>
struct Floats {
  static constexpr int kLanes = simd::kLanes, kPixels = kLanes > 1 ? 8 : 2;
  static constexpr bool kHasTail = kLanes > 1;
  Clamp clamp;

  static int weight(Index, Index) { return 0; }
  LOWERPY_INLINE auto finisher(Index, Index lanes, Index cells) const {
    return [=, low = broadcast(clamp.low), high = broadcast(clamp.high)](Vector sum, float* y) {
      store(y, pmin(pmax(Averages ? pdiv(sum, broadcast(cells)) : sum, low), high), lanes);
    };
  }
};

struct Weighted : Floats<false> {
  const float *weights, *bias;
  Vector start(Index channel, Index lanes) const { return bias ? load(bias + channel, lanes) : broadcast(0); }
  Vector weight(Index at, Index lanes) const { return load(weights + at, lanes); }
  static Vector add(Vector sum, const float* x, Index lanes, Vector weight) { return pmadd(load(x, lanes), weight, sum); }
};

struct Greatest : Floats<false> {
  static Vector start(Index, Index) { return broadcast(Clamp().low); }
  static Vector add(Vector most, const float* x, Index lanes, int) { return pmax(most, load(x, lanes)); }
};

struct Average : Floats<true> {
  static Vector start(Index, Index) { return broadcast(0); }
  static Vector add(Vector sum, const float* x, Index lanes, int) { return padd(sum, load(x, lanes)); }
};

// The usual depthwise layer. One vector of channels moves along `Rows` rows of the result with its
// weights and windows in registers, so each cell is loaded once.
template <int Stride, int Rows>
LOWERPY_INLINE void sweep_3x3(const Window& window, Index channels, const Weighted& layer, Index row, Index channel,
                              Index lanes, const float* image, float* y) {
  constexpr int height = (Rows - 1) * Stride + 3;
  alignas(Vector) static const float zeros[kLanes] = {};
  const Index width = window.columns.size, steps = window.columns.steps;
  const float* lines[height];
  Index strides[height];
  LOWERPY_UNROLL for (int i = 0; i < height; ++i) {
    const Index line = window.rows.start(row) + i;
    lines[i] = window.rows.has(line) ? image + line * width * channels + channel : zeros;
    strides[i] = window.rows.has(line) ? channels : 0;
  }
  Vector weights[9], cells[height][3];
  LOWERPY_UNROLL for (int tap = 0; tap < 9; ++tap) weights[tap] = layer.weight(tap * channels + channel, lanes);
  const Vector bias = layer.start(channel, lanes);
  const auto finish = layer.finisher(channel, lanes, 9);
  Index column = -window.columns.before;
  const auto take = [&](int j) __attribute__((always_inline)) {
    const bool is_inside = static_cast<std::size_t>(column) < static_cast<std::size_t>(width);
    LOWERPY_UNROLL for (int i = 0; i < height; ++i)
      cells[i][j] = is_inside ? load(lines[i] + column * strides[i], lanes) : broadcast(0);
    ++column;
  };
  LOWERPY_UNROLL for (int j = Stride; j < 3; ++j) take(j);
  for (Index step = 0; step < steps; ++step) {
    LOWERPY_UNROLL for (int j = 0; j < 3; ++j) {
      if (j + Stride >= 3) take(j);
      else LOWERPY_UNROLL for (int i = 0; i < height; ++i) cells[i][j] = cells[i][j + Stride];
    }
    LOWERPY_UNROLL for (int r = 0; r < Rows; ++r) {
      Vector sum = bias;
      LOWERPY_UNROLL for (int tap = 0; tap < 9; ++tap) sum = pmadd(cells[r * Stride + tap % 3][tap / 3], weights[tap % 3 * 3 + tap / 3], sum);
      finish(sum, y + ((row + r) * steps + step) * channels + channel);
    }
  }
}

template <int Stride>
void depthwise_3x3(const Window window, Index channels, const Weighted layer, const float* x, float* y) {
  constexpr int rows = kRegisters == 32 ? 2 : 1;
  const Index height = window.rows.steps, line = window.columns.steps * channels;
  for (Index image = 0; image < window.batch; ++image, x += window.rows.size * window.columns.size * channels, y += height * line) {
    in_parallel(height, rows, line * 36, [=](int, Index first, Index end) {
      for (Index row = first; row < end; row += rows) {
        for (Index channel = 0; channel < channels; channel += kLanes) {
          if (row + rows <= end && channel + kLanes <= channels)
            sweep_3x3<Stride, rows>(window, channels, layer, row, channel, kLanes, x, y);
          else
            for (Index each = row; each < std::min(row + rows, end); ++each)
              sweep_3x3<Stride, 1>(window, channels, layer, each, channel, channels - channel, x, y);
        }
      }
    });
  }
}

}  // namespace

void depthwise(const Window& window, Index channels, Clamp clamp, const float* x, const float* weights,
               const float* bias, float* y) {
  const Weighted layer{{clamp}, weights, bias};
  const auto is_3x3 = [&](Index stride) {
    const auto fits = [=](const Axis& axis) { return axis.taps == 3 && axis.dilation == 1 && axis.stride == stride; };
    return kLanes > 1 && fits(window.rows) && fits(window.columns);
  };
  if (is_3x3(1)) return depthwise_3x3<1>(window, channels, layer, x, y);
  if (is_3x3(2)) return depthwise_3x3<2>(window, channels, layer, x, y);
  slide(window, channels, layer, x, y);
}

void max_pool(const Window& window, Index channels, Clamp clamp, const float* x, float* y) {
  slide(window, channels, Greatest{{clamp}}, x, y);
}

void average_pool(const Window& window, Index channels, Clamp clamp, const float* x, float* y) {
  slide(window, channels, Average{{clamp}}, x, y);
}

}  // namespace lowerpy
