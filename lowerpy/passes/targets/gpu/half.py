"""Keep masks, epsilons and sums of squares within the range of float16, in which phones compute."""

import math
from collections import Counter
from typing import Any

import numpy as np

from lowerpy.ir import DType, Graph, Node, Op, Value, build, constant, ops
from lowerpy.ir.ops import ReduceFunc
from lowerpy.ir.quantization import SUMS
from lowerpy.passes.legalize import definitions
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.operands import data_operands
from lowerpy.passes.ranges import only_picks
from lowerpy.passes.rules import Note, rewrite, rule, sweep

LARGEST = 65504
# The least normal number. GPUs may flush smaller ones to zero.
LEAST = 2.0**-14
# What a mask becomes: three of them still add up to a finite number.
MASK = 2.0**14
# A float32 mask of this size swallows the score that it is added to.
_SWALLOWING = 1e8
_NORMS = (ops.Standardize, ops.RMSNorm, ops.InstanceNorm, ops.L2Normalize)
_FLOORS = (ops.EltwiseAdd, ops.EltwiseMax)
_STEPS = (*_FLOORS, ops.EltwiseMul, ops.EltwiseDiv)


def _too_large(x: Value) -> Any:
    return np.isfinite(x.data) & (abs(x.data) > LARGEST)


def _is_past_range(x: Value) -> bool:
    if not (x.is_constant and x.dtype is DType.FLOAT32 and x.size and not x.encoded):
        return False
    return not -LARGEST <= x.data.min() <= x.data.max() <= LARGEST and bool(_too_large(x).any())


def _carries_mask(node: Node) -> bool:
    """Whether a masked element of an operand stays one in the result."""
    if isinstance(node.op, ops.EltwiseMul):
        factors = [abs(x.data) for x in node.inputs if x.is_constant and not _is_past_range(x)]
        return all(((f == 0) | ((f >= 1 / 64) & (f <= 1))).all() for f in factors)
    return only_picks(node.op) or isinstance(node.op, (*SUMS, ops.EltwiseSelect))


def _masks(graph: Graph) -> dict[Value, float]:
    """The large constants and their descendants that end only in softmaxes and tests.

    Each comes with the size of its constant.
    """
    found: dict[Value, float] = {}
    readers = [node for node in graph.nodes if not isinstance(node.op, ops.Linear)]
    for node in readers:
        for x in filter(_is_past_range, node.operands):
            found[x] = float(abs(x.data[_too_large(x)]).min())
        if (sizes := [found[x] for x in node.operands if x in found]) and _carries_mask(node):
            found |= dict.fromkeys(node.outputs, min(sizes))
    escaping = set(graph.outputs)
    for node in reversed(graph.nodes if found else ()):
        is_test = isinstance(node.op, ops.Comparison) and all(
            x in found or build.scalar(x) in (0, -math.inf) for x in node.inputs
        )
        is_end = (
            is_test or node.op == ops.Cast(DType.BOOL) or isinstance(node.op, ops.TensorSoftmax)
        )
        if not is_end and not (_carries_mask(node) and escaping.isdisjoint(node.outputs)):
            escaping.update(node.operands)
    # Masks that meet have to shrink together, so one that escapes keeps all of them as they are.
    return found if escaping.isdisjoint(found) else {}


def _shrink_masks(graph: Graph, context: Context) -> Counter[str]:
    masks = _masks(graph)
    given = set(graph.nodes)

    @rule(Op)
    def shrink_mask(op: Op, *inputs: Any, node: Node) -> Any:
        """A mask such as -1e9  ->  -16384. Added to scores, it still leaves nothing of them."""
        if node not in given or masks.keys().isdisjoint(node.operands):
            return None
        small = [
            constant(np.where(_too_large(x), np.copysign(MASK, x.data), x.data), x.dtype)
            if x in masks and x.is_constant
            else x
            for x in inputs
        ]
        at = [x in masks for x in inputs].index(True)
        is_alone = sum(x in masks for x in inputs) == 1
        if op == ops.EltwiseAdd() and is_alone and masks[inputs[at]] >= _SWALLOWING:
            mask, scores = small[at], small[1 - at]
            # That shows only in a row that is masked throughout.
            if not mask.is_constant or (np.atleast_1d(mask.data).max(-1) <= -MASK).any():
                small[1 - at] = scores * build.cast(build.greater(mask, -MASK / 64), scores.dtype)
        results = node.rebuilt(*small)
        masks.update((new, masks[y]) for new, y in zip(results, node.outputs) if y in masks)
        return results

    return rewrite(graph, [shrink_mask], context) if masks else Counter()


