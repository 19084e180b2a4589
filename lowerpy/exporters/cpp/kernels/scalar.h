// The functions that generated loops apply to each element. The common ones have no branches and call no
// library, so that the compiler turns the loops into vector instructions.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

#include "../runtime.h"

// A loop may write where it has just read, but no step of it depends on another.
#ifdef __clang__
#define LOWERPY_INDEPENDENT
#else
#define LOWERPY_INDEPENDENT _Pragma("GCC ivdep")
#endif
#define LOWERPY_SCALAR [[gnu::always_inline]] inline

namespace lowerpy {

// These two pass NaN on from either side.
template <typename T>
LOWERPY_SCALAR T maximum(T a, T b) {
  return (a < b) | (b != b) ? b : a;
}

template <typename T>
LOWERPY_SCALAR T minimum(T a, T b) {
  return (b < a) | (b != b) ? b : a;
}

// Integers round toward zero. Where the processor would trap, the result is 0, or wraps.
template <typename T>
LOWERPY_SCALAR T divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == T(-1)) return -a;
  }
  return a / b;
}

// The remainder with the sign of b.
template <typename T>
LOWERPY_SCALAR T floor_mod(T a, T b) {
  T rest;
  if constexpr (std::is_integral_v<T>)
    rest = b == 0 ? 0 : a - divide(a, b) * b;
  else
    rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <typename T>
LOWERPY_SCALAR T floor_divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    const T quotient = divide(a, b);
    return quotient - (b != 0 && T(quotient * b) != a && (a < 0) != (b < 0));
  } else {
    return std::floor(a / b);
  }
}

template <typename T>
LOWERPY_SCALAR T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    T result = 1;
    const bool inverted = exponent < 0;
    for (; exponent != 0; exponent /= 2, base *= base)
      if (exponent % 2) result *= base;
    return inverted ? divide<T>(1, result) : result;
  } else {
    return std::pow(base, exponent);
  }
}

template <typename T>
LOWERPY_SCALAR T shift_right(T a, T bits) {
  return a >> std::clamp<T>(bits, 0, 8 * sizeof(T) - 1);
}

// A float goes to a narrow integer by way of a wide one, so that it wraps as integers do.
template <typename To, typename From>
LOWERPY_SCALAR To convert(From x) {
  if constexpr (std::is_class_v<From>)
    return convert<To>(static_cast<float>(x));
  else if constexpr (std::is_class_v<To>)
    return To(static_cast<float>(x));
  else if constexpr (std::is_floating_point_v<From> && sizeof(To) < 4 && !std::is_same_v<To, bool>)
    return static_cast<std::int32_t>(x);
  else
    return x;
}

template <typename T>
LOWERPY_SCALAR T quantize(float x, float zero_point, float scale) {
  using Exact = std::conditional_t<sizeof(T) <= 2, float, double>;
  // Halves round away from zero, as in TFLite. NaN becomes the least value.
  constexpr Exact low = std::numeric_limits<T>::min(), high = std::numeric_limits<T>::max();
  constexpr Exact under_half = Exact(0.5) - std::numeric_limits<Exact>::epsilon() / 4;
  const Exact ratio = Exact(x) / scale, steps = std::trunc(ratio + std::copysign(under_half, ratio)) + zero_point;
  return steps > low ? std::min(steps, high) : low;
}

// exp(x) = 2^exponent * (1 + fraction), for |x| up to 120.
struct Exponential {
  std::int32_t exponent;
  float fraction;

  LOWERPY_SCALAR explicit Exponential(float x) {
    // Adding 1.5 * 2^23 rounds to a whole number, and leaves that number in the low bits.
    constexpr float kRounder = 12582912;
    const float shifted = x * 1.44269504f + kRounder, whole = shifted - kRounder;
    std::memcpy(&exponent, &shifted, sizeof exponent);
    exponent -= 0x4b400000;
    // ln 2 comes in two parts, of which the first multiplies exactly.
    const float r = x - whole * 0.693145752f - whole * 1.42860682e-6f;
    const float tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
    fraction = r + r * r * (1.f / 2 + r * (1.f / 6 + r * tail));
  }

  // 2^exponent, and 0 for an exponent of -127.
  LOWERPY_SCALAR static float two_to(std::int32_t exponent) {
    const std::uint32_t bits = static_cast<std::uint32_t>(exponent + 127) << 23;
    float result;
    std::memcpy(&result, &bits, sizeof result);
    return result;
  }
};

// Results below 2e-38 become 0, since processors are slow on denormal numbers.
LOWERPY_SCALAR float exponential(float x) {
  const Exponential parts(x < -87.4f ? -87.4f : x > 89.f ? 89.f : x);
  return (2 + 2 * parts.fraction) * Exponential::two_to(parts.exponent - 1);
}

LOWERPY_SCALAR float hyperbolic_tangent(float x) {
  const float size = std::fabs(x);
  const Exponential parts(size > 10.f ? 20.f : 2 * size);
  const float scale = Exponential::two_to(parts.exponent), less_one = scale * parts.fraction + (scale - 1);
  return std::copysign(less_one / (less_one + 2), x);
}

inline double exponential(double x) { return std::exp(x); }
inline double hyperbolic_tangent(double x) { return std::tanh(x); }

}  // namespace lowerpy
