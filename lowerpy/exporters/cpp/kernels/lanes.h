// Vectors of 32-bit integers. All that the integer kernels know of an instruction set is here.
// Define LOWERPY_PORTABLE to use plain C++ on any machine.
#pragma once

#include <cstring>

#include "window.h"

#if defined(LOWERPY_PORTABLE)
#define LOWERPY_LANES 1
#elif defined(__AVX512BW__) && defined(__AVX512VL__)
#define LOWERPY_LANES 16
#define LOWERPY_X86(name) _mm512_##name
#elif defined(__AVX2__)
#define LOWERPY_LANES 8
#define LOWERPY_X86(name) _mm256_##name
#elif defined(__SSE2__)
#define LOWERPY_LANES 4
#define LOWERPY_X86(name) _mm_##name
#elif defined(__ARM_NEON)
#define LOWERPY_LANES 4
#define LOWERPY_NEON
#include <arm_neon.h>
#else
#define LOWERPY_LANES 1
#if defined(__ARM_FEATURE_SIMD32)
#define LOWERPY_DSP
#include <arm_acle.h>
#endif
#endif

#ifdef LOWERPY_X86
#include "x86.h"
#endif

namespace lowerpy::integer {

using std::int16_t, std::int32_t, std::int64_t, std::int8_t, std::uint32_t;

constexpr int kLanes = LOWERPY_LANES;
#if LOWERPY_LANES > 1
typedef int32_t Vector __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Unsigned __attribute__((vector_size(4 * kLanes)));
typedef int16_t Halves __attribute__((vector_size(4 * kLanes)));
typedef long long Wide __attribute__((vector_size(4 * kLanes)));
#else
using Vector = int32_t;
using Unsigned = uint32_t;
#endif

// The most rows by vectors of sums that leave registers for the operands.
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int kTileSums = kLanes == 16 ? 16 : kLanes > 1 ? 8 : 4;

template <typename T>
LOWERPY_INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// The first `count` elements, one in each lane of a V.
template <typename V, typename T>
LOWERPY_INLINE V widen(const T* from, [[maybe_unused]] Index count = kLanes) {
  if constexpr (std::is_integral_v<V>) {
    return *from;
  } else if constexpr (sizeof(T) == 4) {
    return load<V>(from);
  } else {
#if LOWERPY_LANES == 16
    const __m128i bytes = count >= kLanes ? load<__m128i>(from) : _mm_maskz_loadu_epi8((1u << count) - 1, from);
    return V(std::is_signed_v<T> ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
#elif LOWERPY_LANES == 8
    if (count >= kLanes) {
      const __m128i bytes = _mm_cvtsi64_si128(load<int64_t>(from));
      return V(std::is_signed_v<T> ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
    }
#elif defined(LOWERPY_NEON)
    if (count >= kLanes) {
      const uint8x8_t bytes = vcreate_u8(load<uint32_t>(from));
      return V(vmovl_s16(vget_low_s16(std::is_signed_v<T> ? vmovl_s8(int8x8_t(bytes)) : int16x8_t(vmovl_u8(bytes)))));
    }
#endif
    V lanes{};
    for (int i = 0; i < kLanes && i < count; ++i) lanes[i] = from[i];
    return lanes;
  }
}

// Stores the first `count` lanes, whose values fit a T.
template <typename T, typename V>
LOWERPY_INLINE void narrow(T* to, V lanes, [[maybe_unused]] Index count) {
  if constexpr (std::is_integral_v<V>) {
    *to = lanes;
  } else {
#if LOWERPY_LANES == 16
    const __mmask16 mask = count >= kLanes ? 0xffff : (1u << count) - 1;
    if (sizeof(T) == 2) return _mm256_mask_storeu_epi16(to, mask, _mm512_cvtepi32_epi16(Wide(lanes)));
    return _mm_mask_storeu_epi8(to, mask, _mm512_cvtepi32_epi8(Wide(lanes)));
#elif LOWERPY_LANES == 8
    if (sizeof(T) == 1 && count >= kLanes) {
      const V low = V(_mm256_shuffle_epi8(Wide(lanes), _mm256_set1_epi32(0x0c080400)));
      const int32_t words[] = {low[0], low[4]};
      return void(std::memcpy(to, words, sizeof words));
    }
#elif defined(LOWERPY_NEON)
    if (sizeof(T) == 1 && count >= kLanes) {
      const int16x4_t halves = vmovn_s32(int32x4_t(lanes));
      const int8x8_t bytes = vmovn_s16(vcombine_s16(halves, halves));
      return void(std::memcpy(to, &bytes, kLanes));
    }
#endif
    for (int i = 0; i < kLanes && i < count; ++i) to[i] = lanes[i];
  }
}

// A copy that is quick for the few bytes of a row of taps.
LOWERPY_INLINE void copy_bytes(void* to, const void* from, Index count) {
#if LOWERPY_LANES == 16
  if (count < 64) {
    const __mmask64 mask = (1ull << count) - 1;
    return _mm512_mask_storeu_epi8(to, mask, _mm512_maskz_loadu_epi8(mask, from));
  }
#endif
  std::memcpy(to, from, count);
}

LOWERPY_INLINE int32_t sum_bytes(const std::uint8_t* x, Index count) {
  int32_t total = 0;
#if LOWERPY_LANES == 16
  Wide totals{};
  for (; count > 0; count -= 64, x += count > 0 ? 64 : 0)
    totals += _mm512_sad_epu8(_mm512_maskz_loadu_epi8(count < 64 ? (1ull << count) - 1 : ~0ull, x), Wide{});
  total = _mm512_reduce_add_epi64(totals);
#endif
  for (Index i = 0; i < count; ++i) total += x[i];
  return total;
}

// a * b / 2^31, with halves rounded up.
LOWERPY_INLINE int32_t high_product(int32_t a, int32_t b) { return (int64_t(a) * b + (1 << 30)) >> 31; }

#if LOWERPY_LANES > 1
LOWERPY_INLINE Vector high_product(Vector a, Vector b) {
#if LOWERPY_LANES >= 8
  const auto odd_lanes = [](Vector x) { return LOWERPY_X86(srli_epi64)(Wide(x), 32); };
  const Wide even = LOWERPY_X86(srli_epi64)(LOWERPY_X86(mul_epi32)(Wide(a), Wide(b)) + (1 << 30), 31);
  const Wide odd = LOWERPY_X86(slli_epi64)(LOWERPY_X86(mul_epi32)(odd_lanes(a), odd_lanes(b)) + (1 << 30), 1);
  return Vector((even & 0xffffffffll) | (odd & ~0xffffffffll));
#elif defined(LOWERPY_NEON)
  return Vector(vqrdmulhq_s32(int32x4_t(a), int32x4_t(b)));
#else
  for (int i = 0; i < kLanes; ++i) a[i] = high_product(a[i], b[i]);
  return a;
#endif
}
#endif

// Adds to each lane the products of both its 16-bit halves. On NEON each product has to fit 16 bits.
#if defined(LOWERPY_X86)
LOWERPY_INLINE Vector add_pairs(Vector sum, Vector a, Vector b) {
#if LOWERPY_LANES == 16 && defined(__AVX512VNNI__)
  return Vector(_mm512_dpwssd_epi32(Wide(sum), Wide(a), Wide(b)));
#else
  return Vector(LOWERPY_X86(add_epi32)(Wide(sum), LOWERPY_X86(madd_epi16)(Wide(a), Wide(b))));
#endif
}
#elif defined(LOWERPY_NEON)
LOWERPY_INLINE Vector add_pairs(Vector sum, Vector a, Vector b) {
  return Vector(vpadalq_s16(int32x4_t(sum), vmulq_s16(int16x8_t(a), int16x8_t(b))));
}
#elif defined(LOWERPY_DSP)
LOWERPY_INLINE Vector add_pairs(Vector sum, Vector a, Vector b) { return __smlad(a, b, sum); }
#endif

// sum + x * w, for factors of 16 bits.
template <typename V>
LOWERPY_INLINE V multiply_add(V sum, V x, V w) {
#ifdef LOWERPY_X86
  if constexpr (!std::is_integral_v<V>) return add_pairs(sum, x, w & 0xffff);
#endif
  return sum + x * w;
}

// Products take four inputs at a time, against four weights in each lane. They see an int8 input
// as 128 higher, since VNNI multiplies unsigned bytes by signed ones; the bias makes up for that.
template <typename T>
constexpr int32_t kRaise = std::is_same_v<T, int8_t> ? 128 : 0;

template <typename Sum>
struct PlainQuads {
  int32_t of[4];

  template <typename T>
  LOWERPY_INLINE static PlainQuads inputs(const T* x) {
    return {{x[0] + kRaise<T>, x[1] + kRaise<T>, x[2] + kRaise<T>, x[3] + kRaise<T>}};
  }
  LOWERPY_INLINE static PlainQuads weights(const int8_t* w) { return {{w[0], w[1], w[2], w[3]}}; }
  LOWERPY_INLINE Sum add_to(Sum sum, PlainQuads w) const {
    return sum + (of[0] * w.of[0] + of[1] * w.of[1] + of[2] * w.of[2] + of[3] * w.of[3]);
  }
};

#if LOWERPY_LANES > 1
template <typename T>
LOWERPY_INLINE Vector raised(const T* x) {
  return (Vector{} + load<int32_t>(x)) ^ int32_t(0x01010101u * kRaise<T>);
}
#endif

#if (LOWERPY_LANES == 16 && defined(__AVX512VNNI__)) || (LOWERPY_LANES == 8 && defined(__AVXVNNI__))
struct Quads {
  Vector bytes;

  template <typename T>
  LOWERPY_INLINE static Quads inputs(const T* x) { return {raised(x)}; }
  LOWERPY_INLINE static Quads weights(const int8_t* w) { return {load<Vector>(w)}; }
  LOWERPY_INLINE Vector add_to(Vector sum, Quads w) const {
    // With the intrinsic, GCC 12 moves every sum to another register and back.
#if LOWERPY_LANES == 16
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(bytes), "v"(w.bytes));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(bytes), "x"(w.bytes));
#endif
    return sum;
  }
};
#elif LOWERPY_LANES > 1 || defined(LOWERPY_DSP)
// Bytes 0 and 2, and bytes 1 and 3, as the halves of each lane.
struct Quads {
  Vector even, odd;

#ifdef LOWERPY_DSP
  // Both halves of `offsets` are added on the way.
  template <typename T>
  LOWERPY_INLINE static Quads split(const T* from, uint32_t offsets) {
    const uint32_t word = load<uint32_t>(from);
    Vector odd;
    if constexpr (std::is_signed_v<T>)
      asm("sxtab16 %0, %1, %2, ror #8" : "=r"(odd) : "r"(offsets), "r"(word));
    else
      asm("uxtab16 %0, %1, %2, ror #8" : "=r"(odd) : "r"(offsets), "r"(word));
    return {Vector(std::is_signed_v<T> ? __sxtab16(offsets, word) : __uxtab16(offsets, word)), odd};
  }
  template <typename T>
  LOWERPY_INLINE static Quads inputs(const T* x) { return split(x, 0x10001 * kRaise<T>); }
  LOWERPY_INLINE static Quads weights(const int8_t* w) {
    const uint32_t word = load<uint32_t>(w);
    Vector odd;
    asm("sxtb16 %0, %1, ror #8" : "=r"(odd) : "r"(word));
    return {__sxtb16(word), odd};
  }
#else
  template <typename T>
  LOWERPY_INLINE static Quads inputs(const T* x) { return {raised(x) & 0xff00ff, (raised(x) >> 8) & 0xff00ff}; }
  LOWERPY_INLINE static Quads weights(const int8_t* w) {
    return {Vector(Halves(load<Unsigned>(w) << 8) >> 8), Vector(load<Halves>(w) >> 8)};
  }
#endif
  LOWERPY_INLINE Vector add_to(Vector sum, Quads w) const { return add_pairs(add_pairs(sum, even, w.even), odd, w.odd); }
};
#else
using Quads = PlainQuads<int32_t>;
#endif

// How the sums of each type of data are held: those of int16 need 64 bits.
template <typename T>
struct Sums {
  using Bias = int32_t;
  using Sum = Vector;
  using Factors = Quads;
  static constexpr int kCount = kLanes;
};

template <>
struct Sums<int16_t> {
  using Bias = int64_t;
  using Sum = int64_t;
  using Factors = PlainQuads<int64_t>;
  static constexpr int kCount = 1;
};

}  // namespace lowerpy::integer
