#include "channelwise.h"

#include "simd.h"
#include "slide.h"

namespace lowerpy {
namespace {

using namespace simd;

// What the float windows share. With `Averages`, a sum is divided by the number of its cells.
template <bool Averages>
struct Floats {
  static constexpr int kLanes = simd::kLanes, kPixels = kLanes > 1 ? 8 : 2;
  static constexpr bool kHasTail = kLanes > 1;
  Clamp clamp;

  static int weight(Index, Index) { return 0; }
  LOWERPY_INLINE auto finisher(Index, Index lanes, Index cells) const {
    return [=, low = broadcast(clamp.low), high = broadcast(clamp.high)](Vector sum, float* y) {
      store(y, pmin(pmax(Averages ? pdiv(sum, broadcast(cells)) : sum, low), high), lanes);
    };
  }
};

struct Weighted : Floats<false> {
  const float *weights, *bias;
  Vector start(Index channel, Index lanes) const { return bias ? load(bias + channel, lanes) : broadcast(0); }
  Vector weight(Index at, Index lanes) const { return load(weights + at, lanes); }
  static Vector add(Vector sum, const float* x, Index lanes, Vector weight) { return pmadd(load(x, lanes), weight, sum); }
};

struct Greatest : Floats<false> {
  static Vector start(Index, Index) { return broadcast(Clamp().low); }
  static Vector add(Vector most, const float* x, Index lanes, int) { return pmax(most, load(x, lanes)); }
};

struct Average : Floats<true> {
  static Vector start(Index, Index) { return broadcast(0); }
  static Vector add(Vector sum, const float* x, Index lanes, int) { return padd(sum, load(x, lanes)); }
};

}  // namespace

void depthwise(const Window& window, Index channels, Clamp clamp, const float* x, const float* weights,
               const float* bias, float* y) {
  slide(window, channels, Weighted{{clamp}, weights, bias}, x, y);
}

void max_pool(const Window& window, Index channels, Clamp clamp, const float* x, float* y) {
  slide(window, channels, Greatest{{clamp}}, x, y);
}

void average_pool(const Window& window, Index channels, Clamp clamp, const float* x, float* y) {
  slide(window, channels, Average{{clamp}}, x, y);
}

}  // namespace lowerpy
