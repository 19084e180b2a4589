// Kernels that combine the elements along one axis.
#pragma once

#include "scalar.h"

namespace lowerpy {

// A dense tensor seen as [outer, length, inner], with the axis of interest in the middle.
struct Along {
  Index outer, length, inner;
};

// clang-format off
struct Sum { template <typename T> T operator()(T a, T b) const { return a + b; } };
struct Prod { template <typename T> T operator()(T a, T b) const { return a * b; } };
struct Max { template <typename T> T operator()(T a, T b) const { return maximum(a, b); } };
struct Min { template <typename T> T operator()(T a, T b) const { return minimum(a, b); } };
// clang-format on

// Combines term(0) ... term(length - 1). Separate lanes become vector instructions, and round less.
template <typename T, typename Combine, typename Term>
LOWERPY_SCALAR T fold(Index length, T identity, Combine combine, Term term) {
  constexpr int lanes = 16;
  T partial[lanes];
  std::fill_n(partial, lanes, identity);
  Index i = 0;
  for (; i + lanes <= length; i += lanes)
#pragma GCC unroll 1
    for (int lane = 0; lane < lanes; ++lane) partial[lane] = combine(partial[lane], term(i + lane));
  for (int lane = 0; lane < length - i; ++lane) partial[lane] = combine(partial[lane], term(i + lane));
#pragma GCC unroll 4
  for (int half = lanes / 2; half; half /= 2)
    for (int lane = 0; lane < half; ++lane) partial[lane] = combine(partial[lane], partial[lane + half]);
  return partial[0];
}

template <typename Combine, typename T, typename X>
LOWERPY_KERNEL void reduce(Along along, T identity, const X* x, T* y) {
  for (Index o = 0; o < along.outer; ++o, x += along.length * along.inner, y += along.inner) {
    if (along.inner == 1) {
      *y = fold(along.length, identity, Combine(), [x](Index i) { return T(x[i]); });
      continue;
    }
    std::fill_n(y, along.inner, identity);
    for (Index k = 0; k < along.length; ++k)
      for (Index i = 0; i < along.inner; ++i) y[i] = Combine()(y[i], T(x[k * along.inner + i]));
  }
}

// The first index whose element no other is `Better` than.
template <typename Better, typename T, typename I>
LOWERPY_KERNEL void arg_reduce(Along along, const T* x, I* y) {
  for (Index o = 0; o < along.outer; ++o, x += along.length * along.inner) {
    for (Index i = 0; i < along.inner; ++i) {
      Index best = 0;
      for (Index k = 1; k < along.length; ++k)
        if (Better()(x[k * along.inner + i], x[best * along.inner + i])) best = k;
      *y++ = best;
    }
  }
}

template <typename T>
LOWERPY_KERNEL void cumulative_sum(Along along, bool exclusive, bool reverse, const T* x, T* y) {
  for (Index o = 0; o < along.outer; ++o) {
    for (Index i = 0; i < along.inner; ++i) {
      T sum = 0;
      for (Index k = 0; k < along.length; ++k) {
        const Index at = (o * along.length + (reverse ? along.length - 1 - k : k)) * along.inner + i;
        y[at] = exclusive ? sum : sum + x[at];
        sum += x[at];
      }
    }
  }
}

}  // namespace lowerpy
