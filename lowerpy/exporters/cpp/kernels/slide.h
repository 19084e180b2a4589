// Slides a window over an image, keeping each channel to itself. Padding takes no part.
#pragma once

#include "threads.h"
#include "window.h"

namespace lowerpy {

// `Combine` works on kLanes channels of up to kPixels pixels at once. It says where a window's sum starts,
// what each tap weighs, how to add a cell, and how a sum is finished and stored.
template <typename Combine, typename T>
struct Slider {
  const Window window;
  const Index channels;
  const Combine combine;

  // One vector of channels, for `Pixels` neighbours in a row that all have the same taps inside the image.
  template <int Pixels>
  LOWERPY_INLINE void vector(Taps down, Taps across, Index channel, Index lanes, const T* image, T* y) const {
    const Index row = window.columns.size * channels, pixel = window.columns.stride * channels;
    decltype(combine.start(channel, lanes)) sums[Pixels];
    LOWERPY_UNROLL for (auto& sum : sums) sum = combine.start(channel, lanes);
    const Index taps = across.end - across.first, step = window.columns.dilation * channels;
    Index row_start = down.cell * row + across.cell * channels + channel;
    Index row_tap = (down.first * window.columns.taps + across.first) * channels + channel;
    for (Index i = down.first; i < down.end; ++i) {
      for (Index at = row_start, tap = row_tap, end = tap + taps * channels; tap != end; at += step, tap += channels) {
        const auto weight = combine.weight(tap, lanes);
        LOWERPY_UNROLL for (int p = 0; p < Pixels; ++p) sums[p] = combine.add(sums[p], image + at + p * pixel, lanes, weight);
      }
      row_start += window.rows.dilation * row, row_tap += window.columns.taps * channels;
    }
    const auto finish = combine.finisher(channel, lanes, (down.end - down.first) * taps);
    LOWERPY_UNROLL for (int p = 0; p < Pixels; ++p) finish(sums[p], y + p * channels + channel);
  }

  // Computes as many pixels as it can at once from `column` on, and returns how many.
  template <int Pixels>
  LOWERPY_INLINE Index pixels(Taps down, Index column, const T* image, T* y) const {
    constexpr int lanes = Combine::kLanes;
    const Axis& axis = window.columns;
    if constexpr (Pixels > 1) {
      const Index last = column + Pixels - 1;
      if (last >= axis.steps || axis.start(column) < 0 || !axis.has_window(axis.start(last)))
        return pixels<Pixels / 2>(down, column, image, y);
    }
    const Taps across(axis, column);
    Index channel = 0;
    for (; channel + lanes <= channels; channel += lanes) vector<Pixels>(down, across, channel, lanes, image, y);
    if constexpr (Combine::kHasTail)
      if (channel < channels) vector<Pixels>(down, across, channel, channels - channel, image, y);
    return Pixels;
  }
};

template <typename Combine, typename T>
LOWERPY_KERNEL void slide(const Window& window, Index channels, const Combine& combine, const T* x, T* y) {
  const Index height = window.rows.steps, width = window.columns.steps;
  const Index work = width * channels * window.rows.taps * window.columns.taps * 4;
  in_parallel(window.batch * height, 1, work, [&](int, Index first, Index end) {
    // A copy, so that the compiler can tell that storing results does not change it.
    const Slider<Combine, T> slider{window, channels, combine};
    for (Index row = first; row < end; ++row) {
      const T* image = x + row / height * window.rows.size * window.columns.size * channels;
      const Taps down(window.rows, row % height);
      for (Index column = 0; column < width;)
        column += slider.template pixels<Combine::kPixels>(down, column, image, y + (row * width + column) * channels);
    }
  });
}

}  // namespace lowerpy
