// What the kernels need of their surroundings.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace lowerpy {

using Index = std::ptrdiff_t;

inline bool has_left_range = false;

// The run goes on with index 0, and its status reports the error.
inline Index out_of_range(Index, Index) {
  has_left_range = true;
  return 0;
}

}  // namespace lowerpy
