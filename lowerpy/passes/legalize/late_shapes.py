"""Shapes that only a run can tell, even once the inputs' shapes are set."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any

from lowerpy.ir import Dim, Graph, Node, Size, Value, ops
from lowerpy.ir.graph import nodes_behind
from lowerpy.passes.operands import data_positions

_BY_INDEX = (ops.TensorGather, ops.TensorGatherND, ops.TensorReverseSequence)


def decides_shape(node: Node) -> bool:
    """Whether a runtime takes the shape of the node's results from values that it computes."""
    op = node.op
    if isinstance(op, ops.TensorRange | ops.TensorNonZero | ops.Nested | ops.Opaque):
        return True
    if isinstance(op, ops.TensorOneHot | ops.Resize):
        return not node.inputs[1].is_constant
    if op.moves == slice(0) or isinstance(op, _BY_INDEX):
        return False
    data = data_positions(node)
    return any(x and at not in data and not x.is_constant for at, x in enumerate(node.inputs))


def overshooting_axes(node: Node[ops.TensorStridedSlice]) -> list[bool]:
    """For each axis of a strided slice, whether it may go forward from past the end.

    Its end is then computed.
    """
    op, (x, begin, _, strides) = node.op, node.inputs
    if x.type.shape is None or not begin.type.is_static:
        return []

    def may_overshoot(axis: int, size: Size, start: Size | None, step: Size | None) -> bool:
        is_inside = isinstance(start, int) and (
            start <= 0 or (isinstance(size, int) and start < size)
        )
        is_backward = isinstance(step, int) and step < 0
        return not (is_inside or is_backward or (op.begin_mask | op.shrink_axis_mask) >> axis & 1)

    return list(map(may_overshoot, range(x.rank), x.shape, begin.entries(), strides.entries()))


def is_copied_late(x: Value) -> bool:
    """Whether the writer needs a computed shape for a copy."""
    return x.type.shape is None or sum(not isinstance(size, int) for size in x.shape) > 1


def may_broadcast(node: Node) -> list[Value]:
    """The operands of arithmetic that only the run tells to be broadcast, or not."""
    if not isinstance(node.op, ops.Arithmetic) or not (shape := node.output.type.shape):
        return []
    return [
        x
        for x in node.inputs
        if any(isinstance(own, Dim) and own != n for own, n in zip(x.shape[::-1], shape[::-1]))
    ]


def _is_sized_late(node: Node[Any]) -> bool:
    is_cut = isinstance(node.op, ops.TensorStridedSlice) and any(overshooting_axes(node))
    is_copy = isinstance(node.op, ops.TensorReinterpret) and is_copied_late(node.output)
    return is_cut or is_copy or decides_shape(node) or bool(may_broadcast(node))


class Timing(IntEnum):
    """When a runtime learns a shape: from the file, from the inputs' shapes, or in the run."""

    FIXED, RESIZED, LATE = range(3)


class Timings:
    """Follows timings through nodes that are given in order.

    A result is never earlier than an operand.
    """

    def __init__(self, entries: Iterable[Graph]) -> None:
        inputs = (x for graph in entries for x in graph.inputs)
        self.known = {x: Timing.FIXED if x.type.is_static else Timing.RESIZED for x in inputs}

    def of(self, values: Iterable[Value]) -> Timing:
        latest = Timing.FIXED
        for x in values:
            if not x.is_constant and (timing := self.known.get(x, Timing.LATE)) > latest:
                latest = timing
        return latest

    def add(self, node: Node[Any], timing: Timing | None = None) -> None:
        """`timing` is that of the operands, if it is at hand."""
        timing = self.of(node.operands) if timing is None else timing
        is_plain = isinstance(node.op, (ops.Eltwise, ops.Linear)) and node.is_static
        if not is_plain and _is_sized_late(node):
            timing = Timing.LATE
        for y in node.outputs:
            self.known[y] = timing


def late_copy(x: Value, disguise: Callable[[Value], Value] = lambda shape: shape) -> Value:
    """A copy whose shape a runtime learns during the run."""
    return Node(ops.TensorReshape(), [x, disguise(ops.TensorShape()(x))], [x.type]).output


def with_late_inputs(
    branch: Graph, disguise: Callable[[Value], Value] = lambda shape: shape
) -> Graph:
    """A branch whose dynamic inputs are sized during the run.

    Runtimes size both branches of an If ahead, and fail if the one that will not run does not fit.
    """
    branch = branch.copy()
    read = {x for node in branch.nodes for x in node.inputs}
    copies = {
        x: late_copy(x, disguise) for x in branch.inputs if x in read and not x.type.is_static
    }
    for node in branch.nodes:
        node.inputs = tuple(copies.get(x, x) for x in node.inputs)
    branch.nodes[:0] = nodes_behind(copies.values())
    return branch
