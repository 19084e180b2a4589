"""ONNX's dynamic quantization, kept whole so that a pass can find it.

The integers have no quantized type.
"""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from lowerpy.errors import Unsupported
from lowerpy.ir import build, dims
from lowerpy.ir.op import Composite
from lowerpy.ir.ops.binary import EltwiseGreater
from lowerpy.ir.ops.indexing import TensorGather
from lowerpy.ir.ops.matrix import MatMul
from lowerpy.ir.ops.reduction import ReduceFunc
from lowerpy.ir.ops.slicing import TensorConstantPad
from lowerpy.ir.ops.spatial import Conv2D, Padding
from lowerpy.ir.ops.unary import EltwiseRound
from lowerpy.ir.types import DType, TensorType
from lowerpy.ir.value import Value

MAX_PARTIAL_SUMS = 4096


def rounded_to(dtype: DType, steps: Value, zero: Value | int = 0) -> Value:
    """round(steps) + zero, saturated to an integer type."""
    whole = EltwiseRound()(steps)
    return build.cast(build.clip(whole + zero if zero else whole, *dtype.bounds), dtype)


def centred(x: Value, zero: Value) -> Value:
    """x - zero in float32, where every runtime has fast kernels."""
    x = build.cast(x, DType.FLOAT32)
    return x if zero.is_known and not zero.data.any() else x - build.cast(zero, DType.FLOAT32)


def _exact_terms(a: Value, b: Value, a_zero: Value, b_zero: Value) -> int:
    """How many products float32 can add in any order with no rounding: it is exact to 2 ** 24."""

    def reach(x: Value, zero: Value) -> int:
        if x.dtype.bits > 8:
            return 255  # A pass has widened the bytes.
        low, high = x.dtype.bounds
        zeros = zero.ints() if zero.is_known else (low, high)
        return max(high - min(zeros, default=low), max(zeros, default=high) - low)

    return 1 << (2**24 // (reach(a, a_zero) * reach(b, b_zero))).bit_length() - 1


def _runs(count: int, most: int) -> list[tuple[int, int]]:
    """The starts and stops of runs that cover `count` items."""
    if count > most * MAX_PARTIAL_SUMS:
        raise Unsupported(f"a sum of {count} products is too long to keep exact")
    return [(start, min(start + most, count)) for start in range(0, max(count, 1), most)]


def _added(partial_sums: list[Value]) -> Value:
    return functools.reduce(operator.add, (build.cast(y, DType.INT32) for y in partial_sums))


def exact_convolution(
    convolve: Callable[[Value, Value], Value],
    x: Value,
    w: Value,
    x_zero: Value,
    w_zero: Value,
    axis: int,
) -> Value:
    """An integer convolution, from float ones that cannot round. `axis` holds the channels."""
    terms, channels = _exact_terms(x, w, x_zero, w_zero), build.static_size(w, axis)
    window = [1 if a in (0, axis) else build.static_size(w, a) for a in range(w.rank)]
    cells = np.arange(math.prod(window)).reshape(window)
    x, w, sums = centred(x, x_zero), centred(w, w_zero), []
    for start, stop in _runs(channels, max(terms // cells.size, 1)):
        if x.shape[axis] == channels or stop - start == channels:
            part = x if stop - start == channels else build.slice_axis(x, axis, start, stop)
        else:
            groups = np.arange(build.static_size(x, axis)).reshape(-1, channels)
            part = TensorGather(axis)(x, build.ints(groups[:, start:stop].ravel()))
        taps = build.slice_axis(w, axis, start, stop)
        for first, last in _runs(cells.size, terms):
            mask = (first <= cells) & (cells < last)
            sums.append(convolve(part, taps if mask.all() else taps * mask))
    return _added(sums)


class DynamicQuantize(Composite):
    """`x` as uint8 over its own range, widened to include 0; then the scale and zero point."""

    def expand(self, x: Value) -> list[Value]:
        low, high = (
            build.reshape(build.reduce(func, x, range(x.rank)), ())
            for func in (ReduceFunc.MIN, ReduceFunc.MAX)
        )
        below = -build.minimum(low, 0)
        span = build.maximum(high, 0) + below
        scale = build.select(EltwiseGreater()(span, build.as_value(0, x)), span / 255, 1)
        zero = EltwiseRound()(below / scale)
        return [rounded_to(DType.UINT8, x / scale, zero), scale, build.cast(zero, DType.UINT8)]

    def unranked(self, x: Value) -> list[TensorType]:
        return [
            TensorType(DType.UINT8, None),
            TensorType(DType.FLOAT32, ()),
            TensorType(DType.UINT8, ()),
        ]


class IntegerProduct(Composite):
    def unranked(self, *inputs: Value) -> TensorType:
        return TensorType(DType.INT32, None)


def _in_runs(x: Value, axis: int, most: int) -> Value:
    """`x` with a dynamic axis filled up with zeros and split into [runs, most]."""
    runs = x.shape[axis] // most + 1
    amounts: list[dims.Size] = [0] * (2 * x.rank)
    amounts[2 * axis + 1] = runs * most - x.shape[axis]
    filled = TensorConstantPad()(x, build.reshape(build.sizes(amounts, x), [x.rank, 2]))
    return build.reshape(filled, [*x.shape[:axis], runs, most, *x.shape[axis + 1 :]], x)


class MatMulInteger(IntegerProduct):
    """(a - a_zero) @ (b - b_zero) in int32. The zero points broadcast against their matrices."""

    def infer(self, a: Value, b: Value, a_zero: Value, b_zero: Value) -> TensorType:
        return build.cast(MatMul()(centred(a, a_zero), centred(b, b_zero)), DType.INT32).type

    def expand(self, a: Value, b: Value, a_zero: Value, b_zero: Value) -> Value:
        terms, depth = _exact_terms(a, b, a_zero, b_zero), dims.unify(a.shape[-1], b.shape[-2])
        a, b = centred(a, a_zero), centred(b, b_zero)
        if isinstance(depth, int):
            runs = _runs(depth, terms)
            return _added(
                [
                    MatMul()(build.slice_axis(a, -1, *run), build.slice_axis(b, -2, *run))
                    for run in runs
                ]
            )
        left = build.move_axis(_in_runs(a, a.rank - 1, terms), -2, -3)
        return build.total(_added([MatMul()(left, _in_runs(b, b.rank - 2, terms))]), [-3])


class ConvInteger(IntegerProduct):
    """`Conv2D` of (x - x_zero) and (w - w_zero), in int32."""

    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    padding: Padding = "valid"

    def infer(self, x: Value, w: Value, x_zero: Value, w_zero: Value) -> TensorType:
        y = Conv2D(**self.attributes)(centred(x, x_zero), centred(w, w_zero))
        return build.cast(y, DType.INT32).type

    def expand(self, x: Value, w: Value, x_zero: Value, w_zero: Value) -> Value:
        return exact_convolution(Conv2D(**self.attributes), x, w, x_zero, w_zero, 3)
