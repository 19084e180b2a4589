"""A batch of 0 images, on which XNNPACK's convolutions, pools and some products fail.

The model runs on a batch of at least 1, and its results are emptied again. No shape is computed,
since older releases leave XNNPACK out of a graph that has one.
"""

from collections import Counter

from lowerpy.ir import Dim, DType, Graph, Model, Node, Size, Value, build, dims, ops
from lowerpy.ir.graph import nodes_behind
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.operands import data_operands

ON_IMAGES = (
    *(ops.Conv2D, ops.DepthwiseConv2D, ops.Pool2D, ops.DepthToSpace, ops.SpaceToDepth),
    ops.TensorMirrorPad,
)


def _at_least_one(x: Value) -> Value:
    """concat(x[:-1], concat(0, x[-1:])[-1:]), which is x unless that has no rows."""
    padded = build.pad(build.slice_axis(x, 0, -1), [(1, 0), *[(0, 0)] * (x.rank - 1)])
    last = build.slice_axis(padded, 0, -1)
    # The XNNPACK of 2.14 fails on an empty part, and leaves a join of five to the builtin kernel.
    nothing = build.slice_axis(last, 0, None, -1)
    nothing.type = x.type  # A fixed length of 0 would have it taken out again.
    parts = [build.slice_axis(x, 0, None, -1), *[nothing] * 3, last]
    return Node(ops.TensorConcat(0), parts, [x.type]).output


def _emptied_like(y: Value, axis: int, x: Value) -> Value:
    """`y`, broadcast along `axis` against the rows of `x`."""
    for other in range(1, x.rank):
        x = build.slice_axis(x, other, -1)
    rows = build.total(build.cast(build.reinterpret(x, None), DType.FLOAT32), range(1, x.rank))
    zeros = build.along(ops.ZerosLike()(rows), axis, y.rank)
    like = y.type.with_shape([*y.shape[:axis], x.shape[0], *y.shape[axis + 1 :]])
    like = like if y.shape[axis] == 1 else y.type
    if y.dtype is DType.FLOAT32:
        return Node(ops.EltwiseAdd(), [y, zeros], [like]).output
    return Node(ops.EltwiseSelect(), [build.equal(zeros, 0), y, y], [like]).output


def _multiple_emptied_like(y: Value, axis: int, x: Value) -> Value:
    """`y`, of which `axis` is a multiple of the rows of `x`, emptied if there are none."""
    once = _emptied_like(build.unsqueeze(y, [axis]), axis, build.slice_axis(x, 0, -1))
    shape = build.sizes([*y.shape[:axis], -1, *y.shape[axis + 1 :]], y)
    return Node(ops.TensorReshape(), [once, shape], [y.type]).output


class _Batches:
    """Follows the inputs' dynamic batches through a graph."""

    def __init__(self, graph: Graph) -> None:
        ranked = (x for x in graph.inputs if len(x.type.shape or ()) > 1)
        self.inputs: dict[Size, Value] = {
            x.shape[0]: x for x in ranked if isinstance(x.shape[0], Dim)
        }
        self.dependent, self.batched = set(self.inputs.values()), set(self.inputs.values())
        self.after_failing: set[Value] = set()
        for node in graph.nodes if self.inputs else ():
            self._add(node)

    def inputs_behind(self, size: Size) -> list[Value]:
        """The inputs whose empty batch makes the size 0."""
        if not isinstance(size, Dim) or len(size.terms) > 1:
            return []
        factors = (Dim({(symbol,): 1}) for symbol in size.leading)
        members = frozenset[Size]().union(*map(dims.broadcast_members, factors))
        return [x for batch, x in self.inputs.items() if batch in members]

    def _add(self, node: Node) -> None:
        if not (dependent := self.dependent.intersection(node.operands)):
            return
        self.dependent.update(node.outputs)
        has_left_constant = isinstance(node.op, ops.MatMul) and node.inputs[0].is_constant
        is_on_images = isinstance(node.op, (*ON_IMAGES, ops.Windowed))  # Fitting may make it 2-D.
        fails = (is_on_images or has_left_constant) and not node.stored
        if (fails and dependent & self.batched) or not self.after_failing.isdisjoint(dependent):
            self.after_failing.update(node.outputs)
        sizes = {x for x in dependent if x.contents is not None}.difference(data_operands(node))
        counts = (n for x in sizes if node.op.graphs for n in x.entries() if n)
        if dependent - sizes <= self.batched and not any(map(self.inputs_behind, counts)):
            for y in node.outputs:
                if sum(bool(self.inputs_behind(size)) for size in y.type.shape or ()) == 1:
                    self.batched.add(y)

    def emptied(self, y: Value) -> Value | None:
        """The real `y` from the one at a batch of at least 1, if the two differ only when empty."""
        if y not in self.batched or y not in self.after_failing:
            return None
        result = y
        for axis, size in enumerate(y.shape):
            for x in self.inputs_behind(size):
                is_batch = x.shape[0] in dims.broadcast_members(size)
                result = (_emptied_like if is_batch else _multiple_emptied_like)(result, axis, x)
        return None if result is y else result


def fill_empty_batches(model: Model, context: Context) -> Counter[str]:
    filled = 0
    for graph in model.graphs:
        batches = _Batches(graph)
        if not batches.after_failing or any(node.op.has_effects for node in graph.nodes):
            continue
        # What does not vanish with the batch, such as a sum over it, is computed from real values.
        real: dict[Value, Value] = {}
        needed, copied = set(graph.outputs), []
        for node in reversed(graph.nodes):
            wanted = [y for y in node.outputs if y in needed and y in batches.dependent]
            real |= {y: cut for y in wanted if (cut := batches.emptied(y))}
            if any(y not in real for y in wanted):
                copied.append(node)
                needed.update(node.operands)
        for node in reversed(copied):
            inputs = [real.get(x, x) for x in node.inputs]
            twin = Node(node.op, inputs, [y.type for y in node.outputs], node.origin)
            for y, own in zip(node.outputs, twin.outputs):
                real.setdefault(y, own).contents = y.contents
        grown = {x: _at_least_one(x) for x in batches.inputs.values()}
        for node in graph.nodes:
            node.inputs = tuple(grown.get(x, x) for x in node.inputs)
        graph.outputs = [real.get(y, y) for y in graph.outputs]
        graph.nodes = nodes_behind(graph.outputs)
        filled += len(grown)
    return +Counter(filled=filled)


PASS = Pass(
    "fill-empty-batches",
    "for litert, run convolutions and pools on a batch of at least 1",
    fill_empty_batches,
    optional=False,
)
