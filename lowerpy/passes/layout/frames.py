"""How the axes of operands and results are tied, for nodes that take any axis order."""

import itertools
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from lowerpy.errors import NotKnown
from lowerpy.ir import Node, Op, Shape, Value, build, ops
from lowerpy.ir.op import Permutation

# For each axis of a tensor, the axis of the frame that it moves with, or None if it stays in place.
Labels = tuple[int | None, ...]

_DROP_OR_ADD_AN_AXIS = (ops.TensorArgReduce, ops.TensorUnstack, ops.TensorStack, ops.TensorGather)
_DENSE = (ops.FullyConnected, ops.MatMul, ops.Conv2D)


class Frame(NamedTuple):
    """A node's own `rank` axes. An order of them gives an order for each tensor that has labels.

    `last` is the axis, if any, that runtimes take only in the last place.
    """

    rank: int
    operands: dict[int, Labels]
    results: list[Labels]
    last: int | None = None


@lru_cache
def identity(rank: int) -> Permutation:
    return tuple(range(rank))


@lru_cache(4096)
def without_units(order: Permutation, shape: Shape) -> Permutation:
    """Two orders that agree on this lay the elements out alike."""
    return tuple([axis for axis in order if shape[axis] != 1])


def _others_in_place(moving: Sequence[int], rank: int) -> Permutation:
    queue = iter(moving)
    return tuple(next(queue) if axis in moving else axis for axis in range(rank))


@lru_cache(4096)
def tensor_order(labels: Labels, order: Permutation) -> Permutation:
    """The order of a tensor's axes when its node's frame is in `order`."""
    moving = [axis for wanted in order for axis, label in enumerate(labels) if label == wanted]
    return _others_in_place(moving, len(labels))


@lru_cache(4096)
def viewed_order(labels: Labels, order: Permutation, view: Permutation) -> Permutation:
    """`tensor_order`, for the tensor of which the node has the transpose by `view`."""
    return tuple([view[axis] for axis in tensor_order(labels, order)])


@lru_cache(4096)
def frame_order(labels: Labels, order: Permutation, rank: int) -> Permutation:
    """The order of a frame that comes nearest to giving one of its tensors `order`."""
    moving = dict.fromkeys(label for axis in order if (label := labels[axis]) is not None)
    return _others_in_place(list(moving), rank)


def permuted_op(op: Op, order: Permutation) -> Op | None:
    """The op for a frame in `order`. The frame of a reshape is in its operands alone."""
    if isinstance(op, _DROP_OR_ADD_AN_AXIS):
        return op.replace(axis=order.index(op.axis))
    return op if isinstance(op, _DENSE) else op.permuted(order)


def frame_of(node: Node) -> Frame | None:
    """The node's frame, or None if it demands the order that it has."""
    op = node.op
    if not node.inputs or not node.outputs or isinstance(op, ops.Densify):
        return None
    try:
        if isinstance(op, ops.Reshaping):
            return _reshape_frame(node.inputs[0], node.output)
        if isinstance(op, _DROP_OR_ADD_AN_AXIS):
            return _rank_changing_frame(node, op.axis)
        if isinstance(op, _DENSE):
            return _dense_frame(op, node)
        return _broadcasting_frame(node)
    except NotKnown:
        return None


def _broadcasting_frame(node: Node) -> Frame | None:
    op, rank = node.op, node.outputs[0].rank
    axes = identity(rank)
    if op.permuted(axes) is None or any(node.inputs[at].shape[:1] != (rank,) for at in op.per_axis):
        return None
    places = range(len(node.inputs))
    data = [at for at in places[op.moves] or places if node.inputs[at] and at not in op.per_axis]
    operands: dict[int, Labels] = {at: axes[rank - node.inputs[at].rank :] for at in data}
    last = op.axis if isinstance(op, ops.TensorSoftmax | ops.TensorLogSoftmax) else None
    return Frame(rank, operands, [axes[rank - y.rank :] for y in node.outputs], last)


def _rank_changing_frame(node: Node, axis: int) -> Frame | None:
    op, x = node.op, node.inputs[0]
    axes = identity(x.rank + isinstance(op, ops.TensorStack))
    before, after = axes[:axis], axes[axis + 1 :]
    if isinstance(op, ops.TensorStack):
        return Frame(len(axes), dict.fromkeys(range(len(node.inputs)), before + after), [axes])
    if not isinstance(op, ops.TensorGather):
        return Frame(len(axes), {0: axes}, [before + after] * len(node.outputs))
    # A table is best read by rows, so it keeps its order.
    if op.batch_dims or x.is_constant:
        return None
    return Frame(len(axes), {0: axes}, [before + (axis,) * node.inputs[1].rank + after])


def _dense_frame(op: ops.FullyConnected | ops.MatMul | ops.Conv2D, node: Node) -> Frame | None:
    """Rows are multiplied one by one, so they may come in any order."""
    x, w = node.inputs[:2]
    if isinstance(op, ops.Conv2D):
        by_rows = w.shape[1:3] == op.stride == (1, 1) and x.shape[:3] == node.output.shape[:3]
    else:
        by_rows = w.rank == 2 and (
            op.keep_dims if isinstance(op, ops.FullyConnected) else not op.transpose_a
        )
    return (
        Frame(x.rank, {0: identity(x.rank)}, [identity(x.rank)], last=x.rank - 1)
        if by_rows
        else None
    )


def _reshape_frame(x: Value, y: Value) -> Frame | None:
    """Runs of axes that hold the same elements before and after can move, each run as a whole."""
    if 0 in x.shape or x.quant != y.quant or (x.quant and not x.quant.per_tensor):
        return None
    if any(not isinstance(size, int) and size not in x.shape for size in y.shape):
        build.reshape(
            Value(x.type), y.shape
        )  # Raises if the sizes do not follow from the operand's.
    before, after = (list(itertools.accumulate(v.shape, operator.mul, initial=1)) for v in (x, y))
    if before[-1] != after[-1]:
        return None
    cuts = set(before) & set(after)

    def labels(shape: Shape, products: Sequence[object]) -> Labels:
        runs = itertools.accumulate(
            size != 1 and start in cuts for size, start in zip(shape, products)
        )
        return tuple(None if size == 1 else run - 1 for size, run in zip(shape, runs))

    return Frame(len(cuts) - 1, {0: labels(x.shape, before)}, [labels(y.shape, after)])
