"""What integer kernels expect of scales and zero points. Every pass and back end asks here."""

from enum import Enum

import numpy as np
from numpy.typing import ArrayLike

from lowerpy.ir import ops
from lowerpy.ir.op import Op
from lowerpy.ir.types import Array, DType, Quantization, TensorType
from lowerpy.ir.value import Node, Value

BYTES = (DType.INT8, DType.UINT8)
# Kernels rescale their sums by a fixed-point multiplier, which has to stay below this.
MAX_MULTIPLIER = 256
# A bias may use this much of its type's range, which leaves room for the sum that it is added to.
BIAS_SHARE = 0.5
_LEAST_MULTIPLIER = 2.0**-28
# A shorter range is that of a tensor of zeros.
_LEAST_SPAN = 1e-20

# The step and the lowest value of the results that 8-bit kernels are built for.
FIXED_RESULTS: dict[type[Op], tuple[float, float]] = {
    ops.Sigmoid: (1 / 256, 0),
    ops.TensorSoftmax: (1 / 256, 0),
    ops.Tanh: (1 / 128, -1),
    ops.L2Normalize: (1 / 128, -1),
    ops.TensorLogSoftmax: (1 / 16, -255 / 16),
}
SUMS = (ops.EltwiseAdd, ops.EltwiseSub)
_NOT_RESCALING = (ops.MaxPool2D, ops.AvgPool2D, ops.ResizeBilinear, ops.EltwiseMax, ops.EltwiseMin)


class ResultScale(Enum):
    """How an integer op's result gets its quantization."""

    FREE = "any that suits its range"
    SAME = "that of its operands"
    FIXED = "the one that `fixed_result` gives"


def result_scale(op: Op) -> ResultScale:
    if type(op) in FIXED_RESULTS:
        return ResultScale.FIXED
    picks = isinstance(op, ops.TensorReduce) and op.func in (ops.ReduceFunc.MAX, ops.ReduceFunc.MIN)
    keeps = picks or op.only_moves or isinstance(op, _NOT_RESCALING)
    return ResultScale.SAME if keeps else ResultScale.FREE


def fixed_result(op: Op, dtype: DType) -> Quantization:
    """The one quantization that the kernel of a bounded function can give its result."""
    if dtype is DType.INT16:
        return Quantization(2**-15)
    step, lowest = FIXED_RESULTS[type(op)]
    return Quantization(step, dtype.bounds[0] - round(lowest / step))


def is_activation(x: Value | TensorType, dtypes: tuple[DType, ...] = BYTES) -> bool:
    """Whether integer kernels take `x` as data: one scale, and for int16 a zero point of 0."""
    if x.dtype not in dtypes or x.quant is None or not x.quant.per_tensor:
        return False
    return x.dtype is not DType.INT16 or not x.quant.zero_point.any()


def shifted(x: Value | TensorType, dtype: DType) -> Quantization:
    """The quantization under which `dtype`, of the same width, holds the same real numbers."""
    quant, shift = x.quant, dtype.bounds[0] - x.dtype.bounds[0]
    assert quant
    return Quantization(quant.scale, quant.zero_point + shift, quant.axis, quant.block)


def is_symmetric(w: Value) -> bool:
    """Whether 8-bit weights have, as int8, no zero point."""
    return w.dtype in BYTES and not shifted(w, DType.INT8).zero_point.any()


def bias_type(x: Value | TensorType, weights: Quantization) -> tuple[DType, Quantization]:
    """A bias counts in steps of the products that it is added to, in the accumulator's type."""
    assert x.quant
    dtype = DType.INT64 if x.dtype is DType.INT16 else DType.INT32
    return dtype, Quantization(x.quant.scale * weights.scale)


def multipliers(node: Node) -> Array:
    """The factors that take a kernel's sums to its result's scale.

    There is one for each term of a sum and for each channel of a product, and none for other ops.
    """
    rescales = isinstance(node.op, (*SUMS, ops.EltwiseMul, ops.Linear, ops.MatMul))
    values = (*node.inputs[:2], *node.outputs)
    if not rescales or not all(x.quant for x in values):
        return np.empty(0)
    a, b, result = (x.quant.scale.astype(np.float64).ravel() for x in values if x.quant)
    factors: Array = np.append(a, b) if isinstance(node.op, SUMS) else a.max() * b
    return factors / float(result.max())


def fixed_point(factor: ArrayLike) -> tuple[Array, Array]:
    """Each factor as a multiplier of 31 bits and a shift: multiplier * 2^(shift - 31)."""
    fraction, shift = np.frexp(np.asarray(factor, np.float64))
    multiplier = round_away(fraction * 2**31).astype(np.int64)
    carries = multiplier == 2**31
    multiplier, shift = np.where(carries, 2**30, multiplier), shift + carries
    vanishes = shift < -31
    return np.where(vanishes, 0, multiplier), np.where(vanishes, 0, shift)


def round_away(x: ArrayLike) -> Array:
    """To the nearest whole number, with halves away from zero as in TFLite's kernels."""
    exact = np.asarray(x, np.float64)
    return np.asarray(np.trunc(exact + np.copysign(0.5, exact)))


def stored_bounds(y: Value | TensorType, real: tuple[float, float] | None) -> tuple[int, int]:
    """The least and greatest stored values of a result that an activation holds to `real`."""
    assert y.quant
    steps = round_away(np.array(real or (-np.inf, np.inf), np.float32) / y.quant.scale)
    low, high = np.clip(steps + y.quant.zero_point, *y.dtype.bounds)
    return int(low), int(high)


def for_range(low: float, high: float, dtype: DType) -> Quantization:
    """The finest quantization that reaches from `low` to `high`, and holds zero exactly."""
    low, high = min(float(low), 0), max(float(high), 0)
    if high - low < _LEAST_SPAN:
        high = 1
    least, most = dtype.bounds
    if dtype is DType.INT16:
        return Quantization(max(high, -low) / most)
    scale = (high - low) / (most - least)
    return Quantization(scale, least - round(low / scale))


def least_weight_scale(dtype: DType, x: Quantization, y: Quantization, bias: Array) -> Array:
    """The floor on each channel's weight scale, in a layer from `x` to `y` of type `dtype`.

    Below it, as in a dead channel, the bias overflows or the multiplier underflows.
    """
    most_steps = 2**40 if dtype is DType.INT16 else BIAS_SHARE * 2**30
    least = np.maximum(abs(bias) / most_steps, y.scale * _LEAST_MULTIPLIER)
    return np.asarray(least / x.scale)
