// Fixed-point arithmetic, with the roundings of TFLite's reference kernels.
#pragma once

#include <algorithm>

#include "lanes.h"

namespace lowerpy::integer {

template <typename V>
LOWERPY_INLINE V bounded(V x, V low, V high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

// x * multiplier * 2^(shift - 31). The product is rounded, and then the shift, with halves away from zero.
template <typename V = int32_t>
LOWERPY_INLINE V rescale(V x, V multiplier, V shift) {
  using Bits = std::conditional_t<std::is_integral_v<V>, uint32_t, Unsigned>;
  if constexpr (std::is_integral_v<V>) {
    if (shift >= 0) return high_product(V(Bits(x) << shift), multiplier);
    x = high_product(x, multiplier);
    return (((x - V(Bits(x) >> 31)) >> ~shift) + 1) >> 1;
  }
  const V left = shift > 0 ? shift : V{}, right = left - shift, rounds = right > 0 ? V{} + 1 : V{};
  x = high_product(V(Bits(x) << Bits(left)), multiplier);
  return (((x - (V(Bits(x) >> 31) & rounds)) >> (right - rounds)) + rounds) >> rounds;
}

// The same for a sum of 64 bits, which is rounded once, with 16 bits of the multiplier.
inline int64_t rescale_wide(int64_t x, int32_t multiplier, int shift) {
  const int64_t coarse = std::min((multiplier + int64_t(1 << 15)) >> 16, int64_t(0x7fff));
  return (x * coarse + (int64_t(1) << (14 - shift))) >> (15 - shift);
}

// From a layer's sums to its result. Vectors may read past the last channel: the arrays are padded.
struct Scaling {
  const int32_t* multipliers;
  const int8_t* shifts;
  bool per_channel, wide;
  int32_t zero, low, high;
};

// The scaling of the channels that one Sum holds.
template <typename Sum>
class Scaler {
  using V = std::conditional_t<std::is_integral_v<Sum>, int32_t, Sum>;

 public:
  LOWERPY_INLINE Scaler(const Scaling& scaling, Index channel)
      : multiplier_(widen<V>(scaling.multipliers + (scaling.per_channel ? channel : 0))),
        shift_(widen<V>(scaling.shifts + (scaling.per_channel ? channel : 0))),
        zero_(Sum{} + scaling.zero),
        low_(Sum{} + (scaling.low - scaling.zero)),
        high_(Sum{} + (scaling.high - scaling.zero)),
        wide_(scaling.wide) {}

  LOWERPY_INLINE Sum operator()(Sum sum) const {
    if constexpr (std::is_same_v<Sum, int64_t>)
      if (wide_) return bounded(rescale_wide(sum, multiplier_, shift_), low_, high_) + zero_;
    return bounded<Sum>(rescale<V>(sum, multiplier_, shift_), low_, high_) + zero_;
  }

 private:
  V multiplier_, shift_;
  Sum zero_, low_, high_;
  bool wide_;
};

// The sigmoid of x / 12288 in steps of 2^-15, or with `Tanh` its hyperbolic tangent, which is the same
// curve at twice the pace and height. `knots` has the sigmoid of i / 24 in steps of 2^-16.
template <bool Tanh>
LOWERPY_INLINE int16_t s_curve(int32_t x, const std::uint16_t* knots) {
  constexpr int bits = Tanh ? 8 : 9, dropped = Tanh ? 8 : 10;
  const int32_t size = x < 0 ? -x : x, knot = size >> bits, half = 1 << (15 + bits);
  int32_t height = Tanh ? 0xffff << 8 : 0x7fff << 10;
  if (knot < 255) height = (knots[knot] << bits) + (size - (knot << bits)) * (knots[knot + 1] - knots[knot]);
  const int32_t from_middle = x < 0 ? half - height - 1 : height - half;
  return (from_middle + (Tanh ? 0 : half) + (1 << (dropped - 1))) >> dropped;
}

}  // namespace lowerpy::integer
