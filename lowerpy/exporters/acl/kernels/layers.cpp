#include "layers.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <list>

#include "device.h"

namespace lowerpy::acl {
namespace {

namespace arm = arm_compute;
using Sizes = std::initializer_list<Index>;  // The innermost first, as the library lists them.

enum class Role { kInput, kConstant, kOutput };

// The library's tensor for some memory of ours. It uses that memory where it can, and else a copy.
class Operand {
 public:
  Operand(Role role, Sizes sizes, float* memory) : role(role), memory_(memory) {
    arm::TensorShape shape;
    std::size_t axis = 0;
    // An outer size of 1 has to stay: depthwise convolution misreads an image of one row if it has no stride.
    for (Index size : sizes) shape.set(axis++, size, /*apply_dim_correction=*/false);
    arm::TensorInfo info(shape, 1, arm::DataType::F32);
    if (sizes.size() > 2) info.set_data_layout(arm::DataLayout::NHWC);
    tensor.allocator()->init(info);
  }

  // Only once its layers are configured is it known what padding they need.
  void allocate() {
    is_shared_ = device::share(tensor, memory_);
    if (!is_shared_) tensor.allocator()->allocate();
  }

  void copy() {
    if (is_shared_) return;
    const arm::TensorShape& shape = tensor.info()->tensor_shape();
    device::map(tensor);
    for (std::size_t at = 0; at < shape.total_size(); at += shape[0]) {
      void *ours = memory_ + at, *theirs = tensor.ptr_to_element(arm::index2coords(shape, at));
      if (role == Role::kOutput) std::swap(ours, theirs);
      std::memcpy(theirs, ours, shape[0] * sizeof(float));
    }
    device::unmap(tensor);
  }

  const Role role;
  device::Tensor tensor;

 private:
  float* memory_;
  bool is_shared_ = false;
};

arm::ActivationLayerInfo activation(Clamp clamp) {
  using Function = arm::ActivationLayerInfo::ActivationFunction;
  if (std::isinf(clamp.low)) return {};
  if (std::isinf(clamp.high)) return {Function::RELU};
  return {Function::LU_BOUNDED_RELU, clamp.high, clamp.low};
}

// Functions of the library that run one after another, and their tensors.
class Layer {
 public:
  Layer() { device::start(); }

  device::Tensor* input(Sizes sizes, float* x) { return operand(Role::kInput, sizes, x); }
  device::Tensor* output(Sizes sizes, float* y) { return operand(Role::kOutput, sizes, y); }
  device::Tensor* constant(Sizes sizes, const float* data) {
    return data ? operand(Role::kConstant, sizes, const_cast<float*>(data)) : nullptr;
  }
  device::Tensor* image(const Window& window, Index channels, float* x) {
    return input({channels, window.columns.size, window.rows.size, window.batch}, x);
  }
  device::Tensor* result(const Window& window, Index channels, float* y) {
    return output({channels, window.columns.steps, window.rows.steps, window.batch}, y);
  }

  template <typename Function>
  Function& add() {
    functions_.push_back(std::make_unique<Function>());
    return static_cast<Function&>(*functions_.back());
  }

  // For the functions that cannot fuse an activation on every device.
  void activate(device::Tensor* y, Clamp clamp) {
    if (activation(clamp).enabled()) add<device::Activation>().configure(y, nullptr, activation(clamp));
  }

  void prepare() {
    for (Operand& operand : operands_) operand.allocate();
    copy(Role::kConstant);
    for (const auto& function : functions_) function->prepare();
  }

  void run() {
    copy(Role::kInput);
    for (const auto& function : functions_) function->run();
    copy(Role::kOutput);
  }

 private:
  device::Tensor* operand(Role role, Sizes sizes, float* memory) {
    return &operands_.emplace_back(role, sizes, memory).tensor;
  }
  void copy(Role role) {
    for (Operand& operand : operands_)
      if (operand.role == role) operand.copy();
  }

