"""Rewrites of operators that Micro has in only one of their forms."""

from lowerpy.ir import DType, Node, Op, Origin, Value, build, ops
from lowerpy.passes.rules import rule


@rule(ops.EltwiseSelect, quantized=True)
def select_by_broadcasting(op: Op, *inputs: Value, node: Node) -> Value:
    """SELECT  ->  SELECT_V2."""
    name = node.origin.name if node.origin else ""
    return Node(op, inputs, [node.output.type], Origin(name, "SELECT_V2")).output


@rule(ops.TensorArgReduce, quantized=True)
def count_in_int32(op: ops.TensorArgReduce, x: Value) -> Value:
    """argmax(x)  ->  cast(argmax(x) in int32), so that the cast can go where an index is wanted."""
    return build.cast(op.replace(dtype=DType.INT32)(x), op.dtype)


@rule(ops.TensorGather, ops.TensorGatherND, quantized=True)
def index_in_int32(op: Op, x: Value, indices: Value) -> Value:
    """x[i]  ->  x[int32(i)]."""
    return op(x, build.as_index(indices))
