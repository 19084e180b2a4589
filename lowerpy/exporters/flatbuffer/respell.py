"""The last respellings: a graph's nodes in the forms that the operator table has rows for.

The graph is left as it is. A respelled node is a new one, whose results are the values of the old.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from lowerpy.errors import LowerpyError, NotKnown, Unsupported
from lowerpy.ir import DType, Graph, Node, Op, Value, build, ops
from lowerpy.ir.graph import nodes_behind


def respelled(graph: Graph, copied: Sequence[int]) -> tuple[list[Node], list[Value]]:
    """The nodes to write, and the outputs, of which those at the positions `copied` become copies."""
    uses = Counter([x for node in graph.nodes for x in node.inputs] + graph.outputs)
    written: dict[Node, Node] = {}

    def add(node: Node, spelling: Node) -> None:
        if spelling is not node:
            written.update((helper, helper) for helper in nodes_behind(spelling.inputs, written))
        written[node] = spelling

    def absorbed(x: Value) -> Any:
        """How the node that makes `x` is spelled, if only one node needs `x`."""
        return written.get(x.node) if x.node and uses[x] == 1 else None

    merged = set()
    for node in graph.nodes:
        try:
            if isinstance(node.op, ops.Reshaping) and (
                reduction := _dropping_axes(node, absorbed(node.inputs[0]))
            ):
                merged.add(node.inputs[0].node)
                add(node, reduction)
            elif isinstance(node.op, ops.TensorReinterpret) and _moved_by(
                node, before := absorbed(node.inputs[0])
            ):
                merged.add(node.inputs[0].node)
                add(node, _standing_for(node, before.op, before.inputs))
            elif node.origin and node.origin.operator == "ADD_N" and _is_plain_sum(node):
                first, last = node.inputs
                before = absorbed(first)
                is_link = before and isinstance(before.op, ops.Elementwise) and before.origin is node.origin
                terms = before.inputs if is_link else [first]
                merged.add(first.node if is_link else None)
                add(node, _standing_for(node, ops.Elementwise("add"), [*terms, last]))
            else:
                add(node, _alone(node))
        except LowerpyError as error:
            error.within(node)
            raise

    outputs = list(graph.outputs)
    for position in copied:
        y = outputs[position]
        copy = Node(ops.TensorReshape(), [y, _own_shape(y)], [y.type])
        written.update((helper, helper) for helper in nodes_behind(copy.outputs, written))
        outputs[position] = copy.output
    return [spelling for node, spelling in written.items() if node not in merged], outputs


def _standing_for(node: Node, op: Op, inputs: Sequence[Value | None], source: Node | None = None) -> Node:
    twin = Node(op, inputs, (), (source or node).origin)
    twin.outputs = node.outputs
    return twin


def _own_shape(x: Value) -> Value:
    shape = x.type.shape
    if shape is None or sum(not isinstance(size, int) for size in shape) > (0 not in shape):
        return ops.TensorShape()(x)
    return build.ints([size if isinstance(size, int) else -1 for size in shape])


def _dropping_axes(node: Node, before: Node | None) -> Node | None:
    """squeeze(reduce(x, axes), axes)  ->  one reduction, unless the source had the two."""
    if not (before and isinstance(before.op, ops.Reduce) and before.op.keep_dims):
        return None
    origin, kept, y = node.origin, before.output.type, node.output.type
    if kept.shape is None or (origin and origin is not before.origin and "version" in origin.extra):
        return None
    dropped = kept.with_shape(size for axis, size in enumerate(kept.shape) if axis not in before.op.axes)
    if isinstance(node.op, ops.TensorSqueeze):
        is_same = node.op.axes == before.op.axes and y.quant == kept.quant
    else:
        is_same = y == dropped
    return _standing_for(node, before.op.replace(keep_dims=False), before.inputs, before) if is_same else None


def _moved_by(node: Node, before: Node | None) -> bool:
    """Whether the two were one operator, which moved stored integers to a tensor of another scale."""
    is_one = before and node.origin and before.origin is node.origin and "version" in node.origin.extra
    return bool(is_one and before and before.op.moves == slice(1) and len(before.outputs) == 1)


def _is_plain_sum(node: Node) -> bool:
    if node.op != ops.EltwiseAdd() or node.output.dtype not in (DType.FLOAT32, DType.INT32):
        return False
    return all(x.type.may_equal(node.output.type) for x in node.inputs)


def _alone(node: Node) -> Node:
    op, inputs = node.op, node.inputs
    if isinstance(op, ops.TensorReduce):
        return _standing_for(node, ops.Reduce(op.func, op.axes, True), inputs)
    if isinstance(op, ops.ReduceMean):
        return _standing_for(node, ops.Reduce(ops.ReduceFunc.MEAN, op.axes, op.keep_dims), inputs)
    if isinstance(op, ops.TensorReinterpret):
        # RESHAPE copies the stored integers, whatever their scale.
        return _standing_for(node, ops.TensorReshape(), [inputs[0], _own_shape(inputs[0])])
    if isinstance(op, ops.TensorReshape) and inputs[1].dtype is not DType.INT32:
        shape = build.ints(inputs[1].data) if inputs[1].is_constant else build.cast(inputs[1], DType.INT32)
        return _standing_for(node, op, [inputs[0], shape])
    if isinstance(op, ops.TransposedConvolution) and (inputs[3] is None or not isinstance(op.padding, str)):
        x, w, bias, shape = inputs
        shape = shape or build.sizes(node.output.shape, x)
        return _standing_for(node, op.replace(padding=padding_word(node)), [x, w, bias, shape])
    if isinstance(op, ops.Windowed) and not isinstance(op.padding, str):
        return _standing_for(node, op.replace(padding=padding_word(node)), inputs)
    return node


def padding_word(node: Node) -> str:
    """ "valid" or "same", whichever says what the node's padding says."""
    op: Any = node.op
    if isinstance(op.padding, str):
        return op.padding
    x, y = node.inputs[0], node.output
    window = op.window if isinstance(op, ops.Pool2D) else op.window(node.inputs[1].shape)
    is_transposed = isinstance(op, ops.TransposedConvolution)
    for word in ("valid", "same"):
        spelled = op.replace(padding=word)
        try:
            if is_transposed:
                starts = [before for before, _ in spelled.pads(y.shape[1:-1], window)]
                is_same = starts == [before for before, _ in op.padding] and _inverts(spelled, x, y, window)
            else:
                is_same = spelled.pads(x.shape[1:-1], window) == op.padding
        except NotKnown:
            continue
        if is_same:
            return word
    raise Unsupported(f"the padding {op.padding} is neither SAME nor VALID")


def _inverts(op: Any, x: Value, y: Value, window: Any) -> bool:
    """Whether a convolution takes y's shape back to x's, which is how runtimes work out the padding."""
    try:
        return bool(op.slid(y, window, x.shape[-1]).shape == x.shape)
    except LowerpyError:
        return False
