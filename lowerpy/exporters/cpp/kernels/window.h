// The geometry that convolutions and pools share. Images are [batch, height, width, channels].
#pragma once

#include <cmath>

#include "runtime.h"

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

// A fused activation.
struct Clamp {
  float low = -INFINITY, high = INFINITY;
};

}  // namespace lowerpy
