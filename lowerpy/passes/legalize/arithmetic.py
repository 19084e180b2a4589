"""Rewrites of elementwise ops and reductions in terms of simpler ones."""

import math
from typing import Any

import numpy as np

from lowerpy.ir import DType, Node, Op, Value, build, constant, ops
from lowerpy.ir.build import (
    cast,
    equal,
    greater,
    ints,
    iota,
    less,
    number,
    positions,
    requantize,
    select,
)
from lowerpy.ir.dims import product
from lowerpy.ir.ops import ReduceFunc
from lowerpy.passes.legalize.moving import LONG_AXIS
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Target

_and, _or, _not = ops.EltwiseAnd(), ops.EltwiseOr(), ops.EltwiseNot()


@rule(ops.EltwiseSelect)
def select_by_arithmetic(op: Op, condition: Value, a: Value, b: Value) -> Value | None:
    """select(c, a, b)  ->  b + c * (a - b) for integers, which wrap back; logic for booleans."""
    if a.dtype is DType.BOOL:
        return _or(_and(condition, a), _and(_not(condition), b))
    return b + cast(condition, a.dtype) * (a - b) if a.dtype in (DType.INT32, DType.INT64) else None


@rule(ops.EltwiseMax, ops.EltwiseMin)
def pick_by_comparing(op: Op, a: Value, b: Value) -> Value | None:
    """max(a, b)  ->  select(a > b, a, b), for integers."""
    test = greater if isinstance(op, ops.EltwiseMax) else less
    return select(test(a, b), a, b) if a.dtype.is_integer else None


@rule(ops.EltwiseSign, ops.EltwiseAbs, ops.EltwiseNeg)
def handle_sign(op: Op, x: Value) -> Value:
    """sign(x)  ->  (x > 0) - (x < 0); |x|  ->  x * sign(x); -x  ->  x * -1."""
    if isinstance(op, ops.EltwiseSign):
        return cast(greater(x, 0), x.dtype) - cast(less(x, 0), x.dtype)
    return x * ops.EltwiseSign()(x) if isinstance(op, ops.EltwiseAbs) else -x


@rule(ops.ZerosLike)
def fill_with_zeros(op: Op, x: Value) -> Value:
    """zeros_like(x)  ->  fill(shape(x), 0)."""
    return ops.TensorFill()(ops.TensorShape()(x), constant(0, x.dtype))


@rule(ops.Clamp)
def clamp_by_adding_zero(op: ops.Clamp, x: Value) -> Value | None:
    """A clamp that can be fused  ->  x + 0 with it, which is one pass."""
    return (
        op.fused and ops.EltwiseAdd(activation=op.fused)(x, constant(0, x.dtype))
        if x.dtype.is_float
        else None
    )


@rule(ops.PReLU)
def prelu_by_relu(op: Op, x: Value, slope: Value) -> Value | None:
    """prelu(x, s)  ->  relu(x) + relu(-x) * -s, from the kernels that runtimes tune most."""
    if not x.dtype.is_float:
        return None
    below = ops.EltwiseMul(activation=ops.ReLU.fused)(x, constant(-1, x.dtype))
    return ops.ReLU()(x) + below * -slope


@rule(ops.HardSwish)
def hard_swish_by_fusing(op: Op, x: Value) -> Value:
    """hard_swish(x)  ->  relu6(x + 3) * x / 6, with the clamp fused."""
    return ops.EltwiseAdd(activation=ops.ReLU6.fused)(x, constant(3, x.dtype)) * (1 / 6) * x


@rule(ops.EltwiseDiv)
def divide_by_flooring(op: ops.EltwiseDiv, a: Value, b: Value) -> Value | None:
    """Integer division toward zero  ->  toward minus infinity, and one more where that differs."""
    if not a.dtype.is_integer:
        return None
    floored = a // b
    is_low = _and(less(floored, 0), ops.EltwiseNotEqual()(floored * b, a))
    return build.activate(floored + cast(is_low, a.dtype), op.activation)


@rule(ops.EltwiseFloorDiv)
def floor_divide(op: Op, a: Value, b: Value, *, target: Target) -> Value | None:
    """Floats  ->  floor(a / b). Integers  ->  a float32 estimate, corrected by the remainder."""
    if a.dtype.is_float:
        return ops.EltwiseFloor()(a / b)
    if not target.has(ops.EltwiseFloorMod(), a.dtype.label):
        return None
    rest, divisor, quotient = a - a % b, cast(b, DType.FLOAT32), None
    for _ in range(3):  # Each round is good for 22 bits.
        step = cast(ops.EltwiseRound()(cast(rest, DType.FLOAT32) / divisor), a.dtype)
        rest, quotient = rest - step * b, quotient + step if quotient else step
    return quotient


