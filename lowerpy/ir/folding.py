"""Compute nodes ahead of a run."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lowerpy.errors import LowerpyError, NotKnown, Unsupported
from lowerpy.ir import constants, ops
from lowerpy.ir.interpreter import Interpreter, byte_count, compute_in_reals
from lowerpy.ir.types import Array
from lowerpy.ir.value import Node, Value, constant

# No node's results are computed ahead of a run if they take more than this, unless they are a view.
MAX_FOLDED_BYTES = 4 * 2**30
# Exporters compute weights and parameters in a few steps. Looking no deeper keeps the cost linear.
_MAX_DEPTH = 48
_MAX_GROWTH = 2**18  # Elements. What grows more is left for the passes to weigh.


def evaluate_ahead(node: Node, arrays: Sequence[Any] | None = None) -> list[Array]:
    """A node's stored results on constants: views if possible, and large ones in files."""
    op = node.op
    arrays = [x and x.data for x in node.inputs] if arrays is None else arrays
    if isinstance(op, ops.TensorTranspose):
        return [op.evaluate(*arrays)]
    if (size := sum(byte_count(y.type) for y in node.outputs)) > MAX_FOLDED_BYTES:
        limit = f"the limit of {MAX_FOLDED_BYTES // 2**30} GiB on a computed constant"
        raise Unsupported(f"{node}: its {size / 2**30:,.1f} GiB are past {limit}")
    if op.graphs:
        raise NotKnown(f"{node} has subgraphs, which might never end")
    if isinstance(op, ops.Reshaping) and node.output.type.is_static:
        return [constants.reshaped(arrays[0], node.output.static_shape)]
    if isinstance(op, ops.Eltwise | ops.Recode) and size > constants.BLOCK:
        return [_in_blocks(node, arrays)]
    return list(map(constants.kept, Interpreter().run_node(node, arrays)))


def _in_blocks(node: Node, arrays: Sequence[Array]) -> Array:
    """An element-wise node's result.

    Scales that vary along an axis are cut into the same blocks.
    """
    x, y = node.inputs[0], node.output
    if all(value.quant is None or value.quant.per_tensor for value in node.inputs + node.outputs):
        return constants.computed(lambda *parts: Interpreter().run_node(node, parts)[0], *arrays)
    if x.quant and not y.quant and len(arrays) == 1:
        recode = partial(_dequantized, node)
        return constants.computed(recode, arrays[0], *x.quant.spread(arrays[0].shape))
    return constants.kept(compute_in_reals(node, arrays)[0])


def _dequantized(node: Node, stored: Array, scale: Array, zero_point: Array) -> Array:
    real = (stored.astype(np.float32) - zero_point.astype(np.float32)) * scale
    return node.op.compute([real], node.outputs)[0]


def as_constants(node: Node, results: Sequence[Array]) -> list[Value]:
    """`results` as constants that can stand for the node's."""
    return [constant(data, y.dtype, y.quant) for y, data in zip(node.outputs, results)]


def constant_results(node: Node) -> list[Value] | None:
    """The node's results as constants, whatever their size, if they can be had before a run."""
    if node.outputs and all(y.is_known for y in node.outputs):
        return as_constants(node, [y.data for y in node.outputs])
    if node.op.has_effects or not all(x.is_constant for x in node.operands):
        return None
    try:
        return as_constants(node, evaluate_ahead(node))
    except LowerpyError:
        return None


def folded(x: Value) -> Value:
    """`x` as a constant if a few small steps compute it from plain constants, else `x` itself."""
    done: dict[Node, list[Array]] = {}

    def fold(value: Value, depth: int) -> Value:
        if value.is_constant:
            return value
        if value.is_known:
            return constant(value.data, value.dtype, name=value.name)
        node = value.node
        if node is None or depth > _MAX_DEPTH or node.op.has_effects or node.is_quantized:
            raise NotKnown
        if node not in done:
            twin = node.op.node(*(x and fold(x, depth + 1) for x in node.inputs), like=node.outputs)
            read = sum(x.data.size for x in twin.operands)
            if sum(math.prod(y.static_shape) for y in twin.outputs) > read + _MAX_GROWTH:
                raise NotKnown
            done[node] = evaluate_ahead(twin)
        return constant(done[node][node.outputs.index(value)], value.dtype, name=value.name)

    try:
        return fold(x, 0)
    except NotKnown:
        return x
