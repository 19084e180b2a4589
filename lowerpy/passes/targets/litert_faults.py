"""Ways around the faults of LiteRT that lie between operators, and that no table can describe."""

from lowerpy.ir import DType, Graph, Model, Node, Value, build, constant, ops
from lowerpy.passes.manager import Context
from lowerpy.passes.targets.late_shapes import nodes_since, reading, size_inputs_late
from lowerpy.passes.targets.rewrites.common import positions

_ALIASING = (ops.Reshaping, ops.TensorReinterpret)
_OVERWRITING = (
    *(ops.EltwiseAdd, ops.EltwiseSub, ops.EltwiseMul, ops.EltwiseDiv),
    *(ops.TensorSoftmax, ops.TensorUpdateSlice),
)
WHY_ZEROS = "LiteRT ignores per-channel scales in BATCH_MATMUL and gives zeros"


def gives_zeros(node: Node) -> bool:
    is_integer_product = isinstance(node.op, ops.MatMul) and node.output.quant is not None
    return is_integer_product and any(x.quant and not x.quant.per_tensor for x in node.operands)


def work_around(model: Model, context: Context) -> None:
    if context.target.name == "litert":
        # Only a source's own operator can be of this form, and it fails in the source just the same.
        context.will_not_run += [f"{node}: {WHY_ZEROS}" for node in model.all_nodes() if gives_zeros(node)]
    if model.is_flatbuffer and not context.optimize:
        return
    for graph in model.all_graphs():
        if graph not in model.graphs and "index" not in graph.extra:
            _compute_outputs_in_the_run(graph)
        _protect_shared_memory(graph)
        for step in (_transpose_each_factor, _set_flat_boxes_apart):
            graph.nodes = [new for node in graph.nodes for new in step(node)]
        for branch in (branch for node in graph.nodes if isinstance(node.op, ops.If) for branch in node.op.graphs):
            if "index" not in branch.extra:
                size_inputs_late(branch, _disguised)


def _disguised(x: Value) -> Value:
    """A copy that it does not work out ahead of the run."""
    return Node(ops.EltwiseSelect(), [constant(True), x, x], [x.type]).output


def _compute_outputs_in_the_run(graph: Graph) -> None:
    """It crashes if it can work out a subgraph's output from constants and shapes alone."""
    varying = set(graph.inputs)
    for node in graph.nodes:
        if node.op.has_effects or not (varying.isdisjoint(node.inputs) or isinstance(node.op, ops.TensorShape)):
            varying.update(node.outputs)
    for at, y in enumerate(graph.outputs):
        if y not in varying:
            graph.outputs[at] = copy = _disguised(y)
            graph.nodes += nodes_since([copy], [y])


def _transpose_each_factor(node: Node) -> list[Node]:
    """XNNPACK changes the transpose before a product's second factor, even if the first is the same tensor."""
    if not (isinstance(node.op, ops.MatMul) and (x := node.inputs[0]) is node.inputs[1]):
        return [node]
    if not (x.node and isinstance(x.op, ops.TensorTranspose)):
        return [node]
    twin = Node(x.node.op, x.node.inputs, [x.type], x.node.origin)
    node.inputs = (x, twin.output)
    return [twin, node]


def _set_flat_boxes_apart(node: Node) -> list[Node]:
    """It picks a box again and again unless the box suppresses itself, which one without area does not.

    Nor does any at a threshold over 1. Such boxes touch no other, so each is swapped for one that lies far away.
    """
    if not isinstance(node.op, ops.NonMaxSuppression) or (node.origin and "form" in node.origin.extra):
        return [node]
    boxes, scores, limit, overlap, least = node.inputs
    top, left, bottom, right = ops.TensorSplit(1, 4).results(boxes)
    has_area = ops.EltwiseGreater()(ops.EltwiseAbs()((bottom - top) * (right - left)), constant(0, boxes.dtype))
    stays = ops.EltwiseAnd()(has_area, ops.EltwiseLessEqual()(overlap, constant(1, overlap.dtype)))
    rows = build.unsqueeze(build.cast(positions(boxes, 0), DType.FLOAT32), [1])
    apart = rows * [1, 0, 1, 0] + [0, -2e30, 1, -1e30]
    return reading(node, [build.select(stays, boxes, apart), scores, limit, build.minimum(overlap, 1), least])


def _protect_shared_memory(graph: Graph) -> None:
    """It computes in place in a reshaped tensor that has one reader, and forgets those of the original.

    That happens if the original shares its memory in turn. A second reader, of the shape, prevents it.
    """
    graph.count_uses()
    exposed: set[Value] = set()
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, _ALIASING):
            x = node.inputs[0]
            is_shared = x.uses > 1 and isinstance(x.op, _ALIASING + _OVERWRITING) and x not in graph.outputs
            if is_shared or x in exposed:
                exposed.add(node.output)
        elif isinstance(node.op, _OVERWRITING):
            at_risk = (x for x in node.inputs[:2] if x in exposed and x.uses == 1)
            nodes += [ops.TensorShape().node(x) for x in at_risk if _is_as_large(x, node.output)]
        nodes.append(node)
    graph.nodes = nodes


def _is_as_large(x: Value, y: Value) -> bool:
    return not (x.type.is_static and y.type.is_static) or x.size == y.size
