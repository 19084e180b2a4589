"""Run integer layers on onert's float kernels, with their weights still 8-bit in the file.

Its int8 and hybrid convolutions and its integer FULLY_CONNECTED are plain loops on every processor.
Each result is rounded to its own steps again, so it is at most one from the integer kernel's.
"""

from typing import Any

import numpy as np

from lowerpy.ir import Activation, Array, DType, Node, Quantization, Value, build, constant, ops
from lowerpy.ir.quantization import BYTES, is_activation, stored_bounds
from lowerpy.passes.rules import Rule, rule
from lowerpy.passes.targets.onert import costs

# A little over a half, so that exact halves round the same way whatever the float error.
_HALF = 0.5 + 2**-12
# On Arm, FULLY_CONNECTED takes a row at a time, so a convolution is better for more than this.
_MOST_ROWS = 1024


def _has_plain_weights(op: ops.Linear, w: Value, bias: Value | None) -> bool:
    """Whether the weights are bytes that onert's DEQUANTIZE and one product make real."""
    quant = w.quant
    if not (quant and w.is_constant and w.dtype in BYTES) or (bias and not bias.is_constant):
        return False
    by_channel = quant.axis == op.output_axis and not quant.block and not quant.zero_point.any()
    return quant.per_tensor or by_channel


def _real_weights(w: Value, stored: Array, gain: float) -> Value:
    """`gain` times the weights, computed in each call from `stored`, their elements."""
    assert w.quant
    scales = w.quant.spread(stored.shape)[0].astype(np.float64) * gain
    quant = Quantization(scales if w.quant.per_tensor else 1, w.quant.zero_point.ravel()[0])
    real = ops.Dequantize()(constant(stored, w.dtype, quant, w.name))
    return real if w.quant.per_tensor else real * scales


@rule(ops.Conv2D, ops.DepthwiseConv2D, quantized=True)
def widen_hybrid_weights(op: ops.Linear, x: Value, w: Value, bias: Value | None) -> Value | None:
    """conv(float, int8)  ->  conv(float, dequantize(int8))."""
    if x.dtype is not DType.FLOAT32 or not _has_plain_weights(op, w, bias):
        return None
    return op(x, _real_weights(w, w.data, 1), bias)


class _Rounding:
    """How a float op gives a quantized result: a fused ReLU6 clamps it, and FLOOR rounds it.

    The op computes `real * gain + offset`, which takes the result's range to that of ReLU6.
    """

    def __init__(self, y: Value, activation: Activation | None) -> None:
        assert y.quant
        low, high = stored_bounds(y, activation.value if activation else None)
        self.y, self.scale = y, y.quant.scale.item()
        self.zero = y.quant.zero_point.item() - low
        self.stretch = (high - low + 0.75) / 6
        self.gain, self.offset = 1 / self.stretch / self.scale, (self.zero + _HALF) / self.stretch

    def finish(self, clamped: Value, floats: dict[Value, tuple[Value, float]]) -> Value:
        steps = ops.EltwiseFloor()(clamped * self.stretch)
        # `verify` finds the source's tensor, and the zero point, by this name.
        steps.name = self.y.name and f"{self.y.name}@steps{self.zero:+}"
        # On x86 a cast is several times as fast as QUANTIZE from floats.
        stored = build.cast(steps, DType.UINT8)
        y = build.requantize(build.reinterpret(stored, Quantization(self.scale, self.zero)), self.y)
        floats[y] = steps - self.zero if self.zero else steps, self.scale
        return y


def rules() -> list[Rule]:
    """The rules for one graph. A layer hands its floats to the next without storing them."""
    # For a quantized value, floats and the unit in which they count its real numbers.
    floats: dict[Value, tuple[Value, float]] = {}

    def layer(node: Node[ops.Linear], op: ops.Linear, shape: tuple[int, ...]) -> Value | None:
        x, w, bias, *rest = node.inputs
        is_in_bytes = is_activation(x) and is_activation(node.output)
        is_clamped = node.op.activation is not Activation.TANH
        if not (is_in_bytes and is_clamped and _has_plain_weights(node.op, w, bias)):
            return None
        if x.dtype is DType.UINT8 and not isinstance(node.op, ops.FullyConnected):
            return None  # These have vector kernels.
        rounding = _Rounding(node.output, node.op.activation)
        data, unit = floats.setdefault(x, (ops.Dequantize()(x), 1.0))
        sums = bias.data.ravel() if bias else np.zeros(w.shape[node.op.output_axis])
        real_bias = sums * w.quant.scale.astype(np.float64).ravel() * x.quant.scale.item()
        y = op.replace(activation=Activation.RELU6)(
            data,
            _real_weights(w, w.data.reshape(shape), unit * rounding.gain),
            constant(real_bias * rounding.gain + rounding.offset, DType.FLOAT32),
            *rest,
        )
        return rounding.finish(build.reshape(y, node.output.shape, data), floats)

    @rule(ops.Linear, quantized=True)
    def run_layer_in_float(op: ops.Linear, x: Value, w: Value, *rest: Any, node: Node[Any]) -> Any:
        """layer(q, w)  ->  round(layer(float(q), dequantize(w)))."""
        return layer(node, op, w.static_shape)

    @rule(ops.Conv2D, quantized=True)
    def multiply_in_float(op: ops.Conv2D, x: Value, w: Value, bias: Any, *, node: Node[Any]) -> Any:
        """An integer 1x1 convolution  ->  a float FullyConnected, which transposes no weights."""
        outputs, *window, inputs = w.static_shape
        is_pointwise = {*window, *op.stride} == {1} and node.output.shape[:3] == x.shape[:3]
        if not is_pointwise or x.shape[3] != inputs or costs.count(x) > _MOST_ROWS * inputs:
            return None
        return layer(node, ops.FullyConnected(), (outputs, inputs))

    return [run_layer_in_float, multiply_in_float, widen_hybrid_weights]
