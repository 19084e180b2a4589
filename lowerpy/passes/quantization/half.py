"""Compute a float16 model in float32, as runtimes do. Weights and interface stay float16."""

from collections import Counter
from functools import cache

from lowerpy.ir import DType, Graph, Node, Op, Value, build, constant, ops
from lowerpy.passes.fuse.matching import operands
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import rewrite, rule

_HALF, _FLOAT = DType.FLOAT16, DType.FLOAT32


def widen_float16(graph: Graph, context: Context) -> Counter[str]:
    if not any(x.dtype is _HALF for node in graph.nodes for x in node.operands):
        return Counter()
    narrowed: set[Value] = set()

    @cache
    def widened(x: Value) -> Value:
        if x.is_constant:
            return constant(x.data, _FLOAT, name=x.name) if x.size == 1 else ops.Dequantize()(x)
        (source,) = operands(x, ops.Cast, shared=True) or (x,)
        return build.cast(source, _FLOAT)

    @rule(Op)
    def widen_op(op: Op, *inputs: Value | None, node: Node) -> list[Value] | None:
        """op(float16)  ->  float16(op(float32)), with no rounding between two such ops."""
        if not any(x.dtype is _HALF for x in node.operands) or op.graphs or op.has_effects:
            return None
        if isinstance(op, ops.Cast):
            # A source that rounds to float16 only to cast back means the rounding.
            (x,) = node.operands
            return [build.cast(widened(x), op.dtype)] if x in narrowed or x.is_constant else None
        if isinstance(op, ops.Recode):
            return None
        results = build.in_float32(op.results, inputs, widen=widened)
        for new, old in zip(results, node.outputs):
            new.type = new.type.with_shape(old.type.shape)
            if new.dtype is not old.dtype and old not in graph.outputs:
                new.name, old.name = (
                    old.name,
                    "",
                )  # The casts between ops go, and the name should stay.
        narrow = [build.cast(new, old.dtype) for new, old in zip(results, node.outputs)]
        narrowed.update(narrow)
        return narrow

    return rewrite(graph, [widen_op])


PASS = Pass.per_graph(
    "widen-float16",
    "compute in float32, with the weights left in float16",
    widen_float16,
    exchanges=True,
)
