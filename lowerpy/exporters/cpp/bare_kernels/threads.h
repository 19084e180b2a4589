// Embedded code has one thread.
#pragma once

#include "../runtime.h"

namespace lowerpy {

constexpr int kThreads = 1;

template <typename Task>
[[gnu::always_inline]] inline void in_parallel(Index count, Index, Index, const Task& task) {
  task(0, 0, count);
}

}  // namespace lowerpy
