// Matrix products, and convolutions as products that read their windows in place.
#pragma once

#include "window.h"

namespace lowerpy {

// The right-hand matrix [depth, outputs] is cut into panels [depth, kPanel], the last padded with zeros.
// That suits every vector width, so weights are stored this way.
constexpr Index kPanel = 16;

// y = clamp(x * weights + bias + residual). `bias` and `residual` may be null, and `residual` may be y.
struct Product {
  Index inputs, outputs;
  Index x_stride, y_stride;  // From one row or pixel to the next.
  const float *x, *weights, *bias, *residual;
  float* y;
  Clamp clamp;
};

void multiply(Index rows, const Product& product);
// The same on the calling thread alone.
void multiply_unshared(Index rows, const Product& product);

// The weights' depth runs over (row tap, column tap, input). `zeros` stands for a row of taps in the padding.
void convolve(const Window& window, const float* zeros, const Product& product);

// Lays out a matrix in panels.
void pack(Index depth, Index outputs, Index depth_stride, Index output_stride, const float* matrix, float* panels);

}  // namespace lowerpy
