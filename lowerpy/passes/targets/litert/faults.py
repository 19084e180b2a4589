"""What LiteRT gets wrong, and the rules that keep clear of it."""

import functools
from collections.abc import Sequence

import numpy as np

from lowerpy.ir import DType, Graph, Node, Op, Value, build, constant, ops
from lowerpy.ir.build import positions
from lowerpy.passes.fuse.functions import reduced
from lowerpy.passes.fuse.matching import Trail, drops_fraction
from lowerpy.passes.legalize import decisions, rounding
from lowerpy.passes.legalize.faults import Output
from lowerpy.passes.legalize.late_shapes import with_late_inputs
from lowerpy.passes.rules import WithIdleNodes, rule
from lowerpy.passes.target import Fault

Results = Sequence[Value] | None
_ALIASING = (ops.Reshaping, ops.TensorReinterpret)
_OVERWRITING = (
    *(ops.EltwiseAdd, ops.EltwiseSub, ops.EltwiseMul, ops.EltwiseDiv),
    *(ops.TensorSoftmax, ops.TensorUpdateSlice),
)
WHY_ZEROS = "LiteRT ignores per-channel scales in BATCH_MATMUL and gives zeros"


def gives_zeros(node: Node) -> bool:
    is_integer_product = isinstance(node.op, ops.MatMul) and node.output.quant is not None
    return is_integer_product and any(x.quant and not x.quant.per_tensor for x in node.operands)


def _disguised(x: Value) -> Value:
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
    return build.keeping_float16(_disguised, y)[0]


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
    branches = [with_late_inputs(branch, _disguised) for branch in op.graphs]
    return node.rebuilt(*inputs, op=op.with_graphs(branches))


def _summands(x: Value, depth: int = 4) -> list[Value]:
    if x.node and depth and x.op == ops.EltwiseAdd():
        return [term for part in x.node.inputs for term in _summands(part, depth - 1)]
    return [x]


@rule(ops.Comparison)
def keep_infinities_for_test(op: Op, x: Value, bound: Value, *, node: Node) -> Results | Value:
    """A test for infinity or NaN  ->  the same on operands that still have them.

    Attention tests a + b, or its maximum, for -inf; min(a, b) tells that more cheaply.
    """
    if not (decisions.tests_for_infinity(node) or decisions.tests_for_nan(node)):
        return None
    trail = Trail.behind(x, shared=True)
    total, axes = reduced(trail.source, ops.ReduceFunc.MAX)
    masks = _summands(total or trail.source)
    if len(masks) > 1 and op == ops.EltwiseEqual() and build.scalar(bound) == -np.inf:
        lowest = functools.reduce(build.minimum, masks)
        lowest = build.reduce(ops.ReduceFunc.MAX, lowest, axes) if axes else lowest
        return ops.EltwiseOr()(op(x, bound), op(trail.replay(lowest), bound))
    return decisions.mended(node, _with_special_values)


def _with_special_values(node: Node) -> Value | None:
    if isinstance(node.op, ops.EltwiseLog | ops.EltwiseExp | ops.EltwiseSqrt):
        return build.select(build.less(node.inputs[0], np.inf), node.output, node.inputs[0])
    return decisions.with_infinities(node)


@rule(ops.EltwiseNotEqual, ops.EltwiseEqual)
def find_masked_rows(op: Op, y: Value, other: Value, *, node: Node) -> Value | None:
    """isnan(softmax(a + b))  ->  that, or max(min(a, b)) == -inf."""
    if not (y is other and y.node and isinstance(y.op, ops.TensorSoftmax)):
        return None
    if len(terms := _summands(y.node.inputs[0])) < 2:
        return None
    masks = [x for x in terms if not isinstance(x.op, ops.MatMul)] or terms
    lowest = build.with_rank(functools.reduce(build.minimum, masks), y.rank)
    peak = build.reduce(ops.ReduceFunc.MAX, lowest, [y.op.axis])
    join = ops.EltwiseOr() if isinstance(op, ops.EltwiseNotEqual) else ops.EltwiseAnd()
    test = build.equal if isinstance(op, ops.EltwiseNotEqual) else build.unequal
    return join(op(y, y), test(peak, -np.inf))


def _exact_root(node: Node) -> Value | None:
    if not isinstance(node.op, ops.EltwiseSqrt | ops.EltwiseRsqrt) or node.stored:
        return None
    root = ops.EltwisePow()(node.inputs[0], constant(0.5, DType.FLOAT32))
    return root if isinstance(node.op, ops.EltwiseSqrt) else 1 / root


@rule(ops.Cast, ops.EltwiseFloor, ops.EltwiseCeil, ops.EltwiseFloorDiv, ops.Comparison)
def take_exact_roots(op: Op, *inputs: Value, node: Node) -> Results:
    """int(sqrt(x))  ->  int(x ** 0.5), and so for a comparison."""
    is_test = isinstance(op, ops.Comparison) and not decisions.tests_for_nan(node)
    is_test = is_test and not decisions.tests_for_infinity(node)
    return decisions.mended(node, _exact_root) if is_test or drops_fraction(node) else None


@rule(ops.EltwiseMul, ops.EltwiseDiv)
def hide_zero(op: Op, a: Value, b: Value, *, node: Node) -> Results:
    """x * 0  ->  x * a zero that only the run tells."""
    if a.dtype is not DType.FLOAT32 or not a.is_constant or a.data.flat[:1].any() or a.data.any():
        return None
    return node.rebuilt(_disguised(a), b)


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
        "Without XNNPACK, `DIV` gives the largest float for infinity, so a test for infinity fails",
        "a test for that float",
    ),
    Fault(
        "Without XNNPACK, `ADD` makes minus infinity finite, which hides a fully masked row",
        "a test of each mask",
        (find_masked_rows,),
    ),
    Fault(
        "Without XNNPACK, arithmetic gives the largest float for infinity; with it, `LOG`, `EXP` "
        "and `SQRT` may lose infinity and NaN",
        "a select that puts them back for a test; a note for an output",
        (keep_infinities_for_test,),
        amend=functools.partial(
            decisions.note_lost_infinities, (ops.Arithmetic,), "without XNNPACK"
        ),
    ),
    Fault(
        "XNNPACK's square root is approximate, so that of 441 is below 21",
        "`POW`, where the root is compared or becomes an integer",
        (take_exact_roots,),
    ),
    Fault("XNNPACK loses the shape of a product with zero", "a computed zero", (hide_zero,)),
    *rounding.FAULTS,
    Fault(
        "It sizes both branches of an `IF` ahead, and fails if the one that will not run does "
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
        "a stand-in box that lies far away",
        (set_flat_boxes_apart,),
    ),
    Fault(
        "It computes in place in a reshaped tensor whose original is still needed",
        "an idle `SHAPE` as a second reader",
        (protect_shared_memory,),
    ),
    # Only a source's own operator can be of this form, and it fails in the source just the same.
    Fault(WHY_ZEROS, "no such operator, and a warning for one in the source", affects=gives_zeros),
)
