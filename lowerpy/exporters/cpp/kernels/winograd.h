// A 3x3 convolution by Winograd's F(4x4, 3x3).
#pragma once

#include "product.h"

namespace lowerpy {

// `spread` has the panels of 36 matrices. `scratch` has room for 36 planes of `block` padded inputs and
// outputs. The transforms would smear an infinity or NaN over a tile, so such an image goes to `convolve`.
void convolve_3x3(const Window& window, const float* zeros, const Product& product, const float* spread, Index block,
                  float* scratch);

}  // namespace lowerpy