  std::list<Operand> operands_;
  std::vector<std::unique_ptr<arm::IFunction>> functions_;
};

Run prepared(const std::function<void(Layer&)>& configure) {
  const auto layer = std::make_shared<Layer>();
  configure(*layer);
  layer->prepare();
  return [layer] { layer->run(); };
}

arm::PadStrideInfo strides(const Window& window) {
  const auto after = [](const Axis& axis) {
    return std::max<Index>(axis.start(axis.steps - 1) + (axis.taps - 1) * axis.dilation + 1 - axis.size, 0);
  };
  const Axis &x = window.columns, &y = window.rows;
  return arm::PadStrideInfo(x.stride, y.stride, x.before, after(x), y.before, after(y),
                            arm::DimensionRoundingType::FLOOR);
}

arm::Size2D dilation(const Window& window) { return arm::Size2D(window.columns.dilation, window.rows.dilation); }

Run pool(arm::PoolingType type, Window window, Index channels, Clamp clamp, float* x, float* y) {
  return prepared([&](Layer& layer) {
    const arm::Size2D taps(window.columns.taps, window.rows.taps);
    const arm::PoolingLayerInfo info(type, taps, arm::DataLayout::NHWC, strides(window), /*exclude_padding=*/true);
    device::Tensor* result = layer.result(window, channels, y);
    layer.add<device::Pooling>().configure(layer.image(window, channels, x), result, info);
    layer.activate(result, clamp);
  });
}

template <typename Function, typename... Settings>
Run arithmetic(Index count, Clamp clamp, float* a, float* b, float* y, Settings... settings) {
  return prepared([&](Layer& layer) {
    device::Tensor* result = layer.output({count}, y);
    layer.add<Function>().configure(layer.input({count}, a), layer.input({count}, b), result, settings...);
    layer.activate(result, clamp);
  });
}

}  // namespace

Run convolution(Window window, Index inputs, Index outputs, Clamp clamp, float* x, const float* weights,
                const float* bias, float* y) {
  return prepared([&](Layer& layer) {
    layer.add<device::Convolution>().configure(
        layer.image(window, inputs, x), layer.constant({inputs, window.columns.taps, window.rows.taps, outputs}, weights),
        layer.constant({outputs}, bias), layer.result(window, outputs, y), strides(window), arm::WeightsInfo(),
        dilation(window), activation(clamp));
  });
}

Run depthwise(Window window, Index inputs, Index outputs, Clamp clamp, float* x, const float* weights,
              const float* bias, float* y) {
  return prepared([&](Layer& layer) {
    layer.add<device::Depthwise>().configure(
        layer.image(window, inputs, x), layer.constant({outputs, window.columns.taps, window.rows.taps}, weights),
        layer.constant({outputs}, bias), layer.result(window, outputs, y), strides(window), outputs / inputs,
        activation(clamp), dilation(window));
  });
}

Run fully_connected(Index rows, Index inputs, Index outputs, Clamp clamp, float* x, const float* weights,
                    const float* bias, float* y) {
  return prepared([&](Layer& layer) {
    device::Tensor* result = layer.output({outputs, rows}, y);
    layer.add<device::FullyConnected>().configure(layer.input({inputs, rows}, x),
                                                  layer.constant({inputs, outputs}, weights),
                                                  layer.constant({outputs}, bias), result);
    layer.activate(result, clamp);
  });
}

Run max_pool(Window window, Index channels, Clamp clamp, float* x, float* y) {
  return pool(arm::PoolingType::MAX, window, channels, clamp, x, y);
}

Run average_pool(Window window, Index channels, Clamp clamp, float* x, float* y) {
  return pool(arm::PoolingType::AVG, window, channels, clamp, x, y);
}

Run softmax(Index rows, Index length, float beta, float* x, float* y) {
  return prepared([&](Layer& layer) {
    layer.add<device::Softmax>().configure(layer.input({length, rows}, x), layer.output({length, rows}, y), beta);
  });
}

Run add(Index count, Clamp clamp, float* a, float* b, float* y) {
  return arithmetic<device::Addition>(count, clamp, a, b, y, arm::ConvertPolicy::WRAP);
}

Run subtract(Index count, Clamp clamp, float* a, float* b, float* y) {
  return arithmetic<device::Subtraction>(count, clamp, a, b, y, arm::ConvertPolicy::WRAP);
}

Run multiply(Index count, Clamp clamp, float* a, float* b, float* y) {
  return arithmetic<device::Multiplication>(count, clamp, a, b, y, 1.f, arm::ConvertPolicy::WRAP,
                                            arm::RoundingPolicy::TO_ZERO);
}

}  // namespace lowerpy::acl
