"""The last respellings: a graph's nodes in the forms that the operator table has rows for.

The graph is left as it is. A respelled node is a new one, whose results are the values of the old.
"""

from collections import Counter
from collections.abc import Container, Sequence

from lowerpy.errors import LowerpyError, Unsupported
from lowerpy.formats.operators import row_for
from lowerpy.ir import DType, Graph, Node, Op, Value, build, ops
from lowerpy.ir.graph import nodes_behind


def respelled(graph: Graph, copied: Container[int]) -> tuple[list[Node], list[Value]]:
    """The nodes to write, and the outputs. Those at the positions `copied` become copies."""
    uses = Counter([x for node in graph.nodes for x in node.inputs] + graph.outputs)
    outputs = [
        _copy_of(y).output if position in copied else y for position, y in enumerate(graph.outputs)
    ]
    copies = {
        y.node: None for y, original in zip(outputs, graph.outputs) if y.node and y is not original
    }
    spellings: dict[Node, Node] = {}
    for node in [*graph.nodes, *copies]:
        first = node.inputs[0] if node.inputs else None
        before = (
            spellings.get(first.node) if first and uses[first] == 1 and node not in copies else None
        )
        try:
            if first and before and (spelling := _together(before, node)):
                del spellings[first.node]
            else:
                spelling = _alone(node)
                # A respelling or a copy may compute a shape.
                if added := [x for x in spelling.inputs if x not in uses]:
                    spellings.update((helper, helper) for helper in nodes_behind(added, spellings))
        except LowerpyError as error:
            error.within(node)
            raise
        spellings[node] = spelling
    return list(spellings.values()), outputs


def _standing_for(
    node: Node, op: Op, inputs: Sequence[Value | None], source: Node | None = None
) -> Node:
    twin = Node(op, inputs, (), (source or node).origin)
    twin.outputs = node.outputs
    return twin


def _copy_of(x: Value) -> Node:
    """A RESHAPE, which copies the stored elements whatever their scale."""
    shape = x.type.shape
    if shape is None or sum(not isinstance(size, int) for size in shape) > (0 not in shape):
        sizes = ops.TensorShape()(x)
    else:
        sizes = build.ints([size if isinstance(size, int) else -1 for size in shape])
    return Node(ops.TensorReshape(), [x, sizes], [x.type])


def _together(before: Node, node: Node) -> Node | None:
    """One operator for `node` and the node that only it reads, if the format has one."""
    op, origin = node.op, node.origin
    is_from_file = node.stored is not None
    were_one = is_from_file and origin is before.origin
    if (
        isinstance(op, ops.Reshaping)
        and (were_one or not is_from_file)
        and _drops_reduced_axes(before, node)
    ):
        return _standing_for(node, before.op.replace(keep_dims=False), before.inputs, before)
    # A reinterpretation that changes nothing is a copy that a target asked for.
    rescales = isinstance(op, ops.TensorReinterpret) and op.quant != node.inputs[0].quant
    if were_one and rescales and before.op.moves == slice(1):
        return _standing_for(node, before.op, before.inputs) if len(before.outputs) == 1 else None
    if were_one and isinstance(before.op, ops.Elementwise) and _as_sum(node):
        return _standing_for(node, before.op, [*before.inputs, node.inputs[1]])
    return None


def _drops_reduced_axes(before: Node, node: Node) -> bool:
    reduction = before.op
    if not (isinstance(reduction, ops.Reduce) and reduction.keep_dims):
        return False
    kept, y = before.output.type, node.output.type
    if isinstance(node.op, ops.TensorSqueeze):
        return node.op.axes == reduction.axes and y.quant == kept.quant
    sizes = (size for axis, size in enumerate(kept.shape or ()) if axis not in reduction.axes)
    return kept.shape is not None and y == kept.with_shape(sizes)


def _as_sum(node: Node) -> Node | None:
    """A link of the chain that an ADD_N was lowered to, as an ADD_N again."""
    is_link = node.origin and node.origin.operator == "ADD_N" and node.op == ops.EltwiseAdd()
    if not is_link or node.output.dtype not in (DType.FLOAT32, DType.INT32):
        return None
    total = _standing_for(node, ops.Elementwise("add"), node.inputs)
    return total if row_for(total) else None


def _alone(node: Node) -> Node:
    op, inputs = node.op, node.inputs
    if isinstance(op, ops.TensorReduce):
        return _standing_for(node, ops.Reduce(op.func, op.axes, True), inputs)
    if isinstance(op, ops.EmbeddingLookup) and inputs[1].dtype.is_ggml:
        return _standing_for(node, ops.TensorGather(), inputs[::-1])
    if isinstance(op, ops.ReduceMean):
        return _standing_for(node, ops.Reduce(ops.ReduceFunc.MEAN, op.axes, op.keep_dims), inputs)
    if isinstance(op, ops.TensorReinterpret) or (
        isinstance(op, ops.TensorSqueeze) and not row_for(node)
    ):
        return _standing_for(node, ops.TensorReshape(), _copy_of(inputs[0]).inputs)
    if isinstance(op, ops.TensorReshape) and inputs[1].dtype is not DType.INT32:
        shape = (
            build.ints(inputs[1].data)
            if inputs[1].is_constant
            else build.cast(inputs[1], DType.INT32)
        )
        return _standing_for(node, op, [inputs[0], shape])
    if isinstance(op, ops.TransposedConvolution):
        x, w, bias, shape = inputs
        shape = shape or build.sizes(node.output.shape, x)
        return _standing_for(node, _with_named_padding(op, node), [x, w, bias, shape])
    if isinstance(op, ops.Windowed) and not isinstance(op.padding, str):
        return _standing_for(node, _with_named_padding(op, node), inputs)
    return _as_sum(node) or node


def _with_named_padding(op: ops.Windowed, node: Node) -> Op:
    if (named := op.with_named_padding(node)) is None:
        raise Unsupported(f"the padding {op.padding} is neither SAME nor VALID")
    return named
