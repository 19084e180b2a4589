"""Tables of functions. Where TFLite Micro approximates in fixed point, they hold its results.

Numbers are int64 arrays that count in steps of 2^-31, unless a docstring says otherwise.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lowerpy.exporters.cpp.integer.scaling import scale, zero
from lowerpy.ir import Array, DType, Node, ops
from lowerpy.ir.quantization import fixed_point, fixed_result, round_away

ONE = 2**31 - 1


def _times(a: Any, b: Any) -> Any:
    return (a * b + 2**30) >> 31


def _shift_right(x: Any, bits: int) -> Any:
    """Halves round away from zero."""
    return (x + (1 << (bits - 1)) - (x < 0)) >> bits if bits else x


def _exponential(x: Array, whole_bits: int) -> Any:
    """exp(x) for x <= 0 with `whole_bits` before the point: a series, and a factor a bit."""
    point = 31 - whole_bits
    quarter = 1 << (point - 2)
    near = (x & (quarter - 1)) - quarter
    t = (near << whole_bits) + 2**28  # The series is about -1/8.
    square = _times(t, t)
    higher = _shift_right(_times(square, square), 2) + _times(square, t)
    series = t + _shift_right(_times(higher, round(2**31 / 3)) + square, 1)
    middle = round(math.exp(-1 / 8) * 2**31)
    result = middle + _times(middle, series)
    for bit in range(-2, whole_bits):
        product = _times(result, round(math.exp(-(2.0**bit)) * 2**31))
        result = np.where((near - x) >> (point + bit) & 1, product, result)
    return np.where(x == 0, ONE, result)


def _two_over_one_plus(x: Array) -> Any:
    """2 / (1 + x) in steps of 2^-29, as `reciprocal` in kernels/integer_rows.h finds it."""
    half = (x + 2**31) >> 1
    guess = 1515870810 + _times(half, -1010580540)
    for _ in range(3):
        guess = guess + 4 * _times(guess, 2**29 - _times(half, guess))
    return guess


def _widened(steps: Array, step: float, whole_bits: int) -> tuple[Array, Array]:
    """Real numbers with `whole_bits` before the point, and which of them are well within range."""
    point = 31 - whole_bits
    multiplier, shift = map(int, fixed_point(min(step * 2**point, ONE)))
    radius = math.floor((2**whole_bits - 1) * 2.0 ** (point - shift))
    inside = np.clip(steps, -radius, radius) << max(shift, 0)
    return _shift_right(_times(inside, multiplier), max(-shift, 0)), radius - abs(steps)


def softmax_powers(step: float) -> Array:
    """exp(-d * step) for each difference d of two bytes."""
    x, margin = _widened(-np.arange(256), step, 5)
    return np.where(margin >= 0, _exponential(x, 5), 0).astype(np.int32)


def _s_curve(node: Node, steps: Array) -> Any:
    x, margin = _widened(steps, scale(node.inputs[0]), 4)
    if isinstance(node.op, ops.Tanh):
        height = 4 * (_two_over_one_plus(_exponential(-abs(x), 5)) - 2**29)
        result = _shift_right(np.sign(x) * np.minimum(height, ONE), 24)
    else:
        height = np.minimum(2 * _two_over_one_plus(_exponential(-abs(x), 4)), ONE)
        result = _shift_right(np.select([x > 0, x < 0], [height, ONE - height], 2**30), 23)
    return np.where(margin > 0, result, np.where(steps > 0, 256, -256))


def _hard_swish(node: Node, steps: Array) -> Any:
    """In 16 bits: the input at the result's scale, times a ramp from 0 at -3 to 1 at 3."""

    def times(x: Array, factor: np.float32) -> tuple[Array, int]:
        multiplier, shift = map(int, fixed_point(factor))
        return (x * min((multiplier + 2**15) >> 16, 2**15 - 1) + 2**14) >> 15, shift

    fine, step = steps << 7, np.float32(scale(node.inputs[0]) / 128)
    line, line_shift = times(fine, step / np.float32(scale(node.output)))
    slope = step / np.float32(3 / 2**15)
    shift = int(fixed_point(slope)[1])
    ramp, _ = times(np.clip(fine << max(shift - 1, 0), *DType.INT16.bounds), slope)
    ramp = np.clip(2 * ramp, *DType.INT16.bounds) if shift > 0 else _shift_right(ramp, -shift)
    product = np.trunc(((ramp + 2**15) >> 1) * line / 2**15).astype(np.int64)
    return _shift_right(product << max(line_shift, 0), max(-line_shift, 0))


def of_bytes(node: Node) -> Array:
    """A unary op's result for each byte, by the byte's unsigned value."""
    op, x, y = node.op, node.inputs[0], node.output
    steps = np.arange(256).astype(x.dtype.numpy).astype(np.int64) - zero(x)
    if isinstance(op, ops.Sigmoid | ops.Tanh) and y.quant == fixed_result(op, y.dtype):
        result = _s_curve(node, steps)
    elif isinstance(op, ops.HardSwish) and scale(x) < 128 * scale(y):
        result = _hard_swish(node, steps)
    else:
        with np.errstate(all="ignore"):
            real = op.evaluate(steps.astype(np.float32) * np.float32(scale(x)))
            result = round_away(np.nan_to_num(real / np.float32(scale(y))))
    return np.asarray(np.clip(result + zero(y), *y.dtype.bounds), y.dtype.numpy)


def sigmoid_knots() -> Array:
    """The knots of `s_curve` in kernels/fixed.h, each moved by half its chord's greatest error."""
    heights = 2**16 / (1 + np.exp(-np.arange(513) / 48))
    left, middle, right = heights[:-1:2], heights[1::2], heights[2::2]
    knots = np.rint(left + (middle - (left + right) / 2) / 2)
    return np.append(knots[:-1], 2**16 - 1).astype(np.uint16)


def knots(function: Callable[[Array], Array], width: float, zero_point: int) -> Array:
    """The knots of `interpolate` in kernels/integer_rows.h, for inputs that span `width`.

    TFLite Micro works them out in float32, which decides some of the roundings.
    """
    low, high = np.float32(width / 65535) * (np.array(DType.INT16.bounds, np.float32) - zero_point)
    step = (high - low) / 512
    starts = low + np.arange(513, dtype=np.float32) * step
    ends, middles = (function(at).astype(np.float32) * 2**15 for at in (starts, starts + step / 2))
    left = round_away(ends).astype(np.float32)
    error = round_away((ends[1:] + left[:-1]) / 2) - round_away(middles[:-1])
    corrected = left - np.append(round_away(error / 2), 0)
    return np.asarray(np.clip(corrected, *DType.INT16.bounds), np.int16)
