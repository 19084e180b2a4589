"""Ways around the faults of onert 0.1.0 that lie between operators, and that no table can describe."""

from lowerpy.ir import Graph, Model, Node, Value, ops
from lowerpy.ir.graph import nodes_behind
from lowerpy.passes.manager import Context
from lowerpy.passes.targets.late_shapes import decides_shape


def work_around(model: Model, context: Context) -> None:
    guarded: set[Graph] = set()
    for graph in model.all_graphs():
        if graph not in guarded:
            graph.nodes = [step for node in graph.nodes for step in _skip_idle_loop(node, guarded)]
        for node in graph.nodes:
            _size_branches_late(node)
        graph.nodes = [step for node in graph.nodes for step in _size_slice_late(node)]
    _protect_outputs(model.main)
    # It sizes the outputs before a run, and fails on a -1 that it could not work out by then.
    if _has_late_output(model.main):
        model.extra = {**model.extra, "plain_outputs": True}


def _late(x: Value) -> tuple[Value, list[Node]]:
    """A copy whose shape onert works out during the run, and the nodes that make it."""
    shape = ops.TensorShape().node(x)
    copy = Node(ops.TensorReshape(), [x, shape.output], [x.type])
    return copy.output, [shape, copy]


def _size_slice_late(node: Node) -> list[Node]:
    """It crashes on a slice with computed bounds, unless the shape of some operand is computed too."""
    if not (isinstance(node.op, ops.TensorStridedSlice) and decides_shape(node)):
        return [node]
    x, begin, *rest = node.inputs
    begin, before = _late(begin)
    node.inputs = (x, begin, *rest)
    return [*before, node]


def _skip_idle_loop(node: Node, guarded: set[Graph]) -> list[Node]:
    """After a While that ends before its first round, every later call fails. An If goes in front."""
    if not isinstance(node.op, ops.While):
        return [node]
    (starts,) = node.op.condition.inline(*node.inputs)
    if starts.is_known and starts.data.item():
        return [node]
    looping, idle = ([Value(x.type) for x in node.inputs] for _ in range(2))
    branch = Graph(looping, Node(node.op, looping, [y.type for y in node.outputs], node.origin).outputs)
    guarded.add(branch)
    test = nodes_behind([starts], {x.node for x in node.inputs})
    node.op, node.inputs = ops.If(branch, Graph(idle, idle)), (starts, *node.inputs)
    return [*test, node]


def _size_branches_late(node: Node) -> None:
    """It lays out the results of an If as the first branch's, and crashes if the other's are not alike."""
    if isinstance(node.op, ops.If):
        for branch in node.op.graphs:
            for at, y in enumerate(branch.outputs):
                branch.outputs[at], nodes = _late(y)
                branch.nodes += nodes


def _protect_outputs(graph: Graph) -> None:
    """It reuses the memory of an output once the last operator has read it."""
    read = {x for node in graph.nodes for x in node.inputs}
    copies = {y: ops.TensorReinterpret(y.quant)(y) for y in graph.outputs if y.node and y in read}
    graph.nodes += nodes_behind(copies.values(), set(graph.nodes))
    graph.outputs = [copies.get(y, y) for y in graph.outputs]


def _has_late_output(graph: Graph) -> bool:
    late: set[Value] = set()
    for node in graph.nodes:
        if decides_shape(node) or not late.isdisjoint(node.inputs):
            late.update(node.outputs)
    return not late.isdisjoint(graph.outputs)
