// Windows that keep each channel to itself: depthwise convolution and pools. Padding takes no part.
#pragma once

#include "window.h"

namespace lowerpy {

// The weights are [row taps, column taps, channels]; `bias` may be null.
void depthwise(const Window& window, Index channels, Clamp clamp, const float* x, const float* weights,
               const float* bias, float* y);
void max_pool(const Window& window, Index channels, Clamp clamp, const float* x, float* y);
void average_pool(const Window& window, Index channels, Clamp clamp, const float* x, float* y);

}  // namespace lowerpy
