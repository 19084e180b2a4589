"""Rewrites of quantized ops."""

from collections.abc import Callable
from typing import Any

from lowerpy.ir import Node, Op, Value, ops
from lowerpy.passes.rules import rule


@rule(Op, quantized=True)
def compute_in_float(op: Op, *inputs: Any, node: Node, note: Callable[[Node, str], None]) -> list[Value] | None:
    """op(q)  ->  quantize(op(dequantize(q)))."""
    if (
        not node.is_quantized
        or op.has_effects
        or op.graphs
        or isinstance(op, ops.Recode | ops.Cast | ops.TensorReinterpret)
    ):
        return None
    results = op.results(*(ops.Dequantize()(x) if x and x.quant else x for x in inputs))
    note(node, "computed in float, for want of an integer kernel")
    return [ops.Quantize(y.dtype, y.quant)(real) if y.quant else real for y, real in zip(node.outputs, results)]
