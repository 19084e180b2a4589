// The geometry that convolutions and pools share. Images are [batch, height, width, channels].
#pragma once

#include <cmath>

#include "../runtime.h"

// A short loop has to be unrolled for the vectors that it indexes to stay in registers.
#define LOWERPY_UNROLL _Pragma("GCC unroll 16")
#define LOWERPY_INLINE [[gnu::always_inline]] inline

namespace lowerpy {

// Step i of the result sees the cells i * stride + k * dilation - before, for each k below `taps`.
struct Axis {
  Index size, steps, taps, stride, dilation, before;

  Index start(Index step) const { return step * stride - before; }
  bool has(Index cell) const { return static_cast<std::size_t>(cell) < static_cast<std::size_t>(size); }
  bool has_window(Index start) const { return start >= 0 && start + (taps - 1) * dilation < size; }
};

struct Window {
  Index batch;
  Axis rows, columns;
};

// A place in a window's result.
struct Pixel {
  Index image, row, column;

  static Pixel numbered(const Window& window, Index number) {
    const Index row = number / window.columns.steps;
    return {row / window.rows.steps, row % window.rows.steps, number % window.columns.steps};
  }
  LOWERPY_INLINE void advance(const Window& window, Index count) {
    for (column += count; column >= window.columns.steps; column -= window.columns.steps)
      if (++row == window.rows.steps) row = 0, ++image;
  }
};

// The taps of one step that fall inside the image, and the cell under the first of them.
struct Taps {
  Index first = 0, end, cell;

  LOWERPY_INLINE Taps(const Axis& axis, Index step) : end(axis.taps), cell(axis.start(step)) {
    while (end > 0 && cell + (end - 1) * axis.dilation >= axis.size) --end;
    while (first < end && cell < 0) ++first, cell += axis.dilation;
  }
};

// A fused activation.
struct Clamp {
  float low = -INFINITY, high = INFINITY;
};

}  // namespace lowerpy
