"""Rewrites of ops on tensors that are known to be empty, or may turn out so."""

import itertools
from typing import Any

import numpy as np

from lowerpy.ir import Dim, DType, Node, Op, Shape, Value, build, constant, ops
from lowerpy.ir.build import index_at, ints, iota, length, requantize
from lowerpy.ir.ops import ReduceFunc
from lowerpy.passes.operands import data_operands
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Limit


@rule(Op, quantized=True)
def avoid_empty(op: Op, *inputs: Any, node: Node) -> Any:
    """Leave empty tensors out of a concatenation, and work out any other op on them now."""
    if (
        not any(x.size == 0 for x in (*data_operands(node), *node.outputs))
        or op.has_effects
        or op.graphs
    ):
        return None
    if all(y.size == 0 for y in node.outputs):
        return [_nothing(y, *node.operands) for y in node.outputs]
    if isinstance(op, ops.TensorConcat):
        return build.concat([requantize(x, node.output) for x in inputs if x.size != 0], op.axis)
    if {x.size for x in node.operands if not x.is_constant} != {0}:
        return None
    # No element varies along a dynamic axis, so a length of 1 stands for any.
    stand_ins = (x if not x or x.is_constant else _zeros(x) for x in inputs)
    results = []
    for small, y in zip(node.rebuilt(*stand_ins), node.outputs):
        for axis in (axis for axis, size in enumerate(y.shape) if isinstance(size, Dim)):
            small = build.slice_axis(small, axis, 0, 1)
        results.append(build.broadcast(small, y.shape, *node.operands))
    return results


def _nothing(y: Value, *sources: Value) -> Value:
    if y.type.is_static:
        return constant(np.zeros(y.static_shape), y.dtype, y.quant)
    stored = build.cast(build.filled(y.shape, 0, DType.INT32, *sources), y.dtype)
    return build.reinterpret(stored, y.quant)


def _zeros(x: Value) -> Value:
    return constant(
        np.zeros([1 if isinstance(size, Dim) else size for size in x.shape]), x.dtype, x.quant
    )


@rule(ops.TensorBroadcast, quantized=True)
def broadcast_by_gathering(op: Op, x: Value, shape: Value, *, node: Node) -> Value:
    """broadcast  ->  a gather along each axis that may grow."""
    x = build.with_rank(x, node.output.rank)
    for axis, size in enumerate(node.output.shape):
        if size != x.shape[axis]:
            x = ops.TensorGather(axis)(
                x, build.minimum(iota(index_at(shape, axis)), length(x, axis) - 1)
            )
    return x


NO_EMPTY_BROADCAST = Limit(
    "a result that cannot be empty",
    lambda node: not isinstance(node.op, ops.TensorBroadcast) or node.output.type.is_static,
    (broadcast_by_gathering,),
)


@rule(ops.Arithmetic, quantized=True)
def repeat_rows(op: Op, *inputs: Value, node: Node) -> tuple[Value, ...]:
    """op(a, b)  ->  op(a, b), with each axis of length 1 repeated to the result's length."""
    return node.rebuilt(*(stretched(x, node.output.shape, *inputs) for x in inputs))


def stretched(x: Value, shape: Shape, *sources: Value) -> Value:
    """`x`, repeated along each axis of length 1 to that of `shape`."""
    if x.node and isinstance(x.op, ops.TensorFill) and x.shape != shape:
        # Gathering int64 takes products, which would have to be stretched in turn.
        return ops.TensorFill()(build.sizes(shape, *sources), x.node.inputs[1])
    x = build.with_rank(x, len(shape))
    for axis, size in enumerate(shape):
        if x.shape[axis] == 1 and size != 1:
            x = ops.TensorGather(axis)(x, build.filled([size], 0, DType.INT32, *sources))
    return x


def _has_no_empty_rows(node: Node) -> bool:
    """The fast broadcasting loop takes a run of 0 elements that both operands have for one of 1."""
    if not isinstance(node.op, ops.Arithmetic) or any(x.type.shape is None for x in node.inputs):
        return True
    pairs = list(itertools.zip_longest(*(x.shape[::-1] for x in node.inputs), fillvalue=1))
    run = list(itertools.takewhile(lambda pair: pair[0] == pair[1] or 1 not in pair, pairs))
    return len(run) == len(pairs) or not any(isinstance(size, Dim) for size, _ in run)


NO_EMPTY_ROWS = Limit(
    "no broadcasting of rows that may be empty", _has_no_empty_rows, (repeat_rows,)
)


def is_occupied(x: Value) -> Value:
    """For each axis, 0 if it is empty and 1 if not."""
    return build.minimum(ops.TensorShape()(x), 1)


def with_stand_in(x: Value, neutral: float = 0, least: int = 1) -> Value:
    """`x`, with `least` neutral elements on each axis that turns out empty."""
    padded = build.reinterpret(x, None)
    padded = padded if x.dtype.is_float or x.dtype.bits >= 32 else build.cast(padded, DType.INT32)
    fill = constant(x.quant.zero_point.flat[0] if x.quant else neutral, padded.dtype)
    lacking = (1 - is_occupied(x)) * least
    for axis in (axis for axis, size in enumerate(x.shape) if isinstance(size, Dim)):
        own = np.arange(x.rank) == axis
        block = ops.TensorFill()(ops.TensorShape()(padded) * ~own + lacking * own, fill)
        padded = build.concat([padded, block], axis)
    return build.reinterpret(build.cast(padded, x.dtype), x.quant)


def cut_to(result: Value, y: Value, *sources: Value) -> Value:
    """A result that was computed on a stand-in, in the shape of `y`."""
    if y.type.is_static:
        return build.reshape(result, y.shape)
    bounds = ints([0] * y.rank), build.sizes(y.shape, *sources), ints([1] * y.rank)
    stored = ops.TensorStridedSlice()(build.reinterpret(result, None), *bounds)
    return build.reinterpret(stored, y.quant)


@rule(Op, quantized=True)
def compute_on_a_stand_in(op: Op, x: Value, *rest: Value, node: Node) -> Value | None:
    """op(x)  ->  op(x with a neutral element on each empty axis), which the result then loses."""
    if x.type.is_static:
        return None
    neutrals: dict[object, float] = {ReduceFunc.PROD: 1, ReduceFunc.ALL: 1}
    if x.dtype.is_float:
        neutrals |= {ReduceFunc.MAX: -np.inf, ReduceFunc.MIN: np.inf}
        neutrals[ReduceFunc.MEAN] = np.nan if node.stored else 0
    elif x.dtype.is_integer:
        neutrals |= dict(zip((ReduceFunc.MAX, ReduceFunc.MIN), x.dtype.bounds))
    least = op.block if isinstance(op, ops.SpaceToDepth) else 1
    padded = with_stand_in(x, neutrals.get(getattr(op, "func", None), 0), least)
    like = node.output.type.with_shape(None)
    return cut_to(op(padded, *rest, like=like), node.output, x)
