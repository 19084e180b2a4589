// Arm Compute Library's OpenCL classes, under names that do not tell the device.
#pragma once

#include <arm_compute/runtime/CL/CLFunctions.h>
#include <arm_compute/runtime/CL/CLScheduler.h>
#include <arm_compute/runtime/CL/CLTensor.h>

#include "runtime.h"

namespace lowerpy::device {

using Tensor = arm_compute::CLTensor;
using Convolution = arm_compute::CLConvolutionLayer;
using Depthwise = arm_compute::CLDepthwiseConvolutionLayer;
using FullyConnected = arm_compute::CLFullyConnectedLayer;
using Pooling = arm_compute::CLPoolingLayer;
using Softmax = arm_compute::CLSoftmaxLayer;
using Activation = arm_compute::CLActivationLayer;
using Addition = arm_compute::CLArithmeticAddition;
using Subtraction = arm_compute::CLArithmeticSubtraction;
using Multiplication = arm_compute::CLPixelWiseMultiplication;

inline void start() {
  if (!arm_compute::opencl_is_available()) throw Error("this machine has no OpenCL library");
  if (!arm_compute::CLScheduler::get().is_initialised()) arm_compute::CLScheduler::get().default_init();
}

// Mapping waits for the commands that are queued.
inline void map(Tensor& tensor) { tensor.map(true); }
inline void unmap(Tensor& tensor) { tensor.unmap(); }
inline bool share(Tensor&, float*) { return false; }

}  // namespace lowerpy::device