@rule(ops.EltwiseFloorMod)
def subtract_multiple(op: Op, a: Value, b: Value, *, target: Target) -> Value | None:
    """a % b  ->  a - (a // b) * b, for integers."""
    return (
        a - a // b * b
        if a.dtype.is_integer and target.has(ops.EltwiseFloorDiv(), a.dtype.label)
        else None
    )


@rule(ops.EltwisePow)
def raise_by_squaring(op: Op, base: Value, exponent: Value) -> Value | None:
    """An integer power  ->  the product of the repeated squares that the exponent's bits pick."""
    if base.dtype not in (DType.INT32, DType.INT64):
        return None
    known = exponent.is_known and exponent.data.min() >= 0
    count = int(exponent.data.max()).bit_length() or 1 if known else base.dtype.bits - 1
    y, square = None, base
    for bit in range(count):
        factor = select(_has_bit(exponent, np.array(bit)), square, 1)
        y, square = y * factor if y else factor, square * square
    assert y
    return (
        y
        if known
        else select(
            _and(less(exponent, 0), greater(ops.EltwiseAbs()(base), 1)), constant(0, y.dtype), y
        )
    )


def _powers_of_two(bits: Any, dtype: DType) -> Value:
    return constant(np.ones((), dtype.numpy) << np.asarray(bits, dtype.numpy))


def _has_bit(x: Value, bits: Any) -> Value:
    """Multiplying shifts the bit into the sign."""
    return less(x * _powers_of_two(x.dtype.bits - 1 - bits, x.dtype), 0)


@rule(ops.EltwiseBitXor)
def xor_bit_by_bit(op: Op, a: Value, b: Value) -> Value | None:
    """a ^ b  ->  the sum of the bits that differ, along a new axis."""
    if a.dtype not in (DType.INT32, DType.INT64):
        return None
    bits = np.arange(a.dtype.bits)
    differ = ops.EltwiseNotEqual()(*(_has_bit(build.unsqueeze(x, [-1]), bits) for x in (a, b)))
    return build.squeeze(
        build.reduce(ReduceFunc.SUM, cast(differ, a.dtype) * _powers_of_two(bits, a.dtype), [-1]),
        [-1],
    )


@rule(ops.EltwiseRightShift)
def shift_by_dividing(op: Op, a: Value, b: Value) -> Value | None:
    """a >> b  ->  a // 2 ** b."""
    if a.dtype not in (DType.INT32, DType.INT64):
        return None
    last = (
        a.dtype.bits - 2
    )  # The next power of two does not fit, so one more halving stands for it.
    powers = ops.TensorGather()(
        _powers_of_two(np.arange(last + 1), a.dtype), build.clip(b, 0, last)
    )
    return a // powers // (cast(greater(b, last), a.dtype) + 1)


@rule(ops.EltwiseAtan2)
def solve_for_angle(op: Op, y: Value, x: Value) -> Value:
    """atan2  ->  a linear guess in the first octant, and two steps that each cube the error."""
    height, width = ops.EltwiseAbs()(y), ops.EltwiseAbs()(x)
    low, high = build.minimum(height, width), build.maximum(height, width)
    slope = select(equal(low, high), cast(greater(high, 0), x.dtype), low / high)
    angle = slope * (math.pi / 4)
    for _ in range(2):
        sin, cos = ops.EltwiseSin()(angle), ops.EltwiseCos()(angle)
        angle = angle + (slope * cos - sin) / (cos + slope * sin)
    angle = select(greater(height, width), math.pi / 2 - angle, angle)
    angle = select(less(x, 0), math.pi - angle, angle)
    # 1 / y tells -0 from 0, and a NaN has to be put back since max and min may drop it.
    angle = select(less(y + 1 / y, 0), -angle, angle)
    return select(_and(equal(x, x), equal(y, y)), angle, math.nan)


