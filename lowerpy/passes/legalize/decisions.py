"""Exact floats wherever a model decides on them: in a test, or as they become integers.

Elsewhere a last bit, or the largest float for infinity, is not worth slower operators.
"""

import functools
import math
from collections.abc import Callable, Iterator

from lowerpy.ir import DType, Model, Node, Op, Value, build, ops
from lowerpy.passes.findings import Findings
from lowerpy.passes.fuse.matching import Trail, passes_on
from lowerpy.passes.intervals import LARGEST, interval
from lowerpy.passes.legalize.rounding import signed_infinity

_MAX_DEPTH = 5


def mended(node: Node, mend: Callable[[Node], Value | None]) -> tuple[Value, ...] | None:
    """The node's results with `mend` applied to the ops behind it, or None if it changes none."""

    @functools.cache
    def again(x: Value, depth: int) -> Value:
        maker = x.node
        if not (maker and depth and passes_on(maker)) or maker.is_quantized:
            return x
        inputs = tuple(operand and again(operand, depth - 1) for operand in maker.inputs)
        y = x if inputs == maker.inputs else maker.rebuilt(*inputs)[0]
        return (y.node and mend(y.node)) or y

    inputs = tuple(again(x, _MAX_DEPTH) for x in node.inputs)
    return None if inputs == node.inputs else node.rebuilt(*inputs)


def tests_for_nan(node: Node) -> bool:
    is_equality = isinstance(node.op, ops.EltwiseEqual | ops.EltwiseNotEqual)
    return is_equality and node.inputs[0] is node.inputs[1]


def tests_for_infinity(node: Node) -> bool:
    return any(build.scalar(x) in (math.inf, -math.inf) for x in node.inputs)


def with_infinities(node: Node) -> Value | None:
    """The result of arithmetic that gives the largest float for infinity, with infinity again."""
    if not isinstance(node.op, ops.Arithmetic) or node.op.activation:
        return None
    a, b, y = map(ops.EltwiseAbs(), (*node.inputs, node.output))
    # A mask of the lowest float stays finite when a score is added to it.
    is_lost = ops.EltwiseAnd()(build.equal(y, LARGEST), build.unequal(build.maximum(a, b), LARGEST))
    return build.select(is_lost, signed_infinity(node.output), node.output)


def note_lost_infinities(kinds: tuple[type[Op], ...], where: str, model: Model) -> Iterator[str]:
    """Name the outputs in which the model itself may put an infinity that `kinds` lose."""
    findings = Findings()
    for y in (y for graph in model.graphs for y in graph.outputs):
        node = Trail.behind(y, shared=True).source.node
        is_at_risk = node and isinstance(node.op, kinds) and not node.stored
        if node and is_at_risk and y.dtype is DType.FLOAT32 and _may_be_infinite(node):
            findings.add(node, f"an infinite result comes out as the largest float {where}")
    return findings.lines()


def _may_be_infinite(node: Node) -> bool:
    """Whether it takes a mask with an infinity, or divides by what may be 0 and is no norm."""
    if isinstance(node.op, ops.EltwiseDiv):
        divisor = Trail.behind(node.inputs[1], shared=True).source
        low, high = interval(divisor)
        return low <= 0 <= high and not isinstance(divisor.op, ops.TensorReduce | ops.EltwiseSqrt)
    masks = (x for x in node.inputs if x.is_constant or isinstance(x.op, ops.EltwiseSelect))
    return any(math.inf in map(abs, interval(x, depth=1)) for x in masks)
