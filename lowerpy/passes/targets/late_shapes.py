"""Shapes that only a run can tell, even once the inputs' shapes are set."""

from lowerpy.ir import Model, Node, ops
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
