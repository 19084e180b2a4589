// Arm Compute Library's layers. Each function prepares one on dense tensors, and returns what runs it.
// Weights have TFLite's layouts, and `bias` may be null.
#pragma once

#include "window.h"

namespace lowerpy::acl {

using Run = std::function<void()>;

Run convolution(Window window, Index inputs, Index outputs, Clamp clamp, float* x, const float* weights,
                const float* bias, float* y);
Run depthwise(Window window, Index inputs, Index outputs, Clamp clamp, float* x, const float* weights,
              const float* bias, float* y);
Run fully_connected(Index rows, Index inputs, Index outputs, Clamp clamp, float* x, const float* weights,
                    const float* bias, float* y);
Run max_pool(Window window, Index channels, Clamp clamp, float* x, float* y);
Run average_pool(Window window, Index channels, Clamp clamp, float* x, float* y);
Run softmax(Index rows, Index length, float beta, float* x, float* y);
Run add(Index count, Clamp clamp, float* a, float* b, float* y);
Run subtract(Index count, Clamp clamp, float* a, float* b, float* y);
Run multiply(Index count, Clamp clamp, float* a, float* b, float* y);

}  // namespace lowerpy::acl
