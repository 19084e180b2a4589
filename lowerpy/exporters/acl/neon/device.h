// Arm Compute Library's NEON classes, under names that do not tell the device.
#pragma once

#include <arm_compute/runtime/NEON/NEFunctions.h>
#include <arm_compute/runtime/Tensor.h>

namespace lowerpy::device {

using Tensor = arm_compute::Tensor;
using Convolution = arm_compute::NEConvolutionLayer;
using Depthwise = arm_compute::NEDepthwiseConvolutionLayer;
using FullyConnected = arm_compute::NEFullyConnectedLayer;
using Pooling = arm_compute::NEPoolingLayer;
using Softmax = arm_compute::NESoftmaxLayer;
using Activation = arm_compute::NEActivationLayer;
using Addition = arm_compute::NEArithmeticAddition;
using Subtraction = arm_compute::NEArithmeticSubtraction;
using Multiplication = arm_compute::NEPixelWiseMultiplication;

inline void start() {}
inline void map(Tensor&) {}
inline void unmap(Tensor&) {}

// Has the tensor use our memory, unless its layer has asked for padding around the rows.
inline bool share(Tensor& tensor, float* memory) {
  return !tensor.info()->has_padding() && bool(tensor.allocator()->import_memory(memory));
}

}  // namespace lowerpy::device
