// The float kernels' vectors without Eigen: the compiler's own, or a plain float.
#pragma once

#include <cstring>

#include "window.h"

namespace lowerpy::simd {

#if defined(__SSE2__) || defined(__ARM_NEON)
#ifdef __AVX__
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
typedef float Vector __attribute__((vector_size(4 * kLanes)));
#else
constexpr int kLanes = 1;
using Vector = float;
#endif
constexpr int kRegisters = 16;

LOWERPY_INLINE Vector broadcast(float x) { return x - Vector{}; }
LOWERPY_INLINE Vector padd(Vector a, Vector b) { return a + b; }
LOWERPY_INLINE Vector pdiv(Vector a, Vector b) { return a / b; }
LOWERPY_INLINE Vector pmadd(Vector a, Vector b, Vector c) { return a * b + c; }
LOWERPY_INLINE Vector pmax(Vector a, Vector b) { return a < b ? b : a; }
LOWERPY_INLINE Vector pmin(Vector a, Vector b) { return b < a ? b : a; }

// Loads and stores touch only the first `count` floats, if that is less than a vector.
LOWERPY_INLINE Vector load(const float* from, Index count = kLanes) {
  Vector x{};
  kLanes == 1 || count >= kLanes ? std::memcpy(&x, from, sizeof x) : std::memcpy(&x, from, 4 * (count & (kLanes - 1)));
  return x;
}

LOWERPY_INLINE void store(float* to, Vector x, Index count = kLanes) {
  kLanes == 1 || count >= kLanes ? std::memcpy(to, &x, sizeof x) : std::memcpy(to, &x, 4 * (count & (kLanes - 1)));
}

}  // namespace lowerpy::simd
