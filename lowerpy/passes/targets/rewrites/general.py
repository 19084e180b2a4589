"""Rewrites that apply to any op."""

from typing import Any

import numpy as np

from lowerpy.errors import LowerpyError
from lowerpy.ir import Activated, Dim, Node, Op, Value, build, constant, ops
from lowerpy.passes.fold import evaluate_ahead
from lowerpy.passes.rules import rule
from lowerpy.passes.targets.rewrites.common import requantize
from lowerpy.passes.targets.target import Target, data_operands

# Ops whose constant operand is much smaller than their result.
_UNPACKING = (ops.Dequantize, ops.TensorBroadcast, ops.TensorTile, ops.TensorFill)


@rule(Op, quantized=True)
def compute_now(op: Op, *inputs: Any, node: Node) -> list[Value] | None:
    """op(constants)  ->  constant."""
    if node.outputs and all(y.is_known for y in node.outputs):
        return [constant(y.data, y.dtype) for y in node.outputs]
    if op.has_effects or not all(x.is_constant for x in node.operands):
        return None
    try:
        results = evaluate_ahead(node)
    except LowerpyError:
        return None
    return [constant(data, y.dtype, y.quant) for y, data in zip(node.outputs, results)]


@rule(Op, quantized=True)
def fold_new_constants(op: Op, *inputs: Any, node: Node, target: Target) -> list[Value] | None:
    """op(constants)  ->  constant, unless that unpacks what the target can unpack itself."""
    if isinstance(op, _UNPACKING) and not node.output.is_known and target.supports(node):
        return None
    return compute_now.apply(node, {}) or None


@rule(ops.Reshaping, ops.TensorTranspose, ops.TensorStridedSlice, ops.TensorConstantPad, ops.TensorReverse)
def move_stored_weights(op: Op, x: Value, *rest: Any) -> Value | None:
    """move(dequantize(w))  ->  dequantize(move(w)), so that float16 weights stay constants."""
    if isinstance(x.op, ops.Dequantize) and x.node and (w := x.node.inputs[0]).is_constant:
        stays_exact = not (w.quant or (isinstance(op, ops.TensorConstantPad) and rest[1]))
        if stays_exact and build.all_constant(*rest):
            return ops.Dequantize()(op(w, *rest))
    return None


@rule(ops.Reshaping, quantized=True)
def merge_reshapes(op: ops.Reshaping, x: Value, *rest: Any, node: Node) -> Value | None:
    """reshape(reshape(x))  ->  reshape(x)."""
    if not (x.node and isinstance(x.op, ops.Reshaping)) or (x.quant and not x.quant.per_tensor):
        return None
    source, shape = x.node.inputs[0], node.output.shape
    if shape == source.type.shape or sum(isinstance(size, Dim) for size in shape) <= 1:
        return build.reshape(source, shape)
    return op(source, *rest) if rest else None


@rule(Op, quantized=True)
def avoid_empty(op: Op, *inputs: Any, node: Node) -> Any:
    """Leave empty tensors out of a concatenation, and work out any other op on them now."""
    if not any(x.size == 0 for x in (*data_operands(node), *node.outputs)) or op.has_effects or op.graphs:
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
    return constant(np.zeros([1 if isinstance(size, Dim) else size for size in x.shape]), x.dtype, x.quant)


@rule(Op, quantized=True)
def unpack_constants(op: Op, *inputs: Any, node: Node) -> tuple[Value, ...] | None:
    """Sparse constants  ->  dense ones, and integers of under 8 bits  ->  bytes."""
    if not any(map(is_packed, node.operands)) or op.has_effects:
        return None
    return node.rebuilt(*(constant(x.data, None, x.quant, x.name) if x and is_packed(x) else x for x in inputs))


def is_packed(x: Value) -> bool:
    return x.is_constant and (0 < x.dtype.bits < 8 or "sparsity" in x.extra)


@rule(Op, quantized=True)
def expand(op: Op, *inputs: Any, node: Node) -> Any:
    """An op  ->  its own definition in other ops."""
    return None if node.is_quantized and not op.graphs else op.expand(*inputs)


@rule(Activated)
def unfuse_activation(op: Activated, *inputs: Any) -> Value | None:
    """An op with a fused activation  ->  activation(op)."""
    return op.activation and build.activate(op.replace(activation=None)(*inputs), op.activation)
