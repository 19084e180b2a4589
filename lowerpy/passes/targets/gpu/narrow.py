"""Compute int64 in int32, which leaves a cast at each such input and output."""

from collections import Counter
from typing import Any

from lowerpy.errors import listing
from lowerpy.ir import DType, Graph, Node, Op, Value, build, constant, ops
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.ranges import INT32_MAX, reach
from lowerpy.passes.rules import rewrite, rule

I32, I64 = DType.INT32, DType.INT64
# Hashes are made of these, and need every bit. Indices and counts stay small.
_GROWING = (ops.EltwiseMul, ops.EltwisePow, ops.EltwiseSquaredDifference, ops.MatMul, ops.Linear)


def _may_overflow(node: Node) -> bool:
    if any(x.dtype is I64 and x.is_constant and reach(x) > INT32_MAX for x in node.operands):
        return True
    is_product = getattr(node.op, "func", None) is ops.ReduceFunc.PROD
    grows = is_product or isinstance(node.op, _GROWING)
    return grows and reach(node.outputs[0]) > INT32_MAX


def narrow(graph: Graph, context: Context) -> Counter[str]:
    casts = {x: ops.Cast(I32)(x) for x in graph.inputs if x.dtype is I64}

    def narrowed(x: Value) -> Value | None:
        """None for what had to be computed in int64."""
        if x.is_constant:
            return constant(x.data, I32, name=x.name)
        if x.node and isinstance(x.op, ops.Cast) and x.node.inputs[0].dtype is I32:
            return x.node.operands[0]
        return casts.get(x)

    @rule(Op, quantized=True)
    def compute_in_int32(op: Op, *inputs: Any, node: Node) -> list[Value] | None:
        """op(int64)  ->  int64(op(int32))."""
        wide = {x: narrowed(x) for x in node.operands if x.dtype is I64 and not x.quant}
        gives_wide = any(y.dtype is I64 for y in node.outputs)
        if not (wide or gives_wide) or op.has_effects or op.graphs or _may_overflow(node):
            return None
        is_widening = isinstance(op, ops.Cast) and inputs[0].dtype is I32
        if None in wide.values() or is_widening or isinstance(op, ops.TensorNonZero):
            return None
        if isinstance(op, ops.Cast):
            small = build.cast(wide.get(inputs[0]) or inputs[0], I32 if gives_wide else op.dtype)
            return [build.cast(small, op.dtype)]
        if getattr(op, "dtype", None) is I64:
            op = op.replace(dtype=I32)
        like = [y.type.with_dtype(I32) if y.dtype is I64 else y for y in node.outputs]
        results = op.results(*(wide.get(x, x) for x in inputs), like=like)
        return [build.cast(y, old.dtype) for y, old in zip(results, node.outputs)]

    fired = rewrite(graph, [compute_in_int32], context)
    if used := [repr(x.name) for x, cast in casts.items() if cast.uses]:
        context.notes.append(
            f"the CPU casts {listing(used)} from int64 to int32, so the values have to fit int32"
        )
    return fired


PASS = Pass.per_graph("narrow-int64", "for gpu, narrow int64 to int32", narrow, optional=False)
