"""Where LiteRT's CPU kernels lose infinity, NaN or a last bit that a model depends on."""

import functools
from collections.abc import Sequence

import numpy as np

from lowerpy.ir import DType, Node, Op, Value, build, constant, ops
from lowerpy.ir.folding import constant_results
from lowerpy.passes.fuse.functions import reduced
from lowerpy.passes.fuse.matching import Trail, drops_fraction
from lowerpy.passes.intervals import LARGEST
from lowerpy.passes.legalize import decisions, rounding
from lowerpy.passes.legalize.faults import Output
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Fault
from lowerpy.passes.targets.litert.faults import disguised

Results = Sequence[Value] | None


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
        is_lost = ops.EltwiseAnd()(build.equal(x, -LARGEST), op(trail.replay(lowest), bound))
        return ops.EltwiseOr()(op(x, bound), is_lost)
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
    return node.rebuilt(disguised(a), b)


@rule(Output)
def store_constant_output(op: Op, y: Value) -> Results:
    """An output that is dequantized from a constant  ->  its floats."""
    is_unpacked = y.node and isinstance(y.op, ops.Dequantize) and not y.node.stored
    return constant_results(y.node) if y.node and is_unpacked else None


FAULTS = (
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
    Fault(
        "XNNPACK fails on an output that it dequantizes at load time",
        "floats",
        (store_constant_output,),
    ),
    *rounding.FAULTS,
)
