"""Write out loops, branches and calls, of which the accelerator runs none."""

from collections import Counter

from lowerpy.errors import InvalidModel
from lowerpy.ir import Graph, Node, Op, Value, build, ops
from lowerpy.ir.folding import folded
from lowerpy.passes import fold, simplify
from lowerpy.passes.legalize import definitions
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import rewrite, rule
from lowerpy.passes.simplify import slices

# A graph's loops are written out to this many nodes in all. The rest stay loops.
MAX_NODES = 40_000
# These fail or never end on data that their branch was not meant for.
_UNSAFE_IN_VAIN = (ops.While, ops.TensorGatherND, ops.TensorScatterND, ops.EmbeddingLookup)


def _is_harmless(node: Node) -> bool:
    if isinstance(node.op, ops.TensorGather):
        return bool(node.inputs[1].is_known)
    inner = (other for graph in node.op.graphs for other in graph.nodes)
    return not isinstance(node.op, _UNSAFE_IN_VAIN) and all(map(_is_harmless, inner))


@rule(ops.If)
def compute_both_branches(
    op: ops.If, condition: Value, *arguments: Value, node: Node
) -> list[Value] | None:
    """If(c, f, g)  ->  select(c, f, g)."""
    if op.has_effects or not _is_harmless(node) or not all(y.type.is_static for y in node.outputs):
        return None
    first, second = (branch.inline(*arguments) for branch in op.graphs)
    return [build.select(build.as_scalar(condition), a, b) for a, b in zip(first, second)]


@rule(ops.TensorUpdateSlice, quantized=True)
def update_by_concatenating(op: Op, x: Value, update: Value, start: Value) -> Value | None:
    """x[i:j] = update  ->  concat(x[:i], update, x[j:]), for a known place."""
    axes = [axis for axis in range(x.rank) if x.shape[axis] != update.shape[axis]]
    if len(axes) != 1 or x.quant != update.quant:
        return None
    (axis,) = axes
    total, size = x.static_shape[axis], update.static_shape[axis]
    at = min(max(start.ints()[axis], 0), total - size)
    before = [build.slice_axis(x, axis, 0, at)] if at else []
    after = [build.slice_axis(x, axis, at + size)] if at + size < total else []
    return build.concat([*before, update, *after], axis)


def _pieces(x: Value, axis: int) -> list[Value]:
    """What `x` is concatenated from along an axis."""
    if x.node and x.op == ops.TensorConcat(axis) and x.node.keeps_storage:
        return list(x.node.inputs)
    return [x]


@rule(*slices.SLICES, quantized=True)
def slice_pieces(op: Op, x: Value, *bounds: Value, node: Node) -> Value | None:
    """concat(a, b, c)[i:j]  ->  the concatenation of what it takes of each."""
    box = slices.box_of(node)
    if not (isinstance(x.op, ops.TensorConcat) and node.keeps_storage and set(box) == {x.op.axis}):
        return None
    axis, taken, parts, offset = x.op.axis, box[x.op.axis], [], 0
    if taken.step != 1 or not taken or _pieces(x, axis) == [x]:
        return None
    for piece in _pieces(x, axis):
        size = build.static_size(piece, axis)
        start, stop = max(taken.start - offset, 0), min(taken.stop - offset, size)
        parts += [build.slice_axis(piece, axis, start, stop)] if start < stop else []
        offset += size
    return build.concat(parts, axis)


@rule(ops.TensorConcat, quantized=True)
def join_pieces(op: ops.TensorConcat, *parts: Value, node: Node) -> Value | None:
    """concat(concat(a, b), c)  ->  concat(a, b, c), however many there are."""
    pieces = [piece for x in parts for piece in (_pieces(x, op.axis) if x.uses == 1 else [x])]
    return op(*pieces) if len(pieces) > len(parts) and node.keeps_storage else None


def write_out(graph: Graph, context: Context) -> Counter[str]:
    spare = MAX_NODES

    @rule(ops.While, quantized=True)
    def unroll(op: ops.While, *values: Value) -> list[Value] | None:
        """A loop whose length is known  ->  its body, once for each step."""
        nonlocal spare
        state = list(values)
        while spare > 0 and not op.has_effects:
            try:
                if not (goes_on := folded(op.condition.inline(*state)[0])).is_known:
                    break
                if not goes_on.data.item():
                    return state
                state = op.body.inline(*state)
            except InvalidModel:
                break  # The run would fail at this step, too.
            spare -= len(op.body.nodes) + 1
        return None

    nesting = [unroll, fold.inline_constant_if, compute_both_branches]
    fired = rewrite(graph, [*nesting, definitions.expand.on(ops.Call)], context)
    if fired:
        buffers = [update_by_concatenating, slice_pieces, join_pieces, slices.slice_for_gather]
        fired += rewrite(graph, [*simplify.passes.REMOVING, *buffers], context)
    return fired


PASS = Pass.per_graph(
    "write-out-flow",
    "for gpu, unroll loops and turn branches into selects",
    write_out,
    optional=False,
)
