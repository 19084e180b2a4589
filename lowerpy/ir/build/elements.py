"""Casts, comparisons and clamps. A number stands for a constant of the other operand's type."""

import numpy as np
from numpy.typing import ArrayLike

from lowerpy.ir import ops
from lowerpy.ir.op import Activation
from lowerpy.ir.types import DType
from lowerpy.ir.value import Value, constant


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else ops.Cast(dtype)(x)


def as_value(x: Value | ArrayLike, like: Value) -> Value:
    """`x`, made a constant of `like`'s element type unless it is a value already."""
    return x if isinstance(x, Value) else constant(x, like.dtype)


def maximum(x: Value, y: Value | ArrayLike) -> Value:
    return ops.EltwiseMax()(x, as_value(y, x))


def minimum(x: Value, y: Value | ArrayLike) -> Value:
    return ops.EltwiseMin()(x, as_value(y, x))


def clip(x: Value, low: float, high: float) -> Value:
    x = x if low == -np.inf else maximum(x, low)
    return x if high == np.inf else minimum(x, high)


def select(condition: Value, a: Value, b: Value | ArrayLike) -> Value:
    return ops.EltwiseSelect()(condition, a, as_value(b, a))


def activate(x: Value, activation: Activation | None) -> Value:
    """A fused activation as an op of its own."""
    if activation is None:
        return x
    clamps = (clamp for clamp in (ops.ReLU, ops.ReLU6, ops.ReLUN1To1) if clamp.fused is activation)
    return next(clamps, ops.Tanh)()(x)


def less(a: Value, b: Value | ArrayLike) -> Value:
    return ops.EltwiseLess()(a, as_value(b, a))


def greater(a: Value, b: Value | ArrayLike) -> Value:
    return ops.EltwiseGreater()(a, as_value(b, a))


def at_least(a: Value, b: Value | ArrayLike) -> Value:
    return ops.EltwiseGreaterEqual()(a, as_value(b, a))


def equal(a: Value, b: Value | ArrayLike) -> Value:
    return ops.EltwiseEqual()(a, as_value(b, a))


def unequal(a: Value, b: Value | ArrayLike) -> Value:
    return ops.EltwiseNotEqual()(a, as_value(b, a))
