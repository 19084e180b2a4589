// Integer kernels that work along the rows of a matrix.
#pragma once

#include <limits>

#include "fixed.h"

namespace lowerpy::integer {

// 1 / (2 * half), for half in [0.5, 1), by three of Newton's steps. Both count in steps of 2^-31.
inline int32_t reciprocal(int32_t half) {
  int32_t x = 1515870810 + high_product(half, -1010580540);  // 48/17 - 32/17 * half, in steps of 2^-29.
  for (int step = 0; step < 3; ++step) x += 4 * high_product(x, (1 << 29) - high_product(half, x));
  return std::min<int64_t>(2 * int64_t(x), INT32_MAX);
}

// powers[d] is the exponential of what lies d steps below a row's greatest, in steps of 2^-31.
template <typename X, typename Y>
LOWERPY_KERNEL void softmax(Index rows, Index length, const int32_t* powers, const X* x, Y* y) {
  for (Index row = 0; row < rows; ++row, x += length, y += length) {
    const int most = *std::max_element(x, x + length);
    std::uint64_t total = 0;
    for (Index i = 0; i < length; ++i) total += (powers[most - x[i]] + 2048u) >> 12;
    const int spare = __builtin_clzll(total), shift = std::min<int>(75 - spare - 8 * sizeof(Y), 32);
    const int32_t scale = reciprocal((total << spare) >> 33);
    for (Index i = 0; i < length; ++i) {
      const uint32_t share = high_product(scale, powers[most - x[i]]);
      y[i] = std::min<int32_t>((((share >> (shift - 1)) + 1) >> 1) + std::numeric_limits<Y>::min(), std::numeric_limits<Y>::max());
    }
  }
}

// A function of all int16 values, from 513 evenly spaced knots.
inline int32_t interpolate(int32_t x, const int16_t* knots) {
  x = bounded<int32_t>(x, INT16_MIN, INT16_MAX);
  knots += 256 + (x >> 7);
  return knots[0] + (((knots[1] - knots[0]) * (x & 127) + 64) >> 7);
}

// `powers` has the knots of exp on [-10, 0], and `inverses` those of 1 / x on [1, 2].
LOWERPY_KERNEL inline void softmax(Index rows, Index length, int32_t multiplier, int32_t shift, const int16_t* powers,
                                      const int16_t* inverses, const int16_t* x, int16_t* y) {
  for (Index row = 0; row < rows; ++row, x += length, y += length) {
    const int32_t most = *std::max_element(x, x + length);
    std::uint64_t total = 0;
    for (Index i = 0; i < length; ++i) total += y[i] = interpolate(rescale<int32_t>(x[i] - most, multiplier, shift) + 32767, powers);
    const int bits = 63 - __builtin_clzll(total);
    const int64_t scale = interpolate(int32_t((((total << 17) >> bits) + 1) >> 1) - (3 << 15), inverses);
    for (Index i = 0; i < length; ++i) y[i] = std::min<int64_t>((((y[i] * scale) >> (bits - 1)) + 1) >> 1, INT16_MAX);
  }
}

// A matrix whose elements may lie any distance apart.
template <typename T>
struct Matrix {
  const T* at;
  Index row_stride, column_stride;
  int32_t zero;

  int32_t operator()(Index row, Index column) const { return at[row * row_stride + column * column_stride] - zero; }
};

// a * b, where a run computes both.
template <typename A, typename B>
LOWERPY_KERNEL void multiply_matrices(Index rows, Index depth, Index columns, Matrix<A> a, Matrix<B> b,
                                         const Scaling& scaling, A* y) {
  using Sum = typename Sums<A>::Bias;
  const Scaler<Sum> scaler(scaling, 0);
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column) {
      Sum sum = 0;
      for (Index k = 0; k < depth; ++k) sum += a(row, k) * b(k, column);
      *y++ = scaler(sum);
    }
  }
}

// SVDF's second half: each of the `filters` forgets its oldest feature, takes a new one, and weighs them all.
template <typename T>
LOWERPY_KERNEL void filter_memory(Index batch, Index filters, Index rank, Index length, const T* features, T* memory,
                                     int32_t zero, const T* weights, const int32_t* bias, const Scaling& scaling, int8_t* y) {
  const Scaler<int32_t> scaler(scaling, 0);
  std::copy(memory + 1, memory + batch * filters * length, memory);
  for (Index i = 0; i < batch * filters; ++i) memory[(i + 1) * length - 1] = features[i];
  for (Index row = 0; row < batch; ++row) {
    for (Index unit = 0; unit < filters / rank; ++unit, memory += rank * length) {
      uint32_t sum = bias ? bias[unit] : 0;
      for (Index i = 0; i < rank * length; ++i) sum += weights[unit * rank * length + i] * (memory[i] - zero);
      *y++ = scaler(sum);
    }
  }
}

}  // namespace lowerpy::integer
