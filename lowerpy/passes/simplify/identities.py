"""Arithmetic, casts and broadcasts that change nothing."""

from typing import Any

import numpy as np

from lowerpy.ir import Activated, DType, Node, Op, Value, build, dims, ops
from lowerpy.passes.ranges import survives_cast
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
def drop_constant_choice(
    op: Op, condition: Value, a: Value, b: Value, *, node: Node
) -> Value | None:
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


def merged_cast(x: Value, dtype: DType) -> Value | None:
    """cast(x, dtype) from the operand of the cast that makes `x`, if that one loses nothing."""
    if not (x.node and isinstance(x.op, ops.Cast)) or x.node.is_quantized:
        return None
    source = x.node.inputs[0]
    if not survives_cast(source, x.dtype):
        return None
    # Out of range, an integer wraps around and a float does not.
    through_floats = source.dtype.is_integer and x.dtype.is_float and dtype.is_integer
    if through_floats and dtype is not source.dtype and not survives_cast(source, dtype):
        return None
    return build.cast(source, dtype)


@rule(ops.Cast)
def merge_casts(op: ops.Cast, x: Value) -> Value | None:
    """cast(cast(x))  ->  cast(x) where the first is lossless; a cast to x's own type  ->  x."""
    return x if x.dtype is op.dtype else merged_cast(x, op.dtype)


@rule(ops.Binary, ops.EltwiseSelect)
def drop_broadcast(op: Op, *inputs: Value, node: Node) -> Value | None:
    """f(broadcast(a), b)  ->  f(a, b), where f broadcasts to the same shape by itself."""
    for at, x in enumerate(inputs):
        if x.node and isinstance(x.op, ops.TensorBroadcast | ops.TensorFill):
            narrow = [*inputs[:at], x.node.inputs[x.op.moves][0], *inputs[at + 1 :]]
            if dims.broadcast_shapes(*(operand.shape for operand in narrow)) == node.output.shape:
                return op(*narrow)
    return None


RULES = [
    drop_neutral_operand,
    drop_constant_choice,
    cancel_negations,
    drop_idle_resampling,
    merge_casts,
]
