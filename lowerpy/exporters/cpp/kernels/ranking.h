// Kernels that sort. `order` is scratch memory with room for an index of each element.
#pragma once

#include <numeric>

#include "scalar.h"

namespace lowerpy {

// Puts the indices of the `count` greatest elements first. NaN counts as greatest, and ties keep their order.
template <typename T>
void rank(Index length, Index count, const T* x, std::int32_t* order) {
  std::iota(order, order + length, 0);
  std::partial_sort(order, order + count, order + length, [x](std::int32_t a, std::int32_t b) {
    const bool a_nan = x[a] != x[a], b_nan = x[b] != x[b];
    if (a_nan != b_nan) return a_nan;
    return a_nan || x[a] == x[b] ? a < b : x[a] > x[b];
  });
}

template <typename T, typename I>
LOWERPY_KERNEL void top_k(Index rows, Index length, Index k, const T* x, std::int32_t* order, T* values,
                             I* indices) {
  for (Index row = 0; row < rows; ++row, x += length) {
    rank(length, k, x, order);
    for (Index i = 0; i < k; ++i) *indices++ = order[i], *values++ = x[order[i]];
  }
}

// The intersection over the union of two boxes, each given by two opposite corners.
inline float overlap(const float* a, const float* b) {
  float shared = 1, a_area = 1, b_area = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const auto [a_low, a_high] = std::minmax(a[axis], a[axis + 2]);
    const auto [b_low, b_high] = std::minmax(b[axis], b[axis + 2]);
    shared *= std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.f);
    a_area *= a_high - a_low, b_area *= b_high - b_low;
  }
  return shared > 0 ? shared / (a_area + b_area - shared) : 0;
}

// Keeps up to `limit` boxes, best first, that score above `least` and overlap no kept box by `most` or more.
LOWERPY_KERNEL inline void suppress(Index length, Index limit, const float* boxes, const float* scores,
                                       const float* most, const float* least, std::int32_t* order,
                                       std::int32_t* kept, std::int32_t* count) {
  rank(length, length, scores, order);
  std::fill_n(kept, limit, 0);
  *count = 0;
  for (Index i = 0; i < length && *count < limit; ++i) {
    const auto hides = [&](std::int32_t other) { return overlap(boxes + 4 * order[i], boxes + 4 * other) >= *most; };
    if (scores[order[i]] > *least && std::none_of(kept, kept + *count, hides)) kept[(*count)++] = order[i];
  }
}

}  // namespace lowerpy
