"""Which tensors provably have elements. Runtimes mishandle many of the others."""

from collections.abc import Iterable
from typing import Any

from lowerpy.ir import Dim, Graph, Node, Size, Value, dims, ops

# Any other op gives elements if it gets some. A window that fits nowhere is an error.
_MAY_GIVE_NOTHING = (
    *(ops.TensorSlice, ops.TensorStridedSlice, ops.TensorSplit, ops.TensorTopK, ops.BatchToSpace),
    *(ops.TensorRange, ops.TensorFill, ops.TensorBroadcast, ops.TensorTile, ops.TensorOneHot),
    *(ops.TensorScatterND, ops.TensorNonZero, ops.NonMaxSuppression, ops.Nested),
    ops.SoftNonMaxSuppression,
)


class Occupancy:
    """Follows positive sizes through nodes that are given in order, from inputs with elements."""

    def __init__(self, inputs: Iterable[Value]) -> None:
        self.floors: dict[Size, int] = {}
        self.occupied: set[Value] = set()
        for x in inputs:
            self._mark(x)

    def _mark(self, x: Value) -> None:
        if 0 in (shape := x.type.shape or ()):
            return
        self.occupied.add(x)
        self._mark_sizes(shape)

    def _mark_sizes(self, sizes: Iterable[Size]) -> None:
        for size in sizes:
            if isinstance(size, Dim):
                varying, least = size - size.offset, 1 - size.offset
                self.floors[varying] = max(least, self.floors.get(varying, least))

    def is_positive(self, size: Size) -> bool:
        return dims.is_positive(size, self.floors)

    def may_be_empty(self, x: Value) -> bool:
        """Whether the run can find `x` empty, although no axis has the fixed length 0."""
        if x in self.occupied or x.type.is_static:
            return False
        shape = x.type.shape
        return shape is None or not all(map(self.is_positive, shape))

    def is_at_risk(self, node: Node[Any]) -> bool:
        """Whether the node may read an empty tensor, or make one."""
        made = node.outputs if isinstance(node.op, _MAY_GIVE_NOTHING) else ()
        return any(map(self.may_be_empty, (*node.operands, *made)))

    def add(self, node: Node[Any]) -> None:
        op = node.op
        if not op.graphs and all(y.type.is_static for y in node.outputs):
            return
        if isinstance(op, ops.Windowed | ops.Resize):
            self._mark_sizes((node.output.type.shape or ())[1:])
        if isinstance(op, ops.If):
            ends = [self._follow(branch, node.inputs[1:]) for branch in op.graphs]
            for y, *results in zip(node.outputs, *ends):
                if all(map(self._has_elements, results)):
                    self._mark(y)
        elif isinstance(op, ops.While):
            for at, (x, y) in enumerate(zip(op.body.inputs, op.body.outputs)):
                is_steady = x.type.shape is not None and x.type.shape == y.type.shape
                if is_steady and self._has_elements(node.inputs[at]):
                    for state in (x, op.condition.inputs[at], node.outputs[at]):
                        self._mark(state)
        elif not isinstance(op, _MAY_GIVE_NOTHING) and all(map(self._has_elements, node.operands)):
            for y in node.outputs:
                self._mark(y)

    def _has_elements(self, x: Value) -> bool:
        return not self.may_be_empty(x) and 0 not in (x.type.shape or ())

    def _follow(self, branch: Graph, arguments: Iterable[Value]) -> list[Value]:
        for x, argument in zip(branch.inputs, arguments):
            if self._has_elements(argument):
                self._mark(x)
        for node in branch.nodes:
            self.add(node)
        return branch.outputs