def _squared(x: Value) -> Value | None:
    match x.node:
        case Node(ops.EltwiseSquare(), (root,)):
            return root  # type: ignore[no-any-return]
        case Node(ops.EltwiseMul(activation=None), (a, b)) if a is b:
            return a  # type: ignore[no-any-return]
        case Node(ops.EltwisePow(), (root, exponent)) if build.scalar(exponent) == 2:
            return root  # type: ignore[no-any-return]
        case Node(ops.EltwiseSquaredDifference(), (a, b)):
            return a - b  # type: ignore[no-any-return]
    return None


def _steps_from_sum(x: Value) -> tuple[Value, list[tuple[Op, float]]]:
    """What `x` is made of by reshapes and arithmetic with positive numbers, and those steps."""
    steps: list[tuple[Op, float]] = []
    while x.node and not getattr(op := x.node.op, "activation", None):
        source, *rest = sorted(x.node.operands, key=lambda v: v.is_constant and op.commutative)
        number = build.scalar(rest[0]) if len(rest) == 1 else None
        if isinstance(op, _STEPS) and number is not None and number > 0:
            steps.append((op, number))
        elif not isinstance(op, ops.Reshaping):
            break
        x = source
    return x, steps[::-1]


@rule(ops.EltwiseSqrt, ops.EltwiseRsqrt)
def scale_before_squaring(op: Op, x: Value, *, note: Note, node: Node) -> Value | None:
    """sqrt(sum(c * c) + e)  ->  s * sqrt(sum((c / s) ** 2) + e / s ** 2), for s = max |c|."""
    total, steps = _steps_from_sum(x)
    match total.node:
        case Node(ops.TensorReduce(axes, ReduceFunc.MEAN | ReduceFunc.SUM) as reduce, (squares,)):
            root = _squared(squares)
        case _:
            return None
    if root is None or x.dtype is not DType.FLOAT32:
        return None
    epsilons = [number for step, number in steps if isinstance(step, _FLOORS)]
    if min(epsilons, default=1) < LEAST**2:
        note(node, f"its epsilon is raised to {LEAST**2:.2g}, to suit float16")
    peak = build.reduce(ReduceFunc.MAX, ops.EltwiseAbs()(root), axes)
    scale = build.maximum(peak, max([LEAST, *map(math.sqrt, epsilons)]))
    y = reduce(ops.EltwiseSquare()(root / scale))
    for step, number in steps:
        if isinstance(step, _FLOORS):
            y = step(y, ops.EltwiseSquare()(max(math.sqrt(number), LEAST) / scale))
        else:
            y = step(y, constant(number, y.dtype))
    return build.reshape(
        op(y) * scale if isinstance(op, ops.EltwiseSqrt) else op(y) / scale, x.shape
    )


def suit_float16(graph: Graph, context: Context) -> Counter[str]:
    fired = rewrite(graph, [definitions.expand.on(*_NORMS)], context)
    given = set(graph.nodes)
    fired += sweep(graph, lambda node: [scale_before_squaring] * (node in given), context)
    fired += _shrink_masks(graph, context)
    for node in graph.nodes:
        if not isinstance(node.op, ops.Linear) and any(map(_is_past_range, data_operands(node))):
            context.note(node, "a constant is past float16's range, so ask the GPU for float32")
    return fired


PASS = Pass.per_graph(
    "suit-float16", "for gpu, keep masks, epsilons and norms in float16's range", suit_float16
)
