#include "channelwise.h"

#include "simd.h"

namespace lowerpy {
namespace {

using namespace simd;

// A way to combine a window: where to start, what each tap weighs, how to add a cell, and how to finish.
struct Weighted {
  const float *weights, *bias;
  Vector start(Index channel, Index lanes) const { return bias ? load(bias + channel, lanes) : broadcast(0); }
  Vector weight(Index at, Index lanes) const { return load(weights + at, lanes); }
  static Vector add(Vector sum, Vector x, Vector weight) { return pmadd(x, weight, sum); }
  static Vector finish(Vector sum, Index) { return sum; }
};

struct Greatest {
  static Vector start(Index, Index) { return broadcast(Clamp().low); }
  static Vector weight(Index, Index) { return broadcast(1); }
  static Vector add(Vector most, Vector x, Vector) { return pmax(most, x); }
  static Vector finish(Vector most, Index) { return most; }
};

struct Average {
  static Vector start(Index, Index) { return broadcast(0); }
  static Vector weight(Index, Index) { return broadcast(1); }
  static Vector add(Vector sum, Vector x, Vector) { return padd(sum, x); }
  static Vector finish(Vector sum, Index cells) { return pdiv(sum, broadcast(cells)); }
};

// The taps of one step that fall inside the image, and the cell under the first of them.
struct Taps {
  Index first = 0, end, cell;

  Taps(const Axis& axis, Index step) : end(axis.taps), cell(axis.start(step)) {
    while (end > 0 && cell + (end - 1) * axis.dilation >= axis.size) --end;
    while (first < end && cell < 0) ++first, cell += axis.dilation;
  }
};

template <typename Combine>
struct Slider {
  const Window window;
  const Index channels;
  const Clamp clamp;
  const Combine combine;

  // One vector of channels, for `Pixels` neighbours in a row that all have the same taps inside the image.
  template <int Pixels>
  LOWERPY_INLINE void vector(Taps down, Taps across, Index channel, Index lanes, const float* image, float* y) const {
    const Index row = window.columns.size * channels, pixel = window.columns.stride * channels;
    Vector sums[Pixels];
    LOWERPY_UNROLL for (Vector& sum : sums) sum = combine.start(channel, lanes);
    Index row_start = down.cell * row + across.cell * channels + channel;
    for (Index i = down.first; i < down.end; ++i, row_start += window.rows.dilation * row) {
      Index at = row_start;
      for (Index j = across.first; j < across.end; ++j, at += window.columns.dilation * channels) {
        const Vector weight = combine.weight((i * window.columns.taps + j) * channels + channel, lanes);
        LOWERPY_UNROLL for (int p = 0; p < Pixels; ++p)
          sums[p] = combine.add(sums[p], load(image + at + p * pixel, lanes), weight);
      }
    }
    const Index cells = (down.end - down.first) * (across.end - across.first);
    LOWERPY_UNROLL for (int p = 0; p < Pixels; ++p) {
      const Vector result = pmax(combine.finish(sums[p], cells), broadcast(clamp.low));
      store(y + p * channels + channel, pmin(result, broadcast(clamp.high)), lanes);
    }
  }

  // Computes as many pixels as it can at once from `column` on, and returns how many.
  template <int Pixels>
  LOWERPY_INLINE Index pixels(Taps down, Index column, const float* image, float* y) const {
    const Axis& axis = window.columns;
    if constexpr (Pixels > 1) {
      const Index last = column + Pixels - 1;
      if (last >= axis.steps || axis.start(column) < 0 || !axis.has_window(axis.start(last)))
        return pixels<Pixels / 2>(down, column, image, y);
    }
    const Taps across(axis, column);
    Index channel = 0;
    for (; channel + kLanes <= channels; channel += kLanes) vector<Pixels>(down, across, channel, kLanes, image, y);
    if (channel < channels) vector<Pixels>(down, across, channel, channels - channel, image, y);
    return Pixels;
  }
};

template <typename Combine>
void slide(const Window& window, Index channels, Clamp clamp, Combine combine, const float* x, float* y) {
  const Slider<Combine> slider{window, channels, clamp, combine};
  for (Index image = 0; image < window.batch; ++image, x += window.rows.size * window.columns.size * channels) {
    for (Index row = 0; row < window.rows.steps; ++row, y += window.columns.steps * channels) {
      const Taps down(window.rows, row);
      for (Index column = 0; column < window.columns.steps;)
        column += slider.template pixels<8>(down, column, x, y + column * channels);
    }
  }
}

}  // namespace

void depthwise(const Window& window, Index channels, Clamp clamp, const float* x, const float* weights,
               const float* bias, float* y) {
  slide(window, channels, clamp, Weighted{weights, bias}, x, y);
}

void max_pool(const Window& window, Index channels, Clamp clamp, const float* x, float* y) {
  slide(window, channels, clamp, Greatest(), x, y);
}

void average_pool(const Window& window, Index channels, Clamp clamp, const float* x, float* y) {
  slide(window, channels, clamp, Average(), x, y);
}

}  // namespace lowerpy
