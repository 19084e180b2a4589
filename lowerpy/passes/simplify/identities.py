"""Arithmetic, casts and broadcasts that change nothing."""

from typing import Any

import numpy as np

from lowerpy.ir import Activated, DType, Node, Op, Value, build, dims, ops
from lowerpy.passes.rules import rule

_NEUTRAL: dict[type[Op], float] = {
    ops.EltwiseAdd: 0,
    ops.EltwiseSub: 0,
    ops.EltwiseMul: 1,
    ops.EltwiseDiv: 1,
    ops.EltwiseMax: -np.inf,
    ops.EltwiseMin: np.inf,
    ops.EltwiseAnd: True,
    ops.EltwiseOr: False,
}


def _is_all(x: Value, number: Any) -> bool:
    return (
        x.is_constant
        and build.all_constant(x)
        and x.data.size > 0
        and x.data.flat[0] == number
        and (x.data == number).all()
    )


@rule(*_NEUTRAL)
def drop_neutral_operand(op: Op, x: Value, other: Value, *, node: Node) -> Value | None:
    """x + 0, x * 1, max(x, -inf) and the like  ->  x."""
    if not _is_all(other, _NEUTRAL[type(op)]) or x.shape != node.output.shape:
        return None
    activation = op.activation if isinstance(op, Activated) else None
    return None if activation and not x.dtype.is_float else build.activate(x, activation)


@rule(ops.EltwiseSelect)
def drop_constant_choice(op: Op, condition: Value, a: Value, b: Value, *, node: Node) -> Value | None:
    """true ? a : b  ->  a."""
    chosen = a if _is_all(condition, True) else b if _is_all(condition, False) else None
    return chosen if chosen and chosen.shape == node.output.shape else None


@rule(ops.EltwiseNeg, ops.EltwiseNot)
def cancel_negations(op: Op, x: Value) -> Value | None:
    """-(-x)  ->  x."""
    return x.node.inputs[0] if x.node and x.op == op and not x.node.is_quantized else None


@rule(ops.Resize, ops.MaxPool2D, ops.AvgPool2D)
def drop_idle_resampling(op: Op, x: Value, *size: Value, node: Node) -> Value | None:
    """A resize to the same size, or a pool of single cells  ->  x."""
    if isinstance(op, ops.Pool2D) and (op.activation or set(op.window + op.stride) != {1}):
        return None
    return x if x.shape == node.output.shape else None


def is_lossless(old: DType, new: DType) -> bool:
    """Whether every element of the one type is also one of the other."""
    if old is DType.BOOL:
        return True
    if any(DType.of(dtype.numpy) is not dtype or not dtype.bits for dtype in (old, new)):
        return False
    # NumPy calls the cast from int64 to float64 safe.
    return np.can_cast(old.numpy, new.numpy) and old.bits < new.bits


@rule(ops.Cast)
def merge_casts(op: ops.Cast, x: Value) -> Value | None:
    """cast(cast(x))  ->  cast(x) where the first loses nothing, and a cast to the type that x has  ->  x."""
    if x.dtype is op.dtype:
        return x
    if not (x.node and isinstance(x.op, ops.Cast)) or x.node.is_quantized:
        return None
    source = x.node.inputs[0]
    # Out of range, an integer wraps around and a float does not.
    wraps_anew = source.dtype.is_integer and x.dtype.is_float and op.dtype is not source.dtype
    return build.cast(source, op.dtype) if is_lossless(source.dtype, x.dtype) and not wraps_anew else None


@rule(ops.Binary, ops.EltwiseSelect)
def drop_broadcast(op: Op, *inputs: Value, node: Node) -> Value | None:
    """f(broadcast(a), b)  ->  f(a, b), where f broadcasts to the same shape by itself."""
    for at, x in enumerate(inputs):
        if x.node and isinstance(x.op, ops.TensorBroadcast | ops.TensorFill):
            narrow = [*inputs[:at], x.node.inputs[x.op.moves][0], *inputs[at + 1 :]]
            if dims.broadcast_shapes(*(operand.shape for operand in narrow)) == node.output.shape:
                return op(*narrow)
    return None


RULES = [drop_neutral_operand, drop_constant_choice, cancel_negations, drop_idle_resampling, merge_casts]
