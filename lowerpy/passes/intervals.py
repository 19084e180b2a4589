"""Bounds on the floats that a value can hold. Only the model itself makes them infinite."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from lowerpy.ir import Node, Value, ops
from lowerpy.ir.dims import ENDLESS, Size, product
from lowerpy.passes.operands import data_operands

LARGEST = float(np.finfo(np.float32).max)
Interval = tuple[float, float]

_ANY_FINITE = (-LARGEST, LARGEST)
_WITHIN_ONE = (
    *(ops.Tanh, ops.EltwiseSin, ops.EltwiseCos, ops.EltwiseErf, ops.EltwiseSign),
    ops.L2Normalize,
)
# Each takes its extremes where its operands do.
_MONOTONIC = (
    *(ops.EltwiseAdd, ops.EltwiseSub, ops.EltwiseMul, ops.EltwiseNeg, ops.EltwiseExp, ops.Clamp),
    *(ops.EltwiseMax, ops.EltwiseMin, ops.EltwiseRound, ops.EltwiseFloor, ops.EltwiseCeil),
    *(ops.LeakyReLU, ops.PReLU),
)
_AVERAGING = (ops.Pool2D, ops.Resize, ops.EltwiseSelect, ops.Dequantize, ops.Cast)
_SHRINKING = (ops.GELU, ops.HardSwish, ops.ELU)


def interval(x: Value, depth: int = 12) -> Interval:
    """The least and the greatest real number in `x`, NaN aside, from the `depth` ops behind it."""
    found: dict[Value, Interval] = {}

    def of(value: Value, depth: int) -> Interval:
        if value not in found:
            found[value] = _stated(value) or (
                _inferred(value.node, lambda operand: of(operand, depth - 1))
                if value.node and depth
                else _ANY_FINITE
            )
        return found[value]

    with np.errstate(all="ignore"):
        return of(x, depth)


def _stated(x: Value) -> Interval | None:
    if x.quant:
        most = float(x.quant.scale.max()) * 2**x.dtype.bits
        is_unsigned = (x.quant.zero_point == x.dtype.bounds[0]).all()
        return 0 if is_unsigned else -most, most
    if x.dtype.is_integer:
        return x.dtype.bounds
    if x.dtype.numpy.kind == "b":
        return 0, 1
    if x.is_constant and x.dtype.is_float and x.data.size:
        return _hull(np.fmin.reduce(x.data, None), np.fmax.reduce(x.data, None))
    return None


def _hull(*numbers: float) -> Interval:
    known = [float(n) for n in numbers if not math.isnan(n)] or _ANY_FINITE
    return min(known), max(known)


def _magnitude(bounds: Interval) -> float:
    return max(map(abs, bounds))


def _count(size: Size) -> int:
    return size if isinstance(size, int) else ENDLESS


def _inferred(node: Node, of: Callable[[Value], Interval]) -> Interval:
    op = node.op
    if isinstance(op, ops.Sigmoid | ops.TensorSoftmax):
        return 0, 1
    if isinstance(op, _WITHIN_ONE):
        return -1, 1
    if any(x.type.shape is None for x in node.operands) or op.has_effects or op.graphs:
        return _ANY_FINITE
    parts = [of(x) for x in data_operands(node)]
    numbers = list(itertools.chain(*parts))
    if op.only_moves or isinstance(op, _AVERAGING):
        return _hull(*numbers, *[0] * isinstance(op, ops.TensorConstantPad))
    if isinstance(op, ops.EltwiseDiv | ops.EltwiseRsqrt) and parts[-1][0] <= 0 <= parts[-1][1]:
        return -math.inf if isinstance(op, ops.EltwiseDiv) else 0, math.inf
    low, high = _computed(node, parts, of)
    if not math.isinf(max(map(abs, numbers), default=0)):
        return max(low, -LARGEST), min(high, LARGEST)
    return low, high


def _computed(node: Node, parts: list[Interval], of: Callable[[Value], Interval]) -> Interval:
    op = node.op
    if not parts:
        return _ANY_FINITE
    first, most = parts[0], _magnitude(parts[0])
    is_square = isinstance(op, ops.EltwiseMul) and node.inputs[0] is node.inputs[1]
    if is_square or isinstance(op, ops.EltwiseSquare | ops.EltwiseSquaredDifference):
        return 0, 4 * _magnitude(_hull(*first, *parts[-1])) ** 2
    if isinstance(op, ops.EltwiseSqrt | ops.EltwiseRsqrt):
        return _hull(*op.evaluate(np.maximum(np.array(first, float), 0)))
    if isinstance(op, (*_MONOTONIC, ops.EltwiseDiv)):
        corners = np.array(list(itertools.product(*parts)), float).T
        return _hull(*op.evaluate(*corners), *[0] * isinstance(op, ops.LeakyReLU | ops.PReLU))
    if isinstance(op, ops.EltwiseAbs):
        return 0, most
    if isinstance(op, _SHRINKING):
        return -1, most
    if isinstance(op, ops.TensorReduce) and op.func is not ops.ReduceFunc.PROD:
        terms = product(node.inputs[0].shape[axis] for axis in op.axes)
        count = _count(terms) if op.func is ops.ReduceFunc.SUM else 1
        return _hull(*first, first[0] * count, first[1] * count)
    if isinstance(op, ops.Linear | ops.MatMul):
        x, w = node.inputs[:2]
        if isinstance(op, ops.Linear):
            bias, terms = node.inputs[2], w.size // w.shape[op.output_axis]
        else:
            bias, terms = None, x.shape[-2 if op.transpose_a else -1]
        most *= _magnitude(parts[1]) * _count(terms)
        most += _magnitude(of(bias)) if bias else 0
        return _hull(-most, most)
    return _ANY_FINITE
