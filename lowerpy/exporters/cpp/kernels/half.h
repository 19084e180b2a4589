// Float16 elements are stored and converted; arithmetic on them is done in float32.
#pragma once

#include "simd.h"

namespace lowerpy {

using Half = Eigen::half;

}  // namespace lowerpy
