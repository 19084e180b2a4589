// A depthwise layer and the pointwise layers around it, `band` rows of the result at a time.
#pragma once

#include <algorithm>

#include "channelwise.h"
#include "product.h"

namespace lowerpy {

struct Filters {
  const float *x, *weights, *bias;
  float* y;
  Clamp clamp;
};

// The results of `expansion` and `filters` hold one band. Without an expansion, `filters` reads its own x.
LOWERPY_KERNEL inline void separable(const Window& window, Index band, Product expansion, const Filters& filters,
                                        Product projection) {
  const Axis& down = window.rows;
  const Index channels = projection.inputs, width = window.columns.size, line = width * channels;
  for (Index image = 0; image < window.batch; ++image) {
    Index held_from = 0, held_to = 0;  // The rows of the image that have been expanded.
    for (Index row = 0; row < down.steps; row += band) {
      const Index rows = std::min(band, down.steps - row), pixels = rows * window.columns.steps;
      const Index top = std::clamp<Index>(down.start(row), 0, down.size);
      const Index bottom = std::clamp(down.start(row + rows - 1) + (down.taps - 1) * down.dilation + 1, top, down.size);
      const float* cells = expansion.y ? expansion.y : filters.x + (image * down.size + top) * line;
      if (expansion.y) {
        const Index kept = std::max<Index>(held_to - top, 0);
        if (kept && top > held_from) std::copy_n(cells + (top - held_from) * line, kept * line, expansion.y);
        Product fresh = expansion;
        fresh.x += (image * down.size + top + kept) * width * fresh.x_stride, fresh.y += kept * line;
        multiply((bottom - top - kept) * width, fresh);
        held_from = top, held_to = bottom;
      }
      const Axis part{bottom - top, rows, down.taps, down.stride, down.dilation, top - down.start(row)};
      depthwise({1, part, window.columns}, channels, filters.clamp, cells, filters.weights, filters.bias, filters.y);
      multiply(pixels, projection);
      projection.y += pixels * projection.y_stride;
      if (projection.residual) projection.residual += pixels * projection.y_stride;
    }
  }
}

}  // namespace lowerpy
