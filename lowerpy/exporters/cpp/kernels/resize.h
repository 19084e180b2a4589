// Bilinear resampling of images [batch, height, width, channels].
#pragma once

#include "scalar.h"

namespace lowerpy {

// Where each of `count` samples falls along an axis, from 0 to size - 1.
struct Samples {
  Index size, count;
  const float* places;
};

// The cells on either side of a sample, and how far it is from the first to the second.
struct Between {
  Index low, high;
  float fraction;

  Between(const Samples& axis, Index sample)
      : low(std::min<Index>(axis.places[sample], axis.size - 1)),
        high(std::min(low + 1, axis.size - 1)),
        fraction(axis.places[sample] - low) {}
  float mix(float first, float second) const { return first + (second - first) * fraction; }
  // Integers are sampled at multiples of 1 / 1024, and come out 1024 times as large.
  int mix(int first, int second) const { return first * 1024 + (second - first) * int(fraction * 1024); }
};

inline float settled(float x) { return x; }
inline int settled(int x) { return (x + (1 << 19) - (x < 0)) >> 20; }

template <typename T>
LOWERPY_KERNEL void resize_bilinear(Index batch, Samples rows, Samples columns, Index channels,
                                              const T* x, T* y) {
  const Index width = columns.size * channels;
  for (Index image = 0; image < batch; ++image, x += rows.size * width) {
    for (Index row = 0; row < rows.count; ++row) {
      const Between down(rows, row);
      const T *top = x + down.low * width, *bottom = x + down.high * width;
      for (Index column = 0; column < columns.count; ++column, y += channels) {
        const Between across(columns, column);
        const Index left = across.low * channels, right = across.high * channels;
        LOWERPY_INDEPENDENT for (Index c = 0; c < channels; ++c)
          y[c] = settled(across.mix(down.mix(top[left + c], bottom[left + c]), down.mix(top[right + c], bottom[right + c])));
      }
    }
  }
}

}  // namespace lowerpy