@rule(ops.TensorRange)
def count_steps(op: Op, start: Value, limit: Value, step: Value) -> Value | None:
    """An int64 range  ->  start + step * an int32 one."""
    if start.dtype is not DType.INT64:
        return None
    count = build.maximum(cast(-((start - limit) // step), DType.INT32), 0)
    return start + cast(iota(count), DType.INT64) * step


@rule(ops.TensorReduce, quantized=True)
def skip_idle_reduction(op: ops.TensorReduce, x: Value, *, node: Node) -> Value | None:
    """A reduction of single elements  ->  those elements."""
    return requantize(x, node.output) if all(x.shape[axis] == 1 for axis in op.axes) else None


@rule(ops.TensorReduce)
def reduce_otherwise(op: ops.TensorReduce, x: Value, *, target: Target) -> Value | None:
    """min  ->  max of the negated; all  ->  not any not; any  ->  max; mean  ->  sum / count."""
    match op.func:
        case ReduceFunc.MIN if x.dtype.is_float:
            return -op.replace(func=ReduceFunc.MAX)(-x)
        case ReduceFunc.MIN if x.dtype in (DType.INT32, DType.INT64):
            return -1 - op.replace(func=ReduceFunc.MAX)(-1 - x)
        case ReduceFunc.MIN if x.dtype is DType.BOOL:
            return op.replace(func=ReduceFunc.ALL)(x)
        case ReduceFunc.ALL:
            return _not(op.replace(func=ReduceFunc.ANY)(_not(x)))
        case ReduceFunc.ANY:
            return cast(op.replace(func=ReduceFunc.MAX)(cast(x, DType.FLOAT32)), DType.BOOL)
        case ReduceFunc.MEAN:
            wide = x if x.dtype.is_float else cast(x, DType.INT64)
            count = cast(number(product(x.shape[axis] for axis in op.axes), x), wide.dtype)
            return cast(op.replace(func=ReduceFunc.SUM)(wide) / count, x.dtype)
        case ReduceFunc.PROD:
            for axis in op.axes:
                while (size := build.static_size(x, axis)) > 1:
                    x = build.pad(x, [(0, size % 2 * (a == axis)) for a in range(x.rank)], 1)
                    x = ops.EltwiseMul()(*ops.TensorSplit(axis, 2).results(x))
            return x
    return None


@rule(ops.TensorArgReduce)
def find_first_extreme(op: ops.TensorArgReduce, x: Value) -> Value | None:
    """argmax(int64)  ->  argmax(x == max(x))."""
    if x.dtype is not DType.INT64:
        return None
    is_extreme = equal(x, build.reduce(op.func, x, [op.axis]))
    return op.replace(func=ReduceFunc.MAX)(cast(is_extreme, DType.FLOAT32))


@rule(ops.TensorCumSum)
def sum_shifted_copies(op: ops.TensorCumSum, x: Value) -> Value | None:
    """cumsum along a long axis  ->  add a copy that is shifted by 1, 2, 4, ... places."""
    size = build.static_size(x, op.axis)
    if size <= LONG_AXIS:
        return None

    def shifted(y: Value, places: int) -> Value:
        kept = (places, size) if op.reverse else (0, size - places)
        zeros = (0, places) if op.reverse else (places, 0)
        amounts = [zeros if axis == op.axis else (0, 0) for axis in range(y.rank)]
        return build.pad(build.slice_axis(y, op.axis, *kept), amounts)

    for step in range((size - 1).bit_length()):
        x = x + shifted(x, 2**step)
    return shifted(x, 1) if op.exclusive else x


@rule(ops.TensorCumSum)
def sum_by_doubling(op: ops.TensorCumSum, x: Value) -> Value | None:
    """cumsum  ->  add the element 1, 2, 4, ... places before, or a leading zero if none."""
    axis, size = op.axis, x.shape[op.axis]
    if x.dtype is DType.INT64 and not isinstance(size, int):
        return None  # Its digits are cheaper.
    x = ops.TensorReverse((axis,))(x) if op.reverse else x
    x = build.pad(x, [(int(a == axis), 0) for a in range(x.rank)])
    before = positions(x, axis)
    before = before - build.minimum(before, ints(1))
    for _ in range((size - 1).bit_length() if isinstance(size, int) else 31):
        x = x + ops.TensorGather(axis)(x, before)
        before = ops.TensorGather()(before, before)
    x = build.slice_axis(x, axis, None, -1) if op.exclusive else build.slice_axis(x, axis, 1)
    return ops.TensorReverse((axis,))(x) if op.reverse else x
