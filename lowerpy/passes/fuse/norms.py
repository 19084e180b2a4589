"""Recognise normalisations and rotary embeddings, for targets that have such operators."""

import numpy as np

from lowerpy.ir import DType, Node, Op, Value, build, constant, ops
from lowerpy.passes.fuse.algebra import Affine
from lowerpy.passes.fuse.functions import in_place_of, reduced
from lowerpy.passes.fuse.matching import again, operands
from lowerpy.passes.manager import Context
from lowerpy.passes.rules import rule


def _inverse_rms(value: Value, x: Value) -> tuple[tuple[int, ...], float] | None:
    """The axes and epsilon, if `value` is rsqrt(mean(x * x) + epsilon)."""
    for inside in operands(value, ops.EltwiseRsqrt):
        affine = Affine.behind(inside)
        squares, axes = reduced(affine.x, ops.ReduceFunc.MEAN)
        factors = squares and operands(squares, ops.EltwiseSquare | ops.EltwiseMul)
        if factors and set(factors) == {x} and affine.axis is None and not affine.scales:
            return axes, affine.shift.item()
    return None


@rule(ops.EltwiseMul)
def recognize_norm(
    op: Op, x: Value, factor: Value, *, node: Node, context: Context
) -> Value | None:
    """x * rsqrt(mean(x * x) + eps)  ->  RMSNorm(x), or Standardize(z) for x = z - mean(z)."""
    if x.dtype is not DType.FLOAT32 or (found := _inverse_rms(factor, x)) is None:
        return None
    axes, epsilon = found
    match operands(x, ops.EltwiseSub, shared=True):
        case (z, mean) if reduced(mean, ops.ReduceFunc.MEAN) == (z, axes):
            if y := in_place_of(node, ops.Standardize(axes, epsilon)(z), context):
                return y
    if axes != (x.rank - 1,):
        return None
    ones = constant(np.ones(build.static_size(x, -1)), x.dtype)
    return in_place_of(node, ops.RMSNorm(epsilon)(x, ones), context)


@rule(ops.Standardize)
def standardize_by_rms_norm(
    op: ops.Standardize, x: Value, *, node: Node, context: Context
) -> Value | None:
    """Standardize(x)  ->  RMSNorm(x - mean(x)), where the target has only the latter."""
    if op.axes != (x.rank - 1,) or context.target.supports(node):
        return None
    ones = constant(np.ones(build.static_size(x, -1)), x.dtype)
    centred = x - build.reduce(ops.ReduceFunc.MEAN, x, op.axes)
    return in_place_of(node, ops.RMSNorm(op.epsilon)(centred, ones), context)


@rule(ops.EltwiseMul)
def fold_scale_into_rms_norm(op: ops.EltwiseMul, y: Value, scale: Value) -> Value | None:
    """RMSNorm(x, gamma) * s  ->  RMSNorm(x, gamma * s)."""
    match operands(y, ops.RMSNorm):
        case (x, gamma) if y.node and gamma.rank == 1 and build.all_constant(gamma):
            if (factors := build.per_channel(scale, y)) is not None:
                return build.activate(
                    again(y.node, x, constant(gamma.data * factors)), op.activation
                )
    return None


def _half_of(part: Value, x: Value) -> int | None:
    """0 or 1, if `part` is that half of the last axis of `x`."""
    node, width = part.node, build.static_size(x, -1)
    if node is None or node.inputs[:1] != (x,) or part.shape != (*x.shape[:-1], width / 2):
        return None
    if isinstance(node.op, ops.TensorSplit):
        return node.outputs.index(part) if len(node.outputs) == 2 else None
    if isinstance(node.op, ops.TensorSlice):
        start = node.inputs[1].ints()[-1]
    elif isinstance(node.op, ops.TensorStridedSlice):
        index = node.op.index(*(bound.ints() for bound in node.inputs[1:]))
        if not all(item is ... or (isinstance(item, slice) and item.step == 1) for item in index):
            return None
        start = index[-1].indices(width)[0] if index[-1] is not ... else -1
    else:
        return None
    return {0: 0, width // 2: 1}.get(start)


def _is_rotation(rotated: Value, x: Value) -> bool:
    """Whether `rotated` is concat(-second half, first half) of the last axis of `x`."""
    match operands(rotated, ops.TensorConcat):
        case (negated, first) if rotated.op == ops.TensorConcat(x.rank - 1):
            second = Affine.behind(negated)
            is_negated = second.axis is None and second.scale == -1 and not second.shifts
            return bool(is_negated) and (_half_of(first, x), _half_of(second.x, x)) == (0, 1)
    return False


@rule(ops.EltwiseAdd)
def recognize_rope(op: Op, a: Value, b: Value, *, node: Node, context: Context) -> Value | None:
    """x * cos + concat(-x[half:], x[:half]) * sin  ->  RoPE(x, sin, cos)."""
    plain, turned = operands(a, ops.EltwiseMul), operands(b, ops.EltwiseMul)
    if plain and turned:
        for x, cos in (plain, plain[::-1]):
            for rotated, sin in (turned, turned[::-1]):
                if _is_rotation(rotated, x):
                    tables = (build.with_rank(table, x.rank) for table in (sin, cos))
                    return in_place_of(node, ops.RoPE()(x, *tables), context)
    return None


RULES = [recognize_norm, standardize_by_rms_norm, fold_scale_into_rms_norm, recognize_rope]
