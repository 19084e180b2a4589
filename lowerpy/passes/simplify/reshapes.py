"""Reshapes and transposes: what is no more than a reshape, and chains of either."""

from lowerpy.errors import NotKnown
from lowerpy.ir import Node, Op, Shape, Value, build, ops
from lowerpy.ir.graph import nodes_behind
from lowerpy.ir.types import MAX_RANK
from lowerpy.passes.rules import rule

# Where one of these gives as many elements as it takes, it gives the same ones in the same order.
_KEEP_ORDER = (
    ops.TensorSlice,
    ops.TensorStridedSlice,
    ops.Padded,
    ops.TensorTile,
    ops.TensorBroadcast,
    ops.TensorConcat,
    ops.TensorStack,
    ops.TensorSplit,
    ops.TensorUnstack,
    ops.TensorReduce,
)


def wide(shape: Shape) -> Shape:
    """The sizes other than 1."""
    return tuple(size for size in shape if size != 1)


def plain_reshape(x: Value, shape: Shape) -> Value:
    """A reshape that takes no arithmetic at run time.

    `NotKnown` makes the rule decline if there is none.
    """
    if shape != x.shape and sum(not isinstance(size, int) for size in shape) > (0 not in shape):
        raise NotKnown("the shape has several dynamic sizes")
    return build.reshape(x, shape)


def squeezed_to(x: Value, shape: Shape) -> Value:
    """`x` in a shape that differs only in axes of length 1.

    It needs no sizes, so they may all be dynamic.
    """
    dropped, added = [], []
    old = new = 0
    while old < x.rank or new < len(shape):
        if x.shape[old : old + 1] == shape[new : new + 1]:
            old, new = old + 1, new + 1
        elif x.shape[old : old + 1] == (1,):
            dropped.append(old)
            old += 1
        elif shape[new : new + 1] == (1,):
            added.append(new)
            new += 1
        else:
            raise NotKnown("the shapes differ in more than axes of length 1")
    return build.unsqueeze(build.squeeze(x, dropped), added)


def made_by(x: Value, kind: type[Op] | tuple[type[Op], ...]) -> Node | None:
    """The node that makes `x`, if it is of that kind and only moves elements."""
    return x.node if x.node and isinstance(x.node.op, kind) and x.node.keeps_storage else None


@rule(*_KEEP_ORDER, quantized=True)
def drop_idle_op(op: Op, x: Value, *others: Value, node: Node) -> Value | None:
    """A full slice, an empty pad, a sum of one element and the like  ->  x, or a reshape."""
    if len(node.outputs) > 1 or node.output.size != x.size or not node.keeps_storage:
        return None
    if isinstance(op, ops.TensorStridedSlice) and min(others[2].ints(), default=1) < 0:
        return None
    return plain_reshape(x, node.output.shape)


@rule(ops.Reshaping, quantized=True)
def merge_reshapes(op: Op, x: Value, shape: Value | None = None, *, node: Node) -> Value | None:
    """reshape(reshape(x))  ->  reshape(x), and a reshape to the shape that x has  ->  x."""
    if not node.keeps_storage:
        return None
    if x.shape == node.output.shape:
        return x
    if not (before := made_by(x, ops.Reshaping)):
        return None
    source: Value = before.inputs[0]
    # The pair is one operator in a file, and an integer one rounds in another way if it keeps the
    # axes.
    reduced = source.op.axes if isinstance(source.op, ops.TensorReduce) and source.quant else ()
    if reduced and x.rank == source.rank - len(reduced):
        return None
    try:
        return plain_reshape(source, node.output.shape)
    except NotKnown:
        return op(source, shape) if shape else None


@rule(ops.TensorSqueeze, ops.TensorUnsqueeze)
def merge_squeezes(op: Op, x: Value, *, node: Node) -> Value | None:
    """A chain of squeezes and unsqueezes  ->  the shortest, if too dynamic for a reshape."""
    length = 1
    while length <= MAX_RANK and (before := made_by(x, (ops.TensorSqueeze, ops.TensorUnsqueeze))):
        x, length = before.inputs[0], length + 1
    if length == 1 or x.is_variable:
        return None
    y = squeezed_to(x, node.output.shape)
    return y if len(nodes_behind([y], [x.node] if x.node else [])) < length else None


@rule(ops.TensorTranspose, quantized=True)
def merge_transposes(op: ops.TensorTranspose, x: Value, *, node: Node) -> Value | None:
    """transpose(transpose(x))  ->  transpose(x)."""
    if not (
        node.keeps_storage
        and isinstance(x.op, ops.TensorTranspose)
        and (before := made_by(x, type(op)))
    ):
        return None
    return build.transpose(before.inputs[0], (x.op.perm[axis] for axis in op.perm))


@rule(ops.TensorTranspose, quantized=True)
def reshape_for_transpose(op: ops.TensorTranspose, x: Value, *, node: Node) -> Value | None:
    """A transpose that moves only axes of length 1  ->  a reshape."""
    moved = [axis for axis in op.perm if x.shape[axis] != 1]
    if moved != sorted(moved) or not node.keeps_storage:
        return None
    try:
        return plain_reshape(x, node.output.shape)
    except NotKnown:
        return squeezed_to(x, node.output.shape)


@rule(ops.Eltwise)
def sink_squeeze(op: Op, *inputs: Value, node: Node) -> Value | None:
    """f(squeeze(x), constant)  ->  squeeze(f(x, constant)), so f can fuse with a convolution."""
    y = node.output
    varying = [x for x in inputs if not x.is_constant]
    # Narrowing moves a cast to int64 the other way.
    if not varying or not y.dtype.is_float:
        return None
    if not all(made_by(x, ops.Reshaping) and x.shape == y.shape for x in varying):
        return None
    sources = {x: x.node.inputs[0] for x in varying if x.node}
    shape = sources[varying[0]].shape
    if (
        wide(shape) != wide(y.shape)
        or len(shape) <= y.rank
        or any(x.shape != shape for x in sources.values())
    ):
        return None
    if not any(isinstance(x.op, ops.Windowed | ops.Eltwise) for x in sources.values()):
        return None

    def lifted(operand: Value) -> Value:
        if operand.size == 1:
            return operand
        own = (1,) * (y.rank - operand.rank) + operand.shape
        sizes = (size for size, full in zip(own, y.shape) if full != 1)
        return build.reshape(operand, [1 if size == 1 else next(sizes) for size in shape])

    result = op(*(sources.get(x) or lifted(x) for x in inputs))
    squeeze = varying[0].node
    return squeeze.op(result, *squeeze.inputs[1:]) if squeeze else None


CHAINS = [merge_reshapes, merge_squeezes, merge_transposes, reshape_for_transpose]
