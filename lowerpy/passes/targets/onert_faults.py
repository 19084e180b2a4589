"""Ways around the faults of onert 0.1.0 that lie between operators, and that no table can describe."""

from lowerpy.ir import Graph, Model, Node, Value, ops
from lowerpy.ir.graph import nodes_behind
from lowerpy.passes.manager import Context
from lowerpy.passes.targets.late_shapes import decides_shape, late_copy, size_inputs_late


def work_around(model: Model, context: Context) -> None:
    guarded: set[Graph] = set()
    for graph in model.all_graphs():
        if graph not in guarded:
            graph.nodes = [step for node in graph.nodes for step in _skip_idle_loop(node, guarded)]
        for node in graph.nodes:
            _size_branches_late(node)
        graph.nodes = [step for node in graph.nodes for step in _size_slice_late(node)]
        graph.nodes = [step for node in graph.nodes for step in _keep_reduced_axes(node)]
    _protect_outputs(model.main)
    # It sizes the outputs before a run, and fails on a -1 that it could not work out by then.
    if _has_late_output(model.main):
        model.extra = {**model.extra, "plain_outputs": True}


def _size_slice_late(node: Node) -> list[Node]:
    """It crashes on a slice with computed bounds, unless the shape of some operand is computed too."""
    if not (isinstance(node.op, ops.TensorStridedSlice) and decides_shape(node)):
        return [node]
    x, begin, *rest = node.inputs
    begin, before = late_copy(begin)
    node.inputs = (x, begin, *rest)
    return [*before, node]


def _keep_reduced_axes(node: Node) -> list[Node]:
    """At rank 4 it drops only a few sets of axes, so a copy stops the writer from merging such a reshape."""
    x = node.inputs[0] if isinstance(node.op, ops.Reshaping) else None
    if not (x and isinstance(x.op, ops.TensorReduce) and x.rank == 4 and x.op.axes not in ((1, 2), (3,))):
        return [node]
    copy = ops.TensorReinterpret(x.quant).node(x)
    node.inputs = (copy.output, *node.inputs[1:])
    return [copy, node]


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
            size_inputs_late(branch)
            for at, y in enumerate(branch.outputs):
                branch.outputs[at], nodes = late_copy(y)
                branch.nodes += nodes


def _protect_outputs(graph: Graph) -> None:
    """It reuses the memory of an output once the last operator has read it."""
    graph.count_uses()
    graph.outputs = [ops.TensorReinterpret(y.quant)(y) if y.node and y.uses > 1 else y for y in graph.outputs]
    graph.nodes += nodes_behind(graph.outputs, set(graph.nodes))


def _has_late_output(graph: Graph) -> bool:
    late: set[Value] = set()
    for node in graph.nodes:
        is_copy = isinstance(node.op, ops.TensorReinterpret) and _is_copied_late(node.output)
        if is_copy or decides_shape(node) or not late.isdisjoint(node.inputs):
            late.update(node.outputs)
    return any(y in late or (not y.node and _is_copied_late(y)) for y in graph.outputs)


def _is_copied_late(x: Value) -> bool:
    """Whether the writer needs a computed shape for a copy."""
    return x.type.shape is None or sum(not isinstance(size, int) for size in x.shape) > 1
