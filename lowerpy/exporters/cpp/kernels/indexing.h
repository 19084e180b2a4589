// Kernels that pick or place elements by index. An index out of range is an error, never a stray access.
#pragma once

#include <initializer_list>

#include "reduce.h"

namespace lowerpy {

inline Index checked(Index index, Index size) {
  return index < 0 || index >= size ? out_of_range(index, size) : index;
}

template <typename T, typename I>
LOWERPY_KERNEL void gather(Along along, Index count, const T* x, const I* indices, T* y) {
  for (Index o = 0; o < along.outer; ++o, x += along.length * along.inner) {
    for (Index i = 0; i < count; ++i, y += along.inner) {
      const T* from = x + checked(indices[i], along.length) * along.inner;
      if (along.inner == 1)
        *y = *from;
      else
        std::copy_n(from, along.inner, y);
    }
  }
}

// The place in a tensor of `sizes` that the next coordinates give.
template <typename I>
Index next_place(std::initializer_list<Index> sizes, const I*& coordinates) {
  Index place = 0;
  for (Index size : sizes) place = place * size + checked(*coordinates++, size);
  return place;
}

template <typename T, typename I>
LOWERPY_KERNEL void gather_nd(std::initializer_list<Index> sizes, Index inner, Index count, const T* x,
                                 const I* indices, T* y) {
  for (Index i = 0; i < count; ++i) y = std::copy_n(x + next_place(sizes, indices) * inner, inner, y);
}

// Adds the updates to y.
template <typename T, typename I>
LOWERPY_KERNEL void scatter_nd(std::initializer_list<Index> sizes, Index inner, Index count, const T* updates,
                                  const I* indices, T* y) {
  for (Index i = 0; i < count; ++i, updates += inner) {
    T* to = y + next_place(sizes, indices) * inner;
    std::transform(to, to + inner, updates, to, Sum());
  }
}

}  // namespace lowerpy
