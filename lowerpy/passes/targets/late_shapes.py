"""Shapes that only a run can tell, even once the inputs' shapes are set."""

from collections.abc import Callable, Iterable

from lowerpy.ir import Graph, Model, Node, Value, ops
from lowerpy.ir.graph import nodes_behind
from lowerpy.passes.targets.target import data_positions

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


def is_dynamic(model: Model) -> bool:
    inputs = (x for graph in model.graphs for x in graph.inputs)
    return not all(x.type.is_static for x in inputs) or any(map(decides_shape, model.all_nodes()))


def nodes_since(new: Iterable[Value | None], old: Iterable[Value]) -> list[Node]:
    """The nodes that make some values from others."""
    return nodes_behind(new, {x.node for x in old if x.node})


def late_copy(x: Value, disguise: Callable[[Value], Value] = lambda shape: shape) -> tuple[Value, list[Node]]:
    """A copy whose shape a runtime learns during the run, and the nodes that make it."""
    copy = Node(ops.TensorReshape(), [x, disguise(ops.TensorShape()(x))], [x.type])
    return copy.output, nodes_since([copy.output], [x])


def size_inputs_late(branch: Graph, disguise: Callable[[Value], Value] = lambda shape: shape) -> None:
    """Runtimes size both branches of an If ahead, and fail if the one that will not run does not fit."""
    read = {x for node in branch.nodes for x in node.inputs}
    copies = {x: late_copy(x, disguise) for x in branch.inputs if x in read and not x.type.is_static}
    for node in branch.nodes:
        node.inputs = tuple(copies[x][0] if x in copies else x for x in node.inputs)
    branch.nodes[:0] = [node for _, nodes in copies.values() for node in nodes]
