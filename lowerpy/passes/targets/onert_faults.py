"""Ways around the faults of onert 0.1.0 that lie between operators, and that no table can describe.

Each step takes a node, may change it, and returns the nodes that stand in its place.
"""

from lowerpy.ir import DType, Graph, Model, Node, Value, build, constant, ops
from lowerpy.ir.graph import nodes_behind
from lowerpy.passes.manager import Context
from lowerpy.passes.targets.late_shapes import (
    Timing,
    Timings,
    decides_shape,
    giving,
    is_copied_late,
    late_copy,
    overshooting_axes,
    reading,
    size_inputs_late,
)
from lowerpy.passes.targets.onert_empty import bar_shortcut


def work_around(model: Model, context: Context) -> None:
    guarded: set[Graph] = set()
    steps = (
        _size_branches_late,
        _overrun_range,
        _end_empty_slice,
        _size_slice_late,
        _keep_reduced_axes,
        _isolate_bytes,
    )
    for graph in model.all_graphs():
        if graph not in guarded:
            graph.nodes = [new for node in graph.nodes for new in _skip_idle_loop(node, guarded)]
        for step in steps:
            graph.nodes = [new for node in graph.nodes for new in step(node)]
        graph.nodes = [new for node in graph.nodes for new in _fence_off_state(node, context)]
        _copy_what_leaves(graph)
    for x in model.main.inputs:
        if x.dtype is DType.UINT8 and not x.type.is_static:
            context.notes.append(
                f"onert's Python binding cannot resize the uint8 input {x.name!r}; see --input-shape"
            )
    # It sizes the outputs before a run, and fails on a -1 that it could not work out by then.
    if _has_late_output(model.main):
        model.extra = {**model.extra, "plain_outputs": True}


def _copy(x: Value) -> Value:
    return Node(ops.TensorReinterpret(x.quant), [x], [x.type]).output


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
    node.op = ops.If(branch, Graph(idle, idle))
    return reading(node, [starts, *node.inputs])


def _size_branches_late(node: Node) -> list[Node]:
    """It lays out the results of an If as the first branch's, and crashes if the other's are not alike."""
    for branch in node.op.graphs if isinstance(node.op, ops.If) else ():
        size_inputs_late(branch)
        for at, y in enumerate(branch.outputs):
            branch.outputs[at], nodes = late_copy(y)
            branch.nodes += nodes
    return [node]


def _overrun_range(node: Node) -> list[Node]:
    """It fails on a range of no numbers, so the range goes one step further and loses its last."""
    if not isinstance(node.op, ops.TensorRange) or node.output.type.is_static or node.output.dtype.is_float:
        return [node]
    start, limit, step = node.inputs
    return giving(node, build.slice_axis(node.op(start, limit + step, step), 0, None, -1))


def _end_empty_slice(node: Node) -> list[Node]:
    """A forward slice that begins past the end gets the last element, so its end is moved to 0."""
    if not (isinstance(op := node.op, ops.TensorStridedSlice) and any(risks := overshooting_axes(node))):
        return [node]
    x, begin, end, strides = node.inputs
    is_past = ops.EltwiseAnd()(ops.EltwiseGreaterEqual()(begin, ops.TensorShape()(x)), constant(risks))
    if not strides.is_constant:
        is_past = ops.EltwiseAnd()(is_past, ops.EltwiseGreater()(strides, build.ints(0)))
    opened = [int(risk and op.end_mask >> axis & 1) for axis, risk in enumerate(risks)]
    if any(opened):
        end = end * [1 - bit for bit in opened] + [bit * ops.ENDLESS for bit in opened]
        node.op = op.replace(end_mask=op.end_mask - sum(bit << axis for axis, bit in enumerate(opened)))
    *before, node = reading(node, [x, begin, end * build.cast(ops.EltwiseNot()(is_past), DType.INT32), strides])
    return [*before, *bar_shortcut(node)]


def _size_slice_late(node: Node) -> list[Node]:
    """It crashes on a slice with computed bounds, unless the shape of some operand is computed too."""
    if not (isinstance(node.op, ops.TensorStridedSlice) and decides_shape(node)):
        return [node]
    x, begin, *rest = node.inputs
    return reading(node, [x, late_copy(begin)[0], *rest])


def _keep_reduced_axes(node: Node) -> list[Node]:
    """At rank 4 it drops only a few sets of axes, so a copy stops the writer from merging such a reshape."""
    x = node.inputs[0] if isinstance(node.op, ops.Reshaping) else None
    if not (x and isinstance(x.op, ops.TensorReduce) and x.rank == 4 and x.op.axes not in ((1, 2), (3,))):
        return [node]
    return reading(node, [_copy(x), *node.inputs[1:]])


def _isolate_bytes(node: Node) -> list[Node]:
    """It gives the uint8 tensors of a cast a type of their own, which only a reshape accepts besides."""
    if not isinstance(node.op, ops.Cast):
        return [node]
    (x,), y = node.inputs, node.output
    if x.dtype is DType.UINT8:
        return reading(node, [_copy(x)])
    if y.dtype is not DType.UINT8:
        return [node]
    cast = Node(node.op, [x], [y.type], node.origin)
    node.op, node.inputs = ops.TensorReinterpret(y.quant), (cast.output,)
    return [cast, node]


def _fence_off_state(node: Node, context: Context) -> list[Node]:
    """Its float LSTM forgets the state between calls. A pad of nothing, which it cannot load, rules that out."""
    if node.op.name not in ("SequenceLSTM", "LSTM") or (x := node.inputs[0]).quant:
        return [node]
    context.notes.append(f"{node}: onert would forget its state, so an idle MIRROR_PAD keeps it from loading")
    return reading(node, [ops.TensorMirrorPad("reflect")(x, build.ints([[0, 0]] * x.rank)), *node.inputs[1:]])


def _copy_what_leaves(graph: Graph) -> None:
    """It reuses a tensor's memory once its kernels have read it, though an output, If or While needs it."""

    def private(x: Value) -> Value:
        # It also mixes up the types of some constants that are handed to a subgraph.
        return _copy(x) if x.uses > 1 or x.is_constant else x

    graph.count_uses()
    steps = (
        reading(node, list(map(private, node.inputs))) if isinstance(node.op, ops.If | ops.While) else [node]
        for node in graph.nodes
    )
    graph.nodes = [node for nodes in steps for node in nodes]
    graph.outputs = [private(y) if y.node else y for y in graph.outputs]
    graph.nodes += nodes_behind(graph.outputs, set(graph.nodes))


def _has_late_output(graph: Graph) -> bool:
    timings = Timings([graph])
    for node in graph.nodes:
        timings.add(node)
    return timings.of(graph.outputs) is Timing.LATE or any(is_copied_late(y) for y in graph.outputs if not y.node)
