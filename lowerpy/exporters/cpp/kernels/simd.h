// Eigen's widest float vector for the machine: AVX-512, AVX, SSE, NEON or a plain float.
#pragma once

// GCC 12 warns of its own AVX-512 intrinsics.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <Eigen/Core>
#pragma GCC diagnostic pop
#else
#include <Eigen/Core>
#endif

#include "window.h"

namespace lowerpy::simd {

using Vector = Eigen::internal::packet_traits<float>::type;
constexpr int kLanes = Eigen::internal::packet_traits<float>::size;
#if defined(EIGEN_VECTORIZE_AVX512) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

using Eigen::internal::padd;
using Eigen::internal::pdiv;
using Eigen::internal::pmadd;
using Eigen::internal::pmax;
using Eigen::internal::pmin;
using Eigen::internal::pmul;
using Eigen::internal::psub;

LOWERPY_INLINE Vector broadcast(float x) { return Eigen::internal::pset1<Vector>(x); }

// Loads and stores touch only the first `count` floats, if that is less than a vector.
LOWERPY_INLINE Vector load(const float* from, Index count = kLanes) {
  if (count >= kLanes) return Eigen::internal::ploadu<Vector>(from);
#ifdef EIGEN_VECTORIZE_AVX512
  return Eigen::internal::ploadu<Vector>(from, (1u << count) - 1);
#else
  float lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : 0;
  return Eigen::internal::ploadu<Vector>(lanes);
#endif
}

LOWERPY_INLINE void store(float* to, Vector x, Index count = kLanes) {
  if (count >= kLanes) return Eigen::internal::pstoreu(to, x);
#ifdef EIGEN_VECTORIZE_AVX512
  Eigen::internal::pstoreu(to, x, (1u << count) - 1);
#else
  float lanes[kLanes];
  Eigen::internal::pstoreu(lanes, x);
  std::memcpy(to, lanes, count * sizeof(float));
#endif
}

}  // namespace lowerpy::simd
