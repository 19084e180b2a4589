// Integer depthwise convolutions and pools.
#pragma once

#include "fixed.h"
#include "slide.h"

namespace lowerpy::integer {

// The weights are [row taps, column taps, channels], padded at the end as the bias is.
template <typename T>
struct Filter {
  using Sum = typename Sums<T>::Sum;
  static constexpr int kLanes = Sums<T>::kCount, kPixels = kLanes == 16 ? 8 : kLanes > 1 ? 4 : 1;
  static constexpr bool kHasTail = kLanes > 1;
  const int8_t* weights;
  const typename Sums<T>::Bias* bias;
  int32_t x_zero, weight_zero;
  Scaling scaling;

  LOWERPY_INLINE Sum start(Index channel, Index) const { return widen<Sum>(bias + channel); }
  LOWERPY_INLINE Sum weight(Index at, Index) const { return widen<Sum>(weights + at) - (std::is_signed_v<T> ? 0 : weight_zero); }
  LOWERPY_INLINE Sum add(Sum sum, const T* x, Index lanes, Sum weight) const {
    return multiply_add(sum, widen<Sum>(x, lanes) - x_zero, weight);
  }
  LOWERPY_INLINE auto finisher(Index channel, Index lanes, Index) const {
    return [lanes, scaler = Scaler<Sum>(scaling, channel)](Sum sum, T* y) { narrow(y, scaler(sum), lanes); };
  }
};

#ifdef LOWERPY_DSP
// Four channels from each word.
template <typename T>
struct WordFilter : Filter<T> {
  static constexpr int kLanes = 4;
  struct Sum {
    int32_t of[4];
  };
  uint32_t x_offsets = 0x10001u * std::uint16_t(-this->x_zero), w_offsets = 0x10001u * std::uint16_t(-this->weight_zero);

  LOWERPY_INLINE Sum start(Index channel, Index) const {
    const int32_t* bias = this->bias + channel;
    return {{bias[0], bias[1], bias[2], bias[3]}};
  }
  LOWERPY_INLINE Quads weight(Index at, Index) const {
    return std::is_signed_v<T> ? Quads::weights(this->weights + at) : Quads::split(this->weights + at, w_offsets);
  }
  LOWERPY_INLINE Sum add(Sum sum, const T* from, Index, Quads w) const {
    const Quads x = Quads::split(from, x_offsets);
    asm("smlabb %0, %4, %5, %0; smlabb %1, %6, %7, %1; smlatt %2, %4, %5, %2; smlatt %3, %6, %7, %3"
        : "+&r"(sum.of[0]), "+&r"(sum.of[1]), "+&r"(sum.of[2]), "+&r"(sum.of[3])
        : "r"(x.even), "r"(w.even), "r"(x.odd), "r"(w.odd));
    return sum;
  }
  LOWERPY_INLINE auto finisher(Index channel, Index, Index) const {
    return [this, channel](Sum sum, T* y) {
      LOWERPY_UNROLL for (int i = 0; i < 4; ++i) y[i] = Scaler<int32_t>(this->scaling, channel + i)(sum.of[i]);
    };
  }
};
#endif

template <typename T>
LOWERPY_KERNEL void depthwise(const Window& window, Index channels, const Filter<T>& filter, const T* x, T* y) {
#ifdef LOWERPY_DSP
  if constexpr (sizeof(T) == 1)
    if (channels % 4 == 0) return slide(window, channels, WordFilter<T>{filter}, x, y);
#endif
  slide(window, channels, filter, x, y);
}

// The greatest cell, or the average with halves rounded away from zero.
template <typename T, bool Averages>
struct Pool {
  using Sum = typename Sums<T>::Sum;
  static constexpr int kLanes = Sums<T>::kCount, kPixels = 1;
  static constexpr bool kHasTail = kLanes > 1;
  int32_t low, high;

  LOWERPY_INLINE Sum start(Index, Index) const { return Sum{} + (Averages ? 0 : low); }
  LOWERPY_INLINE static int weight(Index, Index) { return 0; }
  LOWERPY_INLINE static Sum add(Sum sum, const T* from, Index lanes, int) {
    const Sum x = widen<Sum>(from, lanes);
    return Averages ? sum + x : x > sum ? x : sum;
  }
  LOWERPY_INLINE auto finisher(Index, Index lanes, Index cells) const {
    return [this, lanes, count = std::max<int32_t>(cells, 1)](Sum sum, T* y) {
      if (Averages) sum = (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
      narrow(y, bounded(sum, Sum{} + low, Sum{} + high), lanes);
    };
  }
};

}  // namespace lowerpy::integer
