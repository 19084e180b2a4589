"""What LiteRT gets wrong, and the rules that keep clear of it."""

from collections.abc import Sequence

from lowerpy.ir import DType, Graph, Node, Op, Value, build, constant, ops
from lowerpy.ir.build import positions
from lowerpy.passes.legalize.faults import Output
from lowerpy.passes.legalize.late_shapes import with_late_inputs
from lowerpy.passes.rules import WithIdleNodes, rule
from lowerpy.passes.target import Fault

_ALIASING = (ops.Reshaping, ops.TensorReinterpret)
_OVERWRITING = (
    *(ops.EltwiseAdd, ops.EltwiseSub, ops.EltwiseMul, ops.EltwiseDiv),
    *(ops.TensorSoftmax, ops.TensorUpdateSlice),
)
WHY_ZEROS = "LiteRT ignores per-channel scales in BATCH_MATMUL and gives zeros"


def gives_zeros(node: Node) -> bool:
    is_integer_product = isinstance(node.op, ops.MatMul) and node.output.quant is not None
    return is_integer_product and any(x.quant and not x.quant.per_tensor for x in node.operands)


def disguised(x: Value) -> Value:
    """A copy that LiteRT does not work out ahead of the run."""
    return Node(ops.EltwiseSelect(), [constant(True), x, x], [x.type]).output


def _varies(y: Value) -> bool:
    """Whether `y` depends on more than constants and shapes."""
    pending, seen = [y], {y}
    while pending:
        x = pending.pop()
        if x.node is None:
            if not (x.is_constant or x.is_variable):
                return True
        elif x.node.op.has_effects:
            return True
        elif not isinstance(x.op, ops.TensorShape):
            pending += set(x.node.operands) - seen
            seen.update(x.node.operands)
    return False


@rule(Output, quantized=True)
def compute_output_in_the_run(op: Output, y: Value, *, graph: Graph) -> Value | None:
    """A subgraph's output that is known ahead  ->  a copy of it."""
    if op.of_entry_point or graph.stored or _varies(y):
        return None
    return build.keeping_float16(disguised, y)[0]


def _is_exposed(x: Value, graph: Graph) -> bool:
    """Whether `x` is a reshape of a tensor that has other readers and shares its memory in turn."""
    while x.node and isinstance(x.op, _ALIASING):
        x = x.node.inputs[0]
        if x.uses > 1 and isinstance(x.op, _ALIASING + _OVERWRITING) and x not in graph.outputs:
            return True
    return False


@rule(*_OVERWRITING, quantized=True)
def protect_shared_memory(op: Op, *inputs: Value, node: Node, graph: Graph) -> WithIdleNodes | None:
    """op(reshape(x))  ->  the same, after a second reader of the reshape, which keeps it intact."""
    y = node.output
    exposed = [x for x in node.inputs[:2] if x.uses == 1 and _is_exposed(x, graph)]
    readers = [
        ops.TensorShape().node(x)
        for x in exposed
        if not (x.type.is_static and y.type.is_static) or x.size == y.size
    ]
    return WithIdleNodes(node.rebuilt(*inputs), readers) if readers else None


@rule(ops.MatMul, quantized=True)
def transpose_each_factor(op: Op, a: Value, b: Value, *, node: Node) -> Sequence[Value] | None:
    """t @ t, for t = transpose(x)  ->  transpose(x) @ transpose(x)."""
    if a is not b or not (a.node and isinstance(a.op, ops.TensorTranspose)):
        return None
    return node.rebuilt(a, Node(a.node.op, a.node.inputs, [a.type], a.node.origin).output)


@rule(ops.NonMaxSuppression)
def set_flat_boxes_apart(
    op: Op, boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value, *, node: Node
) -> Sequence[Value] | None:
    """A box that does not suppress itself  ->  one that lies far away.

    That is a box without area, or any box at a threshold over 1. Such boxes touch no other.
    """
    if node.stored:
        return None
    top, left, bottom, right = ops.TensorSplit(1, 4).results(boxes)
    has_area = build.greater(ops.EltwiseAbs()((bottom - top) * (right - left)), 0)
    stays = ops.EltwiseAnd()(has_area, ops.EltwiseLessEqual()(overlap, constant(1, overlap.dtype)))
    rows = build.unsqueeze(build.cast(positions(boxes, 0), DType.FLOAT32), [1])
    apart = rows * [1, 0, 1, 0] + [0, -2e30, 1, -1e30]
    return node.rebuilt(
        build.select(stays, boxes, apart), scores, limit, build.minimum(overlap, 1), least
    )


@rule(ops.If, quantized=True)
def size_branches_late(op: ops.If, *inputs: Value, node: Node) -> Sequence[Value] | None:
    """If  ->  one whose branches size their inputs during the run."""
    if all(branch.stored or all(x.type.is_static for x in branch.inputs) for branch in op.graphs):
        return None
    branches = [with_late_inputs(branch, disguised) for branch in op.graphs]
    return node.rebuilt(*inputs, op=op.with_graphs(branches))


FAULTS = (
    Fault(
        "Integer sums, products and layers overflow or fail where the result's scale is far "
        "below the operands'",
        "the float operator",
    ),
    Fault("`UNPACK` fails on an empty tensor", "`SPLIT`, at dynamic shapes"),
    Fault(
        "It ignores a fused tanh, and miscomputes or aborts on plain 8- and 16-bit arithmetic",
        "a `TANH` of its own; int32",
    ),
    Fault(
        "It sizes both branches of an `IF` in advance, and fails if the one that will not run does "
        "not fit",
        "branches whose inputs are sized during the run",
        (size_branches_late,),
    ),
    Fault(
        "It crashes on a subgraph output that depends only on constants and shapes",
        "a copy by `SELECT_V2`",
        (compute_output_in_the_run,),
    ),
    Fault(
        "XNNPACK miscomputes the product of one transposed tensor with itself",
        "a transpose for each factor",
        (transpose_each_factor,),
    ),
    Fault(
        "NMS picks a box without area again and again",
        "a dummy box that lies far away",
        (set_flat_boxes_apart,),
    ),
    Fault(
        "It computes in place in a reshaped tensor whose original is still needed",
        "an extra `SHAPE` as a second reader",
        (protect_shared_memory,),
    ),
    # Only a source's own operator can be of this form, and it fails in the source just the same.
    Fault(WHY_ZEROS, "no such operator, and a warning for one in the source", affects=gives_zeros),
)
