// What the kernels need of their surroundings.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

// A function that its callers know nothing of. GCC 12 can take a loop over fixed addresses for one that
// writes nothing, and then drops the call.
#ifdef __clang__
#define LOWERPY_KERNEL [[gnu::noinline]]
#else
#define LOWERPY_KERNEL [[gnu::noipa]]
#endif

namespace lowerpy {

using Index = std::ptrdiff_t;

inline bool has_left_range = false;

// The run goes on with index 0, and its status reports the error.
inline Index out_of_range(Index, Index) {
  has_left_range = true;
  return 0;
}

}  // namespace lowerpy
