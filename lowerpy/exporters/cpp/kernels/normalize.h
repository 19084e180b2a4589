// Kernels that rescale each row of a matrix. They may work in place.
#pragma once

#include "reduce.h"

namespace lowerpy {

LOWERPY_KERNEL inline void softmax(Index rows, Index length, float beta, const float* x, float* y) {
  for (Index row = 0; row < rows; ++row, x += length, y += length) {
    const float most = fold(length, -INFINITY, Max(), [x](Index i) { return x[i]; });
    LOWERPY_INDEPENDENT for (Index i = 0; i < length; ++i) y[i] = exponential((x[i] - most) * beta);
    const float scale = 1 / fold(length, 0.f, Sum(), [y](Index i) { return y[i]; });
    for (Index i = 0; i < length; ++i) y[i] *= scale;
  }
}

// (x - mean) / sqrt(variance + epsilon)
LOWERPY_KERNEL inline void standardize(Index rows, Index length, float epsilon, const float* x, float* y) {
  for (Index row = 0; row < rows; ++row, x += length, y += length) {
    const float mean = fold(length, 0.f, Sum(), [x](Index i) { return x[i]; }) / length;
    const float squares = fold(length, 0.f, Sum(), [=](Index i) { return (x[i] - mean) * (x[i] - mean); });
    const float scale = 1 / std::sqrt(squares / length + epsilon);
    LOWERPY_INDEPENDENT for (Index i = 0; i < length; ++i) y[i] = (x[i] - mean) * scale;
  }
}

}  // namespace lowerpy
