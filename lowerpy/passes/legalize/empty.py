"""Rewrites of ops on tensors that are known to be empty."""

from typing import Any

import numpy as np

from lowerpy.ir import Dim, Node, Op, Value, build, constant, ops
from lowerpy.ir.build import requantize
from lowerpy.passes.operands import data_operands
from lowerpy.passes.rules import rule


@rule(Op, quantized=True)
def avoid_empty(op: Op, *inputs: Any, node: Node) -> Any:
    """Leave empty tensors out of a concatenation, and work out any other op on them now."""
    if (
        not any(x.size == 0 for x in (*data_operands(node), *node.outputs))
        or op.has_effects
        or op.graphs
    ):
        return None
    if all(y.size == 0 for y in node.outputs):
        return [constant(np.zeros(y.static_shape), y.dtype, y.quant) for y in node.outputs]
    if isinstance(op, ops.TensorConcat):
        return build.concat([requantize(x, node.output) for x in inputs if x.size != 0], op.axis)
    if {x.size for x in node.operands if not x.is_constant} != {0}:
        return None
    # No element varies along a dynamic axis, so a length of 1 stands for any.
    stand_ins = (x if not x or x.is_constant else _zeros(x) for x in inputs)
    results = []
    for small, y in zip(node.rebuilt(*stand_ins), node.outputs):
        for axis in (axis for axis, size in enumerate(y.shape) if isinstance(size, Dim)):
            small = build.slice_axis(small, axis, 0, 1)
        results.append(build.broadcast(small, y.shape, *node.operands))
    return results


def _zeros(x: Value) -> Value:
    return constant(
        np.zeros([1 if isinstance(size, Dim) else size for size in x.shape]), x.dtype, x.quant
    )
